package wholefile

import (
	"context"
	"errors"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// move is a rename that has been checked.
type move struct {
	source, target *node // target is nil if the name is free
	to             *node
	name           string
	mode           backends.RenameMode
}

// Rename implements [backends.Backend]. What the store has not seen yet, such as
// the temporary file of a save, is renamed here alone.
func (f *FS) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	plan := func() (move, error) { return f.planMove(dir, name, newDir, newName, mode) }
	err := f.change(ctx, func() error {
		m, err := plan()
		if err != nil || m.source == m.target {
			return err
		}
		if m.source.stored || mode == backends.RenameExchange {
			f.makeExplicit(m.source.parent)
			return errStoreFirst
		}
		if m.target != nil {
			if err := f.roomToRemove(); err != nil {
				return err
			}
			f.unlink(m.target)
		}
		f.apply(m)
		f.markDirty(m.source, dirtyWhole)
		return nil
	})
	if errors.Is(err, errStoreFirst) {
		return f.renameStored(ctx, plan)
	}
	return err
}

// planMove needs mu held.
func (f *FS) planMove(dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) (m move, err error) {
	m.name, m.mode = newName, mode
	from, source, err := f.existing(dir, name)
	if err != nil {
		return m, err
	}
	m.source = source
	m.to, m.target, err = f.child(newDir, newName)
	if err != nil {
		return m, err
	}
	r := tree.Rename{Mode: mode, Source: source.mode, SameNode: source == m.target, IntoSource: source.holds(m.to)}
	if m.target != nil {
		r.Target, r.OutOfTarget = m.target.mode, m.target.holds(from)
	}
	err = r.Check()
	switch {
	case err != nil || r.SameNode:
		return m, err
	case r.Replaces():
		err = f.removable(m.target, source.mode)
	case m.target != nil:
		err = f.checkTree(m.target, source.path())
	}
	if err != nil {
		return m, err
	}
	return m, f.checkTree(source, m.to.join(newName))
}

// checkTree asks the driver about a node's new path, and about those below it
// that the store will hear of only later. mu is held.
func (f *FS) checkTree(n *node, path string) error {
	if err := f.check(path, n.mode); err != nil || n.stored {
		return err
	}
	for name, child := range n.entries {
		if err := f.checkTree(child, tree.Join(path, name)); err != nil {
			return err
		}
	}
	return nil
}

// apply moves the nodes. A target that is replaced has been detached. mu is held.
func (f *FS) apply(m move) {
	from, name := m.source.parent, m.source.name
	delete(from.entries, name)
	if m.mode == backends.RenameExchange {
		m.target.attach(from, name)
		m.target.ctime = now()
	}
	m.source.attach(m.to, m.name)
	m.source.ctime = now()
	from.touch()
	m.to.touch()
}

func (f *FS) renameStored(ctx context.Context, plan func() (move, error)) error {
	if err := f.enter(ctx, allShares); err != nil {
		return err
	}
	defer f.leave(allShares)
	if err := f.flush(ctx, true); err != nil {
		return err
	}
	var m move
	var c Change
	var preserved bool
	err := f.exclusive(ctx, func() (err error) {
		m, err = plan()
		if err != nil || m.source == m.target {
			return err
		}
		if !m.source.stored {
			return m.source.err
		}
		c = Change{Op: Rename, From: m.source.path(), Entry: Entry{Path: m.to.join(m.name), Mode: m.source.mode.Type(), Size: m.source.treeSize()}}
		switch {
		case m.mode == backends.RenameExchange:
			c.Op = Exchange
		case m.target == nil:
		case f.wanted(m.target) && !preserved:
			preserved = true
			return need(func(ctx context.Context) error { return f.preserve(ctx, m.target) })
		default:
			c.Base = m.target.base
		}
		return nil
	})
	if err != nil || m.source == m.target {
		return err
	}
	send := f.sendOver
	if m.mode != backends.RenameReplace {
		send = f.sendOne
	}
	result := f.commitNow(ctx, c, send, func(r Result) {
		if m.target != nil && m.mode != backends.RenameExchange {
			f.detach(m.target)
		}
		f.apply(m)
		f.rebase(m.source, r.Version)
	})
	if errors.Is(result.Err, backends.ErrChanged) {
		return syscall.EEXIST
	}
	return result.Err
}
