package wholefile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// file returns a regular file that is up to date. mu is held.
func (f *FS) file(id backends.ID) (*node, error) {
	n, err := f.current(id)
	if err != nil {
		return nil, err
	}
	return n, tree.CheckFile(n.mode)
}

// ReadAt implements [backends.Backend].
func (f *FS) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	var done int
	var version uint64
	err := f.view(ctx, func() error {
		n, err := f.file(id)
		switch {
		case err != nil:
			return err
		case off < 0:
			return syscall.EINVAL
		case n.version != version:
			done, version = 0, n.version
		}
		for done < len(p) && off+int64(done) < n.size {
			part, err := f.part(n, off+int64(done))
			if err != nil || len(part) == 0 {
				return err
			}
			done += copy(p[done:], part[:min(int64(len(part)), n.size-off-int64(done))])
		}
		f.account(n)
		return nil
	})
	return done, err
}

func (f *FS) checkSize(off, length int64) error {
	if err := tree.CheckRange(off, length); err != nil {
		return err
	}
	if off+length > f.opts.MaxFileSize {
		return backends.Errorf(syscall.EFBIG, "a file on this route holds at most %d bytes", f.opts.MaxFileSize)
	}
	return nil
}

// editable returns a file whose content is at hand and may be changed. mu is held.
func (f *FS) editable(id backends.ID) (*node, error) {
	n, err := f.file(id)
	if err != nil {
		return nil, err
	}
	if n.err != nil {
		return nil, n.err
	}
	if err := f.checkSize(n.size, 0); err != nil {
		return nil, err
	}
	if err := f.room(n); err != nil {
		return nil, err
	}
	return n, f.whole(n)
}

// own makes the content safe to change from off on, while a commit reads it.
func (n *node) own(off int64) {
	if off < int64(n.sent) {
		n.data, n.sent = slices.Clone(n.data), 0
	}
}

func (n *node) resize(size int64) {
	switch {
	case size > n.size:
		n.own(n.size)
		n.data = append(n.data, make([]byte, size-n.size)...)
	case size < n.size/2:
		n.data, n.sent = slices.Clone(n.data[:size]), 0
	default:
		n.data = n.data[:size]
	}
	n.size = size
}

// written notes a change of content. mu is held.
func (f *FS) written(n *node) {
	n.touch()
	n.version, n.savingAt, n.draft = newVersion(), time.Time{}, nil
	f.markDirty(n, dirtyWhole)
}

func (f *FS) write(n *node, p []byte, off int64) {
	n.own(off)
	n.resize(max(n.size, off+int64(len(p))))
	copy(n.data[off:], p)
	f.written(n)
}

// WriteAt implements [backends.Backend].
func (f *FS) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	err := f.change(ctx, func() error {
		n, err := f.editable(id)
		if err != nil {
			return err
		}
		if err := f.checkSize(off, int64(len(p))); err != nil || len(p) == 0 {
			return err
		}
		saving := f.resumeSave(n, off)
		f.write(n, p, off)
		if saving {
			n.savingAt = time.Now()
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// Append implements [backends.Backend].
func (f *FS) Append(ctx context.Context, id backends.ID, p []byte) (off int64, err error) {
	err = f.change(ctx, func() error {
		n, err := f.editable(id)
		if err != nil {
			return err
		}
		off = n.size
		if err := f.checkSize(off, int64(len(p))); err != nil || len(p) == 0 {
			return err
		}
		f.write(n, p, off)
		return nil
	})
	return off, err
}

// Allocate implements [backends.Backend].
func (f *FS) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	return f.change(ctx, func() error {
		n, err := f.editable(id)
		if err != nil {
			return err
		}
		if err := tree.CheckRange(off, length); err != nil {
			return err
		}
		if mode&backends.AllocateKeepSize == 0 {
			if err := f.checkSize(off, length); err != nil {
				return err
			}
			n.resize(max(n.size, off+length))
		}
		if mode&backends.AllocateZero != 0 && off < n.size {
			n.own(off)
			clear(n.data[off:min(n.size, off+length)])
		}
		f.written(n)
		return nil
	})
}

// readAll reads the content for a file.
func (f *FS) readAll(content io.Reader) ([]byte, error) {
	if content == nil {
		return nil, nil
	}
	var buf bytes.Buffer
	if _, err := buf.ReadFrom(io.LimitReader(content, f.opts.MaxFileSize+1)); err != nil {
		return nil, err
	}
	return slices.Clone(buf.Bytes()), f.checkSize(0, int64(buf.Len()))
}

// Replace implements [backends.Backend]. With a version it is the store that
// compares and swaps, so that edits from several machines all count.
func (f *FS) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (attr backends.Attr, err error) {
	if err := f.view(ctx, func() error { _, err := f.file(id); return err }); err != nil {
		return attr, err
	}
	data, err := f.readAll(content)
	if err != nil {
		return attr, err
	}
	err = f.change(ctx, func() error {
		n, err := f.replaceable(id, version)
		if err != nil {
			return err
		}
		if version != backends.AnyVersion && !n.unlinked {
			return errStoreFirst
		}
		if err := f.room(n); err != nil {
			return err
		}
		f.written(n)
		f.setContent(n, data)
		attr = f.attr(n)
		return nil
	})
	if errors.Is(err, errStoreFirst) {
		return f.swap(ctx, id, data, version)
	}
	return attr, err
}

// errStoreFirst is a step's word for a change that cannot be committed later.
var errStoreFirst = errors.New("the store must make this change first")

func (f *FS) replaceable(id backends.ID, version uint64) (*node, error) {
	n, err := f.file(id)
	switch {
	case err != nil:
		return nil, err
	case version != backends.AnyVersion && version != n.version:
		return nil, backends.ErrChanged
	case n.vanished:
		return nil, backends.Errorf(syscall.ESTALE, "another writer has removed %s", n.name)
	}
	return n, nil
}

func (f *FS) swap(ctx context.Context, id backends.ID, data []byte, version uint64) (attr backends.Attr, err error) {
	if err := f.enter(ctx, allShares); err != nil {
		return attr, err
	}
	defer f.leave(allShares)
	if err := f.flush(ctx, true); err != nil {
		return attr, err
	}
	var n *node
	var put Change
	err = f.exclusive(ctx, func() (err error) {
		n, err = f.replaceable(id, version)
		if err != nil {
			return err
		}
		if n.unlinked {
			return backends.ErrChanged
		}
		put = Change{Op: Put, Entry: f.entry(n), Data: data, Base: n.base}
		put.Size, put.Mtime = int64(len(data)), now()
		return nil
	})
	if err != nil {
		return attr, err
	}
	result := f.commitNow(ctx, put, f.sendOne, func(r Result) {
		f.markClean(n)
		f.setContent(n, data)
		n.mtime, n.ctime, n.version = put.Mtime, put.Mtime, versionOf(r.Version)
		n.stored, n.base, n.err = true, r.Version, nil
		n.savingAt, n.draft = time.Time{}, nil
		attr = f.attr(n)
	})
	if errors.Is(result.Err, backends.ErrChanged) {
		// The listing that the failure made stale shows the newer file.
		if err := f.exclusive(ctx, func() error { _, err := f.current(id); return err }); err != nil {
			return attr, err
		}
	}
	return attr, result.Err
}
