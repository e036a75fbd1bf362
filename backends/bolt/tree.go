package bolt

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/tree"
)

// slot is a name in a directory, with copies of the nodes on both ends.
type slot struct {
	dir   inode
	name  string
	child inode // its id is zero if the name is free
}

func (at *slot) taken() bool { return at.child.id != 0 }

// dir returns a directory. Like all helpers in this file, it needs s.mu held.
func (s *store) dir(id backends.ID) (inode, error) {
	n, err := s.node(id)
	if err == nil && !n.mode.IsDir() {
		err = syscall.ENOTDIR
	}
	return n, err
}

func (s *store) entry(dir backends.ID, name string) (entry, error) {
	for _, b := range s.batches() {
		if e, changed := b.entries[dir][name]; changed || dir >= b.firstID && b != noBatch {
			return e, nil
		}
	}
	var key [table.MaxKey]byte
	var buf [32]byte
	value, err := s.snap.Get(entryKey(key[:0], dir, name), buf[:0], s.purpose)
	if value == nil {
		return entry{}, err
	}
	return decodeEntry(value)
}

// child returns the node that an entry leads to.
func (s *store) child(e entry) (inode, error) {
	n, err := s.node(e.id)
	if err != nil && errors.Is(err, syscall.ESTALE) {
		err = table.Damaged("the record of node %d is missing", e.id)
	}
	return n, err
}

// find fills in a slot of a live directory.
func (s *store) find(at *slot, dir backends.ID, name string) (err error) {
	at.name = name
	at.dir, err = s.dir(dir)
	if err != nil {
		return err
	}
	if err := tree.CheckName(name); err != nil {
		return err
	}
	if at.dir.nlink == 0 {
		return syscall.ENOENT
	}
	e, err := s.entry(dir, name)
	if err == nil && e.id != 0 {
		at.child, err = s.child(e)
	}
	return err
}

// existing is find for a name that must be there.
func (s *store) existing(at *slot, dir backends.ID, name string) error {
	err := s.find(at, dir, name)
	if err == nil && !at.taken() {
		return syscall.ENOENT
	}
	return err
}

// vacant is find for a name that must be free.
func (s *store) vacant(at *slot, dir backends.ID, name string) error {
	err := s.find(at, dir, name)
	if err == nil && at.taken() {
		return syscall.EEXIST
	}
	return err
}

// set points a name at child, or at nothing, and saves the directory and child.
func (s *store) set(at *slot, child *inode) {
	dir, e := &at.dir, entry{}
	dir.mtime = now()
	dir.ctime = dir.mtime
	if at.taken() {
		dir.size--
		if at.child.mode.IsDir() {
			dir.nlink--
		}
	}
	if child != nil {
		dir.size++
		if child.mode.IsDir() {
			dir.nlink++
			child.parent = dir.id
		}
		child.ctime = dir.ctime
		s.save(child)
		e = entry{child.id, child.mode.Type()}
	}
	s.pending.setEntry(dir.id, at.name, e)
	s.save(dir)
}

// unname notes that a node lost a name.
func (s *store) unname(n *inode) {
	n.ctime = now()
	n.nlink--
	if n.nlink > 0 && !n.mode.IsDir() {
		s.save(n)
		return
	}
	n.nlink = 0
	s.pending.setNode(n.id, nil)
	s.totals.nodes--
	if s.refs.orphan(n.id) {
		s.save(n)
	} else {
		s.discard(n)
	}
}

func (s *store) Lookup(_ context.Context, dir backends.ID, name string) (backends.Attr, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var at slot
	var err error
	// An entry shows by itself that dir is a live directory.
	if tree.CheckName(name) != nil {
		err = s.existing(&at, dir, name)
	} else if e, lookErr := s.entry(dir, name); e.id != 0 && lookErr == nil {
		at.child, err = s.child(e)
	} else {
		_, dirErr := s.dir(dir)
		err = cmp.Or(dirErr, lookErr, error(syscall.ENOENT))
	}
	if err != nil {
		return backends.Attr{}, err
	}
	s.refs.add(at.child.id)
	return at.child.attr(), nil
}

