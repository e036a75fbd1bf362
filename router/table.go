package router

import (
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/trim"
)

// node is a referenced node of the workspace. It holds one reference to each of
// its layers, and one to each directory in which it has a name.
type node struct {
	// A directory's lock keeps the table in step with its entries: lookups share
	// it, and removals and renames own it. A file's lock keeps the file on its
	// route: calls share it, and a move across routes owns it. Directories are
	// locked in the order of their IDs, then files, then router.mu.
	lock  sync.RWMutex
	outer backends.ID
	// layer is where the node is kept. A directory's never changes, and is zero
	// for a parent of nested routes. A file's changes under both locks.
	layer
	dir *directory

	// The rest is guarded by router.mu.
	link
	others   *[]link // further hard links
	refs     int64
	unlinked bool // link is only the last path that the node had
}

// nodeSize is roughly the heap that a node takes, with its table entries.
const nodeSize = 150

type link struct {
	parent *node
	name   string
}

type directory struct {
	// fixed is not nil for a route's own directory and for its parents, which
	// stay for the router's life. It holds the children that are fixed too.
	fixed map[string]*node
	home  *route // of a fixed directory

	layers []layer // other than node.layer; guarded by router.mu
}

func (d *directory) layerIn(rt *route) (layer, bool) {
	for _, l := range d.layers {
		if l.route == rt {
			return l, true
		}
	}
	return layer{}, false
}

func (n *node) isFixed() bool { return n.dir != nil && n.dir.fixed != nil }

// use keeps a node on its route until done is called.
func (n *node) use() *node {
	if n.dir == nil {
		n.lock.RLock()
	}
	return n
}

func (n *node) done() {
	if n.dir == nil {
		n.lock.RUnlock()
	}
}

