//go:build bench && linux

package bench_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// figure finds the number that follows a label.
func figure(t *testing.T, text []byte, label string) float64 {
	found := regexp.MustCompile(`(?m)^` + label + `\s+(\d+)`).FindSubmatch(text)
	if found == nil {
		t.Fatalf("no %s in %s", label, text)
	}
	n, _ := strconv.ParseFloat(string(found[1]), 64)
	return n
}

func residentMB(t *testing.T, w *harness.Workspace) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.PID()))
	check(t, err)
	return figure(t, status, "VmRSS:") * 1024 / 1e6
}

func heapMB(t *testing.T, w *harness.Workspace) float64 {
	response, err := w.HTTP().Get("http://deepmount/metrics")
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	return figure(t, text, "deepmount_heap_bytes") / 1e6
}

// cpuTime adds up what the daemon's threads have run.
func cpuTime(t *testing.T, w *harness.Workspace) time.Duration {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", w.PID()))
	var total time.Duration
	for _, file := range files {
		text, err := os.ReadFile(file)
		check(t, err)
		ns, _ := strconv.ParseInt(strings.Fields(string(text))[0], 10, 64)
		total += time.Duration(ns)
	}
	return total
}

// mountTime is the median time from the command's start to a first read.
func mountTime(w *harness.Workspace) time.Duration {
	var times []time.Duration
	for range 5 {
		w.Unmount()
		syscall.Sync()
		times = append(times, timed(func() { w.Start(); _, _ = os.Stat(w.Path("work/0")) }))
	}
	return median(times)
}

func TestBenchIdle(t *testing.T) {
	w := harness.Mount(t)
	start := mountTime(w)
	w.Write("results/f", "x")
	time.Sleep(3 * time.Second)
	before := cpuTime(t, w)
	time.Sleep(5 * time.Second)
	idle, resident := cpuTime(t, w)-before, residentMB(t, w)
	writeSynced(t, w.Path("tmp/big"), make([]byte, 1<<20), 1024)
	full := residentMB(t, w)
	check(t, os.Remove(w.Path("tmp/big")))
	time.Sleep(4 * time.Second)
	printTable("The default workspace", [][]string{
		{"", "measured", "target"},
		{"mount, until usable", fmt.Sprintf("%.0f ms", ms(start)), "50 ms"},
		{"CPU in 5 idle seconds", fmt.Sprintf("%.2f ms", ms(idle)), "none"},
		{"resident when idle", fmt.Sprintf("%.1f MB", resident), "30 MB"},
		{"resident with 1 GiB in memory, then deleted", fmt.Sprintf("%.0f MB, then %.0f MB", full, residentMB(t, w)), "given back"},
	})
}

// probe times making, finding and removing files beside those that are there.
func probe(t *testing.T, w *harness.Workspace, count int, name func(int) string) time.Duration {
	const n = 5000
	random := rand.New(rand.NewPCG(1, uint64(count)))
	paths := make([]string, n)
	for i := range paths {
		paths[i] = w.Path("work", name(random.IntN(count)))
	}
	syscall.Sync()
	return timed(func() {
		for _, path := range paths {
			check(t, syscall.Chmod(path, 0o600))
			check(t, syscall.Mknod(path+"x", syscall.S_IFREG|0o644, 0))
			check(t, syscall.Unlink(path+"x"))
		}
	}) / (3 * n)
}

// The daemon gets 1,024 descriptors, and the kernel holds every node it is given.
func TestBenchAMillionFiles(t *testing.T) {
	rows := [][]string{{"", "µs per call at 100,000", "at 1,000,000", "peak heap, MB", "once forgotten", "mount, ms"}}
	for _, route := range []string{"memory", "bolt", "disk"} {
		for _, layout := range []string{"one directory", "1,000 directories"} {
			if !wanted("BENCH_SUBJECTS", route) {
				continue
			}
			t.Run(route+" "+layout, func(t *testing.T) {
				name := func(i int) string { return fmt.Sprintf("0/%d", i) }
				if layout != "one directory" {
					name = func(i int) string { return fmt.Sprintf("%d/%d", i/1000, i) }
				}
				rows = append(rows, append([]string{route + ", " + layout}, grow(t, route, name)...))
			})
		}
	}
	printTable("From 100,000 files to a million", rows)
}

func grow(t *testing.T, route string, name func(int) string) (row []string) {
	w := harness.Mount(t, "-r", "/work/="+routes[route])
	harness.Sh(t, "/", fmt.Sprintf("prlimit --pid %d --nofile=1024", w.PID())).OK(t)
	var peak float64
	for i := range 1_000_000 {
		path := w.Path("work", name(i))
		if i%1000 == 0 {
			check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		}
		check(t, syscall.Mknod(path, syscall.S_IFREG|0o644, 0))
		if (i+1)%10_000 == 0 {
			peak = max(peak, heapMB(t, w))
		}
		if i+1 == 100_000 || i+1 == 1_000_000 {
			row = append(row, fmt.Sprintf("%.0f", ms(probe(t, w, i+1, name))*1000))
		}
	}
	// Remounting in place has the kernel drop what it holds of this mount alone.
	harness.Sh(t, "/", "mount -i -o remount "+w.Dir).OK(t)
	time.Sleep(4 * time.Second)
	return append(row, fmt.Sprintf("%.0f", peak), fmt.Sprintf("%.0f", heapMB(t, w)), fmt.Sprintf("%.0f", ms(mountTime(w))))
}
