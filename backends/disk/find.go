package disk

import (
	"context"
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/sift"
)

var _ backends.Finder = (*store)(nil)

func (s *store) Find(ctx context.Context, id backends.ID, q backends.Query) ([]backends.Found, error) {
	s.lock()
	fd := -1
	d, err := s.directory(id)
	if err == nil {
		fd, err = s.reopenDir(d)
	}
	s.unlock()
	if err != nil {
		return nil, syscall.ENOTSUP
	}
	return sift.Find(ctx, searchDir{s, fd}, q)
}

// searchDir is a directory in a search, which sets no watch and takes no lock.
type searchDir struct {
	s  *store
	fd int
}

func (d searchDir) List() ([]backends.Entry, error) { return readDir(d.fd) }

func (d searchDir) Stat(e backends.Entry) (backends.Attr, error) {
	d.s.mu.Lock()
	defer d.s.mu.Unlock()
	st, err := d.s.stat(target{d.fd, e.Name})
	return st.Attr, err
}

func (d searchDir) Enter(e backends.Entry) (sift.Dir, error) {
	fd, err := openQuietly(target{d.fd, e.Name}, unix.O_DIRECTORY)
	return searchDir{d.s, fd}, err
}

func (d searchDir) Read(e backends.Entry, buf []byte) (int, error) {
	fd, err := openQuietly(target{d.fd, e.Name}, unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer closeFD(fd)
	n, err := descriptor(fd).ReadAt(buf, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (d searchDir) Close() { closeFD(d.fd) }
