package tree

import (
	"context"
	"io"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// Resolve looks a slash-separated path up from the root, following no symlink.
// The caller forgets the result.
func Resolve(ctx context.Context, b backends.Backend, path string) (backends.Attr, error) {
	at := backends.Attr{ID: backends.Root}
	for name := range strings.SplitSeq(path, "/") {
		if name == "" {
			continue
		}
		next, err := b.Lookup(ctx, at.ID, name)
		b.Forget(at.ID, 1)
		if err != nil {
			return backends.Attr{}, err
		}
		at = next
	}
	if at.ID == backends.Root {
		return b.Stat(ctx, backends.Root)
	}
	return at, nil
}

// NewReader reads a referenced file from its start, until ctx ends.
func NewReader(ctx context.Context, b backends.Backend, id backends.ID) *io.SectionReader {
	return io.NewSectionReader(readerAt{ctx, b, id}, 0, backends.MaxSize)
}

type readerAt struct {
	ctx context.Context
	b   backends.Backend
	id  backends.ID
}

func (r readerAt) ReadAt(p []byte, off int64) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.b.ReadAt(r.ctx, r.id, p, off)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// NextData is [backends.Sparse] for any backend: one that does not know its
// holes has none.
func NextData(ctx context.Context, b backends.Backend, id backends.ID, off int64) (start, end int64, err error) {
	if s, ok := backends.As[backends.Sparse](b); ok {
		return s.NextData(ctx, id, off)
	}
	attr, err := b.Stat(ctx, id)
	if err == nil && off >= attr.Size {
		err = syscall.ENXIO
	}
	return off, attr.Size, err
}
