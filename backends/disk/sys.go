package disk

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// target is an entry of the directory fd or, with no name, the open file fd.
type target struct {
	fd   int
	name string
}

// status is what the kernel says of a file.
type status struct {
	backends.Attr
	dev  uint64
	born int64
}

// retry repeats a call that a signal cut short, as one on a network or FUSE
// filesystem can be.
func retry[T any](call func() (T, error)) (T, error) {
	for {
		if v, err := call(); !errors.Is(err, syscall.EINTR) {
			return v, err
		}
	}
}

func do(call func() error) error {
	_, err := retry(func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// closeFD is for a descriptor whose closing cannot lose data that is wanted.
func closeFD(fd int) { _ = unix.Close(fd) }

func dupFD(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// openAt does not block, should the name have come to lead to a FIFO.
func openAt(t target, flags int, perm backends.Mode) (int, error) {
	flags |= unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY
	if t.name == "" {
		return reopen(t.fd, flags)
	}
	return retry(func() (int, error) { return unix.Openat(t.fd, t.name, flags|unix.O_NOFOLLOW, uint32(perm)) })
}

// openQuietly opens so that reading leaves atime alone, which only the owner may ask.
func openQuietly(t target, flags int) (int, error) {
	fd, err := openAt(t, flags|noAtime, 0)
	if errors.Is(err, syscall.EPERM) {
		return openAt(t, flags, 0)
	}
	return fd, err
}

func createAt(t target, perm backends.Mode) (int, error) {
	return openAt(t, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|noAtime, perm&0o777)
}

func unlinkAt(t target, dir bool) error {
	flags := 0
	if dir {
		flags = unix.AT_REMOVEDIR
	}
	return do(func() error { return unix.Unlinkat(t.fd, t.name, flags) })
}

func readlinkAt(t target) (string, error) {
	buf := make([]byte, backends.MaxTarget+1)
	n, err := retry(func() (int, error) { return unix.Readlinkat(t.fd, t.name, buf) })
	return string(buf[:max(n, 0)]), err
}

// chownAt leaves an id of -1 as it is.
func chownAt(t target, uid, gid int) error {
	if t.name == "" {
		return unix.Fchown(t.fd, uid, gid)
	}
	return unix.Fchownat(t.fd, t.name, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
}

func chmodAt(t target, perm backends.Mode) error {
	if t.name == "" {
		return unix.Fchmod(t.fd, uint32(perm))
	}
	return chmodEntry(t, uint32(perm))
}

func setTimesAt(t target, atime, mtime *time.Time) error {
	var times [2]unix.Timespec
	for i, when := range []*time.Time{atime, mtime} {
		times[i].Nsec = omitTime
		if when != nil {
			times[i] = unix.Timespec{Sec: when.Unix(), Nsec: int64(when.Nanosecond())}
		}
	}
	if t.name == "" {
		return futimens(t.fd, &times)
	}
	return unix.UtimesNanoAt(t.fd, t.name, times[:], unix.AT_SYMLINK_NOFOLLOW)
}

// descriptor reads and writes an open file that it does not own.
type descriptor int

func (fd descriptor) ReadAt(p []byte, off int64) (done int, err error) {
	for done < len(p) {
		n, err := retry(func() (int, error) { return unix.Pread(int(fd), p[done:], off+int64(done)) })
		if err != nil {
			return done, err
		}
		if n == 0 {
			return done, io.EOF
		}
		done += n
	}
	return done, nil
}

func (fd descriptor) WriteAt(p []byte, off int64) (done int, err error) {
	for done < len(p) {
		n, err := retry(func() (int, error) { return unix.Pwrite(int(fd), p[done:], off+int64(done)) })
		if err != nil {
			return done, err
		}
		done += n
	}
	return done, nil
}

// nextData answers as [backends.Sparse] does.
func (fd descriptor) nextData(off int64) (start, end int64, err error) {
	start, err = unix.Seek(int(fd), off, unix.SEEK_DATA)
	if err == nil {
		end, err = unix.Seek(int(fd), start, unix.SEEK_HOLE)
	}
	return start, end, err
}

// content reads a file of the given size, with its holes.
func (fd descriptor) content(size int64) *tree.SparseReader {
	return tree.NewSparseReader(fd, size, fd.nextData)
}

// hasHoles reports whether the range from off to size is not all data.
func (fd descriptor) hasHoles(off, size int64) bool {
	start, end, err := fd.nextData(off)
	return off < size && (err != nil || start > off || end < size)
}

// fill writes content from off on, leaves its holes out, and ends the file there.
func (fd descriptor) fill(off int64, content io.Reader) (size int64, err error) {
	size, err = tree.CopyContent(io.NewOffsetWriter(fd, off), content)
	if err != nil {
		return 0, err
	}
	return size, do(func() error { return unix.Ftruncate(int(fd), off+size) })
}

// readDir reads a directory that has just been opened.
func readDir(fd int) ([]backends.Entry, error) {
	var entries []backends.Entry
	const size = 16 << 10
	buf := make([]byte, size+unsafe.Sizeof(unix.Dirent{}))
	for {
		n, err := retry(func() (int, error) { return unix.ReadDirent(fd, buf[:size]) })
		if err != nil || n == 0 {
			return entries, err
		}
		for off := 0; off < n; {
			d := (*unix.Dirent)(unsafe.Pointer(&buf[off]))
			name := unix.ByteSliceToString(buf[off+int(unsafe.Offsetof(d.Name)) : off+int(d.Reclen)])
			off += int(d.Reclen)
			if name == "." || name == ".." {
				continue
			}
			e := backends.Entry{Name: name, Ino: d.Ino, Type: backends.Mode(d.Type) << 12}
			if d.Type == unix.DT_UNKNOWN {
				st, err := statAt(target{fd, name})
				if err != nil {
					continue // it has just been removed
				}
				e.Type = st.Mode.Type()
			}
			entries = append(entries, e)
		}
	}
}

// xattrsAt returns the extended attributes that the user may read.
func xattrsAt(t target) (map[string]string, error) {
	list := func(p []byte) (int, error) { return unix.Flistxattr(t.fd, p) }
	get := func(name string, p []byte) (int, error) { return unix.Fgetxattr(t.fd, name, p) }
	if t.name != "" {
		path, err := entryPath(t)
		if err != nil {
			return nil, err
		}
		list = func(p []byte) (int, error) { return unix.Llistxattr(path, p) }
		get = func(name string, p []byte) (int, error) { return unix.Lgetxattr(path, name, p) }
	}
	names, err := fetch(list)
	if err != nil && !errors.Is(err, syscall.ENOTSUP) {
		return nil, err
	}
	xattrs := map[string]string{}
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == 0 }) {
		value, err := fetch(func(p []byte) (int, error) { return get(name, p) })
		if err == nil {
			xattrs[name] = value
		} else if !errors.Is(err, backends.ErrNoXattr) && !errors.Is(err, syscall.EACCES) {
			return nil, err
		}
	}
	return xattrs, nil
}

// fetch runs a call that, given no buffer, tells the size of its answer.
func fetch(call func([]byte) (int, error)) (string, error) {
	for {
		size, err := call(nil)
		if err != nil || size == 0 {
			return "", err
		}
		p := make([]byte, size)
		size, err = call(p)
		if !errors.Is(err, syscall.ERANGE) {
			return string(p[:max(size, 0)]), err
		}
	}
}

func setXattrAt(t target, name string, value []byte) error {
	if t.name == "" {
		if value == nil {
			return unix.Fremovexattr(t.fd, name)
		}
		return unix.Fsetxattr(t.fd, name, value, 0)
	}
	path, err := entryPath(t)
	switch {
	case err != nil:
		return err
	case value == nil:
		return unix.Lremovexattr(path, name)
	}
	return unix.Lsetxattr(path, name, value, 0)
}
