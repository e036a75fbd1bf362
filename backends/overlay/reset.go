package overlay

import (
	"context"
	"errors"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Discard empties the layer, so that the overlay shows the directory as it is.
func (b *Backend) Discard(ctx context.Context) error {
	b.pause()
	defer b.mu.Unlock()
	p, unlisted := b.plan(ctx, reverting)
	if unlisted != nil { // a layer too damaged to list can still be dropped
		defer b.emit(backends.Change{Op: backends.Unknown})
	}
	var copies []*node
	for _, n := range b.byUpper {
		copies = append(copies, n)
	}
	err := b.reset(context.WithoutCancel(ctx))
	for _, n := range copies {
		if b.byID[n.id] == n && n.upper == 0 {
			b.emit(backends.Change{Op: backends.Modified, ID: n.id, IsDir: n.typ.IsDir()})
		}
	}
	if b.layer.top == 0 {
		b.announce(reversed(p.Changes))
	}
	return err
}

// announce names every path at which the overlay has changed by itself, referenced or not.
func (b *Backend) announce(changes []tree.Change) {
	ops := map[string]backends.ChangeOp{"added": backends.Created, "modified": backends.Modified, "deleted": backends.Removed}
	for _, c := range changes {
		news := backends.Change{Op: ops[c.Kind()], Path: "/" + c.Path, IsDir: c.Old.Mode.IsDir() || c.New.Mode.IsDir()}
		if n := b.known(c.Path); n != nil && news.Op == backends.Modified {
			news.ID, news.Path = n.id, ""
		}
		b.emit(news)
	}
}

func modified(path string) tree.Change {
	file := backends.Attr{Mode: backends.TypeFile}
	return tree.Change{Path: path, Old: file, New: file}
}

// known returns the node at a path, if there is one, and looks nothing up.
func (b *Backend) known(path string) *node {
	if path == "" {
		return b.root
	}
	dir, name := tree.Split(path)
	if d := b.known(dir); d != nil {
		return d.children[name]
	}
	return nil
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
	for _, r := range b.repositories {
		forget(b.lower, r.watched...)
	}
	clear(b.repositories)
	clear(b.snapshotted)
	b.rebase(ctx, b.root, "", backends.Root, map[*node]bool{})
	b.emit(backends.Change{Op: backends.Unknown, Renewed: true})
	return errors.Join(tree.RemoveAll(ctx, b.upper, backends.Root, trashName), b.upper.Sync(ctx, backends.All))
}

// rebase makes n the entry below at its path, and likewise the nodes under it,
// so that open files and working directories carry on. One that has no such
// entry is unlinked, and keeps its content until it is forgotten.
func (b *Backend) rebase(ctx context.Context, n *node, at string, lower backends.ID, done map[*node]bool) {
	done[n] = true
	b.setUpper(n, 0, nil)
	b.setLower(n, lower)
	n.merges, n.source, n.generation, n.plain = n.typ.IsDir(), at, 0, false
	for name := range n.children {
		b.rebaseEntry(ctx, link{n, name}, done)
	}
}

func (b *Backend) rebaseEntry(ctx context.Context, at link, done map[*node]bool) {
	// After an error the name is looked up anew, and the error met again.
	attr, _ := tree.Present(b.lower.Lookup(ctx, at.parent.lower, at.name))
	if child := at.child(); attr.Mode.Type() == child.typ && !done[child] {
		b.rebase(ctx, child, at.source(), attr.ID, done)
		return
	}
	b.lose(at)
	if attr.ID != 0 {
		b.lower.Forget(attr.ID, 1)
		b.emit(backends.Change{Op: backends.Created, Dir: at.parent.id, Name: at.name, IsDir: attr.Mode.IsDir()})
	}
}
