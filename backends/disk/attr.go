package disk

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// unwatchedTTL is how long a node that no watch covers may be cached.
const unwatchedTTL = time.Second

// stat is statAt with an inode number that is unique across devices.
func (s *store) stat(t target) (status, error) {
	st, err := statAt(t)
	if err != nil {
		return st, err
	}
	mask := s.inoMask(st.dev)
	st.Ino ^= mask
	if mask != 0 || !s.hasBirthTimes {
		st.born = 0
	}
	return st, nil
}

// inoMask is zero for the root's device, and sets high bits for any other.
func (s *store) inoMask(dev uint64) uint64 {
	number, ok := s.devices[dev]
	if !ok {
		number = uint64(len(s.devices))
		s.devices[dev] = number
	}
	return number << 48
}

// latest is the last status that was asked for. The layers above each look at a
// file that one request is about, and the kernel need answer only the first.
type latest struct {
	node *node // nil after any event or change
	status
	asked time.Time
}

// latestLife bounds how long a change that raises no event can go unseen.
const latestLife = time.Millisecond

// statOf is stat for a target that is taken to be n, which may be nil.
func (s *store) statOf(n *node, t target) (status, error) {
	if n != nil && s.latest.node == n && time.Since(s.latest.asked) < latestLife {
		return s.latest.status, nil
	}
	st, err := s.stat(t)
	if err == nil && n != nil && n.is(st) && n.parent != nil && s.watched(n, st) {
		s.latest = latest{n, st, time.Now()}
	}
	return st, err
}

func (s *store) status(n *node) (status, error) {
	switch {
	case n == s.root: // also while it is gone, as the directory above lists it
		return s.stat(target{fd: s.rootFD})
	case n.dir == nil && n.handle != nil:
		return s.statOf(n, target{fd: n.handle.fd})
	}
	_, st, err := s.named(n)
	return st, err
}

func (s *store) attr(n *node) (backends.Attr, error) {
	if n.rare != nil && n.rare.last != nil {
		return s.attrOf(n, status{}), nil
	}
	st, err := s.status(n)
	if err != nil {
		return backends.Attr{}, err
	}
	return s.attrOf(n, st), nil
}

// attrOf completes a status that is n's.
func (s *store) attrOf(n *node, st status) backends.Attr {
	if n.rare != nil && n.rare.last != nil {
		st = *n.rare.last
	}
	if n.rare != nil && n.rare.parked != "" {
		st.Nlink--
	}
	attr := st.Attr
	attr.ID = n.id
	for _, part := range [...]uint64{st.Ino, uint64(st.Size), uint64(st.Mtime.UnixNano()), uint64(st.Ctime.UnixNano()), uint64(n.generation), s.epoch} {
		attr.Version = (attr.Version ^ attr.Version>>32 ^ part) * 0x9E3779B97F4A7C15
	}
	attr.Version = max(attr.Version, backends.AnyVersion+1)
	if !s.watched(n, st) {
		attr.TTL, s.lastUnwatched = unwatchedTTL, time.Now()
	}
	return attr
}

func (s *store) Stat(_ context.Context, id backends.ID) (backends.Attr, error) {
	s.lock()
	defer s.unlock()
	n, err := s.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	return s.attr(n)
}

func (s *store) SetAttr(_ context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	if u.Size != nil {
		if err := tree.CheckRange(*u.Size, 0); err != nil {
			return backends.Attr{}, err
		}
		if err := s.write(id, func(fd int) error { return do(func() error { return unix.Ftruncate(fd, *u.Size) }) }); err != nil {
			return backends.Attr{}, err
		}
	}
	s.lock()
	defer s.unlock()
	n, err := s.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	if n.parent == nil && !n.typ.IsFile() && n.rare != nil && n.rare.last != nil {
		n.rare.last.apply(u)
		return s.attr(n)
	}
	if u == (backends.Update{Size: u.Size}) && u.Size != nil {
		return s.attr(n)
	}
	if err := s.alter(n, func(t target) error { return update(t, u) }); err != nil {
		return backends.Attr{}, err
	}
	return s.attr(n)
}

// apply updates the attributes of a node that is no longer on the disk.
func (st *status) apply(u backends.Update) {
	if u.Perm != nil {
		st.Mode = st.Mode.Type() | u.Perm.Perm()
	}
	st.UID, st.GID = *cmp.Or(u.UID, &st.UID), *cmp.Or(u.GID, &st.GID)
	st.Atime, st.Mtime, st.Ctime = *cmp.Or(u.Atime, &st.Atime), *cmp.Or(u.Mtime, &st.Mtime), time.Now()
}

// alter changes a node's attributes.
func (s *store) alter(n *node, change func(target) error) error {
	t, err := s.locate(n)
	if err != nil {
		return err
	}
	err = change(t)
	s.changed(n, t.fd)
	s.skipEvents(s.attrChange(n))
	return err
}

// update sets the owner first: that is the likeliest to fail, and clears setuid.
func update(t target, u backends.Update) error {
	if u.UID != nil || u.GID != nil {
		if err := chownAt(t, idOrKeep(u.UID), idOrKeep(u.GID)); err != nil {
			return err
		}
	}
	if u.Perm != nil {
		if err := chmodAt(t, u.Perm.Perm()); err != nil {
			return err
		}
	}
	if u.Atime != nil || u.Mtime != nil {
		return setTimesAt(t, u.Atime, u.Mtime)
	}
	return nil
}

func idOrKeep(id *uint32) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

func (s *store) Readlink(_ context.Context, id backends.ID) (string, error) {
	s.lock()
	defer s.unlock()
	n, err := s.node(id)
	switch {
	case err != nil:
		return "", err
	case !n.typ.IsSymlink():
		return "", syscall.EINVAL
	case n.rare != nil && n.rare.last != nil:
		return n.rare.target, nil
	}
	t, err := s.locate(n)
	if err != nil {
		return "", err
	}
	return readlinkAt(t)
}

func (s *store) Xattrs(_ context.Context, id backends.ID) (map[string]string, error) {
	s.lock()
	defer s.unlock()
	n, err := s.node(id)
	if err != nil {
		return nil, err
	}
	t, err := s.locate(n)
	if errors.Is(err, syscall.ESTALE) && n.rare != nil && n.rare.last != nil {
		return map[string]string{}, nil
	} else if err != nil {
		return nil, err
	}
	return xattrsAt(t)
}

func (s *store) SetXattr(_ context.Context, id backends.ID, name string, value []byte) error {
	s.lock()
	defer s.unlock()
	n, err := s.node(id)
	if err != nil {
		return err
	}
	return s.alter(n, func(t target) error { return setXattrAt(t, name, value) })
}
