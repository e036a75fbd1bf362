package disk

import (
	"context"
	"errors"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func (s *store) Unlink(_ context.Context, dir backends.ID, name string) error {
	return s.remove(dir, name, backends.TypeFile)
}

func (s *store) Rmdir(_ context.Context, dir backends.ID, name string) error {
	return s.remove(dir, name, backends.TypeDir)
}

func (s *store) remove(dir backends.ID, name string, as backends.Mode) error {
	s.naming.RLock()
	defer s.naming.RUnlock()
	s.lock()
	defer s.unlock()
	at, t, err := s.entry(dir, name)
	if err != nil {
		return err
	}
	defer s.pin(at.parent)()
	st, err := s.find(at, t)
	if err == nil {
		err = tree.CheckReplace(as, st.Mode)
	}
	if err != nil {
		return err
	}
	victim := s.keepAlive(at, t, st)
	if err := unlinkAt(t, as.IsDir()); err != nil {
		s.unpark(victim)
		return err
	}
	s.removed(victim, at, st)
	s.changed(at.parent, t.fd)
	s.skipEvents(&ownChange{at: at, kinds: deleted})
	return nil
}

// keepAlive lets the node at an entry, if there is one, outlive that name.
func (s *store) keepAlive(at link, t target, st status) *node {
	n := s.known(st)
	if n != nil && at.child() == nil {
		s.attach(n, at)
	}
	switch {
	case n == nil, n.rare != nil && n.rare.parked != "":
	case n.rare != nil && len(n.rare.links) > 0:
		s.closeHandle(n) // it may have been opened by the name that is going
		s.closeWritten()
	case n.typ.IsSymlink():
		n.extra().target, _ = readlinkAt(t) // a failure leaves it empty
	case n.typ.IsFile():
		if s.lacksOrphanRoom() {
			if parked := s.park(n, t); parked {
				break
			}
		}
		// A file that cannot be opened can still be removed, and is then stale.
		if _, err := s.openFile(n, !canReopen); errors.Is(err, syscall.EACCES) {
			_, _ = s.openFile(n, canReopen)
		}
	}
	return n
}

// removed notes that a node, which may be nil, has lost a name by our doing.
func (s *store) removed(n *node, at link, st status) {
	s.detach(at)
	if n == nil {
		return
	}
	if n.handle != nil && n.handle.former.parent == nil {
		n.handle.former = at
	}
	if n.parent != nil || n.typ.IsFile() && (n.handle != nil || n.rare != nil && n.rare.parked != "") {
		return
	}
	st.Nlink--
	if n.dir != nil {
		st.Nlink = 0
		s.unwatch(n)
		s.closeHandle(n)
	}
	if st.Nlink == 0 {
		s.byIno.Remove(n.ino, n)
	}
	n.extra().last = &st
}

func (s *store) Rename(_ context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	s.naming.RLock()
	defer s.naming.RUnlock()
	s.lock()
	defer s.unlock()
	from, source, err := s.entry(dir, name)
	if err != nil {
		return err
	}
	defer s.pin(from.parent)()
	to, dest, err := s.entry(newDir, newName)
	if err != nil {
		return err
	}
	defer s.pin(to.parent)()
	moving, err := s.find(from, source)
	if err != nil {
		return err
	}
	var victim *node
	old, err := s.find(to, dest)
	same := err == nil && old.Ino == moving.Ino
	if err == nil && !same && mode == backends.RenameReplace {
		victim = s.keepAlive(to, dest, old)
	}
	if err := renameAt(source, dest, mode); err != nil || same {
		s.unpark(victim)
		if errors.Is(err, syscall.EEXIST) && mode == backends.RenameReplace {
			return syscall.ENOTEMPTY
		}
		return err
	}
	from.parent.dir.renames++
	to.parent.dir.renames++
	s.changed(to.parent, dest.fd)
	left, arrived := &ownChange{at: from, kinds: movedAway}, &ownChange{at: to, kinds: appeared}
	s.detach(from)
	if mode == backends.RenameExchange {
		s.detach(to)
		s.attachKnown(old, from)
		left.kinds, arrived.kinds = movedAway|appeared, movedAway|appeared
	} else {
		s.removed(victim, to, old)
	}
	s.attachKnown(moving, to)
	s.skipEvents(left, arrived)
	return nil
}

// attachKnown gives a name to the node that st is of, if there is one.
func (s *store) attachKnown(st status, at link) {
	if n := s.known(st); n != nil {
		s.attach(n, at)
	}
}
