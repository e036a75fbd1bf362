//go:build bench && linux

package history

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func milliseconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds() * 1000
}

func middle(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }

func saveFile(t *testing.T, path string, data []byte, times int) {
	f, err := os.Create(path + ".new")
	harness.Check(t, err)
	for range times {
		_, err = f.Write(data)
		harness.Check(t, err)
	}
	harness.Check(t, f.Sync())
	harness.Check(t, f.Close())
	harness.Check(t, os.Rename(path+".new", path))
}

func TestBenchCostOfHistory(t *testing.T) {
	corpus, data := filepath.Join(harness.TempDir(t), "src.tar"), make([]byte, 1<<20)
	_, _ = rand.Read(data)
	harness.Sh(t, filepath.Dir(corpus), `cd "$(go env GOROOT)"; find src -name '*.go' -size -256k | sort | sed -n 1,5000p | tar cf `+corpus+` --mode u+w -T -`).OK(t)
	script := func(text string) func(string) { return func(dir string) { harness.Sh(t, dir, text).OK(t) } }
	workloads := []struct {
		name, target string
		run          func(dir string)
	}{
		{"untar", "1.15", script("tar xf " + corpus)},
		{"read every file past the cache", "1.00", script("find src -type f -exec cat {} + > /dev/null")},
		{"rm -rf", "", script("rm -rf src")},
		{"100 fsync saves", "", func(dir string) {
			for i := range 100 {
				saveFile(t, dir+"/saved", data[i:i+4096], 1)
			}
		}},
		{"new 64 MiB file", "", func(dir string) { saveFile(t, dir+"/big", data, 64) }},
	}
	table := "\nThe cost of history\n\n| | route | off, ms | on, ms | ratio | target |\n|---|---|--:|--:|--:|--:|\n"
	for _, spec := range []string{"memory", "bolt:store.db"} {
		times := make([][2][]float64, len(workloads))
		for round := range 6 {
			on := (round + round/2) % 2 // each goes first in turn
			// A new workspace each time, so that no content is found to be saved already.
			t.Run(fmt.Sprint(spec, round), func(t *testing.T) {
				w := harness.Mount(t, "-r", "/="+spec, fmt.Sprint("--no-history=", on == 0))
				for i, workload := range workloads {
					if i == 1 {
						dropPages(t, w.Path("src"))
					}
					syscall.Sync()
					times[i][on] = append(times[i][on], milliseconds(func() { workload.run(w.Dir) }))
				}
			})
		}
		if t.Failed() {
			return
		}
		for i, workload := range workloads {
			off, on := middle(times[i][0]), middle(times[i][1])
			table += fmt.Sprintf("| %s | %s | %.0f | %.0f | %.2f | %s |\n", workload.name, strings.TrimSuffix(spec, ":store.db"), off, on, on/off, workload.target)
		}
	}
	fmt.Println(table)
}

// dropPages makes the next read of each file reach the daemon.
func dropPages(t *testing.T, dir string) {
	harness.Check(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
	}))
}

func TestBenchQueriesAt100000Steps(t *testing.T) {
	dir := t.TempDir()
	open := func() *history.History {
		b, err := router.New(router.Route{Match: "/", Backend: memory.New(memory.Options{})})
		harness.Check(t, err)
		h, err := history.Open(b, history.Options{Dir: dir})
		harness.Check(t, err)
		return h
	}
	h := open()
	for i := range 100_000 {
		ctx, recording := h.Begin(t.Context(), history.Call{Tool: "write_file", Thread: fmt.Sprint(i / 100)})
		_, err := h.Create(ctx, backends.Root, fmt.Sprint(i), backends.Node{Mode: backends.TypeFile})
		harness.Check(t, err)
		recording.End(history.Result{})
	}
	harness.Check(t, h.Close())
	fmt.Printf("\nA history of 100,000 steps\n\n| | ms |\n|---|--:|\n| open | %.1f |\n", milliseconds(func() { h = open() }))
	defer h.Close()
	row := func(name string, work func(i int) error) {
		var times []float64
		for i := range 5 {
			times = append(times, milliseconds(func() { harness.Check(t, work(i)) }))
		}
		fmt.Printf("| %s | %.1f |\n", name, middle(times))
	}
	query := func(q history.Query) func(int) error {
		return func(int) error { _, _, err := h.Steps(q); return err }
	}
	row("a page from the middle", query(history.Query{Before: 50_000}))
	row("the oldest thread", query(history.Query{Thread: "0"}))
	row("the versions of the oldest file", query(history.Query{Path: "/0", Changed: true}))
	row("checkpoint", func(i int) error { _, err := h.Checkpoint(fmt.Sprint("c", i)); return err })
}
