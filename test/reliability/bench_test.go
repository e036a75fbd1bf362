//go:build bench && linux

package reliability_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// TestBenchIsolation times small writes to a memory route while another route is
// in trouble. The target is 50 ms at the 99th percentile.
func TestBenchIsolation(t *testing.T) {
	fmt.Print("\n| Another route is | tool p50, ms | tool p99, ms | mount p50, ms | mount p99, ms |\n|---|--:|--:|--:|--:|\n")
	for _, trouble := range []struct{ name, script string }{
		{"idle", ""},
		{"flooded", "cd disk; while :; do for i in {1..15000}; do echo x >$i; done; rm {1..15000}; done"},
		{"paused", `mkdir ws/bolt/d; (head -c 10M /dev/zero; sleep 600) | $DEEPMOUNT write -C ws /bolt/d/big &
			sleep 0.3; mv ws/bolt/d ws/bolt/e & $DEEPMOUNT write -C ws /bolt/x x`},
		{"hung", `for i in {1..20}; do cat ws/db/$i & $DEEPMOUNT append -C ws /db/$i x & done; mv ws/db/1 ws/db/moved & ls -l ws/db`},
	} {
		t.Run(trouble.name, func(t *testing.T) {
			w, hang := mountBesideDatabase(t, "for i in {1..20}; do echo x >$i; done")
			w.Sh("ls memory disk bolt db")
			if trouble.name == "hung" {
				hang()
			}
			cmd := exec.Command("bash", "-c", trouble.script+"\nsleep 600")
			cmd.Dir, cmd.Env, cmd.SysProcAttr = w.Base, append(os.Environ(), "DEEPMOUNT="+harness.Binary()), &syscall.SysProcAttr{Setpgid: true}
			check(t, cmd.Start())
			defer func() { _, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait() }()
			time.Sleep(time.Second)

			api := w.HTTP()
			writes := []func(path string) error{
				func(path string) error { return call(api, "write_file", args{"file_path": path, "content": "x"}, nil) },
				func(path string) error { return os.WriteFile(w.Path(path), []byte("x"), 0o644) },
			}
			fmt.Printf("| %s |", trouble.name)
			for door, write := range writes {
				times := make([]float64, 500)
				for i := range times {
					start := time.Now()
					check(t, write(fmt.Sprintf("/memory/%d-%d", door, i)))
					times[i] = time.Since(start).Seconds() * 1000
					time.Sleep(time.Millisecond)
				}
				slices.Sort(times)
				fmt.Printf(" %.1f | %.1f |", times[len(times)/2], times[len(times)*99/100])
			}
			fmt.Println()
		})
	}
}
