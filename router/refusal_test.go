package router_test

import (
	"context"
	"path/filepath"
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
)

// picky is a kept store that holds small plain files with plain names, and finds
// out at a commit that it cannot hold symlinks.
type picky struct {
	backends.Backend
	symlinks map[string]bool
}

func newPicky() *picky {
	return &picky{memory.New(memory.Options{MaxSize: 64 << 10}), map[string]bool{}}
}

func (*picky) Info() backends.Info { return backends.Info{Kind: "picky", Persistent: true} }

func (*picky) SetXattr(context.Context, backends.ID, string, []byte) error { return syscall.ENOTSUP }

func (p *picky) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	if n.Mode.Type() == backends.TypeFIFO {
		return backends.Attr{}, syscall.ENOTSUP
	}
	if n.Mode.IsSymlink() {
		p.symlinks[name] = true
	}
	return p.Backend.Create(ctx, dir, name, n)
}

func (p *picky) Unlink(ctx context.Context, dir backends.ID, name string) error {
	delete(p.symlinks, name)
	return p.Backend.Unlink(ctx, dir, name)
}

func (p *picky) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	if strings.Contains(newName, "\xff") {
		return syscall.EILSEQ
	}
	return p.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

func (p *picky) Sync(context.Context, backends.ID) error {
	if len(p.symlinks) > 0 {
		return syscall.EPERM
	}
	return nil
}

func TestAMoveThatARouteCannotStoreFails(t *testing.T) {
	file := backends.Node{Mode: backends.TypeFile | 0o644}
	for kind, c := range map[string]struct {
		name  string
		node  backends.Node
		alter func(w fixture, id backends.ID)
		want  error
	}{
		"name":         {"z\xff.md", file, nil, syscall.EILSEQ},
		"special file": {"z.md", backends.Node{Mode: backends.TypeFIFO}, nil, syscall.ENOTSUP},
		"at commit":    {"z.md", backends.Node{Mode: backends.TypeSymlink, Target: "t"}, nil, syscall.EPERM},
		"size":         {"z.md", file, func(w fixture, id backends.ID) { must(w.Append(ctx, id, make([]byte, 1<<20))) }, syscall.ENOSPC},
		"xattr":        {"z.md", file, func(w fixture, id backends.ID) { w.want(nil, w.SetXattr(ctx, id, "user.k", []byte("v"))) }, syscall.ENOTSUP},
		"hard link":    {"z.md", file, func(w fixture, id backends.ID) { must(w.Link(ctx, id, w.get("/draft").ID, "link")) }, syscall.EXDEV},
	} {
		for _, move := range [][2]string{{"/draft/" + c.name, "/out/" + c.name}, {"/draft", "/out/new"}, {"/draft", "/out/empty"}} {
			t.Run(kind+" to "+move[1], func(t *testing.T) {
				kept := newPicky()
				w := join(t, memory.New(memory.Options{}), "/out/**/*.md", kept)
				w.make("/draft/", "/draft/a.md", "/draft/b.md", "/out/", "/out/empty/")
				id := must(w.Create(ctx, w.get("/draft").ID, c.name, c.node)).ID
				if c.alter != nil {
					c.alter(w, id)
				}
				before := strings.Join(w.walk("/"), " ")
				w.want(c.want, w.rename(move[0], move[1]))
				w.holds(before)
				if w.read("/draft/a.md") != "/draft/a.md" || w.get("/draft/"+c.name).ID != id {
					t.Error("the source is not as it was")
				}
				for _, left := range (fixture{t, kept}).walk("/") {
					if !strings.HasSuffix(left, "/") {
						t.Errorf("%s is left in the other route", left)
					}
				}
			})
		}
	}
}

func TestMvCannotRemoveWhatItsCopyFailedToStore(t *testing.T) {
	w := join(t, memory.New(memory.Options{}), "/r/", newPicky())
	w.make("/d/", "/d/f", "/d/other", "/beside")
	mv, rm := backends.WithCaller(ctx, backends.Caller{PID: 1}), backends.WithCaller(ctx, backends.Caller{PID: 2})
	dir, route := w.get("/d").ID, w.get("/r").ID
	w.want(syscall.EXDEV, w.Rename(mv, backends.Root, "d", route, "d", backends.RenameReplace))
	must(w.Create(mv, route, "link", backends.Node{Mode: backends.TypeSymlink, Target: "t"}))
	w.want(syscall.EPERM, w.Unlink(mv, dir, "f"))
	w.want(nil, w.Unlink(mv, backends.Root, "beside"))
	w.want(nil, w.Unlink(rm, dir, "other"))
	w.want(nil, w.Unlink(rm, route, "link"))
	w.want(nil, w.Unlink(mv, dir, "f"))
}

