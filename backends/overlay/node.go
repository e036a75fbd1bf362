package overlay

import (
	"context"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// node is a file that is referenced, or a directory above one. It holds one
// reference to each of its sides, and is its upper side if it has one.
type node struct {
	id           backends.ID
	typ          backends.Mode
	refs         uint64
	upper, lower backends.ID
	origin       *origin // of a node that was copied up
	links        []link
	// A copy shows the version of its original until it changes.
	copied  struct{ lower, upper uint64 }
	copying bool

	// The rest is of directories.
	children   map[string]*node
	merges     bool   // it shows the entries below at source
	plain      bool   // it is known to need no snapshot
	joined     bool   // its origin is not stored
	source     string // by which lower is found, and found again
	generation uint64 // Backend.generation plus one, when lower was found
	ttl        time.Duration
}

type link struct {
	parent *node
	name   string
}

func (at link) child() *node { return at.parent.children[at.name] }

// source is the path below that an entry of a merging directory covers.
func (at link) source() string { return path.Join(at.parent.source, at.name) }

// The two stores' inode numbers are kept apart by the lowest bit.
func lowerIno(ino uint64) uint64 { return ino << 1 }

func upperIno(ino uint64, o *origin) uint64 {
	if o != nil && o.Ino != 0 {
		return lowerIno(o.Ino)
	}
	return ino<<1 | 1
}

func (b *Backend) newNode(typ backends.Mode) *node {
	b.lastID++
	n := &node{id: b.lastID, typ: typ}
	if typ.IsDir() {
		n.children = map[string]*node{}
	}
	b.byID[n.id] = n
	return n
}

func (b *Backend) node(id backends.ID) (*node, error) {
	if n := b.byID[id]; n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

func (b *Backend) unlinked(n *node) bool { return len(n.links) == 0 && n != b.root }

// adopt makes a referenced upper node n's upper side.
func (b *Backend) adopt(ctx context.Context, n *node, attr backends.Attr) error {
	o, err := b.originOf(ctx, attr.ID)
	if err != nil {
		b.upper.Forget(attr.ID, 1)
		return err
	}
	b.setUpper(n, attr.ID, o)
	return nil
}

func (b *Backend) setUpper(n *node, id backends.ID, o *origin) {
	delete(b.byUpper, n.upper)
	forget(b.upper, n.upper)
	n.upper, n.origin, n.joined = id, o, false
	if id != 0 {
		b.byUpper[id] = n
	}
	if o != nil && o.Merges {
		n.merges, n.source = true, string(o.Path)
	}
}

func (b *Backend) setLower(n *node, id backends.ID) {
	if b.byLower[n.lower] == n {
		delete(b.byLower, n.lower)
	}
	forget(b.lower, n.lower)
	n.lower = id
	if id != 0 && n.typ.IsDir() {
		b.byLower[id] = n
	}
}

// below returns the lower directory whose entries d shows, or zero.
func (b *Backend) below(ctx context.Context, d *node) (backends.ID, error) {
	if !d.merges {
		if err := b.join(ctx, d); err != nil || !d.merges {
			return 0, err
		}
	}
	generation := b.generation.Load() + 1
	if d.generation == generation && d.ttl == 0 {
		return d.lower, nil
	}
	attr, err := tree.Present(tree.Resolve(ctx, b.lower, d.source))
	if err != nil {
		return 0, err
	}
	if !attr.Mode.IsDir() {
		forget(b.lower, attr.ID)
		attr = backends.Attr{}
	}
	if d.upper == 0 && d.lower != attr.ID {
		// It is the lower directory itself, which has gone from that path.
		forget(b.lower, attr.ID)
		return 0, nil
	}
	if d.generation != 0 && d.lower != attr.ID {
		b.emit(backends.Change{Op: backends.Unknown})
	}
	d.generation, d.ttl = generation, attr.TTL
	b.setLower(d, attr.ID)
	return d.lower, nil
}

// side returns where a node's content and attributes are.
func (b *Backend) side(n *node) (backends.Backend, backends.ID) {
	if n.upper != 0 {
		return bare{b.upper}, n.upper
	}
	return b.lower, n.lower
}

// show turns the attributes of a node's side into the overlay's.
func (b *Backend) show(n *node, attr backends.Attr) backends.Attr {
	attr.ID = n.id
	if n.upper == 0 {
		attr.Ino = lowerIno(attr.Ino)
		if b.unlinked(n) {
			attr.Nlink = 0
		}
		return attr
	}
	if times, ok := b.snapshotted[attr.Ino]; ok && attr.Ctime.Equal(times.copied) {
		attr.Ctime = times.original
	}
	attr.Ino, attr.TTL = upperIno(attr.Ino, n.origin), n.ttl
	if n.merges {
		attr.Nlink = min(attr.Nlink, 1) // neither side knows all the subdirectories
	}
	if attr.Version == n.copied.upper && n.copied.lower != 0 {
		attr.Version = n.copied.lower
	}
	return attr
}

func (b *Backend) stat(ctx context.Context, n *node) (backends.Attr, error) {
	store, id := b.side(n)
	attr, err := store.Stat(ctx, id)
	if err != nil {
		return backends.Attr{}, err
	}
	return b.show(n, attr), nil
}

func (b *Backend) attach(n *node, at link) {
	if at.child() != n {
		b.detach(at)
		at.parent.children[at.name] = n
		n.links = append(n.links, at)
	}
}

// detach takes a name from its node, if it has one.
func (b *Backend) detach(at link) {
	n := at.child()
	if n == nil {
		return
	}
	delete(at.parent.children, at.name)
	n.links = slices.DeleteFunc(n.links, func(l link) bool { return l == at })
	if at.parent.refs == 0 && len(at.parent.children) == 0 {
		b.Forget(at.parent.id, 0)
	}
}

// lose detaches a name and all below it, which went by no call of the user's.
func (b *Backend) lose(at link) {
	n := at.child()
	if n == nil {
		return
	}
	for name := range n.children {
		b.lose(link{n, name})
	}
	b.detach(at)
	b.emit(backends.Change{Op: backends.Removed, Dir: at.parent.id, Name: at.name, ID: n.id, IsDir: n.typ.IsDir()})
}

// Forget implements [backends.Backend].
func (b *Backend) Forget(id backends.ID, count uint64) {
	if id == backends.Root {
		return
	}
	b.inbox.Add(func() {
		if n := b.byID[id]; n != nil {
			b.release(n, count)
		}
	})
}

// put gives back one reference to a node, which may be nil.
func (b *Backend) put(n *node) {
	if n != nil {
		b.release(n, 1)
	}
}

func (b *Backend) release(n *node, count uint64) {
	n.refs -= min(n.refs, count)
	if n.refs > 0 || len(n.children) > 0 || n == b.root {
		return
	}
	for len(n.links) > 0 {
		b.detach(n.links[0])
	}
	b.setUpper(n, 0, nil)
	b.setLower(n, 0)
	delete(b.byID, n.id)
}
