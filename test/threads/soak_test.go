//go:build linux && soak

package threads_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

var soakTime = flag.Duration("time", 2*time.Minute, "how long the soak test runs")

// TestSoakThreads uses threads through every door while they are closed, opened
// and deleted as often as can be. Each worker knows what its thread must hold.
func TestSoakThreads(t *testing.T) {
	d := start(t, "--exec", "sandbox", "--threads-max-open", "6", "--threads-idle", "5ms",
		"-r", "/bolt/=bolt:bolt/{thread}.db", "-r", "/disk/=disk:disk/{thread}", "-r", "/shared/=bolt:shared.db")
	deadline := time.Now().Add(*soakTime)
	var wg sync.WaitGroup
	for worker := range 8 {
		wg.Go(func() {
			random, c := rand.New(rand.NewPCG(1, uint64(worker))), d.thread(fmt.Sprint("t", worker))
			held := map[string]string{}
			c.write("/made", "")
			for step := 0; time.Now().Before(deadline) && !t.Failed(); step++ {
				path := []string{"/", "/bolt/", "/disk/", "/shared/"}[random.IntN(4)] + c.id
				text := fmt.Sprint(c.id, "-", step)
				what := fmt.Sprintf("step %d, %s", step, path)
				switch action := random.IntN(40); {
				case action < 8:
					c.write(path, text)
					held[path] = text
				case action < 14:
					equal(t, what, os.WriteFile(d.Path(c.id, path), []byte(text), 0o644), nil)
					held[path] = text
				case action < 16:
					equal(t, what, c.execute(fmt.Sprintf("printf %s >%s; cat %[2]s", text, path)), text)
					held[path] = text
				case action < 24:
					content, err := os.ReadFile(d.Path(c.id, path))
					equal(t, what+" is missing", os.IsNotExist(err), held[path] == "")
					equal(t, what, string(content), held[path])
				case action < 32 && held[path] != "":
					equal(t, what, c.read(path), held[path])
				case action == 39:
					d.delete(c.id)
					c.write("/made", "")
					for path := range held {
						if !strings.HasPrefix(path, "/shared/") {
							delete(held, path)
						}
					}
				default:
					_, err := os.ReadDir(d.Dir)
					equal(t, what, err, nil)
					time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
				}
			}
		})
	}
	wg.Wait()
	d.awaitOpen(0)
	t.Logf("%d openings", d.summary().Opens)
	if descriptors := len(strings.Fields(names(t, fmt.Sprintf("/proc/%d/fd", d.PID())))); descriptors > 50 {
		t.Errorf("%d descriptors are open with every thread closed", descriptors)
	}
}
