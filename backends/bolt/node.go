package bolt

import (
	"context"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/tree"
)

// now has no monotonic reading, so that times compare as they are stored.
func now() time.Time { return time.Now().Round(0) }

// newVersion is random because a counter would repeat itself after a crash.
func newVersion() uint64 { return rand.Uint64() | 1 }

func newInode(spec backends.Node) inode {
	t := now()
	n := inode{mode: spec.Mode.Type() | spec.Mode.Perm(), nlink: 1, uid: spec.UID, gid: spec.GID, rdev: spec.Rdev, atime: t, mtime: t, ctime: t}
	switch spec.Mode.Type() {
	case backends.TypeFile:
		n.version = newVersion()
	case backends.TypeDir:
		n.nlink = 2
	case backends.TypeSymlink:
		n.target = spec.Target
	}
	return n
}

// markModified notes a change of content.
func (n *inode) markModified() {
	n.mtime = now()
	n.ctime, n.version = n.mtime, newVersion()
}

func (n *inode) attr() backends.Attr {
	a := backends.Attr{
		ID: n.id, Ino: uint64(n.id), Mode: n.mode, Nlink: n.nlink, UID: n.uid, GID: n.gid, Rdev: n.rdev,
		Used: n.used, Atime: n.atime, Mtime: n.mtime, Ctime: n.ctime, Version: n.version,
	}
	if n.mode.IsFile() {
		a.Size = n.size
	} else if n.mode.IsSymlink() {
		a.Size = int64(len(n.target))
	}
	return a
}

// batches returns the uncommitted changes, newest first.
func (s *store) batches() [2]*batch { return [...]*batch{s.pending, s.frozen} }

func (s *store) newID() backends.ID {
	s.totals.nextID++
	return s.totals.nextID - 1
}

// node returns a copy of a node. s.mu is held.
func (s *store) node(id backends.ID) (inode, error) {
	if n := s.orphans[id]; n != nil {
		return *n, nil
	}
	for _, b := range s.batches() {
		if n, changed := b.nodes[id]; n != nil {
			return *n, nil
		} else if changed {
			return inode{}, syscall.ESTALE
		}
	}
	var key [prefixSize]byte
	var buf [128]byte
	value, err := s.snap.Get(nodeKey(key[:0], id), buf[:0], s.purpose)
	if err != nil {
		return inode{}, err
	} else if value == nil {
		return inode{}, syscall.ESTALE
	}
	return decodeInode(id, value)
}

// save makes n the state of its node. s.mu is held for writing.
func (s *store) save(n *inode) {
	if n.nlink == 0 {
		orphan := *n
		s.orphans[n.id] = &orphan
		s.hold(n)
	} else if old := s.pending.nodes[n.id]; old != nil && old.xattrs == n.xattrs {
		*old = *n
	} else {
		changed := *n
		s.pending.setNode(n.id, &changed)
	}
}

// read returns a node, for a call that needs nothing else.
func (s *store) read(id backends.ID) (inode, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.node(id)
}

// update runs a call that changes one node, and saves the node if it succeeds.
func (s *store) update(id backends.ID, call func(n *inode) error) (attr backends.Attr, err error) {
	err = s.change(func() (err error) {
		n := &s.scratch
		*n, err = s.node(id)
		if err == nil {
			err = call(n)
		}
		if err == nil {
			s.save(n)
			attr = n.attr()
		}
		return err
	})
	return attr, err
}

func (s *store) Forget(id backends.ID, count uint64) {
	if !s.refs.drop(id, count) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discard(s.orphans[id])
	delete(s.orphans, id)
	s.schedule()
}

func (s *store) Stat(_ context.Context, id backends.ID) (backends.Attr, error) {
	n, err := s.read(id)
	if err != nil {
		return backends.Attr{}, err
	}
	return n.attr(), nil
}

func (s *store) SetAttr(_ context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	return s.update(id, func(n *inode) error {
		if u.Size != nil {
			if err := tree.CheckFile(n.mode); err != nil {
				return err
			}
			if err := tree.CheckRange(*u.Size, 0); err != nil {
				return err
			}
		}
		if err := s.admitRemoval(); err != nil {
			return err
		}
		if u.Size != nil {
			if err := s.truncate(n, *u.Size); err != nil {
				return err
			}
		}
		if u.Perm != nil {
			n.mode = n.mode.Type() | u.Perm.Perm()
		}
		if u.UID != nil {
			n.uid = *u.UID
		}
		if u.GID != nil {
			n.gid = *u.GID
		}
		if u.Atime != nil {
			n.atime = u.Atime.Round(0).Local()
		}
		if u.Mtime != nil {
			n.mtime = u.Mtime.Round(0).Local()
		}
		n.ctime = now()
		return nil
	})
}

func (s *store) Readlink(_ context.Context, id backends.ID) (string, error) {
	n, err := s.read(id)
	if err == nil && !n.mode.IsSymlink() {
		err = syscall.EINVAL
	}
	return n.target, err
}

func (s *store) Xattrs(_ context.Context, id backends.ID) (map[string]string, error) {
	n, err := s.read(id)
	if err != nil {
		return nil, err
	}
	return decodeXattrs(n.xattrs)
}

func (s *store) SetXattr(_ context.Context, id backends.ID, name string, value []byte) error {
	_, err := s.update(id, func(n *inode) error {
		xattrs, err := decodeXattrs(n.xattrs)
		if err != nil {
			return err
		}
		switch _, exists := xattrs[name]; {
		case value == nil && !exists:
			return backends.ErrNoXattr
		case value == nil:
			delete(xattrs, name)
		case xattrs == nil:
			xattrs = map[string]string{name: string(value)}
		default:
			xattrs[name] = string(value)
		}
		n.xattrs, n.ctime = encodeXattrs(xattrs), now()
		if value == nil {
			return s.admitRemoval()
		} else if len(n.xattrs) > maxXattrs {
			return backends.Errorf(syscall.ENOSPC, "a file's extended attributes may take %d KiB in all", maxXattrs>>10)
		}
		space := table.Footprint(len(n.xattrs))
		return s.admit(space, space)
	})
	return err
}
