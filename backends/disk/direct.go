package disk

import (
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

var _ tree.Direct = (*store)(nil)

func (s *store) Yield() {
	s.lock()
	defer s.unlock()
	for _, n := range s.openForWriting() {
		if n.handle.users == 0 {
			s.closeHandle(n)
		}
	}
	if time.Since(s.lastUnwatched) < 2*unwatchedTTL { // somebody may still have that in a cache
		s.emit(backends.Change{Op: backends.Unknown})
	}
}

func (s *store) Reserve() (string, error) {
	s.lock()
	defer s.unlock()
	if s.work.reserved {
		return workName, nil
	}
	err := s.holdWork()
	s.work.reserved = err == nil
	return workName, err
}

// tracker has a queue of its own, since the store watches only the directories in use.
type tracker struct {
	store *store
	queue *queue // nil if changes cannot be watched

	mu     sync.Mutex
	root   status
	dirs   map[int32]string // by watch
	marked map[string]bool
	all    bool
	// A write through a hard link marks only that link's directory. While the link
	// lasts, a scan sees that. So it takes a look at everything if a name that has
	// appeared since the last Take was written to, and such a name has been lost.
	appeared        map[watchedName]bool
	wasWritten      bool
	wasLost, closed bool
}

type watchedName struct {
	watch int32
	name  string
}

func (s *store) Track(changed func()) tree.Tracker {
	t := &tracker{store: s, all: true, dirs: map[int32]string{}, marked: map[string]bool{}, appeared: map[watchedName]bool{}}
	if !s.shared {
		t.queue = newQueue()
	}
	if t.queue != nil {
		t.queue.start(func() {
			t.mu.Lock()
			heard := t.drain()
			t.mu.Unlock()
			if heard {
				changed()
			}
		})
	}
	return t
}

func (t *tracker) Follow(dir string) {
	if t.queue == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// With the store's own, that stays within what deepmount takes of the user's watches.
	if !t.closed && len(t.dirs) < t.store.limits.watches/2 {
		if id, ok := t.queue.addPath(t.store.place.path + dir); ok {
			t.dirs[id] = dir
			return
		}
	}
	t.marked[dir] = true
}

// drain reports whether there were events.
func (t *tracker) drain() bool {
	if t.queue == nil || t.closed {
		return false
	}
	events := t.queue.read()
	for _, e := range events {
		dir, known := t.dirs[e.watch]
		switch {
		case e.kind == overflowed:
			t.all = true
		case e.kind == unwatched:
			delete(t.dirs, e.watch)
		case known && !t.all && !tree.IsTemp(e.name):
			t.marked[dir] = true
			t.note(e)
		}
	}
	return len(events) > 0
}

func (t *tracker) note(e event) {
	at := watchedName{e.watch, e.name}
	switch {
	case e.isDir:
		// Nothing was heard of what went on in a new one, and a rename changes the paths below.
		t.all = e.kind&(appeared|movedAway) != 0
	case e.kind == appeared:
		t.wasLost = t.wasLost || t.appeared[at]
		t.appeared[at] = true
	case e.kind == movedAway:
		delete(t.appeared, at)
	case e.kind == deleted:
		t.wasLost = t.wasLost || t.appeared[at]
	case e.kind == written, e.kind == attributed:
		t.wasWritten = t.wasWritten || t.appeared[at]
	}
}

func (t *tracker) Take() (dirs []string, all bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drain()
	root, err := statAt(target{unix.AT_FDCWD, t.store.place.path})
	isReplaced := err != nil || root.Ino != t.root.Ino || root.born != t.root.born || root.dev != t.root.dev
	all = t.all || t.queue == nil || isReplaced || t.wasWritten && t.wasLost
	for dir := range t.marked {
		dirs = append(dirs, dir)
	}
	t.root, t.all, t.wasWritten, t.wasLost = root, false, false, false
	t.marked, t.appeared = map[string]bool{}, map[watchedName]bool{}
	return dirs, all
}

func (t *tracker) Report(file string) {
	s := t.store
	s.lock()
	defer s.unlock()
	n := s.root
	for name := range strings.SplitSeq(file[1:], "/") {
		if n == nil || n.dir == nil {
			return
		}
		n = link{n, name}.child()
	}
	if n != nil {
		s.bumpVersion(n)
		s.emit(backends.Change{Op: backends.Modified, Dir: n.parent.id, Name: path.Base(file), ID: n.id})
	}
}

func (t *tracker) Close() {
	if t.queue == nil {
		return
	}
	t.queue.stop()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.queue.close()
}
