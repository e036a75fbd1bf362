package tree

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
)

// Graft shows other backends, its branches, inside a trunk. A branch may be a
// [MadeUp] tree or a whole writable workspace with grafts of its own.
//
// The trunk's IDs pass unchanged. A branch's nodes get IDs from the graft's
// range while they are referenced, and every call goes to the backend that has
// its node. A link or a rename between two of them fails with EXDEV.
//
// The graft does not know where its branches hang. Its owner embeds it, and
// answers the Lookup of a branch's name with [Branch.Enter]; to have the name
// listed, it adds [Branch.Entry] in List. Close closes only the trunk.
type Graft struct {
	// Reserved, if set, may refuse to let a name in the trunk be changed.
	Reserved func(ctx context.Context, dir backends.ID, name string, change NameChange) error

	trunk *Branch
	ids   IDRange

	// mu guards the rest and each branch's nodes, and is never held across a call.
	mu        sync.RWMutex
	nodes     IDMap[backends.ID, graftNode]
	count     uint64 // of the IDs given out
	branches  map[*Branch]bool
	listeners []func(backends.Change)
}

// NameChange is what a call is about to do to a name.
type NameChange uint8

// The changes to a name.
const (
	AddName    NameChange = iota // by Create, Link or Rename
	AddDirName                   // by the Create of a directory
	RemoveName                   // by Unlink or Rmdir
	MoveName                     // by Rename, to another
)

// Branch is a backend that a [Graft] shows.
type Branch struct {
	graft   *Graft
	backend backends.Backend
	locator backends.Locator // may be nil
	path    string
	// inoMask sets the branch's inode numbers apart, the same way at every mount.
	inoMask uint64
	calls   sync.WaitGroup
	nodes   map[backends.ID]*graftNode // by the backend's ID; nil once detached
}

type graftNode struct {
	branch       *Branch
	inner, outer backends.ID
	refs         uint64
}

var (
	_ backends.Backend = (*Graft)(nil)
	_ backends.Locator = (*Graft)(nil)
	_ backends.Watcher = (*Graft)(nil)
	_ backends.Sparse  = (*Graft)(nil)
	_ backends.Finder  = (*Graft)(nil)
	_ MultiStore       = (*Graft)(nil)
)

// NewGraft returns trunk with no branches yet. No layer of trunk may use ids.
func NewGraft(trunk backends.Backend, ids IDRange) *Graft {
	g := &Graft{ids: ids, branches: map[*Branch]bool{}}
	g.trunk = &Branch{graft: g, backend: trunk}
	g.trunk.locator, _ = backends.As[backends.Locator](trunk)
	return g
}

// Attach adds a branch whose root, which may have any type, is at an absolute
// path. The branch's own paths and changes are shown below that.
func (g *Graft) Attach(path string, backend backends.Backend) *Branch {
	b := &Branch{
		graft: g, backend: backend, path: path,
		inoMask: xxh3.HashString(path) >> (64 - 8 - InoBits), nodes: map[backends.ID]*graftNode{},
	}
	b.locator, _ = backends.As[backends.Locator](backend)
	g.mu.Lock()
	g.branches[b] = true
	g.mu.Unlock()
	if feed, ok := backends.As[backends.Watcher](backend); ok {
		feed.Watch(b.relay)
	}
	return b
}

// Detach waits for the calls in flight, and gives back all references to the
// branch. Its IDs then fail with ESTALE, and its backend may be closed.
func (b *Branch) Detach() {
	g := b.graft
	g.mu.Lock()
	nodes := b.nodes
	b.nodes = nil
	delete(g.branches, b)
	for _, n := range nodes {
		g.nodes.Remove(n.outer, n)
	}
	g.mu.Unlock()
	b.calls.Wait()
	for _, n := range nodes {
		b.backend.Forget(n.inner, n.refs)
	}
}

// Enter references the branch's root, as a Lookup of its name does.
func (b *Branch) Enter(ctx context.Context) (backends.Attr, error) {
	if !b.begin() {
		return backends.Attr{}, syscall.ENOENT
	}
	defer b.end()
	return b.reference(b.backend.Stat(ctx, backends.Root))
}

// Entry returns the entry by which a branch that is a directory is listed. Its
// inode number is not the root's own, as with a mount point.
func (b *Branch) Entry() backends.Entry {
	return backends.Entry{Name: path.Base(b.path), Ino: b.inoMask, Type: backends.TypeDir}
}

// Backend returns the backend that was attached.
func (b *Branch) Backend() backends.Backend { return b.backend }

// Outer returns the graft's ID for a node of the branch, or zero if the node is
// not referenced through the graft.
func (b *Branch) Outer(inner backends.ID) backends.ID {
	b.graft.mu.RLock()
	defer b.graft.mu.RUnlock()
	if n := b.nodes[inner]; n != nil {
		return n.outer
	}
	return 0
}

// Lend gives a node that the caller has referenced in the branch's own backend an
// ID in the graft too, until giveBack is called. Once the branch is detached,
// calls with that ID fail with ESTALE.
func (b *Branch) Lend(inner backends.ID) (outer backends.ID, giveBack func()) {
	outer = cmp.Or(b.count(inner), b.graft.ids.ID(0))
	return outer, func() { b.graft.uncount(outer, 1) }
}

