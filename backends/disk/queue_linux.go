package disk

import (
	"bytes"
	"encoding/binary"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// queue is an inotify instance.
type queue struct {
	fd, wake int
	buf      []byte
	events   []event
	done     chan struct{}
}

// gather is how long events may wait. The reader is not listening meanwhile, so
// a run of the store's own changes wakes it once and not each time.
const gather = 10 * time.Millisecond

var kinds = [...]struct {
	mask uint32
	kind kind
}{
	{unix.IN_CREATE | unix.IN_MOVED_TO, appeared}, {unix.IN_MOVED_FROM | unix.IN_MOVE_SELF, movedAway}, {unix.IN_DELETE, deleted},
	{unix.IN_MODIFY, written}, {unix.IN_ATTRIB, attributed}, {unix.IN_CLOSE_WRITE, closed},
	{unix.IN_IGNORED, unwatched}, {unix.IN_Q_OVERFLOW, overflowed},
}

const watchMask = unix.IN_CREATE | unix.IN_MOVE | unix.IN_DELETE | unix.IN_MODIFY | unix.IN_ATTRIB |
	unix.IN_CLOSE_WRITE | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR

// watchLimit leaves a quarter of the user's watches to editors and the like.
func watchLimit() int { return userLimit("max_user_watches", 8192) }

// userLimit returns three quarters of one of inotify's limits.
func userLimit(name string, usual int) int {
	text, _ := os.ReadFile("/proc/sys/fs/inotify/" + name)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		n = usual
	}
	return n - n/4
}

// queues counts those of the process.
var queues atomic.Int64

// newQueue returns nil if the user has no instance to spare.
func newQueue() *queue {
	if int(queues.Load()) >= userLimit("max_user_instances", 128) {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		closeFD(fd)
		return nil
	}
	queues.Add(1)
	return &queue{fd: fd, wake: wake, buf: make([]byte, 32<<10), done: make(chan struct{})}
}

// start calls ready whenever events have waited. It polls on a thread of its
// own, because the runtime's poller would be woken by every event.
func (q *queue) start(ready func()) {
	go func() {
		defer close(q.done)
		fds := []unix.PollFd{{Fd: int32(q.wake), Events: unix.POLLIN}, {Fd: int32(q.fd), Events: unix.POLLIN}}
		for fds[0].Revents == 0 {
			// A signal ends a wait early, which does no harm.
			_, _ = unix.Poll(fds, -1)
			_, _ = unix.Poll(fds[:1], int(gather.Milliseconds()))
			ready()
		}
	}()
}

func (q *queue) stop() {
	_, _ = unix.Write(q.wake, binary.NativeEndian.AppendUint64(nil, 1)) // fails only if it is already signalled
	<-q.done
}

func (q *queue) close() {
	queues.Add(-1)
	closeFD(q.fd)
	closeFD(q.wake)
}

func (q *queue) add(dir int) (int32, bool) {
	id, err := unix.InotifyAddWatch(q.fd, procPath(dir), watchMask)
	return int32(id), err == nil
}

// addPath is add for a directory that is not open.
func (q *queue) addPath(path string) (int32, bool) {
	id, err := unix.InotifyAddWatch(q.fd, path, watchMask|unix.IN_DONT_FOLLOW)
	return int32(id), err == nil
}

// addAbove watches for the move of a directory above the root. The root's parent
// also tells of entries that go: an open directory raises no event of its own removal.
func (q *queue) addAbove(path string, isParent bool) (int32, bool) {
	mask := uint32(unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW)
	if isParent {
		mask |= unix.IN_MOVE | unix.IN_DELETE
	}
	id, err := unix.InotifyAddWatch(q.fd, path, mask)
	return int32(id), err == nil
}

func (q *queue) remove(id int32) {
	_, _ = unix.InotifyRmWatch(q.fd, uint32(id)) // it may have gone with its directory
}

// read returns the waiting events, which are good until the next call.
func (q *queue) read() []event {
	const largest = unix.SizeofInotifyEvent + unix.NAME_MAX + 1
	q.events = q.events[:0]
	// A writer that never rests must not keep the caller here.
	for range 256 {
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(q.fd), uintptr(unsafe.Pointer(&q.buf[0])), uintptr(len(q.buf)))
		if errno != 0 {
			break
		}
		q.parse(q.buf[:n])
		if int(n) <= len(q.buf)-largest {
			break
		}
	}
	return q.events
}

func (q *queue) parse(p []byte) {
	for len(p) > 0 {
		mask, end := binary.NativeEndian.Uint32(p[4:]), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(p[12:])
		e := event{
			watch: int32(binary.NativeEndian.Uint32(p)), isDir: mask&unix.IN_ISDIR != 0,
			name: string(bytes.TrimRight(p[unix.SizeofInotifyEvent:end], "\x00")),
		}
		for _, k := range kinds {
			if mask&k.mask != 0 {
				e.kind = k.kind
				q.events = append(q.events, e)
			}
		}
		p = p[end:]
	}
}
