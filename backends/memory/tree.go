package memory

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// dir returns a directory. Like all helpers in this file, it needs s.mu held.
func (s *store) dir(id backends.ID) (*node, error) {
	switch n := s.nodes[id]; {
	case n == nil:
		return nil, syscall.ESTALE
	case !n.typ.IsDir():
		return nil, syscall.ENOTDIR
	default:
		return n, nil
	}
}

// entry returns a live directory and what name leads to in it, if anything.
func (s *store) entry(id backends.ID, name string) (dir, child *node, err error) {
	dir, err = s.dir(id)
	if err != nil {
		return nil, nil, err
	}
	if err := tree.CheckName(name); err != nil {
		return nil, nil, err
	}
	if dir.nlink == 0 {
		return nil, nil, syscall.ENOENT
	}
	return dir, dir.entries[name], nil
}

// existing is entry for a name that must be there.
func (s *store) existing(id backends.ID, name string) (dir, child *node, err error) {
	dir, child, err = s.entry(id, name)
	if err == nil && child == nil {
		err = syscall.ENOENT
	}
	return dir, child, err
}

// vacant is entry for a name that must be free.
func (s *store) vacant(id backends.ID, name string) (*node, error) {
	dir, child, err := s.entry(id, name)
	if child != nil {
		err = syscall.EEXIST
	}
	return dir, err
}

// set points name at child, or at nothing, and keeps dir's times and link count.
func (dir *node) set(name string, child *node) {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	if old := dir.entries[name]; old != nil && old.typ.IsDir() {
		dir.nlink--
	}
	if child == nil {
		delete(dir.entries, name)
	} else {
		dir.entries[name] = child
		if child.typ.IsDir() {
			dir.nlink++
			child.parent = dir
		}
	}
	dir.mtime = now()
	dir.ctime = dir.mtime
}

// relink notes that n gained or lost names, or was renamed.
func (s *store) relink(n *node, delta int) {
	n.mu.Lock()
	switch {
	case delta > 0:
		n.nlink++
	case delta < 0 && n.typ.IsDir():
		n.nlink = 0
	case delta < 0:
		n.nlink--
	}
	n.ctime = now()
	n.mu.Unlock()
	s.reap(n)
}

func (s *store) Lookup(_ context.Context, dir backends.ID, name string) (backends.Attr, error) {
	s.mu.RLock()
	_, n, err := s.existing(dir, name)
	if err == nil {
		n.refs.Add(1)
	}
	s.mu.RUnlock()
	if err != nil {
		return backends.Attr{}, err
	}
	return n.stat(), nil
}

func (s *store) List(_ context.Context, id backends.ID) ([]backends.Entry, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	dir, err := s.dir(id)
	if err != nil {
		return nil, err
	}
	entries := make([]backends.Entry, 0, len(dir.entries))
	for name, n := range dir.entries {
		entries = append(entries, backends.Entry{Name: name, Ino: uint64(n.id), Type: n.typ})
	}
	return entries, nil
}

func (s *store) Create(_ context.Context, id backends.ID, name string, spec backends.Node) (backends.Attr, error) {
	if err := tree.CheckNode(spec); err != nil {
		return backends.Attr{}, err
	}
	n := s.newNode(spec)
	overhead := n.cost()
	if spec.Content != nil && spec.Mode.IsFile() {
		var err error
		n.data, err = s.load(spec.Content)
		if err != nil {
			return backends.Attr{}, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, err := s.vacant(id, name)
	if err == nil {
		err = s.charge(overhead)
	}
	if err != nil {
		s.refund(n.data.Used())
		return backends.Attr{}, err
	}
	s.lastID++
	n.id = s.lastID
	n.refs.Store(1)
	s.nodes[n.id] = n
	dir.set(name, n)
	return n.stat(), nil
}

func (s *store) Link(_ context.Context, id, dirID backends.ID, name string) (backends.Attr, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, err := s.vacant(dirID, name)
	n := s.nodes[id]
	switch {
	case err != nil:
		return backends.Attr{}, err
	case n == nil:
		return backends.Attr{}, syscall.ESTALE
	case n.typ.IsDir():
		return backends.Attr{}, syscall.EPERM
	case n.nlink == 0:
		return backends.Attr{}, syscall.ENOENT
	}
	n.refs.Add(1)
	dir.set(name, n)
	s.relink(n, +1)
	return n.stat(), nil
}

func (s *store) Unlink(_ context.Context, dir backends.ID, name string) error {
	return s.remove(dir, name, backends.TypeFile)
}

func (s *store) Rmdir(_ context.Context, dir backends.ID, name string) error {
	return s.remove(dir, name, backends.TypeDir)
}

func (s *store) remove(id backends.ID, name string, as backends.Mode) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, n, err := s.existing(id, name)
	if err == nil {
		err = n.removable(as)
	}
	if err != nil {
		return err
	}
	dir.set(name, nil)
	s.relink(n, -1)
	return nil
}

// removable tells whether n may give way to a call meant for the given type.
func (n *node) removable(as backends.Mode) error {
	if err := tree.CheckReplace(as, n.typ); err != nil {
		return err
	}
	if len(n.entries) > 0 {
		return syscall.ENOTEMPTY
	}
	return nil
}

// holds reports whether dir is n or lies below it.
func (n *node) holds(dir *node) bool {
	for ; dir != nil; dir = dir.parent {
		if dir == n {
			return true
		}
	}
	return false
}

func (s *store) Rename(_ context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, source, err := s.existing(dir, name)
	if err != nil {
		return err
	}
	to, target, err := s.entry(newDir, newName)
	if err != nil {
		return err
	}
	r := tree.Rename{Mode: mode, Source: source.typ, SameNode: source == target, IntoSource: source.holds(to)}
	if target != nil {
		r.Target, r.OutOfTarget = target.typ, target.holds(from)
	}
	if err := r.Check(); err != nil || r.SameNode {
		return err
	}
	switch {
	case mode == backends.RenameExchange:
		from.set(name, target)
		s.relink(target, 0)
	case target == nil:
		from.set(name, nil)
	case len(target.entries) > 0:
		return syscall.ENOTEMPTY
	default:
		from.set(name, nil)
		s.relink(target, -1)
	}
	to.set(newName, source)
	s.relink(source, 0)
	return nil
}
