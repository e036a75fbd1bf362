package history

import (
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
	s    *state
	// indexes are those of the state's blocks, in order, once they have been needed.
	indexes []int64
}

func (c *core) contentOf(s *state) *content { return &content{core: c, s: s} }

// ErrLost is wrapped by the error for a path whose past could not be kept.
var ErrLost = errors.New("not known at that point")

func lostError(path, why string) error {
	return backends.Errorf(syscall.EIO, "%s is %w: %s", path, ErrLost, why)
}

func (f *content) state() *state {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.s
}

// peek calls look on the live file that the content rests on, if there is one, and
// returns a state that is true of what look saw.
func (f *content) peek(ctx context.Context, look func(backends.ID) error) (*state, error) {
	s := f.state()
	unchanged, err := f.core.peekUnchanged(ctx, s, look)
	if err != nil || unchanged {
		return s, err
	}
	fresh, err := f.core.stateAt(ctx, s.path, s.point, look)
	if err != nil {
		return s, err
	}
	if fresh.lost == "" && !fresh.Mode.IsFile() {
		fresh.lost = lostExternally
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.s, f.indexes = &fresh, nil
	return f.s, nil
}

// restsOnLive reports whether a part of a range is not in the saved blocks.
func (s *state) restsOnLive(from, to int64) bool {
	for index := from / blockSize; from < to && index*blockSize < min(to, s.keep); index++ {
		if _, saved := s.blocks[index]; !saved {
			return true
		}
	}
	return false
}

// readAt is [backends.Backend.ReadAt].
func (f *content) readAt(ctx context.Context, p []byte, off int64) (n int, err error) {
	s := f.state()
	p = p[:max(0, min(int64(len(p)), s.Size-off))]
	if s.lost == "" && s.restsOnLive(off, off+int64(len(p))) {
		s, err = f.peek(ctx, func(id backends.ID) error {
			n, err := f.core.inner.ReadAt(ctx, id, p, off)
			clear(p[n:])
			return err
		})
		if err != nil {
			return 0, err
		}
		p = p[:max(0, min(int64(len(p)), s.Size-off))]
	}
	if s.lost != "" {
		return 0, lostError(s.path, s.lost)
	}
	clear(p[max(0, min(int64(len(p)), s.keep-off)):])
	for index := off / blockSize; index*blockSize < off+int64(len(p)); index++ {
		ref, saved := s.blocks[index]
		if !saved {
			continue
		}
		data, err := f.core.journal.Read(ref)
		if err != nil {
			return 0, lostError(s.path, err.Error())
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

// used returns about how much of a file is no hole.
func (s *state) used() int64 {
	if s.lost != "" {
		return s.Size
	}
	return min(s.Size, int64(len(s.blocks))*blockSize+min(s.keep, s.now.Used))
}

// nextData is [backends.Sparse].
func (f *content) nextData(ctx context.Context, off int64) (start, end int64, err error) {
	s := f.state()
	start, end = s.Size, s.Size
	switch {
	case !tree.HasHoles(backends.Attr{Mode: s.Mode, Size: s.Size, Used: s.used()}):
		start = off
	case off < s.keep:
		s, err = f.peek(ctx, func(id backends.ID) error {
			from, to, err := tree.NextData(ctx, f.core.inner, id, off)
			if err == nil {
				start, end = from, to
			} else if !errors.Is(err, syscall.ENXIO) {
				return err
			}
			return nil
		})
		if s.lost != "" {
			return off, s.Size, lostError(s.path, s.lost)
		} else if start >= s.keep {
			start, end = s.Size, s.Size
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.indexes == nil {
		f.indexes = slices.Sorted(maps.Keys(f.s.blocks))
	}
	if i, _ := slices.BinarySearch(f.indexes, off/blockSize); i < len(f.indexes) && max(off, f.indexes[i]*blockSize) < start {
		start, end = max(off, f.indexes[i]*blockSize), (f.indexes[i]+1)*blockSize
	}
	if err == nil && start >= s.Size {
		err = syscall.ENXIO
	}
	return start, min(end, s.Size), err
}

// peekUnchanged calls look on a state's live file, and reports whether that is still as it was.
func (c *core) peekUnchanged(ctx context.Context, s *state, look func(backends.ID) error) (bool, error) {
	n, err := tree.Open(ctx, c.inner, s.live)
	defer n.Release()
	if err != nil || !n.Mode.IsFile() {
		return false, err
	}
	if err := look(n.ID); err != nil {
		return false, err
	}
	attr, err := c.inner.Stat(ctx, n.ID)
	return attr.Ino == s.now.Ino && attr.Version == s.now.Version, err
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
	}), 0, s.Size)
}

// checkKept reads all that the journal holds of a file, and says why it cannot, if so.
func (c *core) checkKept(s *state) error {
	for _, ref := range s.blocks {
		if _, err := c.journal.Read(ref); err != nil {
			return err
		}
	}
	return nil
}

// same reports whether two states are known to be alike in all that a restore sets.
func (c *core) same(ctx context.Context, a, b *state) (bool, error) {
	if a.Mode != b.Mode && (!a.Mode.IsSymlink() || !b.Mode.IsSymlink()) || a.UID != b.UID || a.GID != b.GID {
		return false, nil
	}
	return c.sameContent(ctx, a, b)
}

func (c *core) sameContent(ctx context.Context, a, b *state) (bool, error) {
	switch {
	case a.isCopyOf(b) || b.isCopyOf(a):
		return true, nil
	case a.lost != "" || b.lost != "" || a.Mode.Type() != b.Mode.Type():
		return false, nil
	case a.Mode.IsFile() && a.Size == b.Size && a.keep == b.keep && maps.Equal(a.blocks, b.blocks) && maps.Equal(a.limits, b.limits) &&
		(a.keep == 0 || a.sharesLiveWith(b)):
		return true, nil
	}
	t := c.newPlainTree(present)
	return tree.SameContent(ctx, t.nodeOf(a), t.nodeOf(b))
}

// isCopyOf reports whether a state comes from a pin's copy, and another's stamp shows it to be the same node.
func (s *state) isCopyOf(other *state) bool {
	return s.copied != nil && !s.copied.Racy && !s.Mode.IsDir() && (other.point == present || other.copied != nil && !other.copied.Racy) &&
		isUnchanged(s.stamp, other.stamp)
}

// sharesLiveWith reports whether two states rest on one state of a live file.
func (s *state) sharesLiveWith(other *state) bool {
	return s.live != "" && s.now.Ino == other.now.Ino && s.now.Size == other.now.Size && s.now.Ctime.Equal(other.now.Ctime) && s.now.Mtime.Equal(other.now.Mtime) &&
		(s.now.Version == other.now.Version || !s.route.info.Remote)
}
