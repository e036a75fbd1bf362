package history

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// content reads a file of the past, while the live file goes on changing.
type content struct {
	core *core
	mu   sync.Mutex
	s    state
}

func (c *core) contentOf(s *state) *content { return &content{core: c, s: *s} }

// ErrLost is wrapped by the error for a path whose past could not be kept.
var ErrLost = errors.New("not known at that point")

func (s *state) lostError() error {
	return backends.Errorf(syscall.EIO, "%s is %w: %s", s.path, ErrLost, s.lost)
}

// readAt is [backends.Backend.ReadAt].
func (f *content) readAt(ctx context.Context, p []byte, off int64) (int, error) {
	f.mu.Lock()
	s := f.s
	f.mu.Unlock()
	p = p[:max(0, min(int64(len(p)), s.size-off))]
	peek := func(id backends.ID) error {
		n, err := f.core.inner.ReadAt(ctx, id, p, off)
		clear(p[n:])
		return err
	}
	if s.lost == "" && len(p) > 0 && off < s.keep {
		if unchanged, err := f.core.peekUnchanged(ctx, &s, peek); err != nil {
			return 0, err
		} else if !unchanged {
			s, err = f.core.stateAt(ctx, s.path, s.point, peek)
			if err != nil {
				return 0, err
			}
			f.mu.Lock()
			f.s = s
			f.mu.Unlock()
			p = p[:max(0, min(int64(len(p)), s.size-off))]
		}
	}
	if s.lost != "" {
		return 0, s.lostError()
	}
	clear(p[max(0, min(int64(len(p)), s.keep-off)):])
	for index := off / blockSize; index*blockSize < off+int64(len(p)); index++ {
		ref, saved := s.blocks[index]
		if !saved {
			continue
		}
		data, err := f.core.journal.Read(ref)
		if err != nil {
			s.lost = err.Error()
			return 0, s.lostError()
		}
		if limit, ok := s.limits[index]; ok {
			data = data[:limit]
		}
		start := index*blockSize - off
		window := p[max(0, start):min(int64(len(p)), start+blockSize)]
		clear(window[copy(window, data[min(int64(len(data)), max(0, -start)):]):])
	}
	return len(p), nil
}

// peekUnchanged calls peek on a state's live file, and reports whether that is still as it was.
func (c *core) peekUnchanged(ctx context.Context, s *state, peek func(backends.ID) error) (bool, error) {
	attr, err := tree.Resolve(ctx, c.inner, s.live)
	if tree.IsAbsent(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer c.inner.Forget(attr.ID, 1)
	if !attr.Mode.IsFile() {
		return false, nil
	}
	if err := peek(attr.ID); err != nil {
		return false, err
	}
	attr, err = c.inner.Stat(ctx, attr.ID)
	return attr.Ino == s.now.ino && attr.Version == s.now.version, err
}

type readerAtFunc func(p []byte, off int64) (int, error)

func (f readerAtFunc) ReadAt(p []byte, off int64) (int, error) { return f(p, off) }

func (c *core) reader(ctx context.Context, s *state) *io.SectionReader {
	f := c.contentOf(s)
	return io.NewSectionReader(readerAtFunc(func(p []byte, off int64) (int, error) {
		n, err := f.readAt(ctx, p, off)
		if err == nil && n < len(p) {
			err = io.EOF
		}
		return n, err
	}), 0, s.size)
}

// dataBlocks returns the blocks of a file that may hold data, leaving out those
// that lie wholly in the first skip bytes of the live file and were not saved.
func (c *core) dataBlocks(ctx context.Context, s *state, skip int64) ([]int64, error) {
	indexes := slices.Collect(maps.Keys(s.blocks))
	from := skip - skip%blockSize
	if from >= s.keep {
		return indexes, nil
	}
	add := func(start, end int64) {
		for i := start / blockSize; i*blockSize < min(end, s.keep); i++ {
			indexes = append(indexes, i)
		}
	}
	saved := len(indexes)
	unchanged, err := c.peekUnchanged(ctx, s, func(id backends.ID) error {
		for off := from; off < s.keep; {
			start, end, err := tree.NextData(ctx, c.inner, id, off)
			if errors.Is(err, syscall.ENXIO) {
				break
			} else if err != nil {
				return err
			}
			add(start, end)
			off = end
		}
		return nil
	})
	if !unchanged {
		indexes = indexes[:saved]
		add(from, s.keep)
	}
	return indexes, err
}

// same reports whether two states are known to be alike in all that a restore sets.
func (c *core) same(ctx context.Context, a, b *state) (bool, error) {
	if a.mode != b.mode || a.uid != b.uid || a.gid != b.gid {
		return false, nil
	}
	return c.sameContent(ctx, a, b)
}

func (c *core) sameContent(ctx context.Context, a, b *state) (bool, error) {
	if a.lost != "" || b.lost != "" || a.mode.Type() != b.mode.Type() || a.rdev != b.rdev || a.target != b.target {
		return false, nil
	} else if !a.mode.IsFile() || a.size != b.size {
		return !a.mode.IsFile(), nil
	}
	var common int64
	if a.live != "" && a.now == b.now {
		common = min(a.keep, b.keep)
	}
	inA, errA := c.dataBlocks(ctx, a, common)
	inB, errB := c.dataBlocks(ctx, b, common)
	if err := errors.Join(errA, errB); err != nil {
		return false, err
	}
	size := min(blockSize, a.size)
	fileA, fileB, bufA, bufB := c.contentOf(a), c.contentOf(b), make([]byte, size), make([]byte, size)
	for _, index := range slices.Compact(slices.Sorted(slices.Values(append(inA, inB...)))) {
		n, errA := fileA.readAt(ctx, bufA, index*blockSize)
		m, errB := fileB.readAt(ctx, bufB, index*blockSize)
		if err := errors.Join(errA, errB); err != nil || !bytes.Equal(bufA[:n], bufB[:m]) {
			return false, err
		}
	}
	return true, nil
}