func (s *store) Create(_ context.Context, dir backends.ID, name string, spec backends.Node) (attr backends.Attr, err error) {
	if err := tree.CheckNode(spec); err != nil {
		return attr, err
	}
	var draft inode
	if spec.Content != nil && spec.Mode.IsFile() {
		draft, err = s.draft(spec.Content)
		if err != nil {
			return attr, err
		}
	}
	err = s.change(func() error {
		var at slot
		if err := s.vacant(&at, dir, name); err != nil {
			return err
		}
		if err := s.admit(0, 0); err != nil {
			return err
		}
		n := newInode(spec)
		n.id = backends.ID(draft.content)
		if n.id == 0 {
			n.id = s.newID()
		}
		if n.mode.IsFile() {
			n.content, n.size, n.used = contentID(n.id), draft.size, draft.used
			s.adopt(&draft)
		}
		s.set(&at, &n)
		s.totals.nodes++
		s.refs.add(n.id)
		attr = n.attr()
		return nil
	})
	if err != nil {
		s.abandon(&draft)
	}
	return attr, err
}

func (s *store) Link(_ context.Context, id, dir backends.ID, name string) (attr backends.Attr, err error) {
	err = s.change(func() error {
		var at slot
		if err := s.vacant(&at, dir, name); err != nil {
			return err
		}
		n, err := s.node(id)
		switch {
		case err != nil:
			return err
		case n.mode.IsDir():
			return syscall.EPERM
		case n.nlink == 0:
			return syscall.ENOENT
		}
		if err := s.admit(0, 0); err != nil {
			return err
		}
		n.nlink++
		s.set(&at, &n)
		s.refs.add(id)
		attr = n.attr()
		return nil
	})
	return attr, err
}

func (s *store) Unlink(_ context.Context, dir backends.ID, name string) error {
	return s.remove(dir, name, backends.TypeFile)
}

func (s *store) Rmdir(_ context.Context, dir backends.ID, name string) error {
	return s.remove(dir, name, backends.TypeDir)
}

func (s *store) remove(dir backends.ID, name string, as backends.Mode) error {
	return s.change(func() error {
		var at slot
		if err := s.existing(&at, dir, name); err != nil {
			return err
		}
		if err := at.child.removable(as); err != nil {
			return err
		}
		if err := s.admitRemoval(); err != nil {
			return err
		}
		s.set(&at, nil)
		s.unname(&at.child)
		return nil
	})
}

// removable tells whether n may give way to a call meant for the given type.
func (n *inode) removable(as backends.Mode) error {
	err := tree.CheckReplace(as, n.mode)
	if err == nil && n.mode.IsDir() && n.size > 0 {
		return syscall.ENOTEMPTY
	}
	return err
}

// holds reports whether dir is n or lies below it.
func (s *store) holds(n *inode, dir inode) (found bool, err error) {
	for n.mode.IsDir() && err == nil && dir.id != backends.Root {
		if dir.id == n.id {
			return true, nil
		}
		dir, err = s.node(dir.parent)
	}
	return false, err
}

func (s *store) checkRename(from, to *slot, mode backends.RenameMode) error {
	intoSource, sourceErr := s.holds(&from.child, to.dir)
	outOfTarget, targetErr := s.holds(&to.child, from.dir)
	r := tree.Rename{
		Mode: mode, Source: from.child.mode, Target: to.child.mode,
		SameNode: from.child.id == to.child.id, IntoSource: intoSource, OutOfTarget: outOfTarget,
	}
	switch err := cmp.Or(sourceErr, targetErr, r.Check()); {
	case err != nil, r.SameNode:
		return err
	case !to.taken():
		return s.admit(0, 0)
	case r.Replaces() && r.Target.IsDir() && to.child.size > 0:
		return syscall.ENOTEMPTY
	}
	return s.admitRemoval()
}

func (s *store) Rename(_ context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	return s.change(func() error {
		var from, to slot
		if err := s.existing(&from, dir, name); err != nil {
			return err
		}
		if err := s.find(&to, newDir, newName); err != nil {
			return err
		}
		if err := s.checkRename(&from, &to, mode); err != nil || from.child.id == to.child.id {
			return err
		}
		if mode == backends.RenameExchange {
			s.set(&from, &to.child)
		} else {
			s.set(&from, nil)
		}
		if dir == newDir {
			to.dir = from.dir
		}
		s.set(&to, &from.child)
		if to.taken() && mode != backends.RenameExchange {
			s.unname(&to.child)
		}
		return nil
	})
}
