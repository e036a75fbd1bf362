//go:build linux && bench

package threads_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

var threadCount = flag.Int("threads", 10_000, "how many threads the benchmark makes")

// TestBenchThreads makes threads one after another, twenty to a user, on the
// routes of a service: files in bbolt, memories in PostgreSQL and shared skills.
func TestBenchThreads(t *testing.T) {
	const idle = 5 * time.Second
	harness.Patience = time.Hour
	database := newDatabase(t)
	routes := func(thread, user string) []string {
		return []string{
			"--exec", "sandbox", "-r", "/=bolt:threads/" + thread + ".db", "-r", "/tmp/=memory",
			"-r", "/memories/=" + database + "&namespace=users." + user, "-r", "/skills/=disk:" + harness.TempDir(t) + "?ro",
		}
	}
	d := start(t, append(routes("{thread}", "{user}"), "--threads-idle", idle.String())...)
	nth := func(i int) caller { return d.thread(fmt.Sprint("thread-", i), "user", fmt.Sprint("user-", i/20)) }

	var first, reopened []time.Duration
	var descriptors, connections int
	for i := range *threadCount {
		first = append(first, timed(func() { nth(i).write("/plan.md", "first\n") }))
		if i%20 == 0 {
			nth(i).write("/memories/note.md", "tea\n")
			descriptors = max(descriptors, len(strings.Fields(names(t, fmt.Sprintf("/proc/%d/fd", d.PID())))))
		}
		if i%100 == 0 {
			n, _ := strconv.Atoi(query(t, database, `SELECT count(*)::text FROM pg_stat_activity WHERE application_name = 'deepmount'`))
			connections = max(connections, n)
		}
	}
	listing := timed(func() { d.Sh("ls -l >/dev/null") })
	status := timed(func() { d.summary() })
	d.awaitOpen(0)
	time.Sleep(idle) // for the memory to be given back
	before := cpuTime(t, d.PID())
	time.Sleep(idle)
	idleCPU := cpuTime(t, d.PID()) - before
	peak, resting := memoryMB(t, d.PID(), "VmHWM"), memoryMB(t, d.PID(), "VmRSS")
	for i := range min(*threadCount, 200) {
		reopened = append(reopened, timed(func() { nth(i).read("/plan.md") }))
	}

	w := harness.Mount(t, routes("plain", "plain")...)
	plain := (&daemon{w, t, w.HTTP()}).thread("")
	fmt.Printf("\n%d threads in one daemon.\n\n| | Measured | Target |\n|---|---|---|\n", *threadCount)
	fmt.Printf("| Memory, at its peak and when idle | %d MB, %d MB | 500 MB |\n| Descriptors | %d | 1,024 |\n| Database connections | %d | 10 |\n", peak, resting, descriptors, connections)
	fmt.Printf("| CPU in %s of idleness | %s | none |\n", idle, idleCPU)
	fmt.Printf("| A new thread's first call, a write: median, 99th percentile | %s, %s | 10 ms |\n", percentile(first, 50), percentile(first, 99))
	fmt.Printf("| A closed thread's next call | %s, %s | |\n", percentile(reopened, 50), percentile(reopened, 99))
	fmt.Printf("| `ls -l` of all threads; status | %s; %s | |\n", listing.Round(time.Millisecond), status.Round(10*time.Microsecond))
	for _, job := range []struct {
		name   string
		rounds int
		call   func(caller)
	}{
		{"write_file", 500, func(c caller) { c.write("/plan.md", "later\n") }},
		{"read_file", 2000, func(c caller) { c.read("/plan.md") }},
		{"grep", 500, func(c caller) { c.tool("grep", args{"pattern": "later"}) }},
		{"execute", 50, func(c caller) { c.execute("cat /plan.md") }},
	} {
		var ours, theirs []time.Duration
		for range max(1, job.rounds*min(*threadCount, 1000)/1000) {
			ours = append(ours, timed(func() { job.call(nth(0)) }))
			theirs = append(theirs, timed(func() { job.call(plain) }))
		}
		own, base := percentile(ours, 50), percentile(theirs, 50)
		fmt.Printf("| A later %s, as a multiple of a plain mount's %s | %.2f | 1.2 |\n", job.name, base, float64(own)/float64(base))
	}
	d.Unmount()
	fmt.Printf("| Starting again | %s | |\n", timed(d.Start).Round(time.Millisecond))
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func percentile(times []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)*p/100].Round(time.Microsecond)
}

func memoryMB(t *testing.T, pid int, field string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	harness.Check(t, err)
	kB, err := strconv.Atoi(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]))
	harness.Check(t, err)
	return kB >> 10
}

// cpuTime is exact to the kernel's tick.
func cpuTime(t *testing.T, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	harness.Check(t, err)
	_, after, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(after)
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return time.Duration(user+system) * 10 * time.Millisecond
}
