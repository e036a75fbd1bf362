package mount

import (
	"context"
	"errors"
	"path"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lazy"
)

// forksPath is the directory that shows a workspace's forks.
const forksPath = "/.deepmount/forks"

// wrapForks adds that directory. It lies above the policy and the history, since
// each fork has its own, under its own paths.
func (w *Workspace) wrapForks(ctx context.Context, b backends.Backend) (backends.Backend, error) {
	if w.History() == nil {
		return b, nil
	}
	if err := w.prepareForkPool(); err != nil {
		return nil, err
	}
	graft := tree.NewGraft(b, tree.ForkIDs)
	w.children = &children{parent: w, graft: graft, pool: w.forkPool, path: forksPath}
	refusal := backends.Errorf(syscall.EROFS, "only forks are here: add or delete one with `deepmount fork`")
	top := forkTree{graft, w.children, graft.Attach(forksPath, newChildrenDir("forks", w.children, refusal))}
	dir, err := top.dir.Enter(ctx) // for good, so that its ID stays
	if err != nil {
		return nil, err
	}
	w.children.dir = dir.ID
	w.forks = &forks{parent: w, records: state.ForksIn(w.config.State), byName: map[string]*fork{}}
	if err := w.forks.load(); err != nil {
		return nil, err
	}
	if w.policy != nil {
		return guardedForkTree{top}, nil
	}
	return top, nil
}

// prepareForkPool gives the first workspace of a process the pool that all its forks share.
func (w *Workspace) prepareForkPool() error {
	if w.forkPool != nil {
		return nil
	}
	b, err := newBudgets(w.config.Threads)
	if err == nil {
		w.forkPool = lazy.NewPool(b.open, b.idle)
	}
	return err
}

// forkTree is a workspace with its forks.
type forkTree struct {
	*tree.Graft
	forks *children
	dir   *tree.Branch
}

func (t forkTree) holdsForks(id backends.ID) bool {
	if tree.ForkIDs.Has(id) {
		return false
	}
	paths := t.Locate(id).Paths
	return len(paths) > 0 && paths[0] == path.Dir(forksPath)
}

func (t forkTree) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	switch {
	case dir == t.forks.dir:
		return t.forks.lookup(ctx, name)
	case name == path.Base(forksPath) && t.holdsForks(dir):
		return t.dir.Enter(ctx)
	}
	return t.Graft.Lookup(ctx, dir, name)
}

func (t forkTree) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	if dir == t.forks.dir {
		return t.forks.entries(), nil
	}
	entries, err := t.Graft.List(ctx, dir)
	if err == nil && tree.PastIDs.Has(dir) && t.holdsForks(dir) && len(t.forks.all()) > 0 {
		entries = append(entries, t.dir.Entry())
	}
	return entries, err
}

// Close ends the forks first, as they read the parent's history.
func (t forkTree) Close() error {
	err := t.forks.end()
	return errors.Join(err, t.Graft.Close())
}

// guardedForkTree has each node judged by the rules of its own workspace.
type guardedForkTree struct{ forkTree }

func (t guardedForkTree) Access(ctx context.Context, id backends.ID, read, write bool) error {
	return tree.GuardedGraft{Graft: t.Graft}.Access(ctx, id, read, write)
}

func (t guardedForkTree) AccessBelow(ctx context.Context, dir backends.ID) error {
	return tree.GuardedGraft{Graft: t.Graft}.AccessBelow(ctx, dir)
}

// LookupDecides is the parent's answer, since the forks have the same rules.
func (t guardedForkTree) LookupDecides() bool {
	guard, ok := backends.As[tree.LookupGuard](t.Unwrap())
	return ok && guard.LookupDecides()
}
