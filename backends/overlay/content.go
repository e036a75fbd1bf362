package overlay

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// read runs f on a node's side, with mu free. If Apply or Discard takes that
// side away meanwhile, it runs f again on the new one.
func read[T any](b *Backend, id backends.ID, f func(backends.Backend, backends.ID) (T, error)) (result T, err error) {
	var tried [2]backends.ID
	for {
		b.mu.Lock()
		n, stale := b.node(id)
		if stale != nil {
			b.mu.Unlock()
			return result, stale
		}
		store, side := b.side(n)
		sides := [2]backends.ID{n.upper, n.lower}
		b.mu.Unlock()
		if err != nil && sides == tried {
			return result, err
		}
		result, err = f(store, side)
		if err == nil {
			return result, nil
		}
		tried = sides
	}
}

// writable takes mu and returns a node with an upper side.
func (b *Backend) writable(ctx context.Context, id backends.ID, content bool, how copyMode) (*node, error) {
	b.admit(ctx)
	n, err := b.node(id)
	if err == nil && content {
		err = tree.CheckFile(n.typ)
	}
	if err == nil {
		err = b.copyUp(ctx, n, how)
	}
	return n, err
}

// write runs f on a regular file's upper side, with mu free.
func write[T any](ctx context.Context, b *Backend, id backends.ID, f func(backends.ID) (T, error)) (result T, err error) {
	n, err := b.writable(ctx, id, true, yielding)
	defer b.mu.Unlock()
	if err == nil {
		upper := n.upper
		b.unlocked(func() { result, err = f(upper) })
	}
	return result, err
}

// Stat implements [backends.Backend].
func (b *Backend) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	if root := b.stillRoot.Load(); root != nil && id == backends.Root {
		return *root, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	n, err := b.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	return b.stat(ctx, n)
}

// SetAttr implements [backends.Backend].
func (b *Backend) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	how := yielding
	if u.Size != nil && *u.Size == 0 {
		how = emptying
	}
	n, err := b.writable(ctx, id, u.Size != nil, how)
	defer b.mu.Unlock()
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := b.upper.SetAttr(context.WithoutCancel(ctx), n.upper, u)
	if err != nil {
		return backends.Attr{}, err
	}
	return b.show(n, attr), nil
}

// Readlink implements [backends.Backend].
func (b *Backend) Readlink(ctx context.Context, id backends.ID) (string, error) {
	return read(b, id, func(store backends.Backend, id backends.ID) (string, error) { return store.Readlink(ctx, id) })
}

// ReadAt implements [backends.Backend].
func (b *Backend) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return read(b, id, func(store backends.Backend, id backends.ID) (int, error) { return store.ReadAt(ctx, id, p, off) })
}

// NextData implements [backends.Sparse].
func (b *Backend) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	start, err = read(b, id, func(store backends.Backend, id backends.ID) (start int64, err error) {
		start, end, err = tree.NextData(ctx, store, id, off)
		return start, err
	})
	return start, end, err
}

// WriteAt implements [backends.Backend].
func (b *Backend) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return write(ctx, b, id, func(id backends.ID) (int, error) { return b.upper.WriteAt(ctx, id, p, off) })
}

// Append implements [backends.Backend].
func (b *Backend) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	return write(ctx, b, id, func(id backends.ID) (int64, error) { return b.upper.Append(ctx, id, p) })
}

// Allocate implements [backends.Backend].
func (b *Backend) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	_, err := write(ctx, b, id, func(id backends.ID) (struct{}, error) {
		return struct{}{}, b.upper.Allocate(ctx, id, mode, off, length)
	})
	return err
}

// Replace implements [backends.Backend].
func (b *Backend) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	if version != backends.AnyVersion {
		// A copy made in vain would stop showing changes below.
		if attr, err := b.Stat(ctx, id); err == nil && attr.Mode.IsFile() && attr.Version != version {
			return backends.Attr{}, backends.ErrChanged
		}
	}
	n, err := b.writable(ctx, id, true, yielding)
	defer b.mu.Unlock()
	if err != nil {
		return backends.Attr{}, err
	}
	if version != backends.AnyVersion && version == n.copied.lower {
		version = n.copied.upper
	}
	var attr backends.Attr
	upper := n.upper
	b.unlocked(func() { attr, err = b.upper.Replace(ctx, upper, content, version) })
	if err != nil {
		return backends.Attr{}, err
	}
	return b.show(n, attr), nil
}

// Xattrs implements [backends.Backend].
func (b *Backend) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	return read(b, id, func(store backends.Backend, id backends.ID) (map[string]string, error) { return store.Xattrs(ctx, id) })
}

// SetXattr implements [backends.Backend].
func (b *Backend) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	if name == originXattr {
		return syscall.ENOTSUP
	}
	n, err := b.writable(ctx, id, false, yielding)
	defer b.mu.Unlock()
	if err != nil {
		return err
	}
	return b.upper.SetXattr(ctx, n.upper, name, value)
}
