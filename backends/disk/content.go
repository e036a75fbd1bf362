package disk

import (
	"context"
	"errors"
	"io"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// file returns a regular file. It takes s.mu itself.
func (s *store) file(id backends.ID) (*node, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, err := s.node(id)
	if err != nil {
		return nil, err
	}
	return n, tree.CheckFile(n.typ)
}

// using runs f on a file's descriptor, with s.mu free meanwhile.
func (s *store) using(n *node, write bool, f func(fd int) error) error {
	s.lock()
	defer s.unlock()
	h, err := s.openFile(n, write)
	if err != nil {
		return err
	}
	h.users++
	defer s.release(n, h)
	if write {
		own := &ownChange{node: n, at: h.former, kinds: written}
		s.ownChanges = append(s.ownChanges, own)
		defer func() {
			s.bumpVersion(n)
			s.changed(n, h.fd)
			s.drain()
			s.ownChanges = slices.DeleteFunc(s.ownChanges, func(c *ownChange) bool { return c == own })
		}()
	}
	s.unlock()
	defer s.mu.Lock()
	return f(h.fd)
}

func (s *store) read(id backends.ID, f func(fd int) error) error {
	n, err := s.file(id)
	if err != nil {
		return err
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	return s.using(n, false, f)
}

func (s *store) write(id backends.ID, f func(fd int) error) error {
	n, err := s.file(id)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return s.using(n, true, f)
}

func (s *store) ReadAt(_ context.Context, id backends.ID, p []byte, off int64) (n int, err error) {
	err = s.read(id, func(fd int) error {
		n, err = descriptor(fd).ReadAt(p, off)
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return n, err
}

func (s *store) NextData(_ context.Context, id backends.ID, off int64) (start, end int64, err error) {
	err = s.read(id, func(fd int) error {
		start, end, err = descriptor(fd).nextData(off)
		return err
	})
	return start, end, err
}

func (s *store) WriteAt(_ context.Context, id backends.ID, p []byte, off int64) (n int, err error) {
	if err := tree.CheckRange(off, int64(len(p))); err != nil {
		return 0, err
	}
	err = s.write(id, func(fd int) error {
		n, err = descriptor(fd).WriteAt(p, off)
		writeBehind(fd, off, n)
		return err
	})
	return n, err
}

// writeBehind follows a write of n bytes at off. A large file that streams in is
// sent to the disk as it comes, and leaves the page cache: the mount caches it
// too, and its fsync has little left to wait for.
func writeBehind(fd int, off int64, n int) {
	const (
		streaming = 16 << 10 // smaller writes are a database's or a log's
		large     = 16 << 20
		stride    = 4 << 20
		// Pages leave only once they are stored, so each is asked several times.
		window = 8 * stride
	)
	if end := (off + int64(n)) / stride * stride; n >= streaming && end > off && end >= large {
		start := max(0, end-window)
		evict(fd, start, end-start)
	}
}

// Append has the kernel find the end, so that it overwrites nothing that
// another process appends at the same time.
func (s *store) Append(_ context.Context, id backends.ID, p []byte) (start int64, err error) {
	err = s.write(id, func(fd int) error {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND); err != nil {
			return err
		}
		start, err = appendAll(fd, p)
		if err == nil {
			writeBehind(fd, start, len(p))
		}
		_, restoreErr := unix.FcntlInt(uintptr(fd), unix.F_SETFL, noAtime)
		if restoreErr != nil {
			_, restoreErr = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
		}
		return errors.Join(err, restoreErr)
	})
	return start, err
}

func appendAll(fd int, p []byte) (int64, error) {
	if len(p) == 0 {
		return unix.Seek(fd, 0, io.SeekEnd)
	}
	var done, n int
	var err error
	for done < len(p) && err == nil {
		n, err = retry(func() (int, error) { return unix.Write(fd, p[done:]) })
		done += max(n, 0)
	}
	end, seekErr := unix.Seek(fd, 0, io.SeekCurrent)
	start := end - int64(done)
	if err != nil && done > 0 && seekErr == nil {
		return 0, errors.Join(err, unix.Ftruncate(fd, start))
	}
	return start, errors.Join(err, seekErr)
}

func (s *store) Allocate(_ context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	if err := tree.CheckRange(off, length); err != nil {
		return err
	}
	return s.write(id, func(fd int) error {
		st, err := statAt(target{fd: fd})
		switch {
		case err != nil || length == 0:
			return err
		case mode&backends.AllocateZero == 0:
			err = tryReserve(fd, off, length)
		default:
			err = punch(fd, off, length)
			if errors.Is(err, syscall.ENOTSUP) {
				err = writeZeros(fd, off, min(off+length, st.Size))
			}
		}
		if err == nil && mode&backends.AllocateKeepSize == 0 && off+length > st.Size {
			err = unix.Ftruncate(fd, off+length)
		}
		return err
	})
}

// tryReserve sets space aside, on a filesystem that can.
func tryReserve(fd int, off, length int64) error {
	if length == 0 {
		return nil
	}
	if err := reserve(fd, off, length); !errors.Is(err, syscall.ENOTSUP) {
		return err
	}
	return nil
}

func writeZeros(fd int, off, end int64) error {
	blank := make([]byte, 64<<10)
	for ; off < end; off += int64(len(blank)) {
		if _, err := descriptor(fd).WriteAt(blank[:min(end-off, int64(len(blank)))], off); err != nil {
			return err
		}
	}
	return nil
}
