package disk

import (
	"crypto/rand"
	"errors"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// workName is a directory in the root that exists only while it is needed. It
// holds journals, and unlinked files for which no descriptor can be spared.
// Whoever uses it holds a shared lock on it.
const workName = backends.TempPrefix + "work"

type workDir struct {
	fd    int
	users int
	// reserved is true if one of the users is there for as long as the store.
	reserved bool
}

func (s *store) holdWork() error {
	for s.work.users == 0 {
		at := target{s.rootFD, workName}
		if err := unix.Mkdirat(at.fd, at.name, 0o700); err != nil && !errors.Is(err, syscall.EEXIST) {
			return err
		}
		fd, err := s.openWork(unix.LOCK_SH)
		if err == nil {
			s.work.fd = fd
			break
		}
		if !errors.Is(err, syscall.ENOENT) { // else another process has just removed it
			return err
		}
	}
	s.work.users++
	return nil
}

// openWork refuses another user's directory, whose journals could name any file.
func (s *store) openWork(lock int) (int, error) {
	fd, err := openAt(target{s.rootFD, workName}, unix.O_DIRECTORY, 0)
	if err != nil {
		return -1, err
	}
	st, err := statAt(target{fd: fd})
	if err == nil && st.UID != s.uid {
		err = backends.Errorf(syscall.EACCES, "%s belongs to another user", workName)
	}
	if err == nil {
		err = do(func() error { return unix.Flock(fd, lock) })
	}
	if err != nil {
		closeFD(fd)
		return -1, err
	}
	return fd, nil
}

func (s *store) releaseWork() {
	s.work.users--
	if s.work.users > 0 {
		return
	}
	if err := unix.Flock(s.work.fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
		_ = unlinkAt(target{s.rootFD, workName}, true) // it stays if a journal does
	}
	closeFD(s.work.fd)
}

// park links a file into the work directory, and reports whether it could.
func (s *store) park(n *node, t target) bool {
	if err := s.holdWork(); err != nil {
		return false
	}
	name := "unlinked-" + rand.Text()
	if err := linkAt(t, target{s.work.fd, name}); err != nil {
		s.releaseWork()
		return false
	}
	n.extra().parked = name
	return true
}

// unpark undoes park. n may be nil.
func (s *store) unpark(n *node) {
	if n == nil || n.rare == nil || n.rare.parked == "" {
		return
	}
	_ = unlinkAt(target{s.work.fd, n.rare.parked}, false) // else the next Open removes it
	n.rare.parked = ""
	s.releaseWork()
}

// recover clears the work directory of a process that has died.
func (s *store) recover() error {
	fd, err := s.openWork(unix.LOCK_EX | unix.LOCK_NB)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EACCES) {
		return nil
	} else if err != nil {
		return err
	}
	s.work = workDir{fd: fd, users: 1}
	defer s.releaseWork()
	entries, err := readDir(fd)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name, journalPrefix) {
			if err := s.replay(e.Name); err != nil {
				return err
			}
		}
		if err := unlinkAt(target{fd, e.Name}, false); err != nil {
			return err
		}
	}
	return fsync(fd)
}
