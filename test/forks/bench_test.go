//go:build linux && bench

package forks_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// TestBenchForks forks and merges a tree of BENCH_FILES files of 1 KiB, by default
// 100,000, and merges the same changes into a hundredth of it.
func TestBenchForks(t *testing.T) {
	harness.Patience = time.Hour
	files, err := strconv.Atoi(cmp.Or(os.Getenv("BENCH_FILES"), "100000"))
	harness.Check(t, err)
	few := max(files/100, 100)
	large, small := makeTree(t, files), makeTree(t, few)
	scratch := place{t, harness.TempDir(t)}
	scratch.sh("git init -q repo; cd repo; git -c core.bigFileThreshold=1 --work-tree " + large + " add .; git -c gc.auto=0 -c maintenance.auto=false commit -qm all; sync")
	fmt.Printf("\n%d files. `git worktree add` takes %s, and `cp -a` %s.\n\n", files,
		timed(func() { scratch.sh("git -C repo worktree add -q ../worktree") }), timed(func() { scratch.sh("cp -a " + large + " copy") }))
	scratch.sh("rm -r worktree copy; sync")

	fmt.Println("| Route | Files | First fork | Later fork | Checkpoint | A fork's first write | 100 forks: unused, written to | Merge of 10 files |")
	fmt.Println("|---|---|---|---|---|---|---|---|")
	for _, kind := range []string{"memory", "bolt", "disk"} {
		t.Run(kind, func(t *testing.T) {
			d := mountTree(t, kind, large)
			first := timed(func() { d.fork("first") })
			var forks, checkpoints, writes []time.Duration
			for i := range 7 {
				forks = append(forks, timed(func() { d.fork(fmt.Sprint("timed-", i)) }))
				checkpoints = append(checkpoints, timed(func() { d.call("", "/v1/history/checkpoints", fmt.Sprintf(`{"name":"c%d"}`, i)) }))
				writes = append(writes, timed(func() { d.write(fmt.Sprint("timed-", i), "/new", "text") }))
			}
			merge := d.timeMerges()
			weight := "not measured"
			if kind != "disk" { // where each of them would scan the tree
				weight = d.weighForks()
			}
			fmt.Printf("| %s | %d | %s | %s | %s | %s | %s | %s |\n", kind, files, first, median(forks), median(checkpoints), median(writes), weight, merge)
			// A small heap has no slack in which the forks' memory could hide.
			weight = mountTree(t, kind, small).weighForks()
			fmt.Printf("| %s | %d | | | | | %s | %s |\n", kind, few, weight, mountTree(t, kind, small).timeMerges())
		})
	}
}

// TestBenchBuildInAFork compiles C files that include the project's headers, and
// copies the project, in a fork and on an overlay route.
func TestBenchBuildInAFork(t *testing.T) {
	project := place{t, harness.TempDir(t)}
	project.sh(`mkdir include src
for i in $(seq 1000); do echo "int f$i(int);" >include/h$i.h; done
for i in $(seq 50); do { seq -f '#include "h%g.h"' $i 10 1000; echo "int f$i(int n) { return n * $i; }"; } >src/f$i.c; done`)
	jobs := [][2]string{
		{"A C build", "mkdir out; for f in src/*.c; do cc -O1 -Iinclude -c $f -o out/${f#src/}.o; done; ar rc out/all.a out/*.o"},
		{"`cp -a` of its 1,050 files", "mkdir out; cp -a include src out"},
	}
	parent := place{t, harness.Mount(t, "-r", "/=disk:"+project.dir).Dir}
	fmt.Print("\n| Job | Overlay | Fork | Ratio |\n|---|---|---|---|\n")
	for j, job := range jobs {
		var overlays, forks []time.Duration
		for round := range 5 {
			w := harness.Mount(t, "-r", "/=overlay:"+project.dir)
			fork := parent.fork(fmt.Sprint("job", j, "-", round))
			overlays = append(overlays, timed(func() { w.Sh(job[1]) }))
			forks = append(forks, timed(func() { fork.sh(job[1]) }))
			w.Unmount()
		}
		fmt.Printf("| %s | %s | %s | %.2f |\n", job[0], median(overlays), median(forks), float64(median(forks))/float64(median(overlays)))
	}
}

func makeTree(t *testing.T, files int) string {
	top := harness.TempDir(t)
	for i := range files {
		dir := filepath.Join(top, fmt.Sprint("d", i/100))
		harness.Check(t, os.MkdirAll(dir, 0o755))
		harness.Check(t, os.WriteFile(filepath.Join(dir, fmt.Sprint("f", i%100)), []byte(strings.Repeat(fmt.Sprintf("line %026d\n", i), 32)), 0o644))
	}
	return top
}

// daemon is called over its socket, so that no time goes to starting a command.
type daemon struct {
	*harness.Workspace
	t      *testing.T
	client *http.Client
}

func mountTree(t *testing.T, kind, top string) daemon {
	spec := map[string]string{"memory": "memory", "bolt": "bolt:store.db", "disk": "disk:" + top}[kind]
	w := harness.Mount(t, "-r", "/="+spec)
	if kind != "disk" {
		w.Sh("tar -cC " + top + " . | tar -xm --no-same-owner; sync .")
	}
	return daemon{w, t, w.HTTP()}
}

func (d daemon) call(fork, route, body string) {
	request, err := http.NewRequest(http.MethodPost, "http://deepmount"+route, strings.NewReader(body))
	harness.Check(d.t, err)
	if fork != "" {
		request.Header.Set("Deepmount-Fork", fork)
	}
	response, err := d.client.Do(request)
	harness.Check(d.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || strings.Contains(string(answer), `"error":"`) {
		d.t.Fatalf("%s: %s %v", route, answer, err)
	}
}

func (d daemon) fork(name string) { d.call("", "/v1/forks", fmt.Sprintf(`{"name":%q}`, name)) }

func (d daemon) write(fork, path, text string) {
	d.call(fork, "/v1/tools/write_file", fmt.Sprintf(`{"file_path":%q,"content":%q}`, path, text))
}

func (d daemon) timeMerges() time.Duration {
	var times []time.Duration
	for round := range 5 {
		name := fmt.Sprint("merged-", round)
		d.fork(name)
		for i := range 10 {
			d.write(name, fmt.Sprint("/d0/f", i), name)
		}
		times = append(times, timed(func() { d.call("", "/v1/forks/"+name+"/merge", "") }))
		if got := d.Read("d0/f9"); got != name {
			d.t.Fatalf("the merge left %q", got)
		}
	}
	return median(times)
}

// weighForks returns how many MB the daemon grows by with 100 new forks, and once each has been written to.
func (d daemon) weighForks() string {
	resident := func() int {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
		harness.Check(d.t, err)
		kB, err := strconv.Atoi(string(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindSubmatch(status)[1]))
		harness.Check(d.t, err)
		return kB >> 10
	}
	time.Sleep(2 * time.Second) // for free memory to be given back
	before := resident()
	for i := range 100 {
		d.fork(fmt.Sprint("idle-", i))
	}
	unused := resident() - before
	for i := range 100 {
		d.write(fmt.Sprint("idle-", i), "/new", "text")
	}
	return fmt.Sprintf("%d MB, %d MB", unused, resident()-before)
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start).Round(10 * time.Microsecond)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
