package disk

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The store is the directory at its path, not the one that it first opened. One
// that is moved aside is somebody's backup, so the store lets go of all in it,
// and takes up whichever directory comes to be at the path.

// lookPeriod is how often an empty path is looked at while no call is made.
const lookPeriod = 100 * time.Millisecond

// place is what is known of the store's path.
type place struct {
	path  string // absolute, without symlinks
	owner uint32 // of the first directory there
	// watches are on the directories above the root. Without them, or once they
	// have raised an event, the next call has to look at the path.
	watches []int32
	certain bool
	// gone is why the path leads to no directory that can be used, if so.
	gone  error
	timer *time.Timer
}

// watchPlace has any move of the root or of a directory above it raise an event,
// if it can.
func (s *store) watchPlace() {
	s.unwatchPlace()
	if s.root.dir.watch == 0 {
		return
	}
	for dir := range tree.Above(s.place.path) {
		id, ok := s.queue.addAbove(dir, len(s.place.watches) == 0)
		if !ok {
			s.unwatchPlace()
			return
		}
		s.place.watches = append(s.place.watches, id)
	}
	s.place.certain = s.isInPlace() // a move before now has raised none
}

func (s *store) unwatchPlace() {
	for _, id := range s.place.watches {
		s.queue.remove(id)
	}
	s.place.watches = nil
}

// concernsPlace reports whether an event may mean that the root has left its path.
func (s *store) concernsPlace(e event) bool {
	_, name := tree.Split(s.place.path)
	return e.kind == overflowed || (e.name == "" || e.name == name) && slices.Contains(s.place.watches, e.watch)
}

// doubtPlace has the path looked at by the next call, or else soon.
func (s *store) doubtPlace() {
	s.place.certain = false
	if s.place.timer != nil {
		s.place.timer.Reset(lookPeriod)
		return
	}
	s.place.timer = time.AfterFunc(lookPeriod, func() { s.later(s.checkPlace) })
}

// checkPlace brings the root in line with what is at the path.
func (s *store) checkPlace() {
	if s.place.certain || s.closed {
		return
	}
	if s.place.gone == nil && s.isInPlace() {
		if len(s.place.watches) > 0 {
			s.watchPlace() // the directories above may be others now
		}
		return
	}
	if s.place.gone == nil {
		s.leaveRoot()
	}
	s.place.gone = s.enterRoot()
	if s.place.gone != nil {
		s.doubtPlace()
	}
}

func (s *store) isInPlace() bool {
	st, err := s.stat(target{unix.AT_FDCWD, s.place.path})
	return err == nil && s.root.is(st)
}

// leaveRoot puts all that has a name out of reach, open files too.
func (s *store) leaveRoot() {
	s.place.gone = syscall.ENOENT
	for _, n := range s.byID.All() {
		if n.parent != nil {
			s.closeHandle(n)
		}
		s.unpark(n)
	}
	for name := range s.root.dir.children.nodes {
		s.invalidate(link{s.root, name})
	}
	s.unwatch(s.root)
	s.emit(backends.Change{Op: backends.Unknown})
}

// enterRoot takes up the directory at the path. Whoever can write beside it must
// not choose what the store shows, so it follows no symlink, and takes no
// directory of a stranger's.
func (s *store) enterRoot() error {
	t, err := walk(target{unix.AT_FDCWD, "/"}, s.place.path[1:])
	if err != nil {
		return err
	}
	defer closeFD(t.fd)
	fd, err := openAt(t, unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	st, err := s.stat(target{fd: fd})
	if err != nil {
		return err
	}
	if st.UID != s.uid && st.UID != s.place.owner {
		return errors.New("the one there now belongs to another user")
	}
	if err := replaceFD(s.rootFD, fd); err != nil {
		return err
	}
	s.byIno.Remove(s.root.ino, s.root)
	s.root.ino, s.root.born = st.Ino, st.born
	s.byIno.Put(s.root.ino, s.root)
	s.place.gone = nil
	s.watch(s.root)
	s.watchPlace()
	s.emit(backends.Change{Op: backends.Unknown})
	return nil
}

// rootDir returns the root's descriptor, while it is at its path.
func (s *store) rootDir() (int, error) {
	if s.place.gone != nil {
		return -1, backends.Errorf(syscall.ENOENT, "the directory %s is gone (%v); move it back or make it again", s.place.path, s.place.gone)
	}
	return s.rootFD, nil
}

func (s *store) Report() backends.Report {
	s.lock()
	defer s.unlock()
	if _, err := s.rootDir(); err != nil {
		return backends.Report{Error: err.Error()}
	}
	return backends.Report{}
}
