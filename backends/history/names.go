package history

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// pathOf returns the path of an entry.
func (c *core) pathOf(dir backends.ID, name string) string {
	if paths := c.locator.Locate(dir).Paths; len(paths) > 0 {
		return tree.Join(paths[0], name)
	}
	return "/" + name // the call is going to fail
}

// lockEntry keeps the records of an entry, and of a node if one is given, in the order of their calls.
func (r *recorder) lockEntry(ctx context.Context, id, dir backends.ID, name string) (*tree.PathLock, error) {
	return r.locks.Lock(ctx, func() (tree.Scope, error) { return tree.Scope{Paths: []string{r.pathOf(dir, name)}, Node: id}, nil })
}

func (c *core) lockPath(ctx context.Context, path string) (*tree.PathLock, error) {
	return c.locks.Lock(ctx, func() (tree.Scope, error) { return tree.Scope{Paths: []string{path}}, nil })
}

func (r *recorder) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	content, release, err := tree.Receive(ctx, r.inner, dir, name, n.Content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	n.Content = content
	lock, err := r.lockEntry(ctx, 0, dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	defer lock.Unlock()
	attr, err := r.inner.Create(ctx, dir, name, n)
	if err == nil {
		r.arrive(r.stepFor(ctx, 0), lock.Paths[0], r.located(attr), true)
	}
	return attr, err
}

func (r *recorder) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	lock, err := r.lockEntry(ctx, id, dir, name)
	if err != nil {
		return backends.Attr{}, err
	}
	defer lock.Unlock()
	attr, err := r.inner.Link(ctx, id, dir, name)
	if err == nil {
		r.arrive(r.stepFor(ctx, 0), lock.Paths[0], r.located(attr), false)
	}
	return attr, err
}

// arrive records that a free path now leads to a node, which is new if it has no other past.
func (r *recorder) arrive(s *step, path string, n *node, isNew bool) {
	if r.excluded(path) {
		r.noteUnrecorded(s, n.place)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.describe(s, journal.Create, path, n)
	r.add(s, &c)
	if !n.place.Info.Persistent {
		r.settlePath(path)
	}
	if isNew {
		r.remember(n.ID, &openRecord{step: s, seq: c.Seq, made: path, vacant: true})
	} else if t := r.recordOf(s, n.ID); t == nil || t.made == "" {
		delete(r.records, n.ID) // its next record must say that it is shared
	} else if t.made == path {
		t.vacant = false // the record of its making now speaks of another name
	}
}

func (r *recorder) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return r.remove(ctx, dir, name, false, r.inner.Unlink)
}

func (r *recorder) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return r.remove(ctx, dir, name, true, r.inner.Rmdir)
}

func (r *recorder) remove(ctx context.Context, dir backends.ID, name string, isDir bool, call func(context.Context, backends.ID, string) error) error {
	lock, err := r.lockEntry(ctx, 0, dir, name)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	if r.excluded(lock.Paths[0]) {
		return call(ctx, dir, name)
	}
	attr, err := r.inner.Lookup(ctx, dir, name)
	if err != nil {
		// A damaged entry may not be readable and still be removable.
		return r.unseen(ctx, lock.Paths[0], call(ctx, dir, name))
	}
	defer r.inner.Forget(attr.ID, 1)
	if attr.Mode.IsDir() != isDir {
		return call(ctx, dir, name)
	}
	d := r.depart(ctx, r.stepFor(ctx, 0), journal.Remove, lock.Paths[0], r.located(attr))
	err = call(ctx, dir, name)
	d.finish(err == nil)
	return err
}

// unseen records a change of which nothing could be saved, if it happened.
func (r *recorder) unseen(ctx context.Context, path string, err error) error {
	if err == nil {
		s := r.stepFor(ctx, 0)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.add(s, &journal.Change{Op: journal.Remove, Path: path, Mode: backends.TypeFile, Loss: journal.LossUnreadable})
	}
	return err
}

// departure is a node losing a name, between its record and its end. It may be zero.
type departure struct {
	rec  *recorder
	step *step
	op   journal.Op
	path string
	node *node
	// Either the node has been saved under seq, or it is the step's own, or it is
	// a directory. That is recorded only once it has gone, since the record says
	// that it was empty, and there is nothing to save.
	seq uint64
	own *openRecord
}

// depart records that a node is about to lose a name.
func (r *recorder) depart(ctx context.Context, s *step, op journal.Op, path string, n *node) departure {
	if r.excluded(path) || n.place.Info.ReadOnly {
		return departure{}
	}
	d := departure{rec: r, step: s, op: op, path: path, node: n}
	r.mu.Lock()
	if t := r.recordOf(s, n.ID); t != nil && t.made != "" {
		d.own = t
		r.mu.Unlock()
		return d
	}
	delete(r.records, n.ID)
	if n.Mode.IsDir() {
		r.mu.Unlock()
		return d
	}
	c := r.describe(s, op, path, n)
	r.add(s, &c)
	r.mu.Unlock()
	d.seq = c.Seq
	r.save(context.WithoutCancel(ctx), &openRecord{step: s, seq: c.Seq, keep: c.Keep}, path, n, truncation(0))
	return d
}

