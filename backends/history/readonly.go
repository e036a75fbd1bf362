package history

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// The methods here refuse to change the past.

var errPast = backends.Errorf(syscall.EROFS, "%s shows the past, and cannot be changed", topPath)

// reserved reports whether an entry is the past's to give.
func reserved(dir backends.ID, name string) bool {
	return isPast(dir) || dir == backends.Root && name == topName
}

func (d *pastDir) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	if isPast(id) {
		return backends.Attr{}, errPast
	}
	return d.recorder.SetAttr(ctx, id, u)
}

func (d *pastDir) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	if reserved(dir, name) {
		return backends.Attr{}, errPast
	}
	return d.recorder.Create(ctx, dir, name, n)
}

func (d *pastDir) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	if reserved(dir, name) {
		return backends.Attr{}, errPast
	} else if isPast(id) {
		return backends.Attr{}, syscall.EXDEV
	}
	return d.recorder.Link(ctx, id, dir, name)
}

func (d *pastDir) Unlink(ctx context.Context, dir backends.ID, name string) error {
	if isPast(dir) {
		return errPast
	}
	return d.recorder.Unlink(ctx, dir, name)
}

func (d *pastDir) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	if isPast(dir) {
		return errPast
	}
	return d.recorder.Rmdir(ctx, dir, name)
}

func (d *pastDir) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	if isPast(dir) || reserved(newDir, newName) {
		return errPast
	}
	return d.recorder.Rename(ctx, dir, name, newDir, newName, mode)
}

func (d *pastDir) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if isPast(id) {
		return 0, errPast
	}
	return d.recorder.WriteAt(ctx, id, p, off)
}

func (d *pastDir) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	if isPast(id) {
		return 0, errPast
	}
	return d.recorder.Append(ctx, id, p)
}

func (d *pastDir) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	if isPast(id) {
		return backends.Attr{}, errPast
	}
	return d.recorder.Replace(ctx, id, content, version)
}

func (d *pastDir) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	if isPast(id) {
		return errPast
	}
	return d.recorder.Allocate(ctx, id, mode, off, length)
}

func (d *pastDir) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	if isPast(id) {
		return errPast
	}
	return d.inner.SetXattr(ctx, id, name, value)
}
