package overlay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
)

const project = `mkdir -p src/deep docs empty; echo main >src/main; echo util >src/util; echo leaf >src/deep/leaf
echo guide >docs/guide; echo readme >readme; echo licence >licence; ln -s readme link`

func openOnBolt(t *testing.T, dir, file string) (*Backend, error) {
	t.Helper()
	upper, err := bolt.Open(file, bolt.Options{})
	check(t, err)
	return Open(dir, upper)
}

// Applying at each reopening has the suite go on with its files below the layer.
func TestConformance(t *testing.T) {
	for name, apply := range map[string]bool{"Pending": false, "Applied": true} {
		t.Run(name, func(t *testing.T) {
			var dir, file string
			reopen := func(t *testing.T) backends.Backend {
				b, err := openOnBolt(t, dir, file)
				check(t, err)
				// Hard links below are separate files to the overlay, and only root gives files away.
				linked := strings.HasSuffix(t.Name(), "HardLinks") || strings.HasSuffix(t.Name(), "Model")
				if apply && !linked && os.Geteuid() == 0 {
					_, err = b.Apply(t.Context(), false)
					check(t, err)
				}
				return b
			}
			cfg := backendtest.Config{Reopen: reopen, Operations: 1000, Open: func(t *testing.T) backends.Backend {
				dir, file = t.TempDir(), filepath.Join(t.TempDir(), "upper.db")
				return reopen(t)
			}}
			if apply {
				cfg.Lacks, cfg.Operations = backendtest.StableInodes, 100
			}
			backendtest.Run(t, cfg)
		})
	}
}

func randomCommand(r *rand.Rand, all snapshot) string {
	paths := slices.Sorted(maps.Keys(all))
	taken := func() string { return paths[1+r.IntN(len(paths)-1)] }
	dirs := slices.DeleteFunc(slices.Clone(paths), func(at string) bool { return !strings.HasPrefix(all[at], "40") })
	fresh := func() string {
		return filepath.Join(dirs[r.IntN(len(dirs))], []string{"src", "deep", "main", "readme", "x"}[r.IntN(5)])
	}
	if len(paths) < 4 {
		return "mkdir " + fresh()
	}
	at := taken()
	switch verb := []string{"new", "mkdir", "symlink", "write", "empty", "chmod", "label", "rm", "rmdir", "mv", "mv", "mv", "swap"}[r.IntN(13)]; verb {
	case "new", "mkdir", "symlink":
		return fmt.Sprint(verb, " ", fresh(), " ", r.IntN(3))
	case "mv", "swap":
		return fmt.Sprint(verb, " ", at, " ", []string{fresh(), taken()}[r.IntN(2)])
	case "chmod", "label":
		if strings.HasPrefix(all[at], "120") {
			return "rm " + at
		}
		fallthrough
	default:
		return fmt.Sprint(verb, " ", at, " ", r.IntN(3))
	}
}

// The twin is a plain directory that gets each change at once.
func TestRandomChangesMatchAPlainDirectory(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, twinDir, random := newRig(t, project), t.TempDir(), rand.New(rand.NewPCG(seed, 0))
			sh(t, twinDir, project)
			twin, err := disk.Open(twinDir)
			check(t, err)
			defer func() { check(t, twin.Close()) }()
			for range 4 {
				before := treeOf(t, r.below)
				want := before
				for range 25 {
					command := randomCommand(random, want)
					t.Log(command)
					if got, want := run(t.Context(), r, command), run(t.Context(), twin, command); backends.Errno(got) != backends.Errno(want) {
						t.Fatalf("got %v, want %v", got, want)
					}
					want = treeOf(t, twin)
					want.expect(t, "the overlay", r)
				}
				before.expect(t, "the directory", r.below)
				r.lives.Store(random.Int64N(80))
				if _, err := r.Apply(t.Context(), false); err != nil {
					t.Log("cut short: ", err)
					r.reopen()
					want.expect(t, "the overlay after a crash", r)
					_, err = r.Apply(t.Context(), false)
					check(t, err)
				}
				r.lives.Store(1 << 60)
				want.expect(t, "the directory after Apply", r.below)
				want.expect(t, "the overlay after Apply", r)
				r.pending("")
			}
		})
	}
}

func TestACrashLeavesEachChangeWholeOrUndone(t *testing.T) {
	for _, c := range [][2]string{
		{"", "write src/deep/leaf new"}, {"", "empty readme"}, {"", "rm src/main"}, {"", "mv src/main readme"}, {"", "mv src docs/src"},
		{"", "swap src readme"}, {"", "mv docs empty"}, {"", "ln readme src/again"}, {"", "new src/deep/file text"},
		{"write readme new", "rm readme"}, {"new tmp text", "mv tmp readme"}, {"rm docs/guide", "rmdir docs"},
	} {
		t.Run(c[1], func(t *testing.T) {
			r := newRig(t, project)
			prepare := func() {
				check(t, r.Discard(t.Context()))
				if c[0] != "" {
					r.do(c[0])
				}
			}
			prepare()
			before := treeOf(t, r)
			r.do(c[1])
			after := treeOf(t, r)
			for lives, done := int64(0), false; !done; lives++ {
				prepare()
				r.lives.Store(lives)
				err := run(t.Context(), r, c[1])
				done = r.lives.Load() >= 0
				r.reopen()
				if err == nil || !maps.Equal(treeOf(t, r), before) {
					after.expect(t, fmt.Sprint("after ", lives, " steps"), r)
				}
			}
		})
	}
}

