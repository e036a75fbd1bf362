package disk

import (
	"container/list"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// handle is an open descriptor of a node.
type handle struct {
	fd       int
	writable bool
	users    int  // calls that rely on it staying open
	recent   bool // used since the last closeIdle
	// cached is its place in the cache. A file with no name has none, and stays
	// open until it is forgotten.
	cached *list.Element
	// former is a removed name, by which events of this descriptor may still go.
	former link
}

// idlePeriod bounds how long an idle file stays open for writing, which keeps
// others from running it and from seeing it closed.
const idlePeriod = 500 * time.Millisecond

func (s *store) cacheOf(n *node) *list.List {
	if n.dir != nil {
		return &s.dirs
	}
	return &s.files
}

func (s *store) setHandle(n *node, h *handle) {
	n.handle, h.cached = h, s.cacheOf(n).PushFront(n)
	s.updateCache(n)
	s.use(n)
}

func (s *store) use(n *node) *handle {
	h := n.handle
	h.recent = true
	if h.cached != nil {
		s.cacheOf(n).MoveToFront(h.cached)
	}
	if h.writable && s.idleTimer == nil {
		s.idleTimer = time.AfterFunc(idlePeriod, func() { s.later(s.closeIdle) })
	}
	return h
}

// updateCache moves a file's handle into or out of the cache, as it has a name or not.
func (s *store) updateCache(n *node) {
	h := n.handle
	if h == nil || n.dir != nil {
		return
	}
	switch named := n.parent != nil || n.rare != nil && n.rare.parked != ""; {
	case named && h.cached == nil:
		h.cached = s.files.PushFront(n)
		s.orphans--
	case !named && h.cached != nil:
		s.files.Remove(h.cached)
		h.cached = nil
		s.orphans++
	}
}

// closeHandle closes n's descriptor, once no call is using it.
func (s *store) closeHandle(n *node) {
	h := n.handle
	if h == nil {
		return
	}
	if h.cached != nil {
		s.cacheOf(n).Remove(h.cached)
	} else {
		s.orphans--
	}
	n.handle = nil
	h.users++
	s.release(n, h)
}

// release ends one use of a handle.
func (s *store) release(n *node, h *handle) {
	h.users--
	switch {
	case h.users > 0 || n.handle == h:
	case n.dir != nil:
		closeFD(h.fd)
	case h.writable && h.cached != nil:
		s.written = append(s.written, writtenFile{n, h.fd, n.link})
	default:
		s.toClose = append(s.toClose, h.fd)
	}
}

// writtenFile is a descriptor whose closing raises an event, and may fail.
type writtenFile struct {
	node *node
	fd   int
	at   link
}

// closeWritten closes those that have been let go, and skips their events.
func (s *store) closeWritten() {
	if len(s.written) == 0 {
		return
	}
	s.drain()
	files := s.written
	s.written = nil
	own := make([]*ownChange, len(files))
	for i, f := range files {
		if err := unix.Close(f.fd); err != nil {
			s.lost = fmt.Errorf("a write to %q was not stored: %w", f.at.name, err)
		}
		own[i] = &ownChange{node: f.node, at: f.at, kinds: closed}
	}
	s.skipEvents(own...)
}

// trim closes descriptors once a cache is over its limit, and then an eighth of
// them, since a batch costs little more than one.
func (s *store) trim(cache *list.List) {
	limit := s.cacheLimit()
	if cache.Len() <= limit {
		return
	}
	for e := cache.Back(); e != nil && cache.Len() > limit-limit/8; {
		if n := e.Value.(*node); n.handle.users == 0 { //nolint:forcetypeassert // the caches hold nodes
			s.closeHandle(n)
			e = cache.Back()
		} else {
			e = e.Prev()
		}
	}
}

func (s *store) openForWriting() (writable []*node) {
	for e := s.files.Front(); e != nil; e = e.Next() {
		if n := e.Value.(*node); n.handle.writable { //nolint:forcetypeassert // the caches hold nodes
			writable = append(writable, n)
		}
	}
	return writable
}

func (s *store) closeIdle() {
	writable := s.openForWriting()
	for _, n := range writable {
		if h := n.handle; h.recent || h.users > 0 || h.cached == nil {
			h.recent = false
		} else {
			s.closeHandle(n)
		}
	}
	if len(writable) > 0 {
		s.idleTimer.Reset(idlePeriod)
	} else {
		s.idleTimer = nil
	}
}

// dirFD returns a descriptor of a directory that still lies below the root. It
// is good until the next directory is opened, unless it is pinned.
func (s *store) dirFD(d *node) (int, error) {
	for n := d; n != s.root; n = n.parent {
		if n.parent == nil {
			return -1, syscall.ENOENT
		}
		if n.parent.dir.watch == 0 {
			fd, err := s.openDir(n.parent)
			if err == nil {
				_, err = s.verify(n, target{fd, n.name})
			}
			if err != nil {
				return -1, err
			}
		}
	}
	return s.openDir(d)
}

func (s *store) openDir(d *node) (int, error) {
	switch {
	case d == s.root:
		return s.rootDir()
	case d.handle != nil:
		return s.use(d).fd, nil
	case d.parent == nil:
		return -1, syscall.ENOENT
	}
	parent, err := s.openDir(d.parent)
	if err != nil {
		return -1, err
	}
	fd, err := openAt(target{parent, d.name}, unix.O_DIRECTORY, 0)
	if errors.Is(err, syscall.EACCES) {
		fd, err = openAt(target{parent, d.name}, unix.O_DIRECTORY|searchOnly, 0)
	}
	if err := s.adopt(d, fd, false, err); err != nil {
		return -1, err
	}
	defer s.pin(d)()
	s.trim(&s.dirs)
	return fd, nil
}

// pin keeps the descriptor that dirFD has just returned open.
func (s *store) pin(d *node) (unpin func()) {
	h := d.handle
	if h == nil {
		return func() {}
	}
	h.users++
	return func() { s.release(d, h) }
}

// adopt takes the result of opening n by its name, if that still led to it.
func (s *store) adopt(n *node, fd int, writable bool, err error) error {
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENOTDIR) {
		s.invalidate(n.link)
		return syscall.ENOENT
	}
	if err != nil {
		return err
	}
	s.latest.node = nil // the name may have just changed hands
	if _, err := s.verify(n, target{fd: fd}); err != nil {
		closeFD(fd)
		return err
	}
	h := &handle{fd: fd, writable: writable}
	if n.handle != nil {
		h.former = n.handle.former
	}
	s.closeHandle(n)
	s.setHandle(n, h)
	return nil
}

