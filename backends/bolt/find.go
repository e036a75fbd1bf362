package bolt

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/sift"
)

var _ backends.Finder = (*store)(nil)

func (s *store) Find(ctx context.Context, dir backends.ID, q backends.Query) ([]backends.Found, error) {
	return sift.Find(ctx, searched{ctx, s, dir}, q)
}

// searched is a directory in a search. An inode number is its node's ID and is
// never used again, so it needs no reference. What the owner may not read is
// refused, so that the caller comes to judge it.
type searched struct {
	ctx context.Context
	s   *store
	id  backends.ID
}

func (d searched) List() ([]backends.Entry, error) { return d.s.List(d.ctx, d.id) }

func (d searched) Stat(e backends.Entry) (backends.Attr, error) {
	return d.s.Stat(d.ctx, backends.ID(e.Ino))
}

func (d searched) Enter(e backends.Entry) (sift.Dir, error) {
	attr, err := d.Stat(e)
	if err == nil && attr.Mode&0o500 != 0o500 {
		err = syscall.EACCES
	}
	return searched{d.ctx, d.s, attr.ID}, err
}

func (d searched) Read(e backends.Entry, buf []byte) (int, error) {
	d.s.mu.RLock()
	defer d.s.mu.RUnlock()
	n, err := d.s.regular(backends.ID(e.Ino))
	switch {
	case err != nil:
		return 0, err
	case n.mode&0o400 == 0:
		return 0, syscall.EACCES
	case n.size >= int64(len(buf)):
		return 0, syscall.EFBIG
	}
	return d.s.readAt(&n, buf, 0)
}

func (searched) Close() {}
