//go:build linux

package fusefs

import (
	"cmp"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	maxTransfer = 1 << 20
	requestSize = maxTransfer + 4096 // with room for the headers

	// spinFor is how long the reader polls for the next request before it
	// sleeps. Waking a sleeping core costs more than most requests do.
	spinFor = 250 * time.Microsecond
	// If polls keep losing the core for crowdedGap, others want it, and polling
	// rests: a reader that sleeps gets the core back sooner than one that yields.
	crowdedGap  = time.Millisecond
	crowdedRest = 40 * time.Millisecond
	// stallCheck is how often a busy loop checks that its reader is not stuck.
	stallCheck = 2 * time.Millisecond
	// backlogRun requests in a row without a wait call for one more worker.
	backlogRun = 8
	// soloRun requests in a row from one thread suggest that no other is waiting.
	soloRun = 16
)

// loop reads requests and answers them. One worker at a time is the reader. It
// answers each request itself, since a handover costs more than most requests.
// Another starts only when a request is known to wait, or is found to.
type loop struct {
	fs       *filesystem
	dev      *device
	protocol *fuse.ProtocolServer
	cores    int

	inFlight requestTable

	workers sync.WaitGroup
	busy    atomic.Int32 // the number of workers
	reading atomic.Bool  // whether one of them is the reader
	stopped atomic.Bool
	// The fields from here to lastCaller belong to the reader.
	lastCrowded time.Time
	restUntil   time.Time
	backlog     int
	lastCaller  uint32
	sameCaller  atomic.Uint64 // the requests in a row from lastCaller

	watching atomic.Bool
	taken    atomic.Uint64
	counts   [64]atomic.Uint64 // by opcode
}

type buffers struct{ request, reply [requestSize]byte }

func (b *buffers) header() *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&b.request[0])) }

var bufferPool = sync.Pool{New: func() any { return new(buffers) }}

func newLoop(fs *filesystem, protocol *fuse.ProtocolServer) *loop {
	return &loop{
		fs: fs, dev: fs.dev, protocol: protocol, cores: min(runtime.NumCPU(), runtime.GOMAXPROCS(0)),
		inFlight: requestTable{byUnique: map[uint64]*request{}},
	}
}

// handshake answers the kernel's first request, and returns its abilities.
func (l *loop) handshake() (uint64, error) {
	buf := bufferPool.Get().(*buffers)
	defer bufferPool.Put(buf)
	n := l.next(buf)
	if n == 0 {
		return 0, errors.New("the kernel hung up")
	}
	abilities := (*fuse.InitIn)(unsafe.Pointer(&buf.request[0])).Flags64()
	l.answer(buf, n)
	return abilities, nil
}

// run serves until the kernel hangs up or stop is called, and all is answered.
func (l *loop) run() {
	l.ensureReader()
	l.workers.Wait()
}

func (l *loop) stop() {
	l.stopped.Store(true)
	l.dev.wake()
}

// ensureReader starts a reader if there is none. A request calls it before it waits.
func (l *loop) ensureReader() {
	if l.reading.CompareAndSwap(false, true) {
		l.busy.Add(1)
		l.workers.Go(l.work)
	}
}

// ensureReaderIfShared is ensureReader for a wait that is usually short. While one caller has
// the mount to itself, a second reader would only be one more thread to wake.
func (l *loop) ensureReaderIfShared() {
	if l.sameCaller.Load() < soloRun {
		l.ensureReader()
	}
}

// work starts as the reader, and ends when it finds that another is.
func (l *loop) work() {
	defer l.busy.Add(-1)
	buf := bufferPool.Get().(*buffers)
	defer bufferPool.Put(buf)
	for {
		n := l.next(buf)
		if n == 0 {
			return // still as the reader, so that no other starts
		}
		behind := l.backlog >= backlogRun && int(l.busy.Load()) < l.cores/2
		if pid := buf.header().Pid; pid == l.lastCaller || pid == 0 {
			l.sameCaller.Add(1)
		} else {
			l.lastCaller = pid
			l.sameCaller.Store(0)
		}
		l.taken.Add(1)
		l.reading.Store(false)
		if behind {
			l.ensureReader()
		}
		if !l.watching.Load() && !l.watching.Swap(true) {
			l.workers.Go(l.watch)
		}
		l.answer(buf, n)
		if !l.reading.CompareAndSwap(false, true) {
			return
		}
	}
}

// watch finds a reader that is stuck in a request. It ends when the loop is idle.
func (l *loop) watch() {
	for {
		before := l.taken.Load()
		time.Sleep(stallCheck)
		if l.taken.Load() != before {
			continue
		}
		l.ensureReader()
		l.watching.Store(false)
		if l.taken.Load() == before || l.watching.Swap(true) {
			return
		}
	}
}

// next waits for a request and returns its length, or 0 at the end.
func (l *loop) next(buf *buffers) int {
	var start time.Time
	for !l.stopped.Load() {
		switch n, errno := l.dev.read(buf.request[:]); errno {
		case 0:
			l.backlog++
			// Before another reader can start, and meet an interrupt for it.
			if needsReply(buf.header()) {
				l.inFlight.add(buf.header())
			}
			return n
		case unix.EAGAIN, unix.EINTR, unix.ENOENT:
		default:
			return 0
		}
		l.backlog = 0
		now := time.Now()
		if start.IsZero() {
			start = now
		}
		if l.cores == 1 || now.Sub(start) > spinFor || now.Before(l.restUntil) {
			l.dev.wait()
			continue
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		if after := time.Now(); after.Sub(now) > crowdedGap {
			if now.Sub(l.lastCrowded) < 2*crowdedGap {
				l.restUntil = after.Add(crowdedRest)
			}
			l.lastCrowded = after
		}
	}
	return 0
}

func (l *loop) answer(buf *buffers, size int) {
	header := buf.header()
	if int(header.Opcode) < len(l.counts) {
		l.counts[header.Opcode].Add(1)
	}
	if header.Opcode == opInterrupt {
		l.interrupt((*fuse.InterruptIn)(unsafe.Pointer(header)).Unique)
		return
	}
	if !needsReply(header) {
		l.protocol.HandleRequest([][]byte{buf.request[:size]}, nil)
		return
	}
	if t := l.fs.tmpfileAt(header.NodeId); t != nil {
		t.inUse.RLock()
		defer t.inUse.RUnlock()
		header.NodeId = uint64(t.id)
	}
	n, status := l.protocol.HandleRequest([][]byte{buf.request[:size]}, [][]byte{buf.reply[:]})
	if status.Ok() {
		status = fuse.Status(-(*fuse.OutHeader)(unsafe.Pointer(&buf.reply[0])).Status)
	}
	r := l.inFlight.take(header.Unique)
	switch {
	case r == nil && status.Ok():
		l.fs.discard(operations[header.Opcode], buf.reply[:n])
	case r == nil:
	case status.Ok():
		l.dev.write(buf.reply[:n])
	case status == fuse.EINTR && r.ctx.Err() == nil:
		l.dev.refuse(header, unix.EIO) // no signal did this, and the caller would try again for ever
	default:
		l.dev.refuse(header, unix.Errno(status))
	}
}

func (l *loop) requests() map[string]uint64 {
	counts := map[string]uint64{}
	for op := range l.counts {
		if n := l.counts[op].Load(); n > 0 {
			counts[cmp.Or(operations[uint32(op)].name, "other")] += n
		}
	}
	return counts
}
