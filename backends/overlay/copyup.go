package overlay

import (
	"context"
	"errors"
	"strconv"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// copyMode says how a file is copied up.
type copyMode uint8

const (
	holding  copyMode = iota // with mu held throughout
	yielding                 // letting other calls run meanwhile
	emptying                 // without its content
)

// workFile returns a fresh name in the work directory.
func (b *Backend) workFile() string {
	b.lastWork++
	return strconv.FormatUint(b.lastWork, 10)
}

// copyUp prepares n for a change.
func (b *Backend) copyUp(caller context.Context, n *node, how copyMode) error {
	if err := b.ensureSnapshot(context.WithoutCancel(caller), n); err != nil {
		return err
	}
	return b.copyNode(caller, n, how)
}

// copyNode gives n an upper side. The copy is made aside, so that a crash never
// shows part of it. It stops with its caller, up to the point of being whole.
func (b *Backend) copyNode(caller context.Context, n *node, how copyMode) error {
	for n.copying && how == yielding {
		b.turn.Wait()
	}
	if n.upper != 0 {
		return nil
	}
	ctx := context.WithoutCancel(caller)
	if err := b.ensureLayer(ctx); err != nil {
		return err
	}
	original, err := b.lower.Stat(ctx, n.lower)
	if err != nil {
		return err
	}
	if how != holding && n.typ.IsFile() && len(n.links) > 0 {
		b.keepPreImage(ctx, n.links[0])
	}
	from, lower, work, name := b.lower, n.lower, b.layer.work, b.workFile()
	if how == emptying {
		from = emptied{from}
	}
	var copied backends.Attr
	duplicate := func() { copied, err = tree.Copy(caller, from, lower, b.upper, work, name) }
	if how == yielding && n.typ.IsFile() {
		n.copying = true
		b.unlocked(duplicate)
		n.copying = false
		b.turn.Broadcast()
	} else {
		duplicate()
	}
	if err != nil {
		return err
	}
	if n.upper == 0 {
		err = b.publish(ctx, n, original, copied.ID, name)
	}
	if n.upper != copied.ID {
		b.upper.Forget(copied.ID, 1)
		return errors.Join(err, tree.RemoveAll(ctx, b.upper, work, name))
	}
	if now, err := b.upper.Stat(ctx, n.upper); err == nil && how != emptying {
		n.copied.lower, n.copied.upper = original.Version, now.Version
	}
	return err
}

// publish puts the copy that has a name in the work directory in n's place.
func (b *Backend) publish(ctx context.Context, n *node, original backends.Attr, copied backends.ID, name string) error {
	o := &origin{Stamp: tree.StampOf(original), Merges: n.typ.IsDir()}
	if original.Nlink == 1 || n.typ.IsDir() { // else its other names keep the number
		o.Ino = original.Ino
	}
	if b.unlinked(n) {
		o.Merges = false
		if err := tree.RemoveAll(ctx, b.upper, b.layer.work, name); err != nil {
			return err
		}
		b.setUpper(n, copied, o)
		return nil
	}
	dir, newName := b.layer.top, treeName
	if n != b.root {
		at := n.links[0]
		if err := b.copyNode(ctx, at.parent, holding); err != nil {
			return err
		}
		dir, newName, o.Path = at.parent.upper, at.name, []byte(at.source())
	}
	parent, err := b.upper.Stat(ctx, dir)
	if err != nil {
		return err
	}
	if err := b.upper.SetXattr(ctx, copied, originXattr, encode(o)); err != nil {
		return err
	}
	if err := b.upper.Rename(ctx, b.layer.work, name, dir, newName, backends.RenameNoReplace); err != nil {
		return err
	}
	b.setUpper(n, copied, o)
	_, err = b.upper.SetAttr(ctx, dir, backends.Update{Mtime: &parent.Mtime})
	return err
}

// vacate prepares a name for the going of its upper node: nothing below may
// show through, and what the node was copied from must stay on record.
func (b *Backend) vacate(ctx context.Context, n *node, at link, moves bool) error {
	if err := b.saveOrigin(ctx, n); err != nil {
		return err
	}
	if o := n.origin; o != nil {
		if err := b.addWhiteout(ctx, origin{Path: o.Path, Stamp: o.Stamp, Emptied: o.Merges && !moves}); err != nil {
			return err
		}
	}
	under, err := b.lookBelow(ctx, at)
	forget(b.lower, under.ID)
	if under.ID == 0 {
		return err
	}
	// If it has no record yet, it came after the upper node, and was never seen.
	return b.addWhiteout(ctx, origin{Path: []byte(at.source())})
}

// removal returns the whiteout for removing the entry below a name.
func removal(at link, was backends.Attr) origin {
	return origin{Path: []byte(at.source()), Stamp: tree.StampOf(was), Emptied: was.Mode.IsDir()}
}

// lookBelow references the entry below a name, hidden or not, if there is one.
func (b *Backend) lookBelow(ctx context.Context, at link) (backends.Attr, error) {
	dir, err := b.below(ctx, at.parent)
	if dir == 0 || tree.IsTemp(at.name) || b.frozen(at) {
		return backends.Attr{}, err
	}
	attr, err := b.lower.Lookup(ctx, dir, at.name)
	if errors.Is(err, syscall.ENOENT) {
		return backends.Attr{}, nil
	}
	return attr, err
}
