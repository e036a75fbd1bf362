package history

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// move is one call of Rename.
type move struct {
	rec            *recorder
	step           *step
	from, to       string
	source, target *departure
	// flags has Crossing if the node goes to another route.
	flags journal.Flags
	call  func() error
}

func (r *recorder) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) (err error) {
	lock, err := r.locks.Lock(ctx, func() (tree.Scope, error) {
		return tree.Scope{Paths: []string{r.pathOf(dir, name), r.pathOf(newDir, newName)}, Subtrees: true}, nil
	})
	if err != nil {
		return err
	}
	defer lock.Unlock()
	m := move{rec: r, from: lock.Paths[0], to: lock.Paths[1]}
	m.call = func() error { return r.inner.Rename(ctx, dir, name, newDir, newName, mode) }
	var lost, gained []string
	parent, newParent := r.watchDir(ctx, dir, m.from), r.watchDir(ctx, newDir, m.to)
	defer func() {
		parent.finishDir(ctx, err, lost...)
		newParent.finishDir(ctx, err, gained...)
	}()
	if r.excluded(m.from) && r.excluded(m.to) {
		return m.call()
	}
	source, err := r.inner.Lookup(ctx, dir, name)
	if err != nil {
		return r.unseen(ctx, m.to, r.unseen(ctx, m.from, m.call()))
	}
	defer r.inner.Forget(source.ID, 1)
	target, err := r.inner.Lookup(ctx, newDir, newName)
	if err == nil {
		defer r.inner.Forget(target.ID, 1)
		if target.ID == source.ID || mode == backends.RenameNoReplace {
			return m.call()
		}
	} else {
		gained = []string{m.to}
	}
	m.step = r.stepFor(ctx, 0)
	defer r.writeAhead(m.step)
	m.source = r.departure(ctx, m.step, m.from, r.located(source))
	if gained == nil {
		m.target = r.departure(ctx, m.step, m.to, r.located(target))
	}
	if r.routeAt(m.to, source.Mode.IsDir()) != m.source.node.route {
		m.flags = journal.Crossing
	}
	if mode == backends.RenameExchange {
		return m.follow(ctx, journal.Exchange)
	}
	lost = []string{m.from}
	if m.dissolves() {
		return m.dissolve(ctx)
	}
	return m.follow(ctx, journal.Move)
}

// dissolves reports whether the rename is recorded as a removal and an arrival. That
// makes an editor's save one change to one path. And it keeps the past from leading
// into excluded paths, and a pin's from leading to a route where it could be lost.
func (m *move) dissolves() bool {
	r, n := m.rec, m.source.node
	r.mu.Lock()
	leavesPin := m.flags != 0 && r.isPinned(n)
	r.mu.Unlock()
	return !n.Mode.IsDir() && (leavesPin || m.source.isOwn() || r.excluded(m.from) || r.excluded(m.to))
}

// commits returns what must not commit between the rename and its record. One
// between routes waits for commits itself.
func (m *move) commits() *commits {
	if m.flags != 0 {
		return nil
	}
	return m.source.node.route.commits
}

// follow records the rename as such, which copies nothing.
func (m *move) follow(ctx context.Context, op journal.Op) (err error) {
	r, source := m.rec, m.source
	source.watch.touch(ctx)
	defer source.watch.finish(ctx, effect{})
	if op == journal.Exchange && m.target != nil {
		m.target.watch.touch(ctx)
		defer m.target.watch.finish(ctx, effect{})
	} else {
		defer func() { m.target.unwatch(ctx, err == nil) }()
		if err := m.target.begin(ctx, journal.Change{Op: journal.Remove, Flags: m.flags}); err != nil {
			return err
		}
	}
	m.commits().enter()
	defer m.commits().leave()
	err = m.call()
	m.target.finish(err == nil)
	if err != nil {
		return err
	}
	arrived := r.located(source.node.Attr)
	r.mu.Lock()
	c := r.describe(m.step, op, m.from, source.node)
	c.Dest, c.Flags = m.to, c.Flags|m.flags
	if !r.noteRoute(m.step, arrived.place) {
		c.Flags |= journal.Volatile
	}
	if arrived.route.shared {
		c.Flags |= journal.Stamped
	}
	r.add(m.step, &c)
	delete(r.records, arrived.ID)
	if m.target != nil {
		delete(r.records, m.target.node.ID)
	}
	r.mu.Unlock()
	if source.watch == nil {
		w := m.watchArrival(ctx, arrived)
		w.touch(ctx)
		w.release(false)
	}
	return nil
}

// watchArrival begins a track for a node that had none where it came from.
func (m *move) watchArrival(ctx context.Context, n *node) *watch {
	attr, err := m.rec.inner.Stat(ctx, n.ID)
	if err != nil {
		return nil
	}
	n.Attr = attr
	return m.rec.watch(ctx, m.to, attr, n.route)
}

func (m *move) dissolve(ctx context.Context) (err error) {
	r, source, target := m.rec, m.source, m.target
	isNew := source.isOwn() || !source.isShared()
	defer func() { target.unwatch(ctx, err == nil) }()
	err = source.begin(ctx, journal.Change{Op: journal.Remove, Flags: m.flags, Dest: m.to})
	if err == nil {
		err = target.begin(ctx, journal.Change{Op: journal.Replace, Flags: m.flags})
		if err != nil {
			source.finish(false)
		}
	}
	if err != nil {
		source.watch.release(false)
		return err
	}
	m.commits().enter()
	defer m.commits().leave()
	err = m.call()
	source.finish(err == nil)
	target.finish(err == nil)
	if err != nil {
		source.watch.release(false)
		return err
	}
	arrived, w := r.located(source.node.Attr), source.watch
	if w == nil || m.flags != 0 || r.excluded(m.to) {
		w.release(true)
		w = m.watchArrival(ctx, arrived)
	}
	var seq uint64
	vacant := target == nil
	if vacant {
		seq = r.arrive(m.step, m.to, arrived, w, m.flags)
	}
	r.mu.Lock()
	r.noteRoute(m.step, arrived.place)
	if target != nil {
		seq = target.change.Seq
		w.continueIn(seq)
		if old := target.own; old != nil && old.seq == seq {
			vacant, old.vacant = old.vacant, false
		}
	}
	if w != nil {
		w.path = m.to
	}
	r.mu.Unlock()
	w.finish(ctx, effect{rewrites: isGitIndex(m.from) != isGitIndex(m.to)})
	if !isNew {
		seq = 0
	}
	r.noteMade(m.step, m.to, arrived, seq, vacant)
	return nil
}