// Inner turns the graft's attributes of a lent node back into the backend's own.
func (b *Branch) Inner(attr backends.Attr, inner backends.ID) backends.Attr {
	return b.present(attr, inner) // The mask undoes itself.
}

// Held returns the graft's IDs of the branch's nodes that are referenced through it.
func (b *Branch) Held() []backends.ID {
	b.graft.mu.RLock()
	defer b.graft.mu.RUnlock()
	ids := make([]backends.ID, 0, len(b.nodes))
	for _, n := range b.nodes {
		ids = append(ids, n.outer)
	}
	return ids
}

// Referenced returns how many of the branch's nodes are referenced through the graft.
func (b *Branch) Referenced() int {
	b.graft.mu.RLock()
	defer b.graft.mu.RUnlock()
	return len(b.nodes)
}

// begin starts a call, unless the branch is detached.
func (b *Branch) begin() bool {
	b.graft.mu.RLock()
	defer b.graft.mu.RUnlock()
	if b.nodes == nil {
		return false
	}
	b.calls.Add(1)
	return true
}

func (b *Branch) end() {
	if !b.isTrunk() {
		b.calls.Done()
	}
}

func (b *Branch) isTrunk() bool { return b == b.graft.trunk }

// begin starts a call on a node, and returns its branch and its ID there.
func (g *Graft) begin(id backends.ID) (*Branch, backends.ID, error) {
	if !g.ids.Has(id) {
		return g.trunk, id, nil
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	n := g.nodes.Get(id)
	if n == nil {
		return nil, 0, syscall.ESTALE
	}
	n.branch.calls.Add(1)
	return n.branch, n.inner, nil
}

// reference passes on a reference that the branch's backend has handed out.
func (b *Branch) reference(attr backends.Attr, err error) (backends.Attr, error) {
	if err != nil || b.isTrunk() {
		return attr, err
	}
	outer := b.count(attr.ID)
	if outer == 0 {
		b.backend.Forget(attr.ID, 1)
		return backends.Attr{}, syscall.ESTALE
	}
	return b.present(attr, outer), nil
}

// count adds a reference, and returns the graft's ID, or zero if the branch is detached.
func (b *Branch) count(inner backends.ID) backends.ID {
	g := b.graft
	g.mu.Lock()
	defer g.mu.Unlock()
	if b.nodes == nil {
		return 0
	}
	n := b.nodes[inner]
	if n == nil {
		g.count++
		n = &graftNode{branch: b, inner: inner, outer: g.ids.ID(g.count)}
		b.nodes[inner] = n
		g.nodes.Put(n.outer, n)
	}
	n.refs++
	return n.outer
}

func (b *Branch) present(attr backends.Attr, outer backends.ID) backends.Attr {
	attr.ID, attr.Ino = outer, attr.Ino^b.inoMask
	return attr
}

// Forget implements [backends.Backend].
func (g *Graft) Forget(id backends.ID, count uint64) {
	b, inner, err := g.begin(id)
	if err != nil {
		return
	}
	defer b.end()
	if !b.isTrunk() {
		count = g.uncount(id, count)
	}
	b.backend.Forget(inner, count)
}

// uncount takes references away, and returns how many of them there were.
func (g *Graft) uncount(id backends.ID, count uint64) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := g.nodes.Get(id)
	if n == nil {
		return 0
	}
	count = min(count, n.refs)
	n.refs -= count
	if n.refs == 0 {
		g.nodes.Remove(id, n)
		delete(n.branch.nodes, n.inner)
	}
	return count
}

// Locate implements [backends.Locator].
func (g *Graft) Locate(id backends.ID) backends.Place {
	b, inner, err := g.begin(id)
	if err != nil {
		return backends.Place{Unlinked: true}
	}
	defer b.end()
	var place backends.Place
	if b.locator != nil {
		place = b.locator.Locate(inner)
	} else {
		place.Info = b.backend.Info()
		if inner == backends.Root {
			place.Paths = []string{"/"}
		}
	}
	if b.isTrunk() {
		return place
	}
	place.Paths = slices.Clone(place.Paths)
	for i, p := range place.Paths {
		place.Paths[i] = path.Join(b.path, p)
	}
	place.Route = b.path + "/" + strings.TrimPrefix(place.Route, "/")
	return place
}

// Watch implements [backends.Watcher], for the trunk and every branch.
func (g *Graft) Watch(listener func(backends.Change)) {
	if feed, ok := backends.As[backends.Watcher](g.trunk.backend); ok {
		feed.Watch(listener)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = append(slices.Clip(g.listeners), listener)
}

// Announce puts a change into the feed, such as that a branch's name has come or gone.
func (g *Graft) Announce(c backends.Change) {
	g.mu.RLock()
	listeners := g.listeners
	g.mu.RUnlock()
	for _, listener := range listeners {
		listener(c)
	}
}

// relay passes on a branch's change. One to nodes that have no ID here goes out
// too, since a lookup of them may be under way.
func (b *Branch) relay(c backends.Change) {
	if c.Op == backends.Unknown {
		c.Path = cmp.Or(c.Path, "/")
	}
	if c.Path != "" {
		c.Path = path.Join(b.path, c.Path)
	}
	c.Dir, c.ID = b.Outer(c.Dir), b.Outer(c.ID)
	b.graft.Announce(c)
}
