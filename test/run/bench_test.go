//go:build linux && bench

package run

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// TestBenchStart times `deepmount run -- true` from its second time on, for a user with caches.
func TestBenchStart(t *testing.T) {
	harness.Patience = 20 * time.Minute
	asPerson(t, func(p *person) {
		p.sh("mkdir -p ~/.cache/{go-build,pip} ~/.npm/_cacache ~/.cargo/registry ~/go/pkg/mod; git clone -q . ../small")
		for i := range 100_000 {
			dir := fmt.Sprintf("%s/src/%d/%d", p.dir, i/2000, i/50)
			harness.Check(t, os.MkdirAll(dir, 0o755))
			harness.Check(t, os.WriteFile(fmt.Sprintf("%s/%d.c", dir, i), fmt.Appendln(nil, i%100), 0o644))
		}
		p.sh("git add -A; git -c gc.auto=0 commit -qm many; sync")
		fmt.Print("\n| `deepmount run -- true` | First | Median of the next 21 | Slowest | Target |\n|---|---|---|---|---|\n")
		for _, repository := range [][2]string{{"small", "2 files"}, {"project", "100,000 files"}} {
			var times []time.Duration
			for range 22 {
				began := time.Now()
				p.in(repository[0]).run("--", "true").OK(t)
				times = append(times, time.Since(began).Round(time.Millisecond))
			}
			slices.Sort(times[1:])
			fmt.Printf("| %s | %s | %s | %s | 150 ms |\n", repository[1], times[0], times[11], times[21])
		}
	})
}
