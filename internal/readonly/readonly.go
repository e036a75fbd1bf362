// Package readonly wraps a backend so that every change fails with EROFS.
package readonly

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

type wrapper struct{ backends.Backend }

// New returns b, read-only.
func New(b backends.Backend) backends.Backend { return wrapper{b} }

func (w wrapper) Unwrap() backends.Backend { return w.Backend }

func (w wrapper) Info() backends.Info {
	info := w.Backend.Info()
	info.ReadOnly = true
	return info
}

func (wrapper) SetAttr(context.Context, backends.ID, backends.Update) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (wrapper) Create(context.Context, backends.ID, string, backends.Node) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (wrapper) Link(context.Context, backends.ID, backends.ID, string) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (wrapper) Unlink(context.Context, backends.ID, string) error { return syscall.EROFS }

func (wrapper) Rmdir(context.Context, backends.ID, string) error { return syscall.EROFS }

func (wrapper) Rename(context.Context, backends.ID, string, backends.ID, string, backends.RenameMode) error {
	return syscall.EROFS
}

func (wrapper) WriteAt(context.Context, backends.ID, []byte, int64) (int, error) {
	return 0, syscall.EROFS
}

func (wrapper) Append(context.Context, backends.ID, []byte) (int64, error) { return 0, syscall.EROFS }

func (wrapper) Replace(context.Context, backends.ID, io.Reader, uint64) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (wrapper) Allocate(context.Context, backends.ID, backends.AllocateMode, int64, int64) error {
	return syscall.EROFS
}

func (wrapper) SetXattr(context.Context, backends.ID, string, []byte) error { return syscall.EROFS }
