package router_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

func TestAFileMovesAcrossRoutes(t *testing.T) {
	w, stores := build(t, "/", "/r/")
	w.make("/a", "/r/a")
	file, replaced, when := w.get("/a"), w.get("/r/a"), time.Unix(1e9, 123)
	must(w.WriteAt(ctx, file.ID, []byte("far"), 1<<40))
	w.want(nil, w.SetXattr(ctx, file.ID, "user.k", []byte("v")))
	must(w.SetAttr(ctx, file.ID, backends.Update{Mtime: &when}))
	w.want(syscall.EEXIST, w.renameAs("/a", "/r/a", backends.RenameNoReplace))
	w.want(syscall.EXDEV, w.renameAs("/a", "/r/a", backends.RenameExchange))
	w.want(nil, w.rename("/a", "/r/a"))

	moved := w.get("/r/a")
	if moved.ID != file.ID || moved.Mode != file.Mode || !moved.Mtime.Equal(when) || moved.Size != 1<<40+3 || moved.Used > 1<<20 {
		t.Errorf("the moved file is %+v, and was %+v", moved, file)
	}
	if got := must(w.Xattrs(ctx, file.ID)); got["user.k"] != "v" {
		t.Errorf("its xattrs are %v", got)
	}
	must(w.SetAttr(ctx, file.ID, backends.Update{Size: new(int64(2))}))
	must(w.Append(ctx, file.ID, []byte("!")))
	if got, old := stores["/r/"].read("/a"), w.content(replaced.ID); got != "/a!" || old != "/r/a" {
		t.Errorf("the store has %q, and the replaced file %q", got, old)
	}
	stores["/"].holds("")
	stores["/r/"].holds("/a")
}

func TestWhatCannotCrossIsLeftUntouched(t *testing.T) {
	w, _ := build(t, "/", "/r/")
	w.make("/d/", "/d/f")
	file := w.get("/d/f")
	w.want(syscall.EXDEV, w.rename("/d", "/r/d"))
	_, err := w.Link(ctx, file.ID, w.get("/r").ID, "link")
	w.want(syscall.EXDEV, err)
	must(w.Link(ctx, file.ID, backends.Root, "link"))
	w.want(syscall.EXDEV, w.rename("/link", "/r/link"))
	w.holds("/d/ /d/f /link /r/")
}

func TestNoWriteIsLostToAMove(t *testing.T) {
	w, _ := build(t, "/", "/r/")
	w.make("/f")
	file := w.get("/f")
	var wg sync.WaitGroup
	wg.Go(func() {
		for range 2000 {
			must(w.Append(ctx, file.ID, []byte("x")))
		}
	})
	for range 50 {
		w.want(nil, w.rename("/f", "/r/f"))
		w.want(nil, w.rename("/r/f", "/f"))
	}
	wg.Wait()
	if got := len(w.read("/f")); got != 2002 {
		t.Errorf("the file has %d bytes, want 2002", got)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestAFileMovesWhileItsNewContentArrives(t *testing.T) {
	for _, conditional := range []bool{false, true} {
		for _, store := range []backends.Backend{
			memory.New(memory.Options{}), must(disk.Open(t.TempDir())), must(bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{})),
		} {
			w := join(t, store, "/r/", memory.New(memory.Options{}))
			w.make("/f")
			file := w.get("/f")
			version, wantErr, want := backends.AnyVersion, error(nil), "new"
			if conditional {
				version, wantErr, want = file.Version, backends.ErrChanged, "/f"
			}
			move := readerFunc(func([]byte) (int, error) { return 0, cmp.Or(w.rename("/f", "/r/f"), io.EOF) })
			_, err := w.Replace(ctx, file.ID, io.MultiReader(strings.NewReader("new"), move), version)
			w.want(wantErr, err)
			w.holds("/r/ /r/f")
			if got := w.read("/r/f"); got != want {
				t.Errorf("from %s, the file holds %q, want %q", store.Info().Kind, got, want)
			}
			if store.Info().Kind == "memory" && must(store.Usage(ctx, backends.Root)).Nodes != 1 {
				t.Error("the original is still referenced")
			}
			w.want(nil, w.Close())
		}
	}
}

// faulty fails the changes from the nth on, as a crash does, or the nth alone.
type faulty struct {
	backends.Backend
	*fault
}

type fault struct {
	at, seen int
	crash    bool
	calls    []string
}

func (f *fault) step(name string, call func() error) error {
	f.calls = append(f.calls, name)
	f.seen++
	if f.seen == f.at || f.crash && f.seen > f.at {
		return syscall.EIO
	}
	return call()
}

func (f faulty) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (attr backends.Attr, err error) {
	err = f.step("create", func() error { attr, err = f.Backend.Create(ctx, dir, name, n); return err })
	return attr, err
}

func (f faulty) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (n int, err error) {
	err = f.step("write", func() error { n, err = f.Backend.WriteAt(ctx, id, p, off); return err })
	return n, err
}

func (f faulty) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	return f.step("rename", func() error { return f.Backend.Rename(ctx, dir, name, newDir, newName, mode) })
}