// verify returns the status of t if t is n. Otherwise n loses its first name.
func (s *store) verify(n *node, t target) (status, error) {
	st, err := s.statOf(n, t)
	if errors.Is(err, syscall.ENOENT) || err == nil && !n.is(st) {
		s.invalidate(n.link)
		return status{}, syscall.ENOENT
	}
	return st, err
}

// named finds a node by one of its names, or fails with ESTALE.
func (s *store) named(n *node) (target, status, error) {
	for n.parent != nil {
		at := n.link
		fd, err := s.dirFD(at.parent)
		if err == nil {
			var st status
			st, err = s.verify(n, target{fd, at.name})
			if err == nil {
				return target{fd, at.name}, st, nil
			}
		}
		if !errors.Is(err, syscall.ENOENT) {
			return target{}, status{}, err
		}
		if n.link == at {
			break // its directory is out of reach, and may come back
		}
	}
	if n.rare == nil || n.rare.parked == "" {
		return target{}, status{}, syscall.ESTALE
	}
	t := target{s.work.fd, n.rare.parked}
	st, err := s.stat(t)
	return t, st, err
}

// locate returns the cheapest way to reach a node.
func (s *store) locate(n *node) (target, error) {
	switch {
	case n == s.root:
		fd, err := s.rootDir()
		return target{fd: fd}, err
	case n.handle != nil && n.dir == nil:
		return target{fd: n.handle.fd}, nil
	}
	t, _, err := s.named(n)
	return t, err
}

// openFile returns a handle of a regular file.
func (s *store) openFile(n *node, write bool) (*handle, error) {
	if h := n.handle; h != nil && (h.writable || !write) {
		return s.use(n), nil
	}
	t, err := s.toOpen(n)
	if err != nil {
		return nil, err
	}
	flags := unix.O_RDONLY
	if write {
		flags = unix.O_RDWR
	}
	fd, err := openQuietly(t, flags)
	if errors.Is(err, syscall.EACCES) && write {
		if st, statErr := s.stat(t); statErr == nil && n.is(st) && st.UID == s.uid {
			fd, err = openAsOwner(t, st)
			s.skipEvents(s.attrChange(n))
		}
	}
	if err := s.adopt(n, fd, write, err); errors.Is(err, syscall.ENOENT) {
		return nil, syscall.ESTALE
	} else if err != nil {
		return nil, err
	}
	return n.handle, nil
}

// toOpen returns the way to open a file. What is opened gets verified, so a sole
// name in a watched directory is taken on trust.
func (s *store) toOpen(n *node) (target, error) {
	if n.rare == nil && n.parent != nil && n.parent.dir.watch != 0 {
		if fd, err := s.dirFD(n.parent); err == nil {
			return target{fd, n.name}, nil
		}
	}
	t, _, err := s.named(n)
	if errors.Is(err, syscall.ESTALE) && n.handle != nil {
		return target{fd: n.handle.fd}, nil
	}
	return t, err
}

// openAsOwner opens a file for writing that its mode denies to its owner. The
// caller may hold it open from before, or have created it with that mode.
func openAsOwner(t target, st status) (int, error) {
	if err := chmodAt(t, st.Mode.Perm()|0o600); err != nil {
		return -1, err
	}
	fd, err := openQuietly(t, unix.O_RDWR)
	if restoreErr := chmodAt(t, st.Mode.Perm()); err == nil && restoreErr != nil {
		closeFD(fd)
		return -1, restoreErr
	}
	return fd, err
}
