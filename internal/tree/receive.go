package tree

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sort"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// spoolMemory is how much content for a persistent store waits in memory.
const spoolMemory = 1 << 20

// Receive reads a client's content to its end, so that the caller can then take
// its locks without waiting for anyone. The content is for Replace on the file
// id, or if name is given, for Create in the directory id. The caller holds no
// lock, passes the result on in place of content, and then calls release.
//
// Content that is nil, in memory or already received comes back as it is, so
// every layer may call Receive and only the outermost does any work. Holes
// survive. Large content waits in a nameless file, unless its store is not
// persistent: then it stays in memory. What exceeds the store's free space
// fails with ENOSPC.
func Receive(ctx context.Context, b backends.Backend, id backends.ID, name string, content io.Reader) (received io.Reader, release func(), err error) {
	if isReceived(content) {
		return content, func() {}, nil
	}
	s := &spool{ctx: ctx, store: StoreFor(b, id, name)}
	size, err := CopyContent(s, content)
	if err != nil {
		s.release()
		return nil, nil, err
	}
	return NewSparseReader(s, size, s.nextData), s.release, nil
}

func isReceived(content io.Reader) bool {
	switch content := content.(type) {
	case nil, *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return true
	case *SparseReader:
		source, _, _ := content.Outer()
		_, spooled := source.(*spool)
		return spooled
	}
	return false
}

// MultiStore is a backend that keeps its files in several stores.
type MultiStore interface {
	// StoreFor returns the store that holds the node id, or if name is given, the
	// one that would hold a new file of that name in the directory id.
	StoreFor(id backends.ID, name string) backends.Backend
}

// StoreFor is [MultiStore] for any backend.
func StoreFor(b backends.Backend, id backends.ID, name string) backends.Backend {
	if multi, ok := backends.As[MultiStore](b); ok {
		return multi.StoreFor(id, name)
	}
	return b
}

// SpoolIn wraps a store so that large content for it waits in dir. The default
// is the temporary directory, which may be small or in memory.
func SpoolIn(store backends.Backend, dir string) backends.Backend {
	return spoolDir{wrapper{store}, dir}
}

type spoolDir struct {
	wrapper
	dir string
}

// spool holds content that is written once, in ascending order.
type spool struct {
	ctx     context.Context
	store   backends.Backend
	extents []extent
	used    int64
	limit   uint64   // the store's free space, once used has passed spoolMemory
	file    *os.File // may be nil
}

// extent is a range that is no hole. Without data it lies in the file.
type extent struct {
	start, end int64
	data       []byte
}

func (s *spool) WriteAt(p []byte, off int64) (int, error) {
	if err := s.reserve(len(p)); err != nil || len(p) == 0 {
		return 0, err
	}
	inFile := s.file != nil
	if inFile {
		if _, err := s.file.WriteAt(p, off); err != nil {
			return 0, fmt.Errorf("receiving the content: %w", err)
		}
	}
	if len(s.extents) == 0 || !s.extents[len(s.extents)-1].continuesAt(off, inFile) {
		s.extents = append(s.extents, extent{start: off})
	}
	last := &s.extents[len(s.extents)-1]
	last.end = off + int64(len(p))
	if !inFile {
		last.data = append(last.data, p...)
	}
	return len(p), nil
}

// continuesAt reports whether more data can join the extent. One in memory is
// kept short, since growing it copies it.
func (e extent) continuesAt(off int64, inFile bool) bool {
	return e.end == off && inFile == (e.data == nil) && len(e.data) < 32<<10
}

// reserve makes room for n more bytes.
func (s *spool) reserve(n int) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	wasSmall := s.used <= spoolMemory
	s.used += int64(n)
	if s.used <= spoolMemory {
		return nil
	}
	if wasSmall {
		if err := s.enlarge(); err != nil {
			return err
		}
	}
	if uint64(s.used) > s.limit {
		return syscall.ENOSPC
	}
	return nil
}

func (s *spool) enlarge() error {
	usage, err := s.store.Usage(s.ctx, backends.Root)
	s.limit = usage.Free
	if err != nil || !s.store.Info().Persistent {
		return err
	}
	given, _ := backends.As[spoolDir](s.store)
	s.file, err = os.CreateTemp(given.dir, backends.TempPrefix)
	if err != nil {
		// The errno is not the destination's, and would mislead.
		return backends.Errorf(syscall.EIO, "receiving the content: %v", err)
	}
	return os.Remove(s.file.Name())
}

func (s *spool) release() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
}

// from returns the extents that end after off.
func (s *spool) from(off int64) []extent {
	return s.extents[sort.Search(len(s.extents), func(i int) bool { return s.extents[i].end > off }):]
}

func (s *spool) ReadAt(p []byte, off int64) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	clear(p)
	end := off + int64(len(p))
	for _, e := range s.from(off) {
		if e.start >= end {
			break
		}
		start := max(off, e.start)
		part := p[start-off : min(end, e.end)-off]
		if e.data != nil {
			copy(part, e.data[start-e.start:])
		} else if _, err := s.file.ReadAt(part, start); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (s *spool) nextData(off int64) (start, end int64, err error) {
	rest := s.from(off)
	if len(rest) == 0 {
		return 0, 0, syscall.ENXIO
	}
	return max(off, rest[0].start), rest[0].end, nil
}
