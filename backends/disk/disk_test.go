package disk

import (
	"os"
	"runtime"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
)

func mustOpen(t *testing.T, dir string, l limits) *store {
	t.Helper()
	s, err := open(dir, l)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// conform runs the suite, in which every change is the store's own.
func conform(t *testing.T, l limits, seed uint64) {
	var dir string
	reopen := func(t *testing.T) backends.Backend {
		s := mustOpen(t, dir, l)
		s.Watch(func(c backends.Change) { t.Errorf("its own change was reported as another's: %+v", c) })
		return s
	}
	cfg := backendtest.Config{
		Open: func(t *testing.T) backends.Backend {
			dir = t.TempDir()
			return reopen(t)
		},
		Reopen: reopen, Seed: seed, Operations: 1000,
	}
	if os.Geteuid() != 0 {
		cfg.Lacks |= backendtest.Owners
	}
	if runtime.GOOS == "darwin" {
		cfg.Lacks |= backendtest.SpecialFiles | backendtest.NanoTimes
	}
	backendtest.Run(t, cfg)
}

func TestConformance(t *testing.T) { conform(t, defaultLimits(), 3) }

func TestConformanceWithNothingToSpare(t *testing.T) {
	conform(t, limits{open: 1, orphans: 0, watches: 2}, 13)
}
