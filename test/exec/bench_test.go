//go:build linux && bench

package exec

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// TestBenchEmptyCommand times the execute tool, over the socket, beside the
// same empty command run directly.
func TestBenchEmptyCommand(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		direct := func(line string) func() {
			args := strings.Fields(line)
			return func() { harness.Check(t, exec.Command(args[0], args[1:]...).Run()) }
		}
		tool := func(mode string) func() {
			w := mount(t, "--exec", mode)
			return func() { w.prints("true", "<no output>") }
		}
		runs := []func(){
			direct("bwrap --unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev /bin/sh -c true"), tool("sandbox"),
			direct("/bin/sh -c true"), tool("shell"),
		}
		times := make([][]float64, len(runs))
		for range 150 {
			for i, run := range runs {
				start := time.Now()
				run()
				times[i] = append(times[i], time.Since(start).Seconds()*1000)
			}
		}
		median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2] }
		fmt.Printf("\n| Empty command (%s) | bare, ms | execute, ms | more, ms | ratio | target |\n|---|---|---|---|---|---|\n", t.Name())
		for i, row := range [][2]string{{"sandbox, beside bubblewrap", "under 5 ms more"}, {"shell, beside sh", ""}} {
			bare, ours := median(2*i), median(2*i+1)
			fmt.Printf("| %s | %.1f | %.1f | %.1f | %.2f | %s |\n", row[0], bare, ours, ours-bare, ours/bare, row[1])
		}
	})
}
