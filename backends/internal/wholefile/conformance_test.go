package wholefile

import (
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

func TestConformance(t *testing.T) {
	for name, opts := range map[string]Options{
		"cached":   {},
		"uncached": {TTL: time.Nanosecond, CacheSize: 1},
	} {
		t.Run(name, func(t *testing.T) {
			opts.Info, opts.Extended, opts.MaxFileSize = backends.Info{Kind: "fake", Persistent: true}, true, 16<<20
			var store *fake
			reopen := func(*testing.T) backends.Backend { return pathtest.Eager(New(store, opts), 1) }
			backendtest.Run(t, backendtest.Config{
				Open: func(t *testing.T) backends.Backend {
					store = newFake()
					return reopen(t)
				},
				Reopen: reopen, MaxSize: opts.MaxFileSize,
				Lacks: backendtest.HardLinks | backendtest.Holes | backendtest.StableInodes,
			})
		})
	}
}
