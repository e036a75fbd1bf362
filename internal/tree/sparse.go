package tree

import (
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// SparseReader is content that knows its holes. They read as zeros, and
// [CopyContent] skips them.
type SparseReader struct {
	*io.SectionReader
	nextData func(off int64) (start, end int64, err error)
}

// NewSparseReader reads size bytes of r. nextData answers as [backends.Sparse] does.
func NewSparseReader(r io.ReaderAt, size int64, nextData func(off int64) (start, end int64, err error)) *SparseReader {
	return &SparseReader{io.NewSectionReader(r, 0, size), nextData}
}

// ContentOf reads a referenced file with its holes, up to the size in file.
func ContentOf(ctx context.Context, b backends.Backend, file backends.Attr) *SparseReader {
	return NewSparseReader(NewReader(ctx, b, file.ID), file.Size, func(off int64) (int64, int64, error) {
		return NextData(ctx, b, file.ID, off)
	})
}

// CopyContent writes content to an empty dst, in ascending order, and returns
// its size. It skips the holes of a [SparseReader], so the caller must then
// extend dst to that size.
func CopyContent(dst io.WriterAt, content io.Reader) (size int64, err error) {
	sparse, ok := content.(*SparseReader)
	if !ok {
		return io.Copy(io.NewOffsetWriter(dst, 0), content)
	}
	first, _ := sparse.Seek(0, io.SeekCurrent) // cannot fail
	buf := make([]byte, max(1, min(sparse.Size()-first, 256<<10)))
	for off := first; off < sparse.Size(); {
		start, end, err := sparse.nextData(off)
		if errors.Is(err, syscall.ENXIO) || err == nil && start >= sparse.Size() {
			break
		}
		if err != nil {
			return 0, err
		}
		off = min(end, sparse.Size())
		n, err := io.CopyBuffer(io.NewOffsetWriter(dst, start-first), io.NewSectionReader(sparse, start, off-start), buf)
		if err != nil {
			return 0, err
		}
		if start+n < off { // the source has shrunk
			return start + n - first, nil
		}
	}
	return sparse.Size() - first, nil
}

// WriterAtFunc is a function as a destination for [CopyContent].
type WriterAtFunc func(p []byte, off int64) error

// WriteAt implements [io.WriterAt].
func (f WriterAtFunc) WriteAt(p []byte, off int64) (int, error) {
	if err := f(p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}
