//go:build bench && linux

package history

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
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
	"github.com/deepmount/deepmount/mount"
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

func TestBenchQueries(t *testing.T) {
	names := []string{"open", "log, the latest page", "log, a page from the middle", "log of the oldest thread", "log of the oldest file", "diff of a step", "undo", "checkpoint"}
	few, many := timeQueries(t, 10_000), timeQueries(t, 100_000)
	table := "\nA long history\n\n| | ms at 10,000 steps | At 100,000 | ratio (target 2) |\n|---|--:|--:|--:|\n"
	for i, name := range names {
		table += fmt.Sprintf("| %s | %.2f | %.2f | %.1f |\n", name, few[i], many[i], many[i]/few[i])
	}
	fmt.Println(table)
}

func timeQueries(t *testing.T, steps int) (times []float64) {
	ctx, dir := t.Context(), harness.TempDir(t)
	var w *mount.Workspace
	open := func() {
		var err error
		w, err = mount.Serve(ctx, mount.Config{Dir: dir + "/ws", State: dir + "/state", Routes: []mount.Route{{Match: "/", Spec: "bolt:" + dir + "/store.db"}}})
		harness.Check(t, err)
	}
	open()
	// Straight to the history, since each tool call would wait for a commit.
	for i, h := 0, w.History(); i < steps; i++ {
		ctx, recording := h.Begin(ctx, history.Call{Tool: "write_file", Thread: fmt.Sprint(i / 100)})
		file, err := h.Create(ctx, backends.Root, fmt.Sprint(i), backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader("text\n")})
		harness.Check(t, err)
		h.Forget(file.ID, 1)
		recording.End(history.Result{})
	}
	harness.Check(t, w.Close())
	times = append(times, milliseconds(open))
	defer w.Close()
	log := func(q history.Query) func(int) error {
		return func(int) error { _, _, err := w.Log(q); return err }
	}
	for _, work := range []func(i int) error{
		log(history.Query{}), log(history.Query{Before: uint64(steps / 2)}), log(history.Query{Thread: "0"}), log(history.Query{Path: "/0", Changed: true}),
		func(i int) error { return w.Diff(ctx, io.Discard, history.DiffQuery{Step: uint64(steps/2 + i)}) },
		func(i int) error {
			outcome, err := w.Undo(ctx, mount.UndoOptions{Step: uint64(steps/2 + i)})
			return errors.Join(err, outcome.Err())
		},
		func(i int) error {
			_, err := w.Checkpoint(ctx, mount.CheckpointOptions{Name: fmt.Sprint("c", i)})
			return err
		},
	} {
		var each []float64
		for i := range 9 {
			each = append(each, milliseconds(func() { harness.Check(t, work(i)) }))
		}
		times = append(times, middle(each))
	}
	return times
}

func TestBenchCheckpoints(t *testing.T) {
	w := harness.New(t, "-r", "/=disk:project")
	for i := range 100_000 {
		dir := fmt.Sprintf("%s/project/%d/%d", w.Base, i/5000, i/100)
		harness.Check(t, os.MkdirAll(dir, 0o755))
		harness.Check(t, os.WriteFile(fmt.Sprint(dir, "/", i), []byte(strings.Repeat(fmt.Sprintln("line", i), 100)), 0o644))
	}
	sh := func(script string) float64 { return milliseconds(func() { harness.Sh(t, w.Base, script).OK(t) }) }
	sh("sync")
	copying := sh("cp -a project copy")
	sh("cd copy; git init -q; git -c core.compression=0 -c core.bigFileThreshold=1 add .; git -c gc.auto=0 commit -qm all; sleep 1; git status -s; sync")
	w.Start()
	first := sh("$DEEPMOUNT -C ws checkpoint first")
	var next, status []float64
	for round := range 5 {
		sh("for i in $(seq 10); do for top in project copy; do echo more >> $top/$i/$((i * 50))/$((i * 5000)); done; done")
		status = append(status, sh("git -C copy status -s"))
		next = append(next, sh(fmt.Sprint("$DEEPMOUNT -C ws checkpoint c", round)))
	}
	fmt.Printf(`
Checkpoints of 100,000 files on a disk route

| | ms | Beside | ms | ratio | target |
|---|--:|---|--:|--:|--:|
| the first | %.0f | cp -a | %.0f | %.2f | 1 |
| the next, after 10 changes | %.0f | a warm git status | %.0f | %.2f | 2 |
`, first, copying, first/copying, middle(next), middle(status), middle(next)/middle(status))
}
