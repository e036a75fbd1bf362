package tree

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// wrapper is embedded by a backend that wraps another.
type wrapper struct{ backends.Backend }

func (w wrapper) Unwrap() backends.Backend { return w.Backend }

// Innermost returns the backend below all wrappers, which in a workspace is the router.
func Innermost(b backends.Backend) backends.Backend {
	for {
		w, ok := b.(backends.Wrapper)
		if !ok {
			return b
		}
		b = w.Unwrap()
	}
}

type readOnly struct {
	wrapper
	immutable
}

// ReadOnly wraps a backend so that every change fails with EROFS.
func ReadOnly(b backends.Backend) backends.Backend {
	return readOnly{wrapper{b}, immutable{syscall.EROFS}}
}

func (r readOnly) Info() backends.Info {
	info := r.Backend.Info()
	info.ReadOnly = true
	return info
}

// MadeUp is embedded by a read-only tree that no store holds. The tree adds
// Lookup, Stat and List, and if it has files or symlinks, ReadAt and Readlink.
type MadeUp struct {
	immutable
	kind string
}

// NewMadeUp returns the base of a tree that answers every change with refusal,
// which should wrap EROFS.
func NewMadeUp(kind string, refusal error) MadeUp { return MadeUp{immutable{refusal}, kind} }

// Info implements [backends.Backend].
func (m MadeUp) Info() backends.Info { return backends.Info{Kind: m.kind, ReadOnly: true} }

// Forget suits a tree that counts no references.
func (MadeUp) Forget(backends.ID, uint64) {}

// Readlink suits a tree without symlinks.
func (MadeUp) Readlink(context.Context, backends.ID) (string, error) { return "", syscall.EINVAL }

// ReadAt suits a tree of directories.
func (MadeUp) ReadAt(context.Context, backends.ID, []byte, int64) (int, error) {
	return 0, syscall.EISDIR
}

// Xattrs returns none.
func (MadeUp) Xattrs(context.Context, backends.ID) (map[string]string, error) {
	return map[string]string{}, nil
}

// Sync has nothing to do.
func (MadeUp) Sync(context.Context, backends.ID) error { return nil }

// Usage reports no space. A [Graft] reports its trunk's instead.
func (MadeUp) Usage(context.Context, backends.ID) (backends.Usage, error) {
	return backends.Usage{}, nil
}

// Close has nothing to do.
func (MadeUp) Close() error { return nil }

// immutable answers every change with an error.
type immutable struct{ err error }

func (i immutable) refusal() error { return i.err }

func (i immutable) SetAttr(context.Context, backends.ID, backends.Update) (backends.Attr, error) {
	return backends.Attr{}, i.err
}

func (i immutable) Create(context.Context, backends.ID, string, backends.Node) (backends.Attr, error) {
	return backends.Attr{}, i.err
}

func (i immutable) Link(context.Context, backends.ID, backends.ID, string) (backends.Attr, error) {
	return backends.Attr{}, i.err
}

func (i immutable) Unlink(context.Context, backends.ID, string) error { return i.err }

func (i immutable) Rmdir(context.Context, backends.ID, string) error { return i.err }

func (i immutable) Rename(context.Context, backends.ID, string, backends.ID, string, backends.RenameMode) error {
	return i.err
}

func (i immutable) WriteAt(context.Context, backends.ID, []byte, int64) (int, error) {
	return 0, i.err
}

func (i immutable) Append(context.Context, backends.ID, []byte) (int64, error) { return 0, i.err }

func (i immutable) Replace(context.Context, backends.ID, io.Reader, uint64) (backends.Attr, error) {
	return backends.Attr{}, i.err
}

func (i immutable) Allocate(context.Context, backends.ID, backends.AllocateMode, int64, int64) error {
	return i.err
}

func (i immutable) SetXattr(context.Context, backends.ID, string, []byte) error { return i.err }
