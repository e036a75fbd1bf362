package overlay

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// enter comes before names that are to change are looked up, since a snapshot changes
// what is found.
func (b *Backend) enter(ctx context.Context, dir backends.ID) error {
	d, err := b.directory(dir)
	if err != nil {
		return err
	}
	return b.ensureSnapshot(ctx, d)
}

// vacant returns a name that is free, in a directory that has an upper side.
func (b *Backend) vacant(ctx context.Context, dir backends.ID, name string) (link, error) {
	if err := b.enter(ctx, dir); err != nil {
		return link{}, err
	}
	at, n, _, err := b.entry(ctx, dir, name)
	b.put(n)
	if n != nil {
		return at, syscall.EEXIST
	}
	if err != nil {
		return at, err
	}
	if err := b.copyUp(ctx, at.parent, holding); err != nil {
		return at, err
	}
	b.keepPreImage(ctx, at) // of a file that was deleted, as some editors save
	return at, nil
}

// Create implements [backends.Backend].
func (b *Backend) Create(ctx context.Context, dir backends.ID, name string, spec backends.Node) (backends.Attr, error) {
	if err := tree.CheckNode(spec); err != nil {
		return backends.Attr{}, err
	}
	ctx = b.admit(ctx)
	defer b.mu.Unlock()
	at, err := b.vacant(ctx, dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	var attr backends.Attr
	if spec.Content == nil || !spec.Mode.IsFile() {
		attr, err = b.upper.Create(ctx, at.parent.upper, name, spec)
	} else {
		attr, err = b.createAside(ctx, at, spec)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	n := b.newNode(attr.Mode.Type())
	n.refs = 1
	b.setUpper(n, attr.ID, nil)
	b.attach(n, at)
	_, _ = b.below(ctx, n) // to hear of what it joins; the next call on n meets any error again
	return b.show(n, attr), nil
}

// createAside lets other calls run while a new file's content arrives.
func (b *Backend) createAside(ctx context.Context, at link, spec backends.Node) (attr backends.Attr, err error) {
	work, name := b.layer.work, b.workFile()
	b.unlocked(func() { attr, err = b.upper.Create(ctx, work, name, spec) })
	if err != nil {
		return attr, err
	}
	id := attr.ID
	_, err = b.vacant(ctx, at.parent.id, at.name)
	if err == nil {
		err = b.upper.Rename(ctx, work, name, at.parent.upper, at.name, backends.RenameNoReplace)
	}
	if err == nil {
		attr, err = b.upper.Stat(ctx, id)
	}
	if err != nil {
		b.upper.Forget(id, 1)
		return attr, errors.Join(err, tree.RemoveAll(ctx, b.upper, work, name))
	}
	return attr, nil
}

// Link implements [backends.Backend].
func (b *Backend) Link(caller context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	ctx := b.admit(caller)
	defer b.mu.Unlock()
	n, err := b.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	if n.typ.IsDir() {
		return backends.Attr{}, syscall.EPERM
	}
	if err := b.copyUp(caller, n, yielding); err != nil {
		return backends.Attr{}, err
	}
	at, err := b.vacant(ctx, dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := b.upper.Link(ctx, n.upper, at.parent.upper, name)
	if err != nil {
		return backends.Attr{}, err
	}
	b.upper.Forget(attr.ID, 1)
	b.attach(n, at)
	n.refs++
	return b.show(n, attr), nil
}

// Unlink implements [backends.Backend].
func (b *Backend) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return b.remove(ctx, dir, name, backends.TypeFile)
}

// Rmdir implements [backends.Backend].
func (b *Backend) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return b.remove(ctx, dir, name, backends.TypeDir)
}

func (b *Backend) remove(ctx context.Context, dir backends.ID, name string, as backends.Mode) error {
	ctx = b.admit(ctx)
	defer b.mu.Unlock()
	if err := b.enter(ctx, dir); err != nil {
		return err
	}
	at, n, attr, err := b.entry(ctx, dir, name)
	if n == nil {
		return orNotFound(err)
	}
	defer b.put(n)
	if err := b.removable(ctx, n, as); err != nil {
		return err
	}
	if n.upper != 0 {
		err = b.removeCopy(ctx, n, at, attr)
	} else {
		err = b.hide(ctx, at, attr)
	}
	if err == nil {
		b.detach(at)
	}
	return err
}

func (b *Backend) removeCopy(ctx context.Context, n *node, at link, attr backends.Attr) error {
	if err := b.vacate(ctx, n, at, false); err != nil {
		return err
	}
	return tree.Node{Attr: attr, Backend: b.upper, Path: at.name, Parent: at.parent.upper}.Remove(ctx)
}

// hide removes an entry that is only below.
func (b *Backend) hide(ctx context.Context, at link, attr backends.Attr) error {
	if err := b.copyUp(ctx, at.parent, holding); err != nil {
		return err
	}
	if _, err := b.upper.SetAttr(ctx, at.parent.upper, backends.Update{Mtime: new(time.Now())}); err != nil {
		return err
	}
	return b.addWhiteout(ctx, removal(at, attr))
}

func orNotFound(err error) error {
	if err == nil {
		return syscall.ENOENT
	}
	return err
}

// removable tells whether n may give way to a call meant for the given type.
func (b *Backend) removable(ctx context.Context, n *node, as backends.Mode) error {
	if err := tree.CheckReplace(as, n.typ); err != nil || !n.merges {
		return err
	}
	entries, err := b.merged(ctx, n)
	if len(entries) > 0 {
		return syscall.ENOTEMPTY
	}
	return err
}
