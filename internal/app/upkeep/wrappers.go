package upkeep

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// metered is the source while a file is copied: it counts, and can be interrupted.
type metered struct {
	backends.Backend
	m *migration
}

func (s metered) Unwrap() backends.Backend { return s.Backend }

func (s metered) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	n, err := s.Backend.ReadAt(ctx, id, p, off)
	s.m.Bytes += int64(n)
	s.m.queuedBytes += int64(n)
	s.m.progress(s.m.Migrated)
	return n, err
}

// lenient is a target that goes without the xattrs that it refuses. They are
// reported when the copy is compared.
type lenient struct{ backends.Backend }

// modeComesLast reports whether a file must be filled before it gets its mode:
// on a disk, setting an xattr needs write permission, and writing clears setuid.
func modeComesLast(mode backends.Mode) bool {
	return mode.IsFile() && mode&0o6600 != 0o600
}

func (t lenient) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	if modeComesLast(n.Mode) {
		n.Mode = backends.TypeFile | 0o600
	}
	return t.Backend.Create(ctx, dir, name, n)
}

func (t lenient) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	err := t.Backend.SetXattr(ctx, id, name, value)
	switch backends.Errno(err) {
	case syscall.ENOTSUP, syscall.EPERM, syscall.EACCES, syscall.EINVAL, syscall.E2BIG, syscall.ERANGE, syscall.ENOSPC:
		return nil
	}
	return err
}