// finish drops from the record what a step has both made and removed.
func (d departure) finish(happened bool) {
	r := d.rec
	switch {
	case r == nil:
	case d.own == nil && d.node.Mode.IsDir():
		if happened {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.add(d.step, new(r.describe(d.step, d.op, d.path, d.node)))
		}
	case d.own == nil && !happened:
		r.journal.Cancel(d.seq)
	case d.own != nil && happened:
		r.mu.Lock()
		defer r.mu.Unlock()
		// A checkpoint may have come in between, and needs the record of the making.
		atBirthplace := d.own.made == d.path && r.records[d.node.ID] == d.own
		if d.node.Nlink <= 1 || d.node.Mode.IsDir() {
			delete(r.records, d.node.ID)
		}
		switch {
		case atBirthplace && d.op == journal.Replace:
		case atBirthplace && d.own.vacant:
			d.own.vacant = false
			r.journal.Cancel(d.own.seq)
		default:
			c := r.describe(d.step, d.op, d.path, d.node)
			c.Flags, c.Size, c.Keep = c.Flags&^journal.Shared|journal.Transient, 0, 0
			r.add(d.step, &c)
		}
	}
}

func (r *recorder) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	lock, err := r.locks.Lock(ctx, func() (tree.Scope, error) {
		return tree.Scope{Paths: []string{r.pathOf(dir, name), r.pathOf(newDir, newName)}, Subtrees: true}, nil
	})
	if err != nil {
		return err
	}
	defer lock.Unlock()
	m := move{rec: r, from: lock.Paths[0], to: lock.Paths[1]}
	m.call = func() error { return r.inner.Rename(ctx, dir, name, newDir, newName, mode) }
	if r.excluded(m.from) && r.excluded(m.to) {
		return m.call()
	}
	source, err := r.inner.Lookup(ctx, dir, name)
	if err != nil {
		return r.unseen(ctx, m.to, r.unseen(ctx, m.from, m.call()))
	}
	defer r.inner.Forget(source.ID, 1)
	if target, err := r.inner.Lookup(ctx, newDir, newName); err == nil {
		defer r.inner.Forget(target.ID, 1)
		if target.ID == source.ID || mode == backends.RenameNoReplace {
			return m.call()
		}
		m.target = r.located(target)
	}
	m.source, m.step = r.located(source), r.stepFor(ctx, 0)
	r.mu.Lock()
	t := r.recordOf(m.step, source.ID)
	m.own = t != nil && t.made != ""
	r.mu.Unlock()
	switch {
	case mode == backends.RenameExchange:
		return m.follow(journal.Exchange, departure{})
	case !source.Mode.IsDir() && (m.own || r.excluded(m.from) || r.excluded(m.to)):
		return m.dissolve(ctx)
	case m.target != nil:
		return m.follow(journal.Move, r.depart(ctx, m.step, journal.Remove, m.to, m.target))
	}
	return m.follow(journal.Move, departure{})
}

// move is one call of Rename.
type move struct {
	rec            *recorder
	step           *step
	from, to       string
	source, target *node
	own            bool // the step made the source
	call           func() error
}

// follow records the rename as such, which copies nothing.
func (m *move) follow(op journal.Op, covered departure) error {
	err := m.call()
	covered.finish(err == nil)
	if err != nil {
		return err
	}
	r := m.rec
	now := r.locator.Locate(m.source.ID)
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.describe(m.step, op, m.from, m.source)
	c.Dest = m.to
	if !r.noteRoute(m.step, now) {
		c.Flags |= journal.Volatile
	}
	r.add(m.step, &c)
	delete(r.records, m.source.ID)
	delete(r.settled, m.to)
	if m.target != nil {
		delete(r.records, m.target.ID)
		delete(r.settled, m.from)
	}
	return nil
}

// dissolve records the rename as a removal and an arrival. That makes an
// editor's save one change to one path, and never leads into excluded paths.
func (m *move) dissolve(ctx context.Context) error {
	r := m.rec
	left := r.depart(ctx, m.step, journal.Remove, m.from, m.source)
	var covered departure
	if m.target != nil {
		covered = r.depart(ctx, m.step, journal.Replace, m.to, m.target)
	}
	err := m.call()
	left.finish(err == nil)
	covered.finish(err == nil)
	if err != nil {
		return err
	}
	arrived := r.located(m.source.Attr)
	isNew := (m.own || m.source.Nlink == 1) && !r.excluded(m.to)
	if m.target == nil {
		r.arrive(m.step, m.to, arrived, isNew)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.noteRoute(m.step, arrived.place)
	switch old := covered.own; {
	case !isNew:
		delete(r.records, m.source.ID)
	case old != nil && old.made == m.to:
		r.remember(m.source.ID, &openRecord{step: m.step, seq: old.seq, made: m.to, vacant: old.vacant})
		old.vacant = false
	case m.target != nil:
		r.remember(m.source.ID, &openRecord{step: m.step, made: m.to})
	}
	return nil
}
