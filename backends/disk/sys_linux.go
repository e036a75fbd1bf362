package disk

import (
	"errors"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

const (
	noAtime    = unix.O_NOATIME
	searchOnly = unix.O_PATH
	omitTime   = unix.UTIME_OMIT
	// canReopen is true if a file with no name can be opened anew for writing.
	canReopen = true
)

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// entryPath names an entry for the calls that take no directory descriptor.
func entryPath(t target) (string, error) { return procPath(t.fd) + "/" + t.name, nil } //nolint:unparam // it can fail elsewhere

func reopen(fd, flags int) (int, error) { return unix.Open(procPath(fd), flags, 0) }

// replaceFD makes fd a duplicate of another, in one step.
func replaceFD(fd, with int) error { return unix.Dup3(with, fd, unix.O_CLOEXEC) }

func statAt(t target) (status, error) {
	var x unix.Statx_t
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
	if err := do(func() error { return unix.Statx(t.fd, t.name, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &x) }); err != nil {
		return status{}, err
	}
	when := func(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }
	return status{
		Attr: backends.Attr{
			Ino: x.Ino, Mode: backends.Mode(x.Mode), Nlink: x.Nlink, UID: x.Uid, GID: x.Gid,
			Rdev: uint32(unix.Mkdev(x.Rdev_major, x.Rdev_minor)), Size: int64(x.Size), Used: int64(x.Blocks) * 512,
			Atime: when(x.Atime), Mtime: when(x.Mtime), Ctime: when(x.Ctime),
		},
		dev: unix.Mkdev(x.Dev_major, x.Dev_minor), born: x.Btime.Sec*1e9 + int64(x.Btime.Nsec),
	}, nil
}

func fsType(fd int) int64 {
	var fs unix.Statfs_t
	_ = unix.Fstatfs(fd, &fs) // else it counts as an ordinary one
	return fs.Type
}

// isShared reports whether a filesystem can change without this kernel's doing.
func isShared(fd int) bool {
	switch fsType(fd) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC,
		unix.CEPH_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}

// keepsBirthTimes is false for overlayfs, where a file is born again when first written.
func keepsBirthTimes(fd int) bool { return fsType(fd) != unix.OVERLAYFS_SUPER_MAGIC && !isShared(fd) }

func chmodEntry(t target, perm uint32) error {
	if err := unix.Fchmodat(t.fd, t.name, perm, unix.AT_SYMLINK_NOFOLLOW); err == nil {
		return nil
	}
	// That takes Linux 6.6. Before it, fchmodat follows symlinks.
	fd, err := openAt(t, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	if st, err := statAt(target{fd: fd}); err != nil || st.Mode.IsSymlink() {
		return errors.Join(err, syscall.ENOTSUP)
	}
	return unix.Chmod(procPath(fd), perm)
}

func futimens(fd int, times *[2]unix.Timespec) error {
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func mknodAt(t target, mode backends.Mode, rdev uint32) error {
	return unix.Mknodat(t.fd, t.name, uint32(mode), int(rdev))
}

func linkAt(from, to target) error {
	if from.name == "" {
		return unix.Linkat(unix.AT_FDCWD, procPath(from.fd), to.fd, to.name, unix.AT_SYMLINK_FOLLOW)
	}
	return unix.Linkat(from.fd, from.name, to.fd, to.name, 0)
}

func renameAt(from, to target, mode backends.RenameMode) error {
	flags := map[backends.RenameMode]uint{backends.RenameNoReplace: unix.RENAME_NOREPLACE, backends.RenameExchange: unix.RENAME_EXCHANGE}[mode]
	err := do(func() error { return unix.Renameat2(from.fd, from.name, to.fd, to.name, flags) })
	if errors.Is(err, syscall.EINVAL) && mode == backends.RenameNoReplace {
		// The kernel has found the name free, but the filesystem takes no flags.
		return unix.Renameat(from.fd, from.name, to.fd, to.name)
	}
	return err
}

func fsync(fd int) error  { return do(func() error { return unix.Fsync(fd) }) }
func syncFS(fd int) error { return unix.Syncfs(fd) }

// reserve sets space aside without growing the file.
func reserve(fd int, off, length int64) error {
	return do(func() error { return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, off, length) })
}

func punch(fd int, off, length int64) error {
	return do(func() error {
		return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE|unix.FALLOC_FL_PUNCH_HOLE, off, length)
	})
}

// evict starts to store a range's changed pages, and drops the others from the cache.
func evict(fd int, off, length int64) {
	_ = unix.Fadvise(fd, off, length, unix.FADV_DONTNEED) // a failed write is reported by fsync
}
