package disk

import (
	"context"
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/sift"
	"github.com/deepmount/deepmount/internal/tree"
)

var (
	_ backends.Finder = (*store)(nil)
	_ tree.AttrLister = (*store)(nil)
)

func (s *store) Find(ctx context.Context, id backends.ID, q backends.Query) ([]backends.Found, error) {
	d, err := s.openSearchDir(id)
	if err != nil {
		return nil, syscall.ENOTSUP
	}
	return sift.Find(ctx, d, q)
}

func (s *store) ListAttrs(_ context.Context, id backends.ID) ([]backends.Found, error) {
	d, err := s.openSearchDir(id)
	if err != nil {
		return nil, syscall.ENOTSUP
	}
	defer d.Close()
	entries, err := d.List()
	if err != nil {
		return nil, err
	}
	found := make([]backends.Found, 0, len(entries))
	for _, e := range entries {
		st, err := statAt(target{d.fd, e.Name})
		if errors.Is(err, syscall.ENOENT) {
			continue
		} else if err != nil {
			return nil, err
		}
		s.mu.Lock()
		st.Ino ^= s.inoMask(st.dev)
		s.mu.Unlock()
		found = append(found, backends.Found{Path: e.Name, Attr: st.Attr})
	}
	return found, nil
}

func (s *store) openSearchDir(id backends.ID) (searchDir, error) {
	s.lock()
	defer s.unlock()
	d, err := s.directory(id)
	if err != nil {
		return searchDir{}, err
	}
	fd, err := s.reopenDir(d)
	return searchDir{s, fd}, err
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
