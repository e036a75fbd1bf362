package state

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Lock makes a state directory, private to its user, and claims it until the
// returned file is closed.
func Lock(dir string) (*os.File, error) {
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = private(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the state directory: %w; name another with --state", err)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot use the state directory: %w; name another with --state", err)
	}
	err = flock(lock)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		pid, _ := os.ReadFile(lock.Name())
		err = fmt.Errorf("the state directory %s is in use by a running workspace (pid %s): unmount that one, or name another directory with --state",
			dir, strings.TrimSpace(string(pid)))
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	// The pid only serves the message above, and a full disk must not stop a mount.
	_, _ = lock.WriteAt(fmt.Appendf(nil, "%-10d\n", os.Getpid()), 0)
	return lock, nil
}

// flock waits a moment for a lock, since a daemon that was just killed may take
// that long to let go.
func flock(file *os.File) error {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			return err
		}
	}
}

// ClaimStart keeps this user from starting another workspace at a mountpoint
// until release is called. Two starts could each find it free, and one mount
// would cover the other. Where no lock can be made, the start goes ahead.
func ClaimStart(mountpoint string) (release func(), err error) {
	path := filepath.Join(Spare(), digest(mountpoint)+".starting")
	for {
		if err := trustSpare(true); err != nil {
			break
		}
		lock, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			break
		}
		var st syscall.Stat_t
		err = flock(lock)
		if err == nil {
			err = syscall.Fstat(int(lock.Fd()), &st)
		}
		if err == nil && st.Nlink > 0 { // else its last holder has removed it
			return func() { _, _ = os.Remove(path), lock.Close() }, nil
		}
		_ = lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("another command is starting a workspace at %s: wait for it, or choose another directory", mountpoint)
		} else if err != nil {
			break
		}
	}
	return func() {}, nil
}

func private(dir string) error {
	var st syscall.Stat_t
	switch err := syscall.Stat(dir, &st); {
	case err != nil:
		return err
	case st.Mode&syscall.S_ISVTX != 0 || int(st.Uid) != os.Geteuid():
		return fmt.Errorf("%s is shared, or belongs to another user", dir)
	case st.Mode&0o077 != 0:
		return os.Chmod(dir, 0o700)
	}
	return nil
}
