package tree_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

func routed(t *testing.T, routes ...router.Route) backends.Backend {
	t.Helper()
	b, err := router.New(append(routes, router.Route{Match: "/", Backend: memory.New(memory.Options{})})...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// result returns a call's result, and stops the test with a panic if it failed.
func result[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var emptyFile = backends.Node{Mode: backends.TypeFile | 0o644}

func TestBranchesAreApart(t *testing.T) {
	ctx, g := t.Context(), tree.NewGraft(routed(t), tree.ThreadIDs)
	a, b := g.Attach("/a", routed(t)), g.Attach("/b", routed(t))
	dirA, dirB := result(a.Enter(ctx)).ID, result(b.Enter(ctx)).ID
	inTrunk := result(g.Create(ctx, root, "file", emptyFile))
	inA, inB := result(g.Create(ctx, dirA, "file", emptyFile)), result(g.Create(ctx, dirB, "file", emptyFile))
	pathtest.Equal(t, "distinct IDs", len(map[backends.ID]bool{inTrunk.ID: true, inA.ID: true, inB.ID: true}), 3)
	pathtest.Equal(t, "distinct inode numbers", len(map[uint64]bool{inTrunk.Ino: true, inA.Ino: true, inB.Ino: true}), 3)
	pathtest.Equal(t, "the listed inode number", result(g.List(ctx, dirA))[0].Ino, inA.Ino)

	result(g.WriteAt(ctx, inA.ID, []byte("text"), 0))
	pathtest.Equal(t, "the branch's own file", pathtest.New(t, a.Backend()).Read("/file"), "text")
	pathtest.Equal(t, "the other's size", result(g.Stat(ctx, inB.ID)).Size, 0)
	pathtest.Equal(t, "the paths", g.Locate(inA.ID).Paths, []string{"/a/file"})
	pathtest.Equal(t, "the route", g.Locate(inA.ID).Route, "/a/")

	_, linkErr := g.Link(ctx, inA.ID, root, "link")
	for _, err := range []error{linkErr, g.Rename(ctx, dirA, "file", dirB, "moved", backends.RenameReplace)} {
		if !errors.Is(err, syscall.EXDEV) {
			t.Errorf("between two backends: got %v, want EXDEV", err)
		}
	}
}

func TestNestedGraftsPassChangesOn(t *testing.T) {
	ctx := t.Context()
	inner, outer := tree.NewGraft(routed(t), tree.ForkIDs), tree.NewGraft(routed(t), tree.ThreadIDs)
	fork := inner.Attach("/fork", routed(t))
	thread := outer.Attach("/thread", inner)
	var changes []backends.Change
	outer.Watch(func(c backends.Change) { changes = append(changes, c) })

	top := result(thread.Enter(ctx))
	result(fork.Enter(ctx))
	result(fork.Backend().Create(ctx, root, "unseen", emptyFile))
	result(inner.Create(ctx, root, "seen", emptyFile))
	pathtest.Equal(t, "the feed", changes, []backends.Change{
		{Op: backends.Created, Name: "unseen", Path: "/thread/fork/unseen"},
		{Op: backends.Created, Dir: top.ID, Name: "seen", Path: "/thread/seen"},
	})
}

func TestABranchCountsReferencesUntilDetached(t *testing.T) {
	ctx, g, store := t.Context(), tree.NewGraft(routed(t), tree.ThreadIDs), memory.New(memory.Options{})
	branch := g.Attach("/branch", store)
	dir := result(branch.Enter(ctx)).ID
	file := result(g.Create(ctx, dir, "file", emptyFile)).ID
	pathtest.Equal(t, "the ID at a second lookup", result(g.Lookup(ctx, dir, "file")).ID, file)
	g.Forget(file, 1)
	pathtest.Equal(t, "unlink", g.Unlink(ctx, dir, "file"), nil)
	pathtest.Equal(t, "referenced nodes", branch.Referenced(), 2)

	branch.Detach()
	pathtest.Equal(t, "nodes left in the store", result(store.Usage(ctx, root)).Nodes, 1)
	if _, err := g.Stat(ctx, file); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("after Detach: got %v, want ESTALE", err)
	}
	g.Forget(file, 1)
}