func (f faulty) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return f.step("unlink", func() error { return f.Backend.Unlink(ctx, dir, name) })
}

func (f faulty) Sync(ctx context.Context, id backends.ID) error {
	return f.step("sync", func() error { return f.Backend.Sync(ctx, id) })
}

// failEachStep makes a change with each of its steps failing in turn, and has
// check look at the stores through a new router. It returns the steps.
func failEachStep(t *testing.T, second string, setUp []string, change func(fixture) error, check func(after fixture, crash bool)) []string {
	for at := 1; ; at++ {
		for _, crash := range []bool{false, true} {
			a, b, f := memory.New(memory.Options{}), memory.New(memory.Options{}), &fault{at: at, crash: crash}
			open := func(a, b backends.Backend) fixture {
				return fixture{t, must(router.New(router.Route{Match: "/", Backend: a}, router.Route{Match: second, Backend: b}))}
			}
			open(a, b).make(setUp...)
			if change(open(faulty{a, f}, faulty{b, f})) == nil {
				if f.seen >= at {
					t.Errorf("the failure of step %d of %q was swallowed", at, f.calls)
				}
				return f.calls
			}
			t.Run(fmt.Sprintf("step %d crash %t", at, crash), func(t *testing.T) { check(fixture{t, open(a, b).Backend}, crash) })
		}
	}
}

func TestEveryFailureOfAMoveLeavesAWholeCopy(t *testing.T) {
	steps := failEachStep(t, "/r/", []string{"/new"}, func(w fixture) error { return w.rename("/new", "/r/new") },
		func(after fixture, _ bool) {
			if after.read("/new") != "/new" {
				after.Error("the source is damaged")
			}
			if _, err := tree.Resolve(ctx, after.Backend, "/r/new"); err == nil && after.read("/r/new") != "/new" {
				after.Error("the target is a part")
			}
			if names := after.walk("/r"); len(names) > 1 || len(names) == 1 && names[0] != "/r/new" {
				after.Errorf("the target's directory lists %q", names)
			}
		})
	// The order is what makes it safe against a power loss too.
	if want := []string{"create", "write", "sync", "rename", "sync", "unlink"}; !slices.Equal(steps, want) {
		t.Errorf("the steps are %q, want %q", steps, want)
	}
}

func TestEveryFailureOfALayeredRenameLosesNothing(t *testing.T) {
	failEachStep(t, "**/*.log", []string{"/a/", "/a/x.log", "/a/y"}, func(w fixture) error { return w.rename("/a", "/b") },
		func(after fixture, crash bool) {
			if crash && slices.Contains(after.walk("/"), "/b/") {
				after.holds("/a/ /a/y /b/ /b/x.log")
			} else {
				after.holds("/a/ /a/x.log /a/y")
			}
		})
}

func TestLeftoversDoNotKeepADirectory(t *testing.T) {
	w, stores := build(t, "/")
	stores["/"].make("/d/", "/d/"+tree.TempName())
	w.holds("/d/")
	w.want(nil, w.rmdir("/d"))
	_, err := w.Create(ctx, backends.Root, tree.TempName(), backends.Node{Mode: backends.TypeFile})
	w.want(syscall.EINVAL, err)
}
