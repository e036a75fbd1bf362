package disk

import (
	"errors"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The kernel reports the store's own changes like anyone's, and merges an event
// with an equal one before it. So the queue is emptied before each change and
// again after it, and only what came in between can be taken for that change's.
// An outside write to the same file within that instant is merged too; it is
// reported with the writer's next write, or when the writer closes the file.

// kind is a set of what happened to a name.
type kind uint8

const (
	appeared kind = 1 << iota
	movedAway
	deleted
	written
	attributed
	closed
	unwatched // the directory itself is gone
	overflowed

	entryKinds = appeared | movedAway | deleted
)

type event struct {
	watch int32
	name  string // empty for the directory itself
	kind  kind
	isDir bool
}

// ownChange marks the events of a change that the store is making: those of a node,
// and those of a name.
type ownChange struct {
	node  *node
	at    link
	kinds kind
}

func (s *store) attrChange(n *node) *ownChange {
	c := &ownChange{node: n, kinds: written | attributed}
	if n.handle != nil {
		c.at = n.handle.former
	}
	return c
}

// skipEvents takes the events of a finished change off the queue.
func (s *store) skipEvents(ownChanges ...*ownChange) {
	standing := len(s.ownChanges)
	s.ownChanges = append(s.ownChanges, ownChanges...)
	s.drain()
	s.ownChanges = slices.Delete(s.ownChanges, standing, len(s.ownChanges))
}

func (s *store) isOwn(at link, n *node, k kind) bool {
	for _, c := range s.ownChanges {
		// The directory of a removed name may have been forgotten and found again.
		named := c.at.parent != nil && c.at.parent.ino == at.parent.ino && c.at.name == at.name
		if c.kinds&k != 0 && (named || n != nil && c.node == n) {
			c.kinds &^= k & entryKinds // a change makes one such event
			return true
		}
	}
	return false
}

func (s *store) Watch(listener func(backends.Change)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, listener)
}

func (s *store) emit(c backends.Change) {
	for _, listener := range s.listeners {
		listener(c)
	}
}

// watch starts to watch a directory, if it can. It reports whether it did.
func (s *store) watch(d *node) bool {
	if s.queue == nil || d.dir == nil || d.dir.watch != 0 || len(s.byWatch.nodes) >= s.limits.watches {
		return false
	}
	fd, err := s.dirFD(d)
	if err != nil {
		return false
	}
	// Other machines would change it unheard.
	if onRootDevice := d.ino>>48 == 0; onRootDevice && s.shared || !onRootDevice && isShared(fd) {
		return false
	}
	id, ok := s.queue.add(fd)
	if !ok || s.byWatch.nodes[id] != nil {
		return false
	}
	d.dir.watch = id
	s.byWatch.put(id, d)
	return true
}

func (s *store) unwatch(d *node) {
	if d.dir != nil && d.dir.watch != 0 {
		s.queue.remove(d.dir.watch)
		s.byWatch.remove(d.dir.watch, d)
		d.dir.watch = 0
	}
}

// watched reports whether every change to n raises an event that is heard. One
// made through a hard link elsewhere does not.
func (s *store) watched(n *node, st status) bool {
	if n.dir != nil {
		return n.dir.watch != 0 && (n == s.root || n.parent != nil && n.parent.dir.watch != 0)
	}
	var heard uint32
	if n.parent != nil && n.parent.dir.watch != 0 {
		heard++
	}
	if n.rare != nil {
		for _, at := range n.rare.links {
			if at.parent.dir.watch != 0 {
				heard++
			}
		}
	}
	return heard >= st.Nlink
}

// nameEvents is all that others did to one name.
type nameEvents struct {
	at    link
	kinds kind
	isDir bool
}

// drain empties the queue, and follows and reports what others have changed.
func (s *store) drain() {
	if s.queue == nil || s.closed {
		return
	}
	var items []*nameEvents
	var byName map[link]*nameEvents
	for _, e := range s.queue.read() {
		s.latest.node = nil
		at, ok := s.classify(e)
		if !ok {
			continue
		}
		if byName[at] == nil {
			if byName == nil {
				byName = map[link]*nameEvents{}
			}
			byName[at] = &nameEvents{at: at}
			items = append(items, byName[at])
		}
		byName[at].kinds |= e.kind
		byName[at].isDir = e.isDir
	}
	// A directory may be out of reach until a later event tells where it went.
	for before := 0; len(items) != before; {
		before = len(items)
		items = slices.DeleteFunc(items, s.follow)
	}
	for _, item := range items {
		s.invalidate(item.at)
		s.emit(backends.Change{Op: backends.Removed, Dir: item.at.parent.id, Name: item.at.name, IsDir: item.isDir})
	}
}

// classify returns the name that an event is about, if someone else changed it. It
// deals with the events that are about no name.
func (s *store) classify(e event) (link, bool) {
	if s.concernsPlace(e) {
		s.doubtPlace()
	}
	d := s.byWatch.nodes[e.watch]
	switch {
	case e.kind == overflowed:
		s.resync()
	case d == nil:
	case e.kind == unwatched:
		s.unwatch(d)
		if d != s.root {
			s.byIno.Remove(d.ino, d)
			s.invalidate(d.link)
		}
	case e.name == "":
		// The watch on its parent speaks for any other directory.
		if d == s.root && !s.isOwn(link{parent: d}, d, e.kind) {
			s.emit(backends.Change{Op: backends.Modified, ID: d.id, IsDir: true})
		}
	case !tree.IsTemp(e.name):
		at := link{d, e.name}
		return at, !s.isOwn(at, at.child(), e.kind)
	}
	return link{}, false
}

// follow brings one name up to date. Events tell of the past, so it goes by what
// the name leads to now. It reports false if the directory is out of reach.
func (s *store) follow(item *nameEvents) bool {
	at := item.at
	c := backends.Change{Op: backends.Created, Dir: at.parent.id, Name: at.name, IsDir: item.isDir}
	if item.kinds&entryKinds != 0 {
		fd, err := s.dirFD(at.parent)
		if err != nil {
			return false
		}
		st, err := s.stat(target{fd, at.name})
		old := at.child()
		if old != nil && (err != nil || !old.is(st)) {
			s.invalidate(at)
			if item.kinds&(deleted|movedAway) == deleted && old.parent == nil && old.handle == nil {
				s.byIno.Remove(old.ino, old)
			}
		}
		if errors.Is(err, syscall.ENOENT) {
			if old == nil {
				c.Op = backends.Removed
				s.emit(c)
			}
			return true
		}
		if n := s.known(st); n != nil && at.child() == nil {
			s.attach(n, at)
		}
		if n := at.child(); n != nil {
			c.ID = n.id
		}
		s.emit(c)
	}
	if n := at.child(); n != nil {
		c.ID = n.id
		s.bumpVersion(n)
	}
	if item.kinds&^entryKinds != 0 {
		c.Op = backends.Modified
		s.emit(c)
	}
	return true
}

// resync follows a loss of events. A directory's name is taken on trust while
// its parent is watched, so each is checked now; a file's is checked when used.
func (s *store) resync() {
	s.epoch++
	for _, n := range s.byID.All() {
		if n.dir != nil && n.parent != nil {
			_, _, _ = s.named(n) // it takes away a name that has gone stale
		}
	}
	s.emit(backends.Change{Op: backends.Unknown})
}
