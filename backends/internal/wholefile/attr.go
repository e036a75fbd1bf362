package wholefile

import (
	"context"
	"maps"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// maxXattrs limits a node's extended attributes, names included.
const maxXattrs = 256 << 10

// inspect runs look on a node that is up to date.
func (f *FS) inspect(ctx context.Context, id backends.ID, look func(*node) error) error {
	return f.view(ctx, func() error {
		n, err := f.current(id)
		if err != nil {
			return err
		}
		return look(n)
	})
}

// Stat implements [backends.Backend].
func (f *FS) Stat(ctx context.Context, id backends.ID) (attr backends.Attr, err error) {
	err = f.inspect(ctx, id, func(n *node) error {
		attr = f.attr(n)
		return nil
	})
	return attr, err
}

// Readlink implements [backends.Backend].
func (f *FS) Readlink(ctx context.Context, id backends.ID) (target string, err error) {
	err = f.inspect(ctx, id, func(n *node) error {
		if !n.mode.IsSymlink() {
			return syscall.EINVAL
		}
		target = n.target
		return nil
	})
	return target, err
}

// Xattrs implements [backends.Backend].
func (f *FS) Xattrs(ctx context.Context, id backends.ID) (xattrs map[string]string, err error) {
	if !f.opts.Extended {
		return nil, syscall.ENOTSUP
	}
	err = f.inspect(ctx, id, func(n *node) error {
		xattrs = maps.Clone(n.xattrs)
		return nil
	})
	return xattrs, err
}

// alterable returns a node whose attributes may be changed. mu is held.
func (f *FS) alterable(id backends.ID) (*node, error) {
	n, err := f.current(id)
	if err == nil && n == f.root {
		err = f.listed(n) // that is where its attributes come from
	}
	if err != nil {
		return nil, err
	}
	return n, f.room(n)
}

// SetXattr implements [backends.Backend].
func (f *FS) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	if !f.opts.Extended {
		return syscall.ENOTSUP
	}
	return f.change(ctx, func() error {
		n, err := f.alterable(id)
		if err != nil {
			return err
		}
		if _, ok := n.xattrs[name]; !ok && value == nil {
			return backends.ErrNoXattr
		}
		xattrs, size := map[string]string{}, len(name)+len(value)
		for other, v := range n.xattrs {
			if other != name {
				xattrs[other] = v
				size += len(other) + len(v)
			}
		}
		if value != nil {
			if size > maxXattrs {
				return syscall.ENOSPC
			}
			xattrs[name] = string(value)
		}
		n.xattrs, n.ctime = xattrs, now()
		f.markDirty(n, dirtyAttrs)
		return nil
	})
}

// SetAttr implements [backends.Backend].
func (f *FS) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (attr backends.Attr, err error) {
	err = f.change(ctx, func() error {
		n, err := f.alterable(id)
		if err != nil {
			return err
		}
		owner := n.owner
		if u.UID != nil {
			owner.UID = *u.UID
		}
		if u.GID != nil {
			owner.GID = *u.GID
		}
		if owner != n.owner && !f.opts.Extended {
			return backends.Errorf(syscall.EPERM, "files on this route have no owner of their own")
		}
		if u.Size != nil {
			if err := f.truncate(n, *u.Size); err != nil {
				return err
			}
		}
		n.owner, n.ctime = owner, now()
		if u.Perm != nil {
			n.mode = n.mode.Type() | u.Perm.Perm()
		}
		if u.Atime != nil {
			n.atime, n.atimeSet = *u.Atime, true
		}
		if u.Mtime != nil {
			n.mtime = *u.Mtime
			if u.Size == nil {
				n.savingAt = time.Time{} // as after touch, which writes nothing
			}
		}
		f.markDirty(n, dirtyAttrs)
		attr = f.attr(n)
		return nil
	})
	return attr, err
}

func (f *FS) truncate(n *node, size int64) error {
	if err := tree.CheckFile(n.mode); err != nil {
		return err
	}
	if err := f.checkSize(size, 0); err != nil {
		return err
	}
	if size == 0 {
		f.setContent(n, nil)
	} else {
		if err := f.checkSize(n.size, 0); err != nil {
			return err
		}
		if err := f.whole(n); err != nil {
			return err
		}
		n.resize(size)
	}
	f.written(n)
	if size == 0 {
		n.savingAt = time.Now()
	}
	return nil
}
