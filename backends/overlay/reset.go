package overlay

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/deepmount/deepmount/backends"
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
	for _, s := range p.steps {
		if dir, name := path.Split(s.Path); s.New == 0 && b.layer.top == 0 {
			if d := b.known(dir); d != nil && d.typ.IsDir() && d.children[name] == nil {
				b.emit(backends.Change{Op: backends.Created, Dir: d.id, Name: name, IsDir: s.Old.IsDir()})
			}
		}
	}
	return err
}

// known returns the node at a path, if it is referenced or lies above one that is.
func (b *Backend) known(at string) *node {
	n := b.root
	for name := range strings.SplitSeq(at, "/") {
		if n != nil && name != "" {
			n = n.children[name]
		}
	}
	return n
}

// reset drops the whole layer in one rename, and deletes it afterwards.
func (b *Backend) reset(ctx context.Context) error {
	if b.layer.top == 0 {
		return nil
	}
	if err := removeAll(ctx, b.upper, backends.Root, trashName); err != nil {
		return err
	}
	if err := b.upper.Rename(ctx, backends.Root, layerName, backends.Root, trashName, backends.RenameNoReplace); err != nil {
		return err
	}
	forget(b.upper, b.layer.top, b.layer.hidden, b.layer.work)
	b.layer = layer{}
	b.ground(ctx, b.root, "", backends.Root, map[*node]bool{})
	b.emit(backends.Change{Op: backends.Unknown})
	return errors.Join(removeAll(ctx, b.upper, backends.Root, trashName), b.upper.Sync(ctx, backends.All))
}

// ground makes n the entry below at its path, and likewise the nodes under it,
// so that open files and working directories carry on. One that has no such
// entry is unlinked, and keeps its content until it is forgotten.
func (b *Backend) ground(ctx context.Context, n *node, at string, lower backends.ID, done map[*node]bool) {
	done[n] = true
	b.setUpper(n, 0, nil)
	b.setLower(n, lower)
	n.merges, n.source, n.shape = n.typ.IsDir(), at, 0
	for name, child := range n.children {
		entry := link{n, name}
		// After an error the name is looked up anew, and the error met again.
		attr, _ := present(b.lower.Lookup(ctx, n.lower, name))
		if attr.Mode.Type() == child.typ && !done[child] {
			b.ground(ctx, child, entry.source(), attr.ID, done)
			continue
		}
		if b.lose(entry); attr.ID != 0 {
			b.lower.Forget(attr.ID, 1)
			b.emit(backends.Change{Op: backends.Created, Dir: n.id, Name: name, IsDir: attr.Mode.IsDir()})
		}
	}
}
