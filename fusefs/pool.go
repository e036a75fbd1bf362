//go:build linux

package fusefs

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A helper's call on a hung route hangs too, so one more is started when none
	// has come free within helperWait.
	helperWait = 10 * time.Millisecond
	maxHelpers = 32
	// helperIdle is the time without a call after which all helpers but one end.
	// That one also stands by for the daemon's death.
	helperIdle = 5 * time.Second
)

// helperPool shares helper processes among the queues of a mount.
type helperPool struct {
	dir  string
	log  *slog.Logger
	idle chan *helper
	trim *time.Timer
	// busy is len(replays), for requests to check without the mutex.
	busy atomic.Int32
	// paused keeps new calls back, since each makes the mount busy.
	paused atomic.Bool

	mu      sync.Mutex // guards the rest
	count   int
	failed  bool               // a helper could not be started
	replays map[uint32]*replay // by the helper's pid
}

func newHelperPool(dir string, log *slog.Logger) *helperPool {
	p := &helperPool{dir: dir, log: log, idle: make(chan *helper, maxHelpers), replays: map[uint32]*replay{}}
	p.trim = time.AfterFunc(helperIdle, func() { p.shrink(1) })
	return p
}

// replayOf returns the replay that a process is making, if it is a helper.
func (p *helperPool) replayOf(pid uint32) *replay {
	if p.busy.Load() == 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.replays[pid]
}

// run has a helper make the call, and returns how that went.
func (p *helperPool) run(r *replay) unix.Errno {
	h := p.take()
	if h == nil {
		return unix.ESRCH
	}
	p.mu.Lock()
	p.replays[h.pid()] = r
	p.busy.Add(1)
	p.mu.Unlock()

	errno, err := h.do(r.call)
	if err != nil {
		h.stop() // before its pid stops being special
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.replays, h.pid())
	p.busy.Add(-1)
	if err != nil {
		p.count--
		return unix.ESRCH
	}
	p.idle <- h
	p.trim.Reset(helperIdle)
	return errno
}

// take returns a helper for one call, or nil if there can be none.
func (p *helperPool) take() *helper {
	for p.paused.Load() {
		time.Sleep(helperWait)
	}
	for waited := false; ; waited = true {
		p.mu.Lock()
		hopeless := p.failed && p.count == 0
		grow := !p.failed && (p.count == 0 || waited && p.count < maxHelpers)
		if grow {
			p.count++
		}
		p.mu.Unlock()
		if hopeless {
			return nil
		}
		if grow {
			return p.start()
		}
		select {
		case h := <-p.idle:
			return h
		case <-time.After(helperWait):
		}
	}
}

func (p *helperPool) start() *helper {
	h, err := startHelper(p.dir)
	if err == nil {
		return h
	}
	p.log.Warn("watchers may not hear of changes made outside the mount: a helper process did not start", "error", err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count--
	p.failed = true
	return nil
}

// shrink ends idle helpers until keep are left.
func (p *helperPool) shrink(keep int) {
	for len(p.idle) > keep {
		select {
		case h := <-p.idle:
			h.stop()
			p.mu.Lock()
			p.count--
			p.mu.Unlock()
		default:
		}
	}
}

// stop ends all helpers. No call may be under way.
func (p *helperPool) stop() {
	p.trim.Stop()
	p.shrink(0)
}