func (r *router) node(id backends.ID) (*node, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if n := r.nodes.Get(id); n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

func (r *router) directory(id backends.ID) (*node, error) {
	n, err := r.node(id)
	if err == nil && n.dir == nil {
		err = syscall.ENOTDIR
	}
	return n, err
}

// edit changes the table, then gives back the references that this let go.
func (r *router) edit(change func()) {
	r.mu.Lock()
	change()
	dropped := r.dropped
	r.dropped = nil
	r.mu.Unlock()
	for _, l := range dropped {
		l.backend.Forget(l.id, 1)
	}
}

func (r *router) flush() { r.edit(func() {}) }

// intern takes over a backend's reference to what it found at a name, and
// returns the node, referenced, and whether attr describes its main layer. The
// routes that missed are known not to have the name.
func (r *router) intern(rt *route, attr backends.Attr, at link, missed ...*route) (n *node, main bool) {
	found := layer{rt, attr.ID}
	r.edit(func() {
		n = rt.nodes.Get(attr.ID)
		if n != nil && n.layer != found && !n.isFixed() && (n.link != at || slices.Contains(missed, n.route)) {
			// The directory has moved or gone, and left this layer behind.
			r.dropLayer(n, rt)
			n = nil
		}
		if n != nil {
			r.dropped = append(r.dropped, found)
			r.name(n, at, attr.Nlink > 1)
		} else {
			r.lastID++
			n = &node{outer: r.lastID, layer: found, link: at}
			if attr.Mode.IsDir() {
				n.dir = &directory{}
			}
			at.parent.refs++
			r.nodes.Put(n.outer, n)
			rt.nodes.Put(attr.ID, n)
		}
		n.refs++
		main = n.layer == found
	})
	return n, main
}

// adopt takes over a reference to one more layer of dir.
func (r *router) adopt(dir *node, l layer) layer {
	r.edit(func() {
		if known, ok := dir.dir.layerIn(l.route); ok {
			r.dropped = append(r.dropped, l)
			l = known
			return
		}
		dir.dir.layers = append(dir.dir.layers, l)
		if l.nodes.Get(l.id) == nil {
			l.nodes.Put(l.id, dir)
		}
	})
	return l
}

func (r *router) Forget(id backends.ID, count uint64) {
	r.edit(func() {
		if n := r.nodes.Get(id); n != nil {
			r.release(n, int64(count))
		}
	})
}

func (r *router) put(n *node) {
	if n != nil {
		r.edit(func() { r.release(n, 1) })
	}
}

// The methods from here to Locate need r.mu held for writing.

func (r *router) release(n *node, count int64) {
	n.refs -= count
	if n.refs > 0 || n.isFixed() {
		return
	}
	r.nodes.Remove(n.outer, n)
	r.drop(n, n.layer)
	if n.dir != nil {
		for _, l := range n.dir.layers {
			r.drop(n, l)
		}
	}
	for _, at := range n.links() {
		r.release(at.parent, 1)
	}
	trim.Freed(nodeSize)
}

func (r *router) drop(n *node, l layer) {
	l.nodes.Remove(l.id, n)
	r.dropped = append(r.dropped, l)
}

func (n *node) links() []link {
	if n.others == nil {
		return []link{n.link}
	}
	return append([]link{n.link}, *n.others...)
}

// name records that n is reached at a name, besides its others if shared.
func (r *router) name(n *node, at link, shared bool) {
	switch {
	case n.link == at:
		n.unlinked = false
	case n.isFixed(), n.holds(at.parent):
		// Renames behind the mount can show a directory below itself until the
		// feed catches up. The table must stay a tree.
	case n.others != nil && slices.Contains(*n.others, at):
	case shared && n.dir == nil && !n.unlinked:
		if n.others == nil {
			n.others = new([]link)
		}
		*n.others = append(*n.others, at)
		at.parent.refs++
	default:
		old := n.parent
		n.link, n.unlinked = at, false
		at.parent.refs++
		r.release(old, 1)
	}
}

// unname records that a name no longer leads to n.
func (r *router) unname(n *node, at link) {
	switch {
	case n.others != nil:
		all := n.links()
		i := slices.Index(all, at)
		if i < 0 {
			return
		}
		all = slices.Delete(all, i, i+1)
		n.link, n.others = all[0], nil
		if rest := all[1:]; len(rest) > 0 {
			n.others = &rest
		}
		r.release(at.parent, 1)
	case n.link == at && !n.isFixed():
		// The last path is frozen, or renaming a parent would rewrite it, and
		// with it the rules that bind the node.
		n.link, n.unlinked = link{r.root, at.path()[1:]}, true
		r.release(at.parent, 1)
	}
}

// holds reports whether dir is n or lies below it.
func (n *node) holds(dir *node) bool {
	for ; n.dir != nil && dir != nil; dir = dir.parent {
		if dir == n {
			return true
		}
	}
	return false
}

func (r *router) Locate(id backends.ID) backends.Place {
	r.mu.RLock()
	defer r.mu.RUnlock()
	n := r.nodes.Get(id)
	if n == nil {
		return backends.Place{Unlinked: true}
	}
	rt := n.route
	if rt == nil {
		rt = n.dir.home
	}
	place := backends.Place{Paths: []string{n.path()}, Unlinked: n.unlinked, Route: rt.String(), Info: rt.info}
	if n.others != nil {
		for _, at := range *n.others {
			place.Paths = append(place.Paths, at.path())
		}
	}
	return place
}

func (r *router) path(n *node) string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return n.path()
}

// path needs r.mu held.
func (at link) path() string {
	if at.parent == nil {
		return "/"
	}
	names, size := make([]string, 0, 16), 0
	for ; at.parent != nil; at = at.parent.link {
		names = append(names, at.name)
		size += 1 + len(at.name)
	}
	var b strings.Builder
	b.Grow(size)
	for _, name := range slices.Backward(names) {
		b.WriteByte('/')
		b.WriteString(name)
	}
	return b.String()
}
