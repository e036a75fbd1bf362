package overlay

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Rename implements [backends.Backend].
func (b *Backend) Rename(caller context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	ctx := b.admit(caller)
	defer b.mu.Unlock()
	for _, id := range []backends.ID{dir, newDir} {
		if err := b.enter(ctx, id); err != nil {
			return err
		}
	}
	// A file may be large, so it is copied before anything must stand still.
	if _, n, _, _ := b.entry(ctx, dir, name); n != nil {
		var err error
		if n.typ.IsFile() {
			err = b.copyUp(caller, n, yielding)
		}
		b.put(n)
		if err != nil {
			return err
		}
	}
	from, source, _, err := b.entry(ctx, dir, name)
	if source == nil {
		return orNotFound(err)
	}
	defer b.put(source)
	to, target, old, err := b.entry(ctx, newDir, newName)
	if err != nil {
		return err
	}
	defer b.put(target)
	r := rename{from, to, source, target, mode}
	if err := b.checkRename(ctx, r); err != nil || source == target {
		return err
	}
	if err := b.prepareRename(ctx, r); err != nil {
		return err
	}
	if err := b.upper.Rename(ctx, from.parent.upper, name, to.parent.upper, newName, mode); err != nil {
		return err
	}
	if target != nil && target.upper == 0 {
		// With a whiteout any sooner, a crash could leave the name empty. Without
		// one, Apply only takes the entry for one that has changed.
		_ = b.addWhiteout(ctx, removal(to, old))
	}
	b.detach(from)
	b.attach(source, to)
	if mode == backends.RenameExchange {
		b.attach(target, from)
		b.rejoin(ctx, target)
	}
	b.rejoin(ctx, source)
	return nil
}

// rename is one call of Rename. The target is nil if the new name is free.
type rename struct {
	from, to       link
	source, target *node
	mode           backends.RenameMode
}

// holds reports whether the directory d is n or lies below it.
func (n *node) holds(d *node) bool {
	for d != n && len(d.links) > 0 {
		d = d.links[0].parent
	}
	return d == n
}

func (b *Backend) checkRename(ctx context.Context, r rename) error {
	legal := tree.Rename{Mode: r.mode, Source: r.source.typ, SameNode: r.source == r.target, IntoSource: r.source.holds(r.to.parent)}
	if r.target != nil {
		legal.Target, legal.OutOfTarget = r.target.typ, r.target.holds(r.from.parent)
	}
	if err := legal.Check(); err != nil || !legal.Replaces() {
		return err
	}
	return b.removable(ctx, r.target, r.source.typ)
}

// prepareRename takes the steps that change nothing that can be seen.
func (b *Backend) prepareRename(ctx context.Context, r rename) error {
	moving := []*node{r.source, r.to.parent}
	if r.mode == backends.RenameExchange {
		moving = append(moving, r.target)
	}
	for _, n := range moving {
		if err := b.copyUp(ctx, n, holding); err != nil {
			return err
		}
	}
	b.keepPreImage(ctx, r.to)
	if r.target != nil && r.target.upper != 0 {
		if err := b.vacate(ctx, r.target, r.to, r.mode == backends.RenameExchange); err != nil {
			return err
		}
	}
	return b.vacate(ctx, r.source, r.from, true)
}
