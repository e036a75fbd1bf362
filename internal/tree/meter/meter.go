// Package meter wraps a backend to count its calls, faults and time.
package meter

import (
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

type meter struct {
	backends.Backend
	lookup, list, read, write, change, sync tally
}

type tally struct{ calls, faults, nanos, slowest atomic.Int64 }

// Reading is the total for one kind of call.
type Reading struct {
	Calls int64
	// Faults leaves out answers that are no fault of the store's, such as ENOENT.
	Faults        int64
	Time, Slowest time.Duration
}

// New returns b with a meter, and a function that reads it by kind of call.
func New(b backends.Backend) (backends.Backend, func() map[string]Reading) {
	m := &meter{Backend: b}
	return m, func() map[string]Reading {
		return map[string]Reading{
			"lookup": m.lookup.reading(), "list": m.list.reading(), "read": m.read.reading(),
			"write": m.write.reading(), "change": m.change.reading(), "sync": m.sync.reading(),
		}
	}
}

func (m *meter) Unwrap() backends.Backend { return m.Backend }

var epoch = time.Now()

// now reads the monotonic clock alone, at half the cost of time.Now.
func now() time.Duration { return time.Since(epoch) }

func (t *tally) count(start time.Duration, err *error) {
	took := int64(now() - start)
	t.calls.Add(1)
	t.nanos.Add(took)
	for slowest := t.slowest.Load(); took > slowest && !t.slowest.CompareAndSwap(slowest, took); {
		slowest = t.slowest.Load()
	}
	switch backends.Errno(*err) {
	case 0, syscall.ENOENT, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.ENOTEMPTY, syscall.EINVAL,
		syscall.ENAMETOOLONG, syscall.EPERM, syscall.ENOTSUP, syscall.EAGAIN, backends.ErrNoXattr:
	default:
		t.faults.Add(1)
	}
}

func (t *tally) reading() Reading {
	return Reading{t.calls.Load(), t.faults.Load(), time.Duration(t.nanos.Load()), time.Duration(t.slowest.Load())}
}
