package trim

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The collector lets a heap double. That is right for a small one, but a large
// one is files and nodes that stay, and gets a fixed share of headroom instead.
const (
	headroom   = 64 << 20
	leastShare = 12 // percent
)

// Pace sets the collector's pace for the rest of the process, unless GOGC does.
func Pace() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(max(leastShare, min(100, 100*headroom/(1+live[0].Value.Uint64())))))
	runtime.AddCleanup(new([32]byte), func(struct{}) { Pace() }, struct{}{}) // after the next collection
}
