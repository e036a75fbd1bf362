package overlay

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// ErrConflict is returned by Apply if a pending change would undo one that was
// made in the directory.
var ErrConflict = backends.Errorf(syscall.EBUSY, "files have changed in the directory")

// applyTemp is always the same name, so that resuming clears up after a crash.
const applyTemp = backends.TempPrefix + "apply"

// Apply makes the pending changes in the directory, empties the layer and
// returns the changes. Other calls wait meanwhile. A file that has changed there
// too is merged by lines, and a git repository by refs. Unless force is set, it
// makes no change if one has a conflict, and returns them with [ErrConflict].
//
// Each entry changes in one step, and the layer goes only once all are synced.
// So after a failure or a crash the overlay shows what it did before, and
// another Apply finds the entries that are done to be no different.
func (b *Backend) Apply(ctx context.Context, force bool) ([]Change, error) {
	return b.ApplyChoice(ctx, Choice{Force: force})
}

// ApplyChoice is [Backend.Apply] for a part of the changes. The rest stay pending.
func (b *Backend) ApplyChoice(ctx context.Context, choice Choice) ([]Change, error) {
	if choice.DryRun {
		b.mu.Lock()
		defer b.mu.Unlock()
		p, err := b.approve(ctx, choice)
		p.release()
		return p.listed, err
	}
	b.pause()
	defer b.mu.Unlock()
	if root, err := b.stat(ctx, b.root); err == nil {
		b.stillRoot.Store(&root)
		defer b.stillRoot.Store(nil)
	}
	p, err := b.approve(ctx, choice)
	if err == nil && len(p.moved) > 0 {
		p.release()
		if err := b.copyUpMoved(ctx); err != nil {
			return nil, err
		}
		p, err = b.approve(ctx, choice)
	}
	if err == nil {
		err = p.write(ctx, choice.Force)
	}
	p.release()
	if err != nil {
		return p.listed, err
	}
	b.stillRoot.Store(nil) // the feed is about to tell of a new one
	return p.listed, p.finish(context.WithoutCancel(ctx), choice)
}

// approve returns a plan, even with an error. The caller releases it.
func (b *Backend) approve(ctx context.Context, choice Choice) (*plan, error) {
	why := applying
	if choice.DryRun && choice.TypesOnly {
		why = listing
	}
	p, err := b.plan(ctx, why)
	if err == nil {
		err = p.merge(ctx, choice.Force)
	}
	if err == nil {
		err = p.markTakeBacks(ctx)
	}
	if err == nil {
		err = p.choose(ctx, choice)
	}
	if err == nil && !choice.Force && !choice.DryRun && p.hasConflict() {
		err = ErrConflict
	}
	return p, err
}

// write makes the chosen changes below. The merges come last, and so a repository's
// commits after their files.
func (p *plan) write(ctx context.Context, force bool) error {
	b := p.b
	chosen := map[*merge.Result]bool{}
	for _, c := range p.Changes {
		chosen[p.mergedBy[c.Path]] = true
	}
	if err := errors.Join(p.awaitGit(ctx), b.Sync(ctx, backends.All)); err != nil {
		return err
	}
	own := p.Plan
	own.Changes = slices.DeleteFunc(slices.Clone(own.Changes), func(c tree.Change) bool { return p.mergedBy[c.Path] != nil })
	if err := b.touchSources(ctx, own.Changes); err != nil {
		return err
	}
	if err := p.writePart(ctx, own, tree.Dir(bare{b.upper}, b.root.upper, ""), force); err != nil {
		return err
	}
	for _, result := range p.merges {
		if !chosen[result] {
			continue
		}
		if err := p.writePart(ctx, result.Plan, tree.Dir(result.Source, backends.Root, "/"), false); err != nil {
			return err
		}
	}
	return b.lower.Sync(ctx, backends.All) // what an earlier Apply did, too
}

func (p *plan) writePart(ctx context.Context, part tree.Plan, source tree.Node, force bool) error {
	target, err := tree.Open(ctx, p.b.lower, source.Path)
	if err != nil {
		return err
	}
	left, err := part.Apply(ctx, source, target, tree.ApplyOptions{Temp: applyTemp, Force: force})
	for _, c := range left {
		if c.IsConflict() {
			c.Err = ErrConflict
			p.listed = []Change{{Path: strings.TrimPrefix(c.Path, "/"), Old: c.Old.Mode, New: c.New.Mode, Conflict: true}}
		}
		if c.Err != nil {
			return fmt.Errorf("%s: %w", path.Join(p.b.dir, c.Path), c.Err)
		}
	}
	return err
}

// awaitGit waits briefly for git to leave each repository below that is to change.
func (p *plan) awaitGit(ctx context.Context) error {
	for _, r := range p.b.repositories {
		if !slices.ContainsFunc(p.Changes, func(c tree.Change) bool { return r.isState(c.Path) }) {
			continue
		}
		for try := 1; ; try++ {
			state, err := p.b.readState(ctx, r)
			if err != nil {
				return err
			}
			if state.lock == "" {
				break
			}
			if try == snapshotTries {
				return backends.Errorf(syscall.EBUSY, "git is at work in the directory: let it finish, or if none is running, remove %s", path.Join(p.b.dir, state.lock))
			}
			time.Sleep(gitPause)
		}
	}
	return nil
}

// finish drops what has been applied, and tells of what then looks different.
func (p *plan) finish(ctx context.Context, choice Choice) error {
	b := p.b
	var news []tree.Change
	for path := range p.lined {
		if p.settled(choice, path) {
			news = append(news, modified(path))
		}
	}
	for _, r := range b.repositories {
		if choice.covers(r.dir) && !p.leavesAny(r.owns) {
			changes, _ := b.compareState(ctx, r, locked{b}, b.lower) // the feed is told of unknown changes too
			news = append(news, changes...)
		}
	}
	defer b.announce(news)
	return errors.Join(p.prune(ctx, choice), p.forgetRevived(ctx, choice))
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
		Enter: func(n tree.Node) error { return b.copyNode(ctx, b.byID[n.ID], holding) },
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
