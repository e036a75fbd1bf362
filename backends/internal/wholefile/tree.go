package wholefile

import (
	"context"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// dir returns a directory whose entries are at hand. Like all helpers in this
// file, it needs mu held.
func (f *FS) dir(id backends.ID) (*node, error) {
	dir, err := f.node(id)
	if err != nil {
		return nil, err
	}
	if !dir.mode.IsDir() {
		return nil, syscall.ENOTDIR
	}
	return dir, f.listed(dir)
}

// child returns a live directory and what name leads to in it, if anything.
func (f *FS) child(id backends.ID, name string) (dir, n *node, err error) {
	dir, err = f.dir(id)
	if err != nil {
		return nil, nil, err
	}
	if err := tree.CheckName(name); err != nil {
		return nil, nil, err
	}
	if dir.unlinked {
		return nil, nil, syscall.ENOENT
	}
	return dir, dir.entries[name], nil
}

// existing is child for a name that must be there.
func (f *FS) existing(id backends.ID, name string) (dir, n *node, err error) {
	dir, n, err = f.child(id, name)
	if err == nil && n == nil {
		err = syscall.ENOENT
	}
	return dir, n, err
}

// Lookup implements [backends.Backend].
func (f *FS) Lookup(ctx context.Context, dir backends.ID, name string) (attr backends.Attr, err error) {
	err = f.view(ctx, func() error {
		if parent := f.nodes[dir]; parent != nil && parent.mode.IsDir() {
			if err := f.listedThrough(parent, name); err != nil {
				return err
			}
		}
		_, n, err := f.existing(dir, name)
		if err == nil {
			n.refs++
			attr = f.attr(n)
		}
		return err
	})
	return attr, err
}

// List implements [backends.Backend].
func (f *FS) List(ctx context.Context, id backends.ID) (entries []backends.Entry, err error) {
	err = f.view(ctx, func() error {
		dir, err := f.dir(id)
		if err != nil {
			return err
		}
		entries = make([]backends.Entry, 0, len(dir.entries))
		for name, n := range dir.entries {
			entries = append(entries, backends.Entry{Name: name, Ino: n.ino, Type: n.mode.Type()})
		}
		return nil
	})
	return entries, err
}

// check asks the driver whether it can hold a node at path.
func (f *FS) check(path string, mode backends.Mode) error {
	if checker, ok := f.driver.(Checker); ok {
		return checker.Check(path, mode.Type())
	}
	return nil
}

func (f *FS) holdsType(mode backends.Mode) bool {
	switch mode.Type() {
	case backends.TypeFile, backends.TypeDir, backends.TypeSymlink:
		return true
	}
	return f.opts.Extended
}

// Create implements [backends.Backend].
func (f *FS) Create(ctx context.Context, id backends.ID, name string, spec backends.Node) (attr backends.Attr, err error) {
	if err := tree.CheckNode(spec); err != nil {
		return attr, err
	}
	if !f.holdsType(spec.Mode) {
		return attr, syscall.ENOTSUP
	}
	var data []byte
	if spec.Mode.IsFile() {
		data, err = f.readAll(spec.Content)
		if err != nil {
			return attr, err
		}
	}
	err = f.change(ctx, func() error {
		dir, taken, err := f.child(id, name)
		switch {
		case err != nil:
			return err
		case taken != nil:
			return syscall.EEXIST
		}
		e := Entry{Path: dir.join(name), Mode: spec.Mode, Rdev: spec.Rdev}
		if err := f.check(e.Path, e.Mode); err != nil {
			return err
		}
		if err := f.room(nil); err != nil {
			return err
		}
		if f.opts.Extended {
			e.Owner = &Owner{spec.UID, spec.GID}
		}
		if e.Mode.IsSymlink() {
			e.Target = spec.Target
		}
		n := f.describe(e)
		n.refs, n.stored = 1, false
		if e.Mode.IsDir() {
			n.entries, n.localOnly = map[string]*node{}, true
		} else if spec.Content == nil {
			n.savingAt = time.Now()
		}
		f.register(n)
		n.attach(dir, name)
		dir.touch()
		f.markDirty(n, dirtyWhole)
		f.setContent(n, data)
		attr = f.attr(n)
		return nil
	})
	return attr, err
}

// Link implements [backends.Backend]. Programs such as git fall back to rename.
func (f *FS) Link(context.Context, backends.ID, backends.ID, string) (backends.Attr, error) {
	return backends.Attr{}, backends.Errorf(syscall.ENOTSUP, "a %s route has no hard links", f.opts.Info.Kind)
}

// Unlink implements [backends.Backend].
func (f *FS) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return f.remove(ctx, dir, name, backends.TypeFile)
}

// Rmdir implements [backends.Backend].
func (f *FS) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return f.remove(ctx, dir, name, backends.TypeDir)
}

func (f *FS) remove(ctx context.Context, id backends.ID, name string, as backends.Mode) error {
	return f.change(ctx, func() error {
		dir, n, err := f.existing(id, name)
		if err != nil {
			return err
		}
		if err := f.removable(n, as); err != nil {
			return err
		}
		if err := f.roomToRemove(); err != nil {
			return err
		}
		f.makeExplicit(dir)
		f.unlink(n)
		dir.touch()
		return nil
	})
}

// removable tells whether n may give way to a call meant for the given type.
func (f *FS) removable(n *node, as backends.Mode) error {
	if err := tree.CheckReplace(as, n.mode); err != nil || !n.mode.IsDir() {
		return err
	}
	if err := f.listed(n); err != nil {
		return err
	}
	if len(n.entries) > 0 {
		return syscall.ENOTEMPTY
	}
	return nil
}

// makeExplicit sees to it that a directory outlasts its entries.
func (f *FS) makeExplicit(dir *node) {
	if dir.implicit {
		dir.implicit = false
		f.markDirty(dir, dirtyWhole)
	}
}

// unlink unlinks a node, and queues its removal from the store.
func (f *FS) unlink(n *node) {
	if n.stored {
		n.storedPath = n.path()
		f.tombstones[n.storedPath] = n
		f.schedule()
	}
	f.detach(n)
}
