//go:build linux && bench

package run

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// benchFiles returns a benchmark's number of files, unless BENCH_FILES gives another.
func benchFiles(t *testing.T, full int) int {
	harness.Patience = 20 * time.Minute
	files, err := strconv.Atoi(cmp.Or(os.Getenv("BENCH_FILES"), strconv.Itoa(full)))
	harness.Check(t, err)
	return files
}

// timings returns the time of the first call, and the median and the longest of so many more.
func timings(more int, call func()) (first, median, slowest time.Duration) {
	var times []time.Duration
	for range 1 + more {
		began := time.Now()
		call()
		times = append(times, time.Since(began).Round(time.Millisecond))
	}
	slices.Sort(times[1:])
	return times[0], times[1+more/2], times[more]
}

// TestBenchStart times `deepmount run -- true` from its second time on, for a user with caches.
func TestBenchStart(t *testing.T) {
	files := benchFiles(t, 100_000)
	asPerson(t, func(p *person) {
		p.sh("mkdir -p ~/.cache/{go-build,pip} ~/.npm/_cacache ~/.cargo/registry ~/go/pkg/mod; git clone -q . ../small")
		for i := range files {
			dir := fmt.Sprintf("%s/src/%d/%d", p.dir, i/2000, i/50)
			harness.Check(t, os.MkdirAll(dir, 0o755))
			harness.Check(t, os.WriteFile(fmt.Sprintf("%s/%d.c", dir, i), fmt.Appendln(nil, i%100), 0o644))
		}
		p.sh("git add -A; git -c gc.auto=0 commit -qm many; sync")
		fmt.Print("\n| `deepmount run -- true` | First | Median of the next 21 | Slowest | Target |\n|---|---|---|---|---|\n")
		for _, repository := range [][2]string{{"small", "2 files"}, {"project", fmt.Sprint(files, " files")}} {
			first, median, slowest := timings(21, func() { p.in(repository[0]).run("--", "true").OK(t) })
			fmt.Printf("| %s | %s | %s | %s | 150 ms |\n", repository[1], first, median, slowest)
		}
	})
}

// TestBenchReview times the review of a run that has installed packages, as a user has
// it: with default settings, and with the start and the end of its daemon.
func TestBenchReview(t *testing.T) {
	const perPackage = 20
	packages := benchFiles(t, 30_000) / perPackage
	asPerson(t, func(p *person) {
		p.sh("echo node_modules > .gitignore; git add -A; git commit -qm ignore")
		p.sees(fmt.Sprintf(`echo agent >> a; git commit -qam agent
			for p in {1..%d}; do mkdir -p node_modules/$p/lib; for f in {1..%d}; do echo $p $f > node_modules/$p/$f.js; echo $f $p > node_modules/$p/lib/$f.js; done; done`,
			packages, perPackage/2), "")
		sum := fmt.Sprint(packages*perPackage, " files that git ignores")
		fmt.Printf("\n| Review with %s | First | Median of the next 5 | Slowest | Target |\n|---|---|---|---|---|\n", sum)
		for _, command := range []string{"diff", "diff --stat"} {
			first, median, slowest := timings(5, func() { p.try("dm "+command).Fails(t, 0, sum) })
			fmt.Printf("| `deepmount %s` | %s | %s | %s | 1 s |\n", command, first, median, slowest)
		}
		first, median, slowest := timings(5, func() { p.run("true").Fails(t, 0, sum) })
		fmt.Printf("| `deepmount run -- true`, with its report | %s | %s | %s | |\n", first, median, slowest)
	})
}
