package overlay

import (
	"context"
	"math"
	"path"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// A directory that was made in the layer joins the one that others make below at
// its place, and from then on is like a copy of it. That is found out anew after
// each mount, so the origin needs to be stored only when the directory moves.

// outdated is a generation that the overlay never has.
const outdated = math.MaxUint64

// join gives d the directory below its name for an origin, if d was made in the
// layer and no other shows that one.
func (b *Backend) join(ctx context.Context, d *node) error {
	if !d.typ.IsDir() || d.origin != nil || len(d.links) == 0 {
		return nil
	}
	at, generation := d.links[0], b.generation.Load()+1
	if d.generation == generation && at.parent.ttl == 0 {
		return nil
	}
	under, err := b.lookBelow(ctx, at)
	forget(b.lower, under.ID)
	free := false
	if under.Mode.IsDir() {
		free, err = b.isUnclaimed(ctx, at)
	}
	if err != nil {
		return err
	}
	if !free {
		d.generation = generation
		return nil
	}
	d.origin = &origin{Path: []byte(at.source()), Stamp: tree.StampOf(under), Merges: true}
	d.merges, d.source, d.joined = true, at.source(), true
	for _, child := range d.children {
		b.rejoin(ctx, child)
	}
	return nil
}

// isUnclaimed reports whether the directory below a name has either never been
// seen or has been removed. Otherwise it was renamed, and shows elsewhere.
func (b *Backend) isUnclaimed(ctx context.Context, at link) (bool, error) {
	if at.parent.upper == 0 || !at.parent.merges {
		return true, nil
	}
	whiteout, err := b.whiteoutAt(ctx, at.parent.source, at.name)
	if tree.IsAbsent(err) {
		return true, nil
	}
	return whiteout.Emptied, err
}

// rejoin looks below a node that may have come to lie over another directory.
func (b *Backend) rejoin(ctx context.Context, n *node) {
	if n.typ.IsDir() && !n.merges {
		n.generation = outdated
		_, _ = b.below(ctx, n) // the next call on n meets any error again
	}
}

// saveOrigin stores what a directory has joined, which its place is about to
// stop telling.
func (b *Backend) saveOrigin(ctx context.Context, d *node) error {
	if !d.joined {
		return nil
	}
	err := b.upper.SetXattr(ctx, d.upper, originXattr, encode(d.origin))
	d.joined = err != nil
	return err
}

// WouldJoin returns the entries below that show again if directories are made at a
// name and under it: those that others have added since it was removed. Their paths
// start with the name, and none lies within another.
//
// Deprecated: exported only for wiring. The history asks before it restores a directory.
func (b *Backend) WouldJoin(ctx context.Context, dir backends.ID, name string) (paths []string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d, err := b.directory(dir)
	if err != nil {
		return nil, err
	}
	at := link{d, name}
	under, err := b.lookBelow(ctx, at)
	defer forget(b.lower, under.ID)
	if !under.Mode.IsDir() {
		return nil, err
	}
	if free, err := b.isUnclaimed(ctx, at); !free {
		return nil, err
	}
	err = tree.Walker{Select: func(parent tree.Node, e backends.Entry) bool {
		whiteout, unread := b.whiteoutAt(ctx, path.Join(d.source, parent.Path), e.Name)
		if unread != nil {
			paths = append(paths, path.Join(parent.Path, e.Name))
		}
		return whiteout.Emptied
	}}.Walk(ctx, tree.Dir(b.lower, under.ID, name))
	return paths, err
}
