package tree

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

type readOnly struct{ backends.Backend }

// ReadOnly wraps a backend so that every change fails with EROFS.
func ReadOnly(b backends.Backend) backends.Backend { return readOnly{b} }

func (r readOnly) Unwrap() backends.Backend { return r.Backend }

func (r readOnly) Info() backends.Info {
	info := r.Backend.Info()
	info.ReadOnly = true
	return info
}

func (readOnly) SetAttr(context.Context, backends.ID, backends.Update) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (readOnly) Create(context.Context, backends.ID, string, backends.Node) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (readOnly) Link(context.Context, backends.ID, backends.ID, string) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (readOnly) Unlink(context.Context, backends.ID, string) error { return syscall.EROFS }

func (readOnly) Rmdir(context.Context, backends.ID, string) error { return syscall.EROFS }

func (readOnly) Rename(context.Context, backends.ID, string, backends.ID, string, backends.RenameMode) error {
	return syscall.EROFS
}

func (readOnly) WriteAt(context.Context, backends.ID, []byte, int64) (int, error) {
	return 0, syscall.EROFS
}

func (readOnly) Append(context.Context, backends.ID, []byte) (int64, error) { return 0, syscall.EROFS }

func (readOnly) Replace(context.Context, backends.ID, io.Reader, uint64) (backends.Attr, error) {
	return backends.Attr{}, syscall.EROFS
}

func (readOnly) Allocate(context.Context, backends.ID, backends.AllocateMode, int64, int64) error {
	return syscall.EROFS
}

func (readOnly) SetXattr(context.Context, backends.ID, string, []byte) error { return syscall.EROFS }
