package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// TempName returns a fresh name for a half-made file.
func TempName() string { return backends.TempPrefix + rand.Text() }

// Copy creates name in dir as a copy of one node of from, with its holes, owner,
// times and, where the target holds them, xattrs. A directory is copied empty.
// The copy grows under its name, and is removed on failure. The caller forgets it.
func Copy(ctx context.Context, from backends.Backend, id backends.ID, to backends.Backend, dir backends.ID, name string) (backends.Attr, error) {
	src, err := from.Stat(ctx, id)
	if err != nil {
		return backends.Attr{}, err
	}
	node := backends.Node{Mode: src.Mode | 0o600, UID: src.UID, GID: src.GID, Rdev: src.Rdev}
	if src.Mode.IsSymlink() {
		if node.Target, err = from.Readlink(ctx, id); err != nil {
			return backends.Attr{}, err
		}
	}
	dst, err := to.Create(ctx, dir, name, node)
	if err != nil {
		return backends.Attr{}, err
	}
	done, err := fill(ctx, from, src, to, dst.ID)
	if err != nil {
		remove := to.Unlink
		if src.Mode.IsDir() {
			remove = to.Rmdir
		}
		err = errors.Join(err, remove(context.WithoutCancel(ctx), dir, name))
		to.Forget(dst.ID, 1)
	}
	return done, err
}

func fill(ctx context.Context, from backends.Backend, src backends.Attr, to backends.Backend, dst backends.ID) (backends.Attr, error) {
	update := backends.Update{Atime: &src.Atime, Mtime: &src.Mtime}
	if !src.Mode.IsSymlink() {
		update.Perm = new(src.Mode.Perm()) // last, since it may forbid the rest
	}
	if src.Mode.IsFile() {
		update.Size = &src.Size
		if err := copyData(ctx, from, src, to, dst); err != nil {
			return backends.Attr{}, err
		}
	}
	xattrs, err := from.Xattrs(ctx, src.ID)
	if err != nil && !errors.Is(err, syscall.ENOTSUP) {
		return backends.Attr{}, err
	}
	for name, value := range xattrs {
		if err := to.SetXattr(ctx, dst, name, []byte(value)); err != nil && !errors.Is(err, syscall.ENOTSUP) {
			return backends.Attr{}, err
		}
	}
	return to.SetAttr(ctx, dst, update)
}

func copyData(ctx context.Context, from backends.Backend, src backends.Attr, to backends.Backend, dst backends.ID) error {
	buf := make([]byte, min(src.Size, 1<<20))
	for off, end := int64(0), int64(0); off < src.Size; {
		var err error
		if off >= end {
			if off, end, err = NextData(ctx, from, src.ID, off); errors.Is(err, syscall.ENXIO) {
				return nil
			} else if err != nil {
				return err
			}
		}
		n, err := from.ReadAt(ctx, src.ID, buf[:min(int64(len(buf)), end-off)], off)
		if err != nil || n == 0 {
			return err
		}
		if _, err := to.WriteAt(ctx, dst, buf[:n], off); err != nil {
			return err
		}
		off += int64(n)
	}
	return nil
}
