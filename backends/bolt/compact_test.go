package bolt

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

func bloated(t *testing.T) *rig {
	r := newRig(t, Options{})
	r.populate()
	r.add("bloat", noise(1, 3<<20))
	r.sync()
	r.delete("bloat")
	r.sync()
	return r
}

func TestCompactKeepsEverythingElse(t *testing.T) {
	r := bloated(t)
	want, last := r.dump(), r.totals.nextID
	r.ok(errors.Join(r.Close(), os.Chmod(r.path, 0o640)))
	link := filepath.Join(t.TempDir(), "link.db")
	r.ok(os.Symlink(r.path, link))
	r = openRig(t, link, Options{})

	before, after, err := r.Compact(t.Context())
	if info := must(os.Stat(link)); err != nil || before < 3<<20 || after > 256<<10 || info.Size() != after || info.Mode() != 0o640 {
		t.Fatalf("%d to %d bytes, %v; the file has %d and mode %v", before, after, err, info.Size(), info.Mode())
	}
	if must(os.Lstat(link)).Mode()&fs.ModeSymlink == 0 {
		t.Error("the link was replaced")
	}
	r = r.reopen()
	if !maps.Equal(r.dump(), want) {
		t.Error("the files changed")
	}
	if id := r.add("new", nil); id < last {
		t.Errorf("inode %d is used again", id)
	}
	r.sound()
}

func TestCompactIsSafeAtEveryStep(t *testing.T) {
	var steps []string
	_, _, err := bloated(t).compact(func(step string) error { steps = append(steps, step); return nil })
	if err != nil || !slices.Contains(steps, "rename") {
		t.Fatalf("steps %v: %v", steps, err)
	}
	for _, failing := range steps {
		t.Run(failing, func(t *testing.T) {
			r, afterCrash := bloated(t), t.TempDir()
			want := r.dump()
			_, _, err := r.compact(func(step string) error {
				if step != failing {
					return nil
				}
				r.ok(os.CopyFS(afterCrash, os.DirFS(filepath.Dir(r.path))))
				return syscall.EIO
			})
			if !errors.Is(err, syscall.EIO) || len(must(os.ReadDir(filepath.Dir(r.path)))) != 1 {
				t.Errorf("got %v, or the copy was left behind", err)
			}
			for _, left := range []*rig{r.reopen(), openRig(t, filepath.Join(afterCrash, "store.db"), Options{})} {
				left.sound()
				_, _, err := left.Compact(t.Context())
				if err != nil || !maps.Equal(left.dump(), want) || len(must(os.ReadDir(filepath.Dir(left.path)))) != 1 {
					t.Errorf("compacting again: %v, or the files changed, or a copy was left behind", err)
				}
			}
		})
	}
}

func TestCompactLeavesOrphansAlone(t *testing.T) {
	r := newRig(t, Options{})
	r.add("open", []byte("text"))
	r.ok(r.Unlink(t.Context(), backends.Root, "open"))
	if _, _, err := r.Compact(t.Context()); !errors.Is(err, syscall.EBUSY) {
		t.Errorf("got %v, want EBUSY", err)
	}
}
