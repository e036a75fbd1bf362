//go:build linux

package fusefs

import (
	"context"
	"encoding/binary"
	"sync"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/host/process"
)

// The kernel asks to interrupt a request on any signal, a timer's or a child's
// too, and few programs expect EINTR from a file. So a request is interrupted
// only if it is slow, and its caller has been told to stop:
//
//  1. Its context is cancelled. A call that fails for that has changed nothing.
//  2. If the call goes on regardless, it is abandoned: the caller gets EINTR, and
//     the call ends unheard. One that changes something is abandoned only when
//     the caller is being killed, since a live one would take it to have failed.
//
// The kernel asks only once, so the caller's signals are checked at intervals.
const signalCheck = 50 * time.Millisecond

// request is one that has been read, and not yet answered.
type request struct {
	header fuse.InHeader
	ctx    context.Context
	cancel context.CancelFunc
}

// requestTable holds the requests in flight. Whoever takes one out answers it.
type requestTable struct {
	mu       sync.Mutex
	byUnique map[uint64]*request
}

func (t *requestTable) add(header *fuse.InHeader) {
	r := &request{header: *header}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byUnique[header.Unique] = r
}

func (t *requestTable) get(unique uint64) *request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byUnique[unique]
}

// take removes a request and returns it, or nil if it is no longer there.
func (t *requestTable) take(unique uint64) *request {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.byUnique[unique]
	delete(t.byUnique, unique)
	return r
}

// context returns the context of a request, which has ended if it was abandoned.
func (t *requestTable) context(unique uint64) context.Context {
	if r := t.get(unique); r != nil {
		return r.ctx
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// interrupt watches a request's caller for as long as the request is in flight.
func (l *loop) interrupt(unique uint64) {
	time.AfterFunc(signalCheck, func() {
		r := l.inFlight.get(unique)
		if r == nil {
			return
		}
		pending := process.PendingSignals(r.header.Pid)
		killed := pending.Has(unix.SIGKILL)
		switch {
		case !killed && !pending.Has(unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGHUP):
		case r.ctx.Err() == nil:
			r.cancel()
		case killed || !operations[r.header.Opcode].changes:
			l.abandon(r)
			return
		}
		l.interrupt(unique)
	})
}

// cancelIfOrphaned watches a read for as long as it is in flight. The kernel never
// interrupts one that reads ahead, and whoever wants those pages next would wait for it.
func (l *loop) cancelIfOrphaned(unique uint64) {
	time.AfterFunc(signalCheck, func() {
		switch r := l.inFlight.get(unique); {
		case r == nil:
		case process.HasExited(r.header.Pid):
			r.cancel()
		default:
			l.cancelIfOrphaned(unique)
		}
	})
}

func (l *loop) abandon(r *request) {
	unanswered := l.inFlight.take(r.header.Unique)
	if unanswered != nil {
		_ = l.dev.use(func() error { // it fails only once the mount is gone
			l.dev.refuse(&r.header, unix.EINTR)
			return nil
		})
	}
}

// discard makes up for the reply to an abandoned request, which the kernel will
// never see: it has neither the nodes in it, nor word of what was changed.
func (fs *filesystem) discard(op operation, reply []byte) {
	const (
		headerSize, entrySize    = unsafe.Sizeof(fuse.OutHeader{}), int(unsafe.Sizeof(fuse.EntryOut{}))
		direntSize, nameLengthAt = 24, 16 // in struct fuse_dirent
	)
	for rest := reply[headerSize:]; op.grants && len(rest) >= entrySize; {
		if node := binary.NativeEndian.Uint64(rest); node != 0 {
			fs.Forget(node, 1)
		}
		if len(rest) < entrySize+direntSize {
			break // only in a listing does a name follow
		}
		nameLength := int(binary.NativeEndian.Uint32(rest[entrySize+nameLengthAt:]))
		rest = rest[min(len(rest), entrySize+direntSize+(nameLength+7)&^7):]
	}
	if op.changes {
		fs.outdateAll()
	}
}
