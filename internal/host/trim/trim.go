// Package trim gives freed memory back to the system. An idle Go program
// collects no garbage, so it would otherwise hold on to deleted files for minutes.
package trim

import (
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

const (
	worthwhile = 16 << 20
	delay      = time.Second
)

var (
	freed atomic.Int64
	timer = sync.OnceValue(func() *time.Timer {
		return time.AfterFunc(delay, func() {
			freed.Store(0)
			runtime.GC() // pools keep their buffers through one collection
			debug.FreeOSMemory()
		})
	})
)

// Freed notes that about n bytes became garbage. Once that adds up, they are
// returned shortly after the freeing stops.
func Freed(n int64) {
	if n > 0 && freed.Add(n) >= worthwhile {
		timer().Reset(delay)
	}
}
