package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// TempName returns a fresh name for a half-made file.
func TempName() string { return backends.TempPrefix + rand.Text() }

// Copy creates name in dir as a copy of one node of from, with its holes, owner,
// times and, where the target holds them, xattrs. A directory is copied empty.
// The copy grows under its name, and is removed on failure. The caller forgets it.
func Copy(ctx context.Context, from backends.Backend, id backends.ID, to backends.Backend, dir backends.ID, name string) (backends.Attr, error) {
	return copyNode(ctx, from, id, to, dir, name, false)
}

// CopyExact is [Copy] for a node whose original is to go. It fails with ENOTSUP
// rather than leave an xattr behind, unless that is one which the host gave.
func CopyExact(ctx context.Context, from backends.Backend, id backends.ID, to backends.Backend, dir backends.ID, name string) (backends.Attr, error) {
	return copyNode(ctx, from, id, to, dir, name, true)
}

func copyNode(ctx context.Context, from backends.Backend, id backends.ID, to backends.Backend, dir backends.ID, name string, exact bool) (backends.Attr, error) {
	src, err := from.Stat(ctx, id)
	if err != nil {
		return backends.Attr{}, err
	}
	node := backends.Node{Mode: src.Mode | 0o600, UID: src.UID, GID: src.GID, Rdev: src.Rdev}
	if src.Mode.IsSymlink() {
		node.Target, err = from.Readlink(ctx, id)
		if err != nil {
			return backends.Attr{}, err
		}
	}
	dst, err := to.Create(ctx, dir, name, node)
	if err != nil {
		return backends.Attr{}, err
	}
	done, err := fill(ctx, from, src, to, dst.ID, exact)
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

func fill(ctx context.Context, from backends.Backend, src backends.Attr, to backends.Backend, dst backends.ID, exact bool) (backends.Attr, error) {
	update := backends.Update{Atime: &src.Atime, Mtime: &src.Mtime}
	if !src.Mode.IsSymlink() {
		update.Perm = new(src.Mode.Perm()) // last, since it may forbid the rest
	}
	if src.Mode.IsFile() {
		update.Size = &src.Size
		if err := copyData(ctx, Node{Attr: src, Backend: from}, Node{Attr: backends.Attr{ID: dst}, Backend: to}); err != nil {
			return backends.Attr{}, err
		}
	}
	xattrs, err := from.Xattrs(ctx, src.ID)
	if err != nil && !errors.Is(err, syscall.ENOTSUP) {
		return backends.Attr{}, err
	}
	for name, value := range xattrs {
		err := to.SetXattr(ctx, dst, name, []byte(value))
		dispensable := errors.Is(err, syscall.ENOTSUP) && (!exact || isHostXattr(name))
		if err != nil && !dispensable {
			return backends.Attr{}, fmt.Errorf("the extended attribute %s cannot be stored there: %w", name, err)
		}
	}
	return to.SetAttr(ctx, dst, update)
}

// copyData writes all of one file but its holes into another.
func copyData(ctx context.Context, from, to Node) error {
	return from.EachBlock(ctx, make([]byte, min(from.Size, 1<<20)), func(data []byte, off int64) error {
		_, err := to.Backend.WriteAt(ctx, to.ID, data, off)
		return err
	})
}
