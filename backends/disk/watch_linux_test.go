package disk

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
)

func (r *rig) hears(want ...backends.Change) {
	r.t.Helper()
	got := r.heard()
	for _, c := range want {
		if !slices.Contains(got, c) {
			r.t.Errorf("heard %+v, but not %+v", got, c)
		}
	}
}

func TestOutsideChangesAreReportedUnasked(t *testing.T) {
	r := newRig(t, defaultLimits(), "")
	heard := make(chan backends.Change, 16)
	r.Watch(func(c backends.Change) { heard <- c })
	r.sh("mkdir new")
	select {
	case c := <-heard:
		if want := (backends.Change{Op: backends.Created, Dir: backends.Root, Name: "new", IsDir: true}); c != want {
			t.Errorf("heard %+v, want %+v", c, want)
		}
	case <-time.After(30 * time.Second):
		t.Error("heard nothing")
	}
}

func TestOutsideChanges(t *testing.T) {
	r := newRig(t, limits{open: 1, orphans: 8, watches: 100}, "mkdir -p a/b to; echo one >a/b/file")
	a, b, to, file := r.resolve("a").ID, r.resolve("a/b").ID, r.resolve("to").ID, r.resolve("a/b/file")
	if file.TTL != 0 {
		t.Errorf("a watched file has a TTL of %v", file.TTL)
	}
	r.sh("echo two >a/b/file; chmod 700 .")
	r.hears(backends.Change{Op: backends.Modified, Dir: b, Name: "file", ID: file.ID}, backends.Change{Op: backends.Modified, ID: backends.Root, IsDir: true})

	// The table meets these all at once, when the first names are long gone.
	r.mu.Lock()
	r.sh("mv a/b/file a/b/renamed; mv a x; mv x to/a")
	r.mu.Unlock()
	r.hears(
		backends.Change{Op: backends.Removed, Dir: backends.Root, Name: "a", ID: a, IsDir: true},
		backends.Change{Op: backends.Created, Dir: to, Name: "a", ID: a, IsDir: true},
		backends.Change{Op: backends.Created, Dir: b, Name: "renamed", ID: file.ID},
	)
	if got := r.content(file.ID); got != "two\n" {
		t.Errorf("the moved file holds %q", got)
	}

	r.mu.Lock()
	r.sh("mv to/a/b b; mv to b/to")
	r.mu.Unlock()
	if got := r.resolve("b/to/a").ID; got != a {
		t.Errorf("after turning the tree over, the ID is %d, want %d", got, a)
	}
}

// The kernel merges equal events that follow each other.
func TestAnOutsideWriteBetweenOwnWritesIsHeard(t *testing.T) {
	r := newRig(t, defaultLimits(), "echo text >file")
	id := r.resolve("file").ID
	other, err := os.OpenFile(filepath.Join(r.path, "file"), os.O_WRONLY, 0)
	check(t, err)
	defer other.Close()
	own := func() {
		_, err := r.WriteAt(t.Context(), id, []byte("o"), 0)
		check(t, err)
	}
	for range 200 {
		own()
		if len(r.heard()) > 0 {
			t.Fatal("its own write was reported")
		}
		own()
		_, err := other.WriteAt([]byte("x"), 1)
		check(t, err)
		own()
		r.hears(backends.Change{Op: backends.Modified, Dir: backends.Root, Name: "file", ID: id})
	}
}

func TestOverflowIsReportedAsUnknown(t *testing.T) {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	check(t, err)
	room, err := strconv.Atoi(strings.TrimSpace(string(text)))
	check(t, err)
	r := newRig(t, defaultLimits(), "touch 0 1; mkdir dir; touch dir/file")
	dir := r.resolve("dir").ID
	r.mu.Lock()
	for i := 0; i <= room && err == nil; i++ {
		err = os.Chmod(filepath.Join(r.path, strconv.Itoa(i%2)), 0o600)
	}
	err = errors.Join(err, os.Rename(filepath.Join(r.path, "dir"), filepath.Join(r.path, "../outside")))
	r.mu.Unlock()
	check(t, err)
	r.hears(backends.Change{Op: backends.Unknown})
	if _, err := r.Lookup(t.Context(), dir, "file"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("Lookup in a directory that left unheard: %v", err)
	}
}

func TestWhatNoWatchCoversHasATTL(t *testing.T) {
	r := newRig(t, limits{open: 8, watches: 2}, "mkdir a b; touch a/file b/file a/shared; ln a/shared ../shared")
	a := r.resolve("a").ID
	for _, c := range []struct {
		path string
		ttl  bool
	}{{"a", false}, {"a/file", false}, {"a/shared", true}, {"b", true}, {"b/file", true}} {
		attr := r.resolve(c.path)
		r.Forget(attr.ID, 1)
		if (attr.TTL > 0) != c.ttl {
			t.Errorf("%s has a TTL of %v", c.path, attr.TTL)
		}
	}
	r.Forget(a, 1)
	r.later(r.applyForgets)
	r.later(r.applyForgets) // of the directories that the first left empty
	if ttl := r.resolve("b").TTL; ttl != 0 {
		t.Errorf("with a watch to spare, b has a TTL of %v", ttl)
	}
}

func TestAnIdleFileCanBeRunFromOutside(t *testing.T) {
	r := newRig(t, defaultLimits(), "")
	program, err := os.Open("/bin/true")
	check(t, err)
	defer program.Close()
	_, err = r.Create(t.Context(), backends.Root, "true", backends.Node{Mode: backends.TypeFile | 0o755, Content: program})
	check(t, err)
	r.sh(`for i in $(seq 300); do ./true 2>/dev/null && exit; sleep 0.1; done; exit 1`)
}