// hooked runs a function before each write.
type hooked struct {
	backends.Backend
	before func()
}

func (h hooked) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	h.before()
	return h.Backend.WriteAt(ctx, id, p, off)
}

func TestASlowMoveHoldsUpNothingOnItsSourceRoute(t *testing.T) {
	var w fixture
	meanwhile := sync.OnceFunc(func() {
		done := make(chan struct{})
		go func() {
			defer close(done)
			must(w.Append(ctx, must(w.Lookup(ctx, backends.Root, "f")).ID, []byte(" and more")))
			must(w.Create(ctx, backends.Root, "new", backends.Node{Mode: backends.TypeFile}))
		}()
		select {
		case <-done:
		case <-time.After(time.Minute):
			t.Error("the source's directory is locked")
		}
	})
	slow := memory.New(memory.Options{})
	w = join(t, memory.New(memory.Options{}), "/r/", hooked{slow, meanwhile})
	w.make("/f")
	w.want(nil, w.rename("/f", "/r/f"))
	fixture{t, slow}.holds("/f")
	if got := w.read("/r/f"); got != "/f and more" {
		t.Errorf("the moved file holds %q", got)
	}
}

func TestAMoveStopsWhenItsCallerLeaves(t *testing.T) {
	leaving, leave := context.WithCancel(ctx)
	writes, other := 0, memory.New(memory.Options{})
	w := join(t, memory.New(memory.Options{}), "/r/", hooked{other, func() { writes++; leave() }})
	w.make("/f")
	must(w.Append(ctx, w.get("/f").ID, make([]byte, 8<<20)))
	w.want(context.Canceled, w.Rename(leaving, backends.Root, "f", w.get("/r").ID, "f", backends.RenameReplace))
	w.holds("/f /r/")
	fixture{t, other}.holds("")
	if writes != 1 {
		t.Errorf("it went on for %d writes", writes)
	}
}

func TestAFileWrittenBehindTheRouterDuringItsMoveStays(t *testing.T) {
	store := fixture{t, memory.New(memory.Options{})}
	store.make("/f")
	write := func() { must(store.Append(ctx, store.get("/f").ID, []byte("!"))) }
	w := join(t, store.Backend, "/r/", hooked{memory.New(memory.Options{}), write})
	w.want(syscall.EBUSY, w.rename("/f", "/r/f"))
	w.holds("/f /r/")
}

func TestHolesSurviveWholeContent(t *testing.T) {
	source := fixture{t, memory.New(memory.Options{})}
	source.make("/f")
	must(source.WriteAt(ctx, source.get("/f").ID, []byte("middle"), 32<<20))
	sparse := must(source.SetAttr(ctx, source.get("/f").ID, backends.Update{Size: new(int64(64 << 20))}))
	for _, store := range []backends.Backend{
		memory.New(memory.Options{}), must(disk.Open(t.TempDir())), must(bolt.Open(filepath.Join(t.TempDir(), "db"), bolt.Options{})),
	} {
		w := join(t, store, "/r/", memory.New(memory.Options{}))
		must(w.Create(ctx, backends.Root, "created", backends.Node{Mode: sparse.Mode, Content: tree.ContentOf(ctx, source.Backend, sparse)}))
		w.make("/replaced", "/linked")
		must(w.Link(ctx, w.get("/linked").ID, backends.Root, "link"))
		for _, name := range []string{"/replaced", "/linked"} {
			must(w.Append(ctx, w.get(name).ID, []byte(strings.Repeat("old", 100<<10))))
			must(w.Replace(ctx, w.get(name).ID, tree.ContentOf(ctx, source.Backend, sparse), backends.AnyVersion))
		}
		for _, name := range []string{"/created", "/replaced", "/link"} {
			got := tree.Node{Attr: w.get(name), Backend: w.Backend}
			if got.Used > 1<<20 || !must(tree.SameContent(ctx, got, tree.Node{Attr: sparse, Backend: source.Backend})) {
				t.Errorf("on %s, %s takes %d bytes or has other content", store.Info().Kind, name, got.Used)
			}
		}
		w.want(nil, w.Close())
	}
}
