package overlay

import (
	"context"
	"errors"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// prune drops from the layer all that is chosen, and no longer pending. The caller
// has run copyUpMoved. No step but the dropping of a merged file or a snapshot
// changes what the overlay shows, so a crash may come between any two.
func (p *plan) prune(ctx context.Context, choice Choice) error {
	b := p.b
	if b.root.upper == 0 || choice.covers("") && !p.leavesAny(func(string) bool { return true }) {
		return b.reset(ctx)
	}
	defer b.emit(backends.Change{Op: backends.Unknown, Renewed: true})
	if err := b.forgetMoves(ctx); err != nil {
		return err
	}
	b.generation.Add(1) // the news of new directories may be yet to come
	var applied []*node
	for _, r := range b.repositories {
		if !choice.covers(r.dir) || p.leavesAny(r.owns) {
			continue
		}
		d, err := b.inPlace(ctx, r)
		if err == nil {
			err = b.dropSnapshot(ctx, r, d)
		}
		defer b.put(d)
		if err != nil {
			return err
		}
		if d != nil {
			applied = append(applied, d)
		}
	}
	settled := func(path string) bool { return p.settled(choice, path) && b.ownerOf(path) == nil }
	if err := b.dropWhiteouts(ctx, settled); err != nil {
		return err
	}
	err := b.pruneDir(ctx, b.root, "", settled)
	for _, d := range applied { // for the working files that stay
		err = errors.Join(err, b.ensureSnapshot(ctx, d))
	}
	return errors.Join(err, b.upper.Sync(ctx, backends.All))
}

// forgetMoves makes each node that has moved a new one, and leaves a whiteout for its
// origin. Then either end of a rename can be dropped without the other.
func (b *Backend) forgetMoves(ctx context.Context) error {
	var moved []string
	err := tree.Walker{Leave: func(n tree.Node) error {
		o, err := b.originOf(ctx, n.ID)
		if o == nil || string(o.Path) == n.Path && o.Merges == n.Mode.IsDir() {
			return err
		}
		moved = append(moved, n.Path)
		return b.addWhiteout(ctx, origin{Path: o.Path, Stamp: o.Stamp, Emptied: n.Mode.IsDir()})
	}}.Walk(ctx, tree.Dir(b.upper, b.root.upper, ""))
	if err != nil {
		return err
	}
	for _, path := range moved {
		shown, err := tree.Open(ctx, locked{b}, path)
		if n := b.byID[shown.ID]; n != nil && n.origin != nil && !n.joined {
			err = b.upper.SetXattr(ctx, n.upper, originXattr, nil)
			n.origin, n.generation = nil, outdated
		}
		shown.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) dropWhiteouts(ctx context.Context, chosen func(path string) bool) error {
	return b.eachWhiteout(ctx, func(record tree.Node, whiteout origin) error {
		if !chosen(string(whiteout.Path)) {
			return nil
		}
		return record.Remove(ctx)
	})
}

func (b *Backend) pruneDir(ctx context.Context, d *node, at string, settled func(string) bool) error {
	b.rejoin(ctx, d)
	if _, err := b.below(ctx, d); err != nil || !d.merges {
		return err
	}
	entries, err := tree.Dir(b.upper, d.upper, "").Entries(ctx)
	for _, e := range entries {
		if err == nil {
			err = b.pruneEntry(ctx, link{d, e.Name}, tree.Join(at, e.Name), settled)
		}
	}
	return err
}

func (b *Backend) pruneEntry(ctx context.Context, at link, path string, settled func(string) bool) error {
	n, _, err := b.find(ctx, at)
	if n == nil {
		return err
	}
	defer b.put(n)
	if n.typ.IsDir() {
		if err := b.pruneDir(ctx, n, path, settled); err != nil {
			return err
		}
		whiteouts, err := b.whiteoutsOf(ctx, n)
		if err != nil {
			return err
		}
		defer whiteouts.Release()
		if names, err := tree.AllNames(ctx, tree.Dir(b.upper, n.upper, ""), whiteouts); len(names) > 0 || err != nil {
			return err
		}
	}
	if !settled(path) {
		return nil
	}
	if err := b.dropEntry(ctx, at); err != nil || n.typ.IsDir() {
		return err
	}
	return b.dropPreImage(ctx, path)
}

// dropEntry takes a name, and all below it, out of the layer. What is below shows.
func (b *Backend) dropEntry(ctx context.Context, at link) error {
	if _, err := b.below(ctx, at.parent); err != nil {
		return err
	}
	if err := tree.RemoveAll(ctx, b.upper, at.parent.upper, at.name); err != nil {
		return err
	}
	switch n := at.child(); {
	case n == nil:
	case len(n.links) > 1: // its other names keep it
		b.detach(at)
	default:
		b.rebaseEntry(ctx, at, map[*node]bool{})
	}
	return nil
}
