package overlay

import (
	"context"
	"fmt"
	"path"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// ErrConflict is returned by Apply if a pending change would undo one that was
// made in the directory.
var ErrConflict = backends.Errorf(syscall.EBUSY, "files have changed in the directory")

// applyTemp is always the same name, so that resuming clears up after a crash.
const applyTemp = backends.TempPrefix + "apply"

// Apply makes the pending changes in the directory, empties the layer and
// returns the changes. Other calls wait meanwhile. Unless force is set, it
// makes none if one has a conflict, and returns them with [ErrConflict].
//
// Each entry changes in one step, and the layer goes only once all are synced.
// So after a failure or a crash the overlay shows what it did before, and
// another Apply finds the entries that are done to be no different.
func (b *Backend) Apply(ctx context.Context, force bool) ([]Change, error) {
	b.pause()
	defer b.mu.Unlock()
	if root, err := b.stat(ctx, b.root); err == nil {
		b.stillRoot.Store(&root)
		defer b.stillRoot.Store(nil)
	}
	p, err := b.approve(ctx, force)
	if err == nil && len(p.moved) > 0 {
		err = b.copyUpMoved(ctx)
		if err == nil {
			p, err = b.approve(ctx, force)
		}
	}
	if err == nil {
		err = b.Sync(ctx, backends.All)
	}
	if err != nil {
		return describe(p.Changes), err
	}
	target, err := tree.Open(ctx, b.lower, "")
	if err != nil {
		return nil, err
	}
	left, err := p.Apply(ctx, tree.Dir(bare{b.upper}, b.root.upper, ""), target, tree.ApplyOptions{Temp: applyTemp, Force: force})
	for _, c := range left {
		if c.IsConflict() {
			c.Err = ErrConflict
		}
		if c.Err != nil {
			return describe(left), fmt.Errorf("%s: %w", path.Join(b.dir, c.Path), c.Err)
		}
	}
	if err == nil {
		err = b.lower.Sync(ctx, backends.All) // what an earlier Apply did, too
	}
	if err != nil {
		return nil, err
	}
	b.stillRoot.Store(nil) // the feed is about to tell of a new one
	return describe(p.Changes), b.reset(context.WithoutCancel(ctx))
}

func (b *Backend) approve(ctx context.Context, force bool) (*plan, error) {
	p, err := b.plan(ctx)
	if err == nil && !force && p.hasConflict() {
		err = ErrConflict
	}
	return p, err
}

// copyUpMoved copies up all that renamed directories show, and parts them from
// their origins, which are about to change.
func (b *Backend) copyUpMoved(ctx context.Context) error {
	isMoved := func(dir tree.Node) bool {
		d := b.byID[dir.ID]
		return d.merges && d.source != dir.Path
	}
	return tree.Walker{
		Select: func(dir tree.Node, e backends.Entry) bool {
			covered, err := b.covers(ctx, link{b.byID[dir.ID], e.Name})
			return isMoved(dir) || covered || err != nil
		},
		Enter: func(n tree.Node) error { return b.copyUp(ctx, b.byID[n.ID], holding) },
		Leave: func(n tree.Node) error {
			if !isMoved(n) {
				return nil
			}
			return b.makeOpaque(ctx, b.byID[n.ID])
		},
	}.Walk(ctx, tree.Dir(locked{b}, backends.Root, ""))
}

// makeOpaque stops a copied directory from showing the entries of its origin.
func (b *Backend) makeOpaque(ctx context.Context, d *node) error {
	opaque := *d.origin
	opaque.Merges = false
	if err := b.upper.SetXattr(ctx, d.upper, originXattr, encode(opaque)); err != nil {
		return err
	}
	d.origin, d.merges = &opaque, false
	b.setLower(d, 0)
	return nil
}
