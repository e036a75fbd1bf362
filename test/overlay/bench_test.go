//go:build bench

package overlay_test

import (
	"testing"
	"time"
)

// The review is timed as a user has it, with the start of its daemon.
func TestBenchReviewOfIgnoredFiles(t *testing.T) {
	sh := staged(t, "main")
	sh(`deepmount run --no-history -- bash -ec 'echo two >>src/a; for p in {1..1500}; do mkdir -p deps/$p/lib; for f in {1..10}; do echo $f >deps/$p/$f; echo $f >deps/$p/lib/$f; done; done'`).OK(t)
	for _, command := range []string{"deepmount diff", "deepmount diff --stat"} {
		start := time.Now()
		sh(command).Fails(t, 0, "30000 files that git ignores")
		took := time.Since(start)
		t.Logf("%s: %v", command, took)
		if took > time.Second {
			t.Errorf("%s took more than a second", command)
		}
	}
}
