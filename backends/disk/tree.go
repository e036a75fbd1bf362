package disk

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func (s *store) directory(id backends.ID) (*node, error) {
	d, err := s.node(id)
	if err == nil && d.dir == nil {
		return nil, syscall.ENOTDIR
	}
	return d, err
}

// entry returns a name in a directory, as the table and as the kernel know it.
func (s *store) entry(dir backends.ID, name string) (link, target, error) {
	d, err := s.directory(dir)
	if err != nil {
		return link{}, target{}, err
	}
	if err := tree.CheckName(name); err != nil {
		return link{}, target{}, err
	}
	fd, err := s.dirFD(d)
	return link{d, name}, target{fd, name}, err
}

// find is stat for an entry, and corrects the table by what it finds.
func (s *store) find(at link, t target) (status, error) {
	n := at.child()
	st, err := s.statOf(n, t)
	if n != nil && (errors.Is(err, syscall.ENOENT) || err == nil && !n.is(st)) {
		s.invalidate(at)
	}
	return st, err
}

func (s *store) Lookup(_ context.Context, dir backends.ID, name string) (backends.Attr, error) {
	s.lock()
	defer s.unlock()
	at, t, err := s.entry(dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	st, err := s.find(at, t)
	if err != nil {
		return backends.Attr{}, err
	}
	n := s.intern(at, st)
	if began := s.watch(n); began {
		// What changed before the watch began raises no event.
		if now, err := s.status(n); err == nil {
			st = now
		}
	}
	return s.attrOf(n, st), nil
}

func (s *store) List(_ context.Context, id backends.ID) ([]backends.Entry, error) {
	s.lock()
	defer s.unlock()
	d, err := s.directory(id)
	if err != nil {
		return nil, err
	}
	// A rename during the reading could hide an entry, or show it twice.
	renames := d.dir.renames
	entries, err := s.list(d, true)
	if d.dir.renames != renames {
		entries, err = s.list(d, false)
	}
	if d == s.root {
		entries = slices.DeleteFunc(entries, func(e backends.Entry) bool { return e.Name == workName })
	}
	return entries, err
}

func (s *store) list(d *node, yield bool) ([]backends.Entry, error) {
	fd, err := s.reopenDir(d)
	if err != nil {
		return nil, err
	}
	defer closeFD(fd)
	if yield {
		s.mu.Unlock()
	}
	entries, err := readDir(fd)
	if yield {
		s.mu.Lock()
	}
	if len(s.devices) > 1 {
		st, _ := statAt(target{fd: fd}) // it is open
		for i := range entries {
			entries[i].Ino ^= s.inoMask(st.dev)
		}
	}
	return entries, err
}

// reopenDir returns a descriptor of a directory for the caller to close.
func (s *store) reopenDir(d *node) (int, error) {
	fd, err := s.dirFD(d)
	if err != nil {
		return -1, err
	}
	own, err := openQuietly(target{fd, "."}, unix.O_DIRECTORY)
	if errors.Is(err, syscall.EACCES) && canReopen {
		return openQuietly(target{fd: fd}, unix.O_DIRECTORY) // it may be read, but not searched
	}
	return own, err
}

func (s *store) Create(_ context.Context, dir backends.ID, name string, spec backends.Node) (backends.Attr, error) {
	if err := tree.CheckNode(spec); err != nil {
		return backends.Attr{}, err
	}
	if spec.Content != nil && spec.Mode.IsFile() {
		return s.createWhole(dir, name, spec)
	}
	s.lock()
	defer s.unlock()
	at, t, err := s.entry(dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	made, err := makeAt(t, spec)
	if err != nil {
		return backends.Attr{}, err
	}
	st, err := s.setOwnerAndMode(made, spec)
	if err != nil {
		if made != t {
			closeFD(made.fd)
		}
		err = errors.Join(err, unlinkAt(t, spec.Mode.IsDir()))
		s.skipEvents(&ownChange{at: at, kinds: appeared | attributed | closed | deleted})
		return backends.Attr{}, err
	}
	return s.created(at, made, st), nil
}

// makeAt makes an empty node. For a regular file it returns an open descriptor.
func makeAt(t target, spec backends.Node) (target, error) {
	switch spec.Mode.Type() {
	case backends.TypeFile:
		fd, err := createAt(t, spec.Mode)
		return target{fd: fd}, err
	case backends.TypeDir:
		return t, unix.Mkdirat(t.fd, t.name, uint32(spec.Mode&0o1777))
	case backends.TypeSymlink:
		return t, unix.Symlinkat(spec.Target, t.fd, t.name)
	}
	return t, mknodAt(t, spec.Mode&^0o7000, spec.Rdev)
}

// setOwnerAndMode gives a new node its owner, if the user may, and undoes the umask.
func (s *store) setOwnerAndMode(t target, spec backends.Node) (status, error) {
	st, err := s.stat(t)
	if err != nil {
		return st, err
	}
	perm, altered := spec.Mode.Perm(), false
	if st.UID != spec.UID || st.GID != spec.GID {
		altered = chownAt(t, int(spec.UID), int(spec.GID)) == nil
		if !altered && !spec.Mode.IsDir() {
			perm &^= syscall.S_ISUID | syscall.S_ISGID // it would run as someone else
		}
	}
	if st.Mode.Perm() != perm && !spec.Mode.IsSymlink() {
		// FAT and its kin have no modes to set.
		if err := chmodAt(t, perm); err != nil && !errors.Is(err, syscall.EPERM) && !errors.Is(err, syscall.ENOTSUP) {
			return st, err
		}
		altered = true
	}
	if altered {
		return s.stat(t)
	}
	return st, nil
}

// created enters a new node into the table, along with its descriptor if any.
func (s *store) created(at link, made target, st status) backends.Attr {
	s.invalidate(at)
	n := s.newNode(st)
	n.refs = 1
	s.attach(n, at)
	if made.name == "" {
		s.setHandle(n, &handle{fd: made.fd, writable: true})
	}
	s.changed(n, made.fd)
	s.watch(n)
	attr := s.attrOf(n, st)
	s.skipEvents(&ownChange{at: at, kinds: appeared | attributed})
	return attr
}

func (s *store) Link(_ context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	s.lock()
	defer s.unlock()
	at, to, err := s.entry(dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	defer s.pin(at.parent)()
	n, err := s.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	if n.dir != nil {
		return backends.Attr{}, syscall.EPERM
	}
	from, st, err := s.named(n)
	switch {
	case errors.Is(err, syscall.ESTALE) && n.handle != nil:
		from = target{fd: n.handle.fd}
	case errors.Is(err, syscall.ESTALE), err == nil && s.attrOf(n, st).Nlink == 0:
		return backends.Attr{}, syscall.ENOENT
	case err != nil:
		return backends.Attr{}, err
	}
	if err := linkAt(from, to); err != nil {
		return backends.Attr{}, err
	}
	s.invalidate(at)
	s.attach(n, at)
	s.changed(at.parent, to.fd)
	s.skipEvents(&ownChange{at: at, kinds: appeared})
	attr, err := s.attr(n)
	if err == nil {
		n.refs++
	}
	return attr, err
}
