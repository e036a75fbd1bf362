//go:build linux && bench

package bolt_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/test/internal/harness"
)

// scaled is a store of so many files, spread over some directories.
type scaled struct {
	backends.Backend
	t     *testing.T
	path  string
	files int
	dirs  []backends.ID
}

func (s *scaled) place(i int) (backends.ID, string) {
	// The names do not ascend.
	return s.dirs[i%s.files*len(s.dirs)/s.files], strconv.FormatUint(uint64(i)*0x9E3779B97F4A7C15, 36)
}

func (s *scaled) create(i int) {
	dir, name := s.place(i)
	_, err := s.Create(s.t.Context(), dir, name, backends.Node{Mode: backends.TypeFile | 0o644})
	harness.Check(s.t, err)
}

func (s *scaled) open() {
	var err error
	s.Backend, err = bolt.Open(s.path, bolt.Options{})
	harness.Check(s.t, err)
}

func newScaled(t *testing.T, files, perDir int) *scaled {
	s := &scaled{t: t, path: filepath.Join(t.TempDir(), "store.db"), files: files}
	s.open()
	t.Cleanup(func() { harness.Check(t, s.Close()) })
	for i := range max(1, files/perDir) {
		dir, err := s.Create(t.Context(), backends.Root, strconv.Itoa(i), backends.Node{Mode: backends.TypeDir | 0o755})
		harness.Check(t, err)
		s.dirs = append(s.dirs, dir.ID)
	}
	for i := range files {
		s.create(i)
	}
	harness.Check(t, s.Sync(t.Context(), backends.All))
	return s
}

const operations = 5000

// scaleWork is timed in this order; each returns how many operations it did.
var scaleWork = []struct {
	name string
	run  func(s *scaled) int
}{
	{"lookup of a random file", func(s *scaled) int {
		for range 10 * operations {
			dir, name := s.place(rand.IntN(s.files))
			_, err := s.Lookup(s.t.Context(), dir, name)
			harness.Check(s.t, err)
		}
		return 10 * operations
	}},
	{"create, committed", func(s *scaled) int {
		for i := range operations {
			s.create(s.files + i)
		}
		harness.Check(s.t, s.Sync(s.t.Context(), backends.All))
		return operations
	}},
	{"unlink, committed", func(s *scaled) int {
		for i := range operations {
			dir, name := s.place(s.files + i)
			harness.Check(s.t, s.Unlink(s.t.Context(), dir, name))
		}
		harness.Check(s.t, s.Sync(s.t.Context(), backends.All))
		return operations
	}},
}

func median(d []time.Duration) time.Duration { slices.Sort(d); return d[len(d)/2] }

// TestBenchBoltScale calls the backend directly: a round trip through the kernel
// would hide most of the difference.
func TestBenchBoltScale(t *testing.T) {
	fmt.Println("| bolt, no mount | 100,000 files | 1,000,000 files | ratio | target |\n|---|---|---|---|---|")
	for _, layout := range []struct {
		name   string
		perDir int
	}{{"100 to a directory", 100}, {"one directory", 1 << 30}} {
		t.Run(layout.name, func(t *testing.T) {
			stores := []*scaled{newScaled(t, 100_000, layout.perDir), newScaled(t, 1_000_000, layout.perDir)}
			runtime.GC()
			runtime.GC() // empties the pools
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			times := make([][2][]time.Duration, len(scaleWork))
			for range 5 {
				for i, s := range stores {
					for w, work := range scaleWork {
						start := time.Now()
						count := work.run(s)
						times[w][i] = append(times[w][i], time.Since(start)/time.Duration(count))
					}
				}
			}
			for w, work := range scaleWork {
				small, large := median(times[w][0]), median(times[w][1])
				fmt.Printf("| %s, %s | %v | %v | %.1f | at most 2 |\n", work.name, layout.name, small, large, float64(large)/float64(small))
			}
			var opening [2]time.Duration
			for i, s := range stores {
				harness.Check(t, s.Close())
				start := time.Now()
				s.open()
				opening[i] = time.Since(start).Round(time.Microsecond)
			}
			fmt.Printf("| open, %s | %v | %v | | under 50 ms |\n", layout.name, opening[0], opening[1])
			fmt.Printf("| heap with both stores referenced, %s | | %d MB | | under 512 MB |\n", layout.name, memory.HeapAlloc/1e6)
		})
	}
}
