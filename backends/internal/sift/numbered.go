package sift

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// Numbered returns a directory of a store in which an inode number is its
// node's ID, is never used again, and needs no reference. What the owner may not
// read fails, so that the caller of Find comes to judge it.
func Numbered(ctx context.Context, store backends.Backend, dir backends.ID) Dir {
	return numbered{ctx, store, dir}
}

type numbered struct {
	ctx   context.Context
	store backends.Backend
	id    backends.ID
}

func (d numbered) List() ([]backends.Entry, error) { return d.store.List(d.ctx, d.id) }

func (d numbered) Stat(e backends.Entry) (backends.Attr, error) {
	return d.store.Stat(d.ctx, backends.ID(e.Ino))
}

func (d numbered) Enter(e backends.Entry) (Dir, error) {
	attr, err := d.Stat(e)
	if err == nil && attr.Mode&0o500 != 0o500 {
		err = syscall.EACCES
	}
	return numbered{d.ctx, d.store, attr.ID}, err
}

func (d numbered) Read(e backends.Entry, buf []byte) (int, error) {
	switch attr, err := d.Stat(e); {
	case err != nil:
		return 0, err
	case attr.Mode&0o400 == 0:
		return 0, syscall.EACCES
	case attr.Size >= int64(len(buf)):
		return 0, syscall.EFBIG
	default:
		return d.store.ReadAt(d.ctx, attr.ID, buf, 0)
	}
}

func (numbered) Close() {}
