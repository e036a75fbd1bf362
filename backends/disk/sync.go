package disk

import (
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// changed notes that the filesystem of n, on which fd is open, needs a sync.
func (s *store) changed(n *node, fd int) {
	s.latest.node = nil
	if len(s.devices) == 1 || fd == s.rootFD {
		s.unsynced[0] = s.rootFD
		return
	}
	device := n.ino >> 48
	if _, noted := s.unsynced[device]; noted {
		return
	}
	if own, err := openAt(target{fd: fd}, unix.O_RDONLY, 0); err == nil {
		s.unsynced[device] = own
	} else {
		s.unsynced[0] = s.rootFD
	}
}

func (s *store) Sync(_ context.Context, id backends.ID) error {
	if id == backends.All {
		return s.syncAll()
	}
	err := s.read(id, fsync)
	if err == nil || errors.Is(err, syscall.EISDIR) || errors.Is(err, syscall.EINVAL) {
		err = s.syncDir(id)
	}
	if errors.Is(err, syscall.EACCES) {
		return s.syncAll()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(err, s.takeLost())
}

// syncDir syncs a directory, or the one whose entry is part of a node's state:
// that of a node that cannot be opened, or of a file that was swapped in.
func (s *store) syncDir(id backends.ID) error {
	s.lock()
	defer s.unlock()
	n, err := s.node(id)
	if err != nil {
		return err
	}
	d, generation := n, n.generation
	if n.dir == nil {
		d = n.parent
	}
	renamed := n.rare != nil && n.rare.renamed
	if d == nil || d.rare != nil && d.rare.last != nil || n.typ.IsFile() && !renamed {
		return nil
	}
	fd, err := s.reopenDir(d)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	s.mu.Unlock()
	err = fsync(fd)
	s.mu.Lock()
	if renamed && err == nil && n.generation == generation {
		n.rare.renamed = false
	}
	return err
}

// syncAll syncs whole filesystems, which is far quicker than many files one by one.
func (s *store) syncAll() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	s.mu.Lock()
	unsynced, err := s.unsynced, s.takeLost()
	s.unsynced = map[uint64]int{}
	s.mu.Unlock()
	for _, fd := range unsynced {
		err = errors.Join(err, syncFS(fd))
		if fd != s.rootFD {
			closeFD(fd)
		}
	}
	return err
}

func (s *store) takeLost() error {
	err := s.lost
	s.lost = nil
	return err
}
