package tools_test

import (
	"context"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/tools"
)

func (f *fixture) move(from, to string) error {
	return errorOf(f.Move(ctx, tools.MoveArgs{Source: from, Destination: to}))
}

func (f *fixture) copy(from, to string) error {
	return errorOf(f.Copy(ctx, tools.MoveArgs{Source: from, Destination: to}))
}

func TestMoveCopyAndDeleteAcrossRoutes(t *testing.T) {
	for name, open := range stores {
		t.Run(name, func(t *testing.T) {
			f := setup(t, config{routes: []router.Route{{Match: "/r/", Backend: open(t)}, {Match: "**/*.log", Backend: newMemory()}}})
			f.files("/d/e/run", "x", "/d/e/a.log", "y")
			f.chmod("/d/e/run", 0o700)
			f.symlink("/d/link", "e/run")
			check(f.move("/d", "/r/new/d"))
			check(f.copy("/r/new/d/", "/r/twin"))
			check(f.copy("/r/twin/link", "/file"))
			check(f.move("/r/twin/e/run", "/r/twin/ran"))
			check(f.delete("/r/new"))
			equal(t, f.tree(), map[string]string{
				"/file": "x", "/r/": "", "/r/twin/": "", "/r/twin/e/": "", "/r/twin/e/a.log": "y", "/r/twin/ran": "x", "/r/twin/link": "-> e/run",
			})
			equal(t, []backends.Mode{f.stat("/file").Mode.Perm(), f.stat("/r/twin/ran").Mode.Perm()}, []backends.Mode{0o700, 0o700})
			must(f.Move(ctx, tools.MoveArgs{Source: "/r/twin/e/a.log", Destination: "/file", Overwrite: true}))
			equal(t, f.content("/file"), "y")
		})
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	f := setup(t, config{routes: []router.Route{{Match: "/p/small/", Backend: memory.New(memory.Options{MaxSize: 1 << 20})}}})
	f.files("/d/a", "a", "/d/big", strings.Repeat("x", 2<<20), "/b", "b", "/p/a", "", "/p/small/a", "")
	before := f.tree()
	for _, transfer := range []func(from, to string) error{f.move, f.copy} {
		fails(t, transfer("/b", "/d/a"), tools.CodeExists, "set overwrite")
		fails(t, transfer("/b", "/d"), tools.CodeExists, "such as /d/b")
		fails(t, transfer("/d", "/b"), tools.CodeExists, "cannot replace")
		fails(t, transfer("/d", "/d/e/f"), tools.CodeInvalidArgument, "inside it")
		fails(t, transfer("/b", "/b"), tools.CodeInvalidArgument, "itself")
		fails(t, transfer("/nope", "/new/x"), tools.CodeNotFound, "/nope: not found")
		fails(t, transfer("/d", "/p/small/new/d"), tools.CodeNoSpace, "nothing was changed")
	}
	fails(t, f.move("/p/small", "/new/x"), tools.CodeBusy, "route's own directory")
	fails(t, f.delete("/"), tools.CodeBusy, "workspace itself")
	fails(t, f.delete("/p"), tools.CodeBusy, "/p/small: is a route's own directory")
	fails(t, f.delete("/nope"), tools.CodeNotFound, "not found")
	equal(t, f.tree(), before)
}

func TestMoveOfAHardLinkOverAnotherRoutesFileSaysWhatToDo(t *testing.T) {
	f := setup(t, config{routes: []router.Route{{Match: "/r/", Backend: newMemory()}}})
	f.files("/a", "new", "/r/a", "old")
	must(f.b.Link(ctx, f.stat("/a").ID, backends.Root, "link"))
	args := tools.MoveArgs{Source: "/a", Destination: "/r/a", Overwrite: true}
	fails(t, errorOf(f.Move(ctx, args)), tools.CodeUnsupported, "delete /r/a first")
	check(f.delete("/r/a"))
	must(f.Move(ctx, args))
	equal(t, f.tree(), map[string]string{"/link": "new", "/r/": "", "/r/a": "new"})
}

// stubborn lets go of only so many files.
type stubborn struct {
	backends.Backend
	left int
}

func (b *stubborn) Unlink(ctx context.Context, dir backends.ID, name string) error {
	b.left--
	if b.left < 0 {
		return syscall.EIO
	}
	return b.Backend.Unlink(ctx, dir, name)
}

func TestDeleteThatStopsHalfWaySaysSo(t *testing.T) {
	f := setup(t, config{root: &stubborn{newMemory(), 2}})
	f.files("/d/a", "", "/d/b", "", "/d/c", "")
	fails(t, f.delete("/d"), tools.CodeIO, "2 entries were deleted before that, and the rest of /d is still there")
}

func TestMoveKeepsTheFileThatASymlinkLeadsTo(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		f.files("/v2.md", "the only copy", "/other.md", "other")
		f.symlink("/latest.md", "v2.md")
		before := f.tree()
		args := tools.MoveArgs{Source: "/latest.md", Destination: "/v2.md", Overwrite: true}
		fails(t, errorOf(f.Move(ctx, args)), tools.CodeInvalidArgument, "is a symlink to /v2.md")
		equal(t, f.tree(), before)

		args.Destination = "/other.md"
		must(f.Move(ctx, args))
		equal(t, f.tree(), map[string]string{"/v2.md": "the only copy", "/other.md": "-> v2.md"})
	})
}

// meddler lets another writer in, once, when a copy to it is being stored.
type meddler struct {
	backends.Backend
	meddle func()
}

func (b *meddler) Sync(ctx context.Context, id backends.ID) error {
	if meddle := b.meddle; meddle != nil {
		b.meddle = nil
		meddle()
	}
	return b.Backend.Sync(ctx, id)
}

func TestMoveAcrossRoutesKeepsWhatIsSavedDuringTheCopy(t *testing.T) {
	for _, saved := range []string{"/d/e/a", "/d/e/new"} {
		target := &meddler{Backend: newMemory()}
		f := setup(t, config{routes: []router.Route{{Match: "/r/", Backend: target}}})
		f.files("/d/e/a", "old")
		want := f.tree()
		want[saved] = "saved"
		target.meddle = func() { check(f.write(saved, "saved")) }
		fails(t, f.move("/d", "/r/d"), tools.CodeBusy, "changed while it was being copied")
		equal(t, f.tree(), want)
	}
}

// lateWriter lets another writer in, once, when its first file is deleted.
type lateWriter struct {
	backends.Backend
	write func()
}

func (b *lateWriter) Unlink(ctx context.Context, dir backends.ID, name string) error {
	if write := b.write; write != nil {
		b.write = nil
		write()
	}
	return b.Backend.Unlink(ctx, dir, name)
}

func TestMoveAcrossRoutesKeepsWhatIsSavedAfterTheCopy(t *testing.T) {
	source := &lateWriter{Backend: newMemory()}
	f := setup(t, config{root: source, routes: []router.Route{{Match: "/r/", Backend: newMemory()}}})
	f.files("/d/a", "a", "/d/e/b", "old")
	source.write = func() {
		file := must(tree.Open(ctx, source.Backend, "/d/e/b"))
		defer file.Release()
		must(source.Replace(ctx, file.ID, strings.NewReader("saved"), backends.AnyVersion))
	}
	fails(t, f.move("/d", "/r/d"), tools.CodeBusy, "/d/e/b: changed")
	equal(t, []string{f.content("/d/e/b"), f.content("/r/d/e/b"), f.content("/r/d/a")}, []string{"saved", "old", "a"})
}
