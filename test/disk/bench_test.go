//go:build bench

package disk_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func heap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// lookUpAll returns the time of one Lookup, and the heap per file while all are
// referenced and once they are forgotten.
func lookUpAll(t *testing.T, dir string, files int) (each time.Duration, held, kept float64) {
	t.Helper()
	b, err := disk.Open(dir)
	harness.Check(t, err)
	defer func() { harness.Check(t, b.Close()) }()
	ids := make([]backends.ID, files)
	before, start := heap(), time.Now()
	for i := range files {
		attr, err := b.Lookup(t.Context(), backends.Root, "file-"+strconv.Itoa(i))
		if err != nil {
			t.Fatal(err)
		}
		ids[i] = attr.ID
	}
	each, held = time.Since(start)/time.Duration(files), heap()-before
	for _, id := range ids {
		b.Forget(id, 1)
	}
	harness.Eventually(t, "all are forgotten", func() bool {
		_, err := b.Stat(t.Context(), ids[files-1])
		return err != nil
	})
	return each, held / float64(files), (heap() - before) / float64(files)
}

// TestBenchManyFiles references every file of one large directory. BENCH_FILES
// sets how many there are.
func TestBenchManyFiles(t *testing.T) {
	most, err := strconv.Atoi(os.Getenv("BENCH_FILES"))
	if err != nil {
		most = 200_000
	}
	dir := harness.TempDir(t)
	for i := range most {
		harness.Check(t, os.WriteFile(filepath.Join(dir, "file-"+strconv.Itoa(i)), nil, 0o644))
	}
	const rounds = 3
	var few, many []time.Duration
	var held, kept float64
	for range rounds {
		each, _, _ := lookUpAll(t, dir, most/10)
		few = append(few, each)
		each, held, kept = lookUpAll(t, dir, most)
		many = append(many, each)
	}
	slices.Sort(few)
	slices.Sort(many)
	fmt.Printf("\nThe disk backend alone, with every file referenced\n\n| | measured | target |\n|---|--:|--:|\n")
	fmt.Printf("| Lookup at %d files | %v | |\n| Lookup at %d files | %v | |\n", most/10, few[rounds/2], most, many[rounds/2])
	fmt.Printf("| ratio | %.2f | at most 2 |\n", float64(many[rounds/2])/float64(few[rounds/2]))
	fmt.Printf("| heap per file, bytes | %.0f | under 512, with the router's |\n| once forgotten | %.1f | |\n", held, kept)
}
