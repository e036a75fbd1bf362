package overlay

import (
	"context"
	"errors"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Discard empties the layer, so that the overlay shows the directory as it is.
func (b *Backend) Discard(ctx context.Context) error {
	b.pause()
	defer b.mu.Unlock()
	var changed []backends.Change
	for _, n := range b.byUpper {
		changed = append(changed, backends.Change{Op: backends.Modified, ID: n.id, IsDir: n.typ.IsDir()})
	}
	p, _ := b.plan(ctx) // a layer too damaged to list can still be dropped
	err := b.reset(context.WithoutCancel(ctx))
	for _, c := range changed {
		if n := b.byID[c.ID]; n != nil && n.upper == 0 {
			b.emit(c)
		}
	}
	if b.layer.top == 0 {
		b.announceDiscarded(p.Changes)
	}
	return err
}

// announceDiscarded names every path that a discard has changed, referenced or not.
func (b *Backend) announceDiscarded(changes []tree.Change) {
	ops := map[string]backends.ChangeOp{"added": backends.Removed, "modified": backends.Modified, "deleted": backends.Created}
	for _, c := range slices.Backward(changes) {
		b.emit(backends.Change{Op: ops[c.Kind()], Path: "/" + c.Path, IsDir: c.Old.Mode.IsDir() || c.New.Mode.IsDir()})
	}
}

// reset drops the whole layer in one rename, and deletes it afterwards.
func (b *Backend) reset(ctx context.Context) error {
	if b.layer.top == 0 {
		return nil
	}
	if err := tree.RemoveAll(ctx, b.upper, backends.Root, trashName); err != nil {
		return err
	}
	if err := b.upper.Rename(ctx, backends.Root, layerName, backends.Root, trashName, backends.RenameNoReplace); err != nil {
		return err
	}
	forget(b.upper, b.layer.top, b.layer.whiteouts, b.layer.work)
	b.layer = layer{}
	b.rebase(ctx, b.root, "", backends.Root, map[*node]bool{})
	b.emit(backends.Change{Op: backends.Unknown})
	return errors.Join(tree.RemoveAll(ctx, b.upper, backends.Root, trashName), b.upper.Sync(ctx, backends.All))
}

// rebase makes n the entry below at its path, and likewise the nodes under it,
// so that open files and working directories carry on. One that has no such
// entry is unlinked, and keeps its content until it is forgotten.
func (b *Backend) rebase(ctx context.Context, n *node, at string, lower backends.ID, done map[*node]bool) {
	done[n] = true
	b.setUpper(n, 0, nil)
	b.setLower(n, lower)
	n.merges, n.source, n.generation = n.typ.IsDir(), at, 0
	for name, child := range n.children {
		entry := link{n, name}
		// After an error the name is looked up anew, and the error met again.
		attr, _ := tree.Present(b.lower.Lookup(ctx, n.lower, name))
		if attr.Mode.Type() == child.typ && !done[child] {
			b.rebase(ctx, child, entry.source(), attr.ID, done)
			continue
		}
		b.lose(entry)
		if attr.ID != 0 {
			b.lower.Forget(attr.ID, 1)
			b.emit(backends.Change{Op: backends.Created, Dir: n.id, Name: name, IsDir: attr.Mode.IsDir()})
		}
	}
}
