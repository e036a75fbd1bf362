package project

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Users is this process's place among the commands that use a run's daemon. They
// know of each other by locks on a file, which even a killed one gives up.
type Users struct{ file *os.File }

// The bytes that are locked, in this order.
const (
	startByte = iota // by the one command that is finding or starting the daemon
	useByte          // for reading by each user, and for writing by whoever ends the daemon
)

// UsersFile returns the file that the run's [Users] lock.
func (r Run) UsersFile() string { return r.Mountpoint() + ",users" }

// Join makes this process a user. No other joins until [Users.Started] or [Users.Leave].
func (r Run) Join() (*Users, error) {
	if err := os.MkdirAll(filepath.Dir(r.UsersFile()), 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep the run's state: %w; set XDG_STATE_HOME to a directory that you may write to", err)
	}
	file, err := os.OpenFile(r.UsersFile(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = errors.Join(lock(int(file.Fd()), syscall.F_SETLKW, syscall.F_WRLCK, startByte), lock(int(file.Fd()), syscall.F_SETLKW, syscall.F_RDLCK, useByte))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
	}
	return &Users{file}, nil
}

// Started lets others join.
func (u *Users) Started() {
	_ = lock(int(u.file.Fd()), syscall.F_SETLK, syscall.F_UNLCK, startByte) // else at the exit
}

// Alone reports whether no other user is left. If so, none joins any more.
func (u *Users) Alone() bool {
	return lock(int(u.file.Fd()), syscall.F_SETLK, syscall.F_WRLCK, useByte) == nil
}

// Leave gives up the place.
func (u *Users) Leave() { _ = u.file.Close() }

// UsersGone returns a channel that is closed when no user is left. None can join
// from then on, until this process ends.
func UsersGone(usersFile string) <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		if fd, err := syscall.Open(usersFile, syscall.O_RDWR|syscall.O_CLOEXEC, 0); err == nil {
			_ = lock(fd, syscall.F_SETLKW, syscall.F_WRLCK, useByte) // with no way to tell, it is best to end
		}
	}()
	return gone
}

func lock(fd, command int, kind int16, at int64) error {
	for {
		err := syscall.FcntlFlock(uintptr(fd), command, &syscall.Flock_t{Type: kind, Start: at, Len: 1})
		if !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
