//go:build linux

package fusefs

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// device is the connection to the kernel.
type device struct {
	fd int
	// interrupt is an eventfd that ends a wait.
	interrupt int

	mu     sync.Mutex // guards the rest, and the closing of fd
	users  int
	closed bool
}

func newDevice(fd int) (*device, error) {
	interrupt, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("setting up the FUSE device: %w", err)
	}
	return &device{fd: fd, interrupt: interrupt}, nil
}

// read takes the next request, or fails with EAGAIN. Neither it nor write waits,
// so both spare the scheduler's bookkeeping.
func (d *device) read(buf []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(d.fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
	return int(n), errno
}

// write sends a reply. It fails only if nobody is waiting for it any more.
func (d *device) write(reply []byte) {
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(d.fd), uintptr(unsafe.Pointer(&reply[0])), uintptr(len(reply)))
}

// wait sleeps until there may be a request, or until wake has been called.
func (d *device) wait() {
	fds := [...]unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}, {Fd: int32(d.interrupt), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds[:], -1) // the read that follows reports any failure
}

func (d *device) wake() {
	_ = d.use(func() error {
		_, err := unix.Write(d.interrupt, []byte{1, 0, 0, 0, 0, 0, 0, 0})
		return err
	})
}

// use runs f unless the device is closed, and keeps it open meanwhile.
func (d *device) use(f func() error) error {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return unix.ENODEV
	}
	d.users++
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.users--
	}()
	return f()
}

// close hangs up. A notification under way may be waiting for a process that is
// waiting for us, so until all have ended, requests are answered with an error.
func (d *device) close() {
	buf := make([]byte, requestSize)
	for {
		d.mu.Lock()
		d.closed = true
		idle := d.users == 0
		d.mu.Unlock()
		if idle {
			break
		}
		if _, errno := d.read(buf); errno == 0 {
			d.refuse((*fuse.InHeader)(unsafe.Pointer(&buf[0])), unix.ENOTCONN)
		} else {
			_, _ = unix.Poll(nil, 1)
		}
	}
	_ = unix.Close(d.fd)
	_ = unix.Close(d.interrupt)
}

func (d *device) refuse(request *fuse.InHeader, errno unix.Errno) {
	d.write(bytesOf(&fuse.OutHeader{Length: uint32(unsafe.Sizeof(fuse.OutHeader{})), Status: -int32(errno), Unique: request.Unique}))
}

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

// notify sends a notification. It waits for the kernel's locks on what it
// names, so it must not be sent from a request, nor under a lock that one needs.
func (d *device) notify(code int32, parts ...[]byte) error {
	header := fuse.OutHeader{Status: -code}
	parts = append([][]byte{bytesOf(&header)}, parts...)
	for _, part := range parts {
		header.Length += uint32(len(part))
	}
	return d.use(func() error {
		_, err := unix.Writev(d.fd, parts)
		return err
	})
}

// attrsOnly is the offset with which forgetNode leaves all content alone.
const attrsOnly = -1

// forgetNode makes the kernel ask again for a node's attributes, and for its data
// or listing from an offset on. It reports whether the kernel has the node.
func (d *device) forgetNode(node uint64, from int64) bool {
	message := fuse.NotifyInvalInodeOut{Ino: node, Off: from}
	return !errors.Is(d.notify(fuse.NOTIFY_INVAL_INODE, bytesOf(&message)), unix.ENOENT)
}

// extend tells the kernel that a file has at least a size. It waits for no lock.
func (d *device) extend(node uint64, size int64) {
	_ = d.notify(fuse.NOTIFY_STORE_CACHE, bytesOf(&fuse.NotifyStoreOut{Nodeid: node, Offset: uint64(size)})) // the node may be gone
}

// dropEntry removes a name from the kernel's cache, once lookups and listings
// under way in dir have ended. Mounts on the name are detached.
func (d *device) dropEntry(dir backends.ID, name string) { d.entry(dir, name, 0) }

// expireEntry is dropEntry for a name that may well be right: the kernel checks
// it on next use. One without CAP_HAS_EXPIRE_ONLY may drop it instead.
func (d *device) expireEntry(dir backends.ID, name string) { d.entry(dir, name, fuse.EXPIRE_ONLY) }

func (d *device) entry(dir backends.ID, name string, flags uint32) {
	message := fuse.NotifyInvalEntryOut{Parent: uint64(dir), NameLen: uint32(len(name)), Flags: flags}
	// It fails if the name is not cached, or the mount is gone: both are fine.
	_ = d.notify(fuse.NOTIFY_INVAL_ENTRY, bytesOf(&message), []byte(name+"\x00"))
}
