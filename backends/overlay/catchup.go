package overlay

import (
	"context"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// Even git status rewrites the index, and so takes a snapshot. One that holds no work
// is taken anew once the state below has moved on, and the new commits show.

// noteBelow takes news of a directory below.
func (b *Backend) noteBelow(c backends.Change) {
	for _, r := range b.repositories {
		if c.Op == backends.Unknown || slices.Contains(r.watched, c.Dir) {
			b.stale.Add(r)
		}
	}
}

func (b *Backend) catchUpStale() {
	b.mu.Lock()
	defer b.mu.Unlock()
	seen := map[*repository]bool{}
	for _, r := range b.stale.Take() {
		switch {
		case b.closed, seen[r], b.repositories[r.dir] != r:
		case b.writers > 0:
			b.stale.Add(r)
		default:
			_ = b.catchUp(context.Background(), r) // the next change tries again
		}
		seen[r] = true
	}
}

// lookForCommits sets behind, or else watches for the time to.
func (b *Backend) lookForCommits(ctx context.Context, r *repository) error {
	if err := b.watchState(ctx, r); err != nil || r.behind {
		return err
	}
	base, err := b.openPreImages(ctx)
	if err != nil {
		return err
	}
	defer base.release()
	same, err := b.sameState(ctx, r, base, b.lower)
	r.behind = !same && err == nil
	return err
}

func (b *Backend) catchUp(ctx context.Context, r *repository) error {
	if err := b.lookForCommits(ctx, r); err != nil || !r.behind {
		return err
	}
	base, err := b.openPreImages(ctx)
	if err != nil {
		return err
	}
	defer base.release()
	d, err := b.inPlace(ctx, r)
	if d == nil {
		return err
	}
	defer b.put(d)
	if own, err := b.hasOwnObjects(ctx, d); own || err != nil {
		return err
	}
	if same, err := b.sameState(ctx, r, base, locked{b}); !same || err != nil {
		return err
	}
	if work := b.workLayer; work != nil {
		free := work.mu.TryLock()
		if free {
			defer work.mu.Unlock()
		}
		if !free || work.writers > 0 {
			b.stale.Add(r)
			return nil
		} else if work.closed {
			return nil
		}
	}
	if followed, err := b.followFiles(ctx, r, base); !followed {
		return err
	}
	news, err := b.compareState(ctx, r, locked{b}, b.lower)
	if err != nil {
		return err
	}
	err = b.dropSnapshot(ctx, r, d)
	b.emit(backends.Change{Op: backends.Unknown, Renewed: true})
	b.announce(news)
	if err != nil {
		return err
	}
	return b.takeSnapshot(ctx, d) // for the working files in the layer
}

func (b *Backend) watchState(ctx context.Context, r *repository) error {
	defer forget(b.lower, r.watched...)
	r.watched = nil
	return b.walkState(ctx, r, func(n tree.Node) error {
		if !n.Mode.IsDir() {
			return nil
		}
		dir, err := tree.Open(ctx, b.lower, n.Path)
		r.watched = append(r.watched, dir.ID)
		return err
	})
}

func (b *Backend) hasOwnObjects(ctx context.Context, d *node) (own bool, err error) {
	objects, err := tree.Dir(b.upper, d.upper, "").Child(ctx, "objects")
	if err != nil {
		return false, err
	}
	defer objects.Release()
	err = tree.Walker{Select: func(_ tree.Node, e backends.Entry) bool {
		own = own || !e.Type.IsDir()
		return !own
	}}.Walk(ctx, objects)
	return own, err
}

// sameState reports whether a side's state means what the snapshot did.
func (b *Backend) sameState(ctx context.Context, r *repository, base, side backends.Backend) (bool, error) {
	changes, err := b.compareState(ctx, r, base, side)
	if err != nil {
		return false, err
	}
	return merge.SameGitState(ctx, base, side, absolutePaths(changes))
}

// compareState returns how one tree's state differs from another's. Locks below are
// no part of it.
func (b *Backend) compareState(ctx context.Context, r *repository, from, to backends.Backend) ([]tree.Change, error) {
	have, err := tree.Open(ctx, from, r.dir)
	if err != nil {
		return nil, err
	}
	defer have.Release()
	want, err := tree.Open(ctx, to, r.dir)
	if err != nil {
		return nil, err
	}
	defer want.Release()
	plan, err := tree.Comparison{
		Skip: func(have, want tree.Node) bool {
			return have.Path != r.dir && !r.isState(have.Path) || isLock(have.Path) && !have.Exists() && to == b.lower
		},
		Same: func(have, want tree.Node) (bool, error) {
			if have.Mode.IsDir() || have.Size == want.Size && have.Mtime.Equal(want.Mtime) && have.Size > maxRefSize {
				return true, nil
			}
			return tree.SameContent(ctx, have, want)
		},
	}.Plan(ctx, have, want)
	return plan.Changes, err
}

// maxRefSize is more than any ref takes. Refs all have one size, so they are read.
const maxRefSize = 256

func absolutePaths(changes []tree.Change) (paths []string) {
	for _, c := range changes {
		paths = append(paths, "/"+c.Path)
	}
	return paths
}
