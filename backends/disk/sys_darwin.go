package disk

import (
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

const (
	noAtime    = 0
	searchOnly = 0x40000000 // O_EXEC
	omitTime   = -2         // UTIME_OMIT
	// canReopen is true if a file with no name can be opened anew for writing.
	canReopen = false
)

// entryPath names an entry for the calls that take no directory descriptor.
func entryPath(t target) (string, error) {
	buf := make([]byte, unix.PathMax)
	var pinner runtime.Pinner
	pinner.Pin(&buf[0])
	defer pinner.Unpin()
	_, err := unix.FcntlInt(uintptr(t.fd), unix.F_GETPATH, int(uintptr(unsafe.Pointer(&buf[0]))))
	return unix.ByteSliceToString(buf) + "/" + t.name, err
}

func reopen(int, int) (int, error) { return -1, syscall.ESTALE }

// replaceFD makes fd a duplicate of another, in one step.
func replaceFD(fd, with int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	defer unix.CloseOnExec(fd)
	return unix.Dup2(with, fd)
}

func statAt(t target) (status, error) {
	var x unix.Stat_t
	err := do(func() error {
		if t.name == "" {
			return unix.Fstat(t.fd, &x)
		}
		return unix.Fstatat(t.fd, t.name, &x, unix.AT_SYMLINK_NOFOLLOW)
	})
	if err != nil {
		return status{}, err
	}
	st := status{
		Attr: backends.Attr{
			Ino: x.Ino, Mode: backends.Mode(x.Mode), Nlink: uint32(x.Nlink), UID: x.Uid, GID: x.Gid,
			Rdev: uint32(x.Rdev), Size: x.Size, Used: x.Blocks * 512,
			Atime: time.Unix(x.Atim.Unix()), Mtime: time.Unix(x.Mtim.Unix()), Ctime: time.Unix(x.Ctim.Unix()),
		},
		dev: uint64(x.Dev),
	}
	if st.Mode.IsDir() {
		st.Nlink = min(st.Nlink, 1) // APFS counts files too
	}
	return st, nil
}

// keepsBirthTimes is false because setting an early mtime moves the birth time. APFS
// does not use an inode number twice.
func keepsBirthTimes(int) bool { return false }

func isShared(int) bool { return false } // nothing is watched here anyway

func chmodEntry(t target, perm uint32) error {
	return unix.Fchmodat(t.fd, t.name, perm, unix.AT_SYMLINK_NOFOLLOW)
}

func futimens(fd int, times *[2]unix.Timespec) error {
	var x unix.Stat_t
	if err := unix.Fstat(fd, &x); err != nil {
		return err
	}
	values := make([]unix.Timeval, len(times))
	for i, when := range []unix.Timespec{x.Atim, x.Mtim} {
		if times[i].Nsec != omitTime {
			when = times[i]
		}
		values[i] = unix.NsecToTimeval(when.Nano())
	}
	return unix.Futimes(fd, values)
}

func mknodAt(target, backends.Mode, uint32) error { return syscall.ENOTSUP }

func linkAt(from, to target) error { return unix.Linkat(from.fd, from.name, to.fd, to.name, 0) }

func renameAt(from, to target, mode backends.RenameMode) error {
	flags := map[backends.RenameMode]uint32{backends.RenameNoReplace: unix.RENAME_EXCL, backends.RenameExchange: unix.RENAME_SWAP}[mode]
	return unix.RenameatxNp(from.fd, from.name, to.fd, to.name, flags)
}

// fsync also flushes the drive's own cache, where the filesystem can.
func fsync(fd int) error {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_FULLFSYNC, 0); err == nil {
		return nil
	}
	return do(func() error { return unix.Fsync(fd) })
}

func syncFS(fd int) error {
	if err := unix.Sync(); err != nil {
		return err
	}
	return fsync(fd)
}

func reserve(int, int64, int64) error { return syscall.ENOTSUP }
func punch(int, int64, int64) error   { return syscall.ENOTSUP }
func evict(int, int64, int64)         {}