func TestCopyingUpKeepsInodeAndTimes(t *testing.T) {
	r := newRig(t, project+"; touch -t 200101010000 src src/main")
	dir, file := r.resolve("src"), r.resolve("src/main")
	r.do("chmod src/main")
	for at, was := range map[string]backends.Attr{"src": dir, "src/main": file} {
		if now := r.resolve(at); now.ID != was.ID || now.Ino != was.Ino || !now.Mtime.Equal(was.Mtime) {
			t.Errorf("%s was %+v, and is %+v", at, was, now)
		}
	}
	_, err := r.Replace(t.Context(), file.ID, strings.NewReader("new"), file.Version)
	check(t, err)
	if _, err := r.Replace(t.Context(), file.ID, strings.NewReader("newer"), file.Version); !errors.Is(err, backends.ErrChanged) {
		t.Errorf("a second Replace of one version: got %v, want ErrChanged", err)
	}
}

func TestAFileBelowOutlivesItsName(t *testing.T) {
	r := newRig(t, project)
	id := r.resolve("readme").ID
	r.do("rm readme")
	_, err := r.Append(t.Context(), id, []byte("more"))
	check(t, err)
	if attr, _ := r.Stat(t.Context(), id); attr.Nlink != 0 || r.content(id) != "readme\nmore" {
		t.Errorf("the unlinked file has %d names and holds %q", attr.Nlink, r.content(id))
	}
	r.pending("-readme")
}

// counted is a store that counts the entries asked of it.
type counted struct {
	backends.Backend
	asked *int
}

func (c counted) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	*c.asked++
	return c.Backend.Lookup(ctx, dir, name)
}

func (c counted) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	entries, err := c.Backend.List(ctx, dir)
	*c.asked += len(entries)
	return entries, err
}

func TestWorkDoesNotGrowWithTheDirectory(t *testing.T) {
	dir, asked := t.TempDir(), 0
	sh(t, dir, "mkdir big; cd big; seq 500 | xargs touch")
	lower, err := disk.Open(dir)
	check(t, err)
	b, err := open(dir, counted{lower, &asked}, memory.New(memory.Options{}))
	check(t, err)
	defer func() { check(t, b.Close()) }()
	if asked != 0 {
		t.Errorf("opening asked for %d entries", asked)
	}
	check(t, run(t.Context(), b, "write big/7 text"))
	_, err = b.Apply(t.Context(), false)
	check(t, err)
	check(t, run(t.Context(), b, "mv big moved"))
	if asked > 50 {
		t.Errorf("one write, Apply and a rename asked for %d entries", asked)
	}
}

func TestChangesBelowShowAndAreReported(t *testing.T) {
	r := newRig(t, project)
	r.do("write readme mine; mv src code")
	var mu sync.Mutex
	heard := map[backends.Change]bool{}
	r.Watch(func(c backends.Change) {
		mu.Lock()
		defer mu.Unlock()
		heard[c] = true
	})
	code, main, util := r.resolve("code").ID, r.resolve("code/main").ID, r.resolve("code/util").ID
	sh(t, r.dir, "echo theirs >readme; echo edited >src/main; rm src/util; mkdir src/new")
	for _, want := range []backends.Change{
		{Op: backends.Modified, Dir: code, Name: "main", ID: main},
		{Op: backends.Removed, Dir: code, Name: "util", ID: util},
		{Op: backends.Created, Dir: code, Name: "new", IsDir: true},
	} {
		for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
			mu.Lock()
			ok := heard[want]
			mu.Unlock()
			if ok {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("never heard %+v", want)
			}
		}
	}
	mu.Lock()
	for c := range heard {
		if c.Name == "readme" {
			t.Errorf("heard %+v of a file that the layer covers", c)
		}
	}
	mu.Unlock()
	if got := r.content(main) + r.content(r.resolve("readme").ID); got != "edited\nmine\n" {
		t.Errorf("the files hold %q", got)
	}
}

func TestANewLayerHasNothingLeftToStore(t *testing.T) {
	upper, err := bolt.Open(filepath.Join(t.TempDir(), "upper.db"), bolt.Options{})
	check(t, err)
	b, err := Open(t.TempDir(), upper)
	check(t, err)
	pending := b.Report().PendingFiles
	check(t, b.Close())
	if pending != 0 {
		t.Errorf("%d files are yet to be stored", pending)
	}
}
