package disk

import (
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/trim"
)

// node is a file that is referenced, or a directory above one. There may be
// millions, so what few of them need is kept behind pointers.
type node struct {
	id         backends.ID
	ino        uint64
	born       int64
	refs       uint64
	generation uint32 // tells apart contents that have the same timestamps
	typ        backends.Mode

	link   // one of its names, or zero if none is known
	dir    *directory
	handle *handle
	rare   *rare

	mu sync.RWMutex // orders the calls on a file's content
}

// nodeCost is about what a node and its index entries take of the heap.
const nodeCost = 175

// link is a name in a directory.
type link struct {
	parent *node
	name   string
}

type directory struct {
	children index[string] // those that are nodes
	watch    int32         // or 0
	renames  uint32
}

type rare struct {
	links  []link // further names
	parked string // its name in the work directory
	// last answers for a node that has lost its name and holds no content, and
	// for a file while it is overwritten in place.
	last   *status
	target string // of a symlink that has lost its name
	// renamed is true if its content came by a rename that may not be synced.
	renamed bool
}

func (n *node) extra() *rare {
	if n.rare == nil {
		n.rare = &rare{}
	}
	return n.rare
}

// is reports whether st is of this node, and not of a later one with its number.
func (n *node) is(st status) bool {
	return n.ino == st.Ino && n.born == st.born && n.typ == st.Mode.Type()
}

func (at link) child() *node { return at.parent.dir.children.nodes[at.name] }

// index is a map that gives its memory back as it empties.
type index[K comparable] struct {
	nodes map[K]*node
	peak  int
}

func (x *index[K]) put(key K, n *node) {
	if x.nodes == nil {
		x.nodes = map[K]*node{}
	}
	x.nodes[key] = n
	x.peak = max(x.peak, len(x.nodes))
}

// remove takes key out if it leads to n.
func (x *index[K]) remove(key K, n *node) {
	if x.nodes[key] != n {
		return
	}
	delete(x.nodes, key)
	if x.peak > 1024 && len(x.nodes) < x.peak/4 {
		x.nodes, x.peak = maps.Collect(maps.All(x.nodes)), len(x.nodes)
	}
}

func (s *store) node(id backends.ID) (*node, error) {
	if n := s.byID.Get(id); n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

func (s *store) newNode(st status) *node {
	s.lastID++
	n := &node{id: s.lastID, ino: st.Ino, born: st.born, typ: st.Mode.Type()}
	if n.typ.IsDir() {
		n.dir = &directory{}
	}
	// A file that has been at rest for longer than any clock's tick is told by
	// its timestamps alone, and so keeps its version when it is forgotten.
	if time.Since(st.Ctime) < 3*time.Second {
		s.bumpVersion(n)
	}
	s.byID.Put(n.id, n)
	s.byIno.Put(n.ino, n)
	return n
}

// bumpVersion gives n a new version.
func (s *store) bumpVersion(n *node) {
	s.lastGeneration++
	n.generation = s.lastGeneration
}

// known returns the node that st is of, if there is one.
func (s *store) known(st status) *node {
	if n := s.byIno.Get(st.Ino); n != nil && n.is(st) && n != s.root {
		return n
	}
	return nil
}

// intern references the node that was just found at a name.
func (s *store) intern(at link, st status) *node {
	n := at.child()
	if n == nil || !n.is(st) {
		s.invalidate(at)
		n = s.known(st)
		if n == nil {
			n = s.newNode(st)
		}
		s.attach(n, at)
	}
	n.refs++
	return n
}

// attach gives n a name that leads to no node.
func (s *store) attach(n *node, at link) {
	if n.dir != nil {
		s.invalidate(n.link)
		// Outside renames may have turned the tree upside down.
		for above := at.parent; above != nil; above = above.parent {
			if above.parent == n {
				s.invalidate(above.link)
			}
		}
	}
	at.parent.dir.children.put(at.name, n)
	if n.parent != nil {
		n.extra().links = append(n.extra().links, at)
		return
	}
	n.link = at
	if n.rare != nil {
		n.rare.last = nil
	}
	s.updateCache(n)
}

// detach takes a name from the node that has it, and returns that node or nil.
func (s *store) detach(at link) *node {
	if at.parent == nil || at.child() == nil {
		return nil
	}
	n := at.child()
	at.parent.dir.children.remove(at.name, n)
	switch {
	case n.link != at:
		n.rare.links = slices.DeleteFunc(n.rare.links, func(l link) bool { return l == at })
	case n.rare != nil && len(n.rare.links) > 0:
		n.link, n.rare.links = n.rare.links[0], n.rare.links[1:]
	default:
		n.link = link{}
		s.updateCache(n)
	}
	for _, c := range s.ownChanges {
		if c.node == n {
			c.at = at // its events so far bear this name
		}
	}
	if at.parent.refs == 0 && len(at.parent.dir.children.nodes) == 0 {
		s.Forget(at.parent.id, 0)
	}
	return n
}

// invalidate notes that someone else has taken a name from its node.
func (s *store) invalidate(at link) *node {
	n := s.detach(at)
	if n != nil {
		s.emit(backends.Change{Op: backends.Removed, Dir: at.parent.id, Name: at.name, ID: n.id, IsDir: n.dir != nil})
	}
	return n
}

type forget struct {
	id    backends.ID
	count uint64
}

// forgetDelay gathers forgets into batches. Closing an unlinked file is what
// frees its blocks, so this also takes that work off the caller's path.
const forgetDelay = 5 * time.Millisecond

func (s *store) Forget(id backends.ID, count uint64) {
	if id != backends.Root {
		s.forgotten.Add(forget{id, count})
	}
}

// later runs a timer's work, unless the store has been closed.
func (s *store) later(work func()) {
	s.mu.Lock()
	defer s.unlock()
	if !s.closed {
		work()
	}
}

func (s *store) applyForgets() {
	for _, f := range s.forgotten.Take() {
		if n := s.byID.Get(f.id); n != nil {
			n.refs -= min(n.refs, f.count)
			if n.refs == 0 && (n.dir == nil || len(n.dir.children.nodes) == 0) {
				s.drop(n)
			}
		}
	}
}

func (s *store) drop(n *node) {
	s.closeHandle(n)
	s.unpark(n)
	s.unwatch(n)
	for n.parent != nil {
		s.detach(n.link)
	}
	s.byID.Remove(n.id, n)
	s.byIno.Remove(n.ino, n)
	trim.Freed(nodeCost)
}
