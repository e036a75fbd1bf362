package history

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// The methods here record that names come and go.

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

// finishDir ends a call that was to add or remove the names at some paths.
func (w *watch) finishDir(ctx context.Context, err error, paths ...string) {
	if w == nil {
		return
	}
	var did effect
	for i := 0; i < len(paths) && err == nil; i++ {
		did.names ^= w.rec.nameSum(paths[i])
	}
	w.finish(ctx, did)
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
	path := lock.Paths[0]
	parent := r.watchDir(ctx, dir, path)
	if commits := r.routeAt(path, n.Mode.IsDir()).commits; content == nil { // else it may take several commits
		commits.enter()
		defer commits.leave()
	}
	attr, err := r.inner.Create(ctx, dir, name, n)
	parent.finishDir(ctx, err, path)
	if err != nil {
		return attr, err
	}
	s, made := r.stepFor(ctx, 0), r.located(attr)
	w := r.watch(ctx, path, attr, made.route)
	r.noteMade(s, path, made, r.arrive(s, path, made, w, 0), true)
	w.finish(ctx, effect{attr: &attr})
	r.writeAhead(s)
	return attr, nil
}

func (r *recorder) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	source, err := r.touch(ctx, id)
	if err != nil {
		return backends.Attr{}, err
	}
	source.lock.Unlock()
	lock, err := r.lockEntry(ctx, id, dir, name)
	if err != nil {
		source.watch.release(false)
		return backends.Attr{}, err
	}
	defer lock.Unlock()
	path := lock.Paths[0]
	parent, commits := r.watchDir(ctx, dir, path), r.routeAt(path, false).commits
	commits.enter()
	defer commits.leave()
	attr, err := r.inner.Link(ctx, id, dir, name)
	parent.finishDir(ctx, err, path)
	source.watch.finish(ctx, effect{attr: unlessFailed(&attr, err)})
	if err != nil {
		return attr, err
	}
	s, linked := r.stepFor(ctx, 0), r.located(attr)
	w := r.watch(ctx, path, attr, linked.route)
	r.arrive(s, path, linked, w, 0)
	w.finish(ctx, effect{attr: &attr})
	r.writeAhead(s)

	r.mu.Lock()
	defer r.mu.Unlock()
	w.continueIn(0) // its next record must say that it is shared
	if t := r.recordOf(s, id); t == nil || t.made == "" {
		delete(r.records, id)
	} else if t.made == path {
		t.vacant = false // the record of its making now speaks of another name
	}
	return attr, nil
}

// arrive records that a free path now leads to a node, and returns the record, if there is one.
func (r *recorder) arrive(s *step, path string, n *node, w *watch, flags journal.Flags) (seq uint64) {
	if r.excluded(path) {
		r.noteUnrecorded(s, n.place)
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.describe(s, journal.Create, path, n)
	c.Flags |= flags
	w.describe(&c)
	r.add(s, &c)
	w.continueIn(c.Seq)
	return c.Seq
}

// noteMade remembers that a node has no past before a record of a step, which so need not save it.
func (r *recorder) noteMade(s *step, path string, n *node, seq uint64, vacant bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seq == 0 || seq < r.sealed { // a pin may have come in between
		delete(r.records, n.ID)
		return
	}
	r.remember(n.ID, &openRecord{step: s, seq: seq, made: path, vacant: vacant, shared: n.route.shared})
	r.settleNode(n)
}

func (r *recorder) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return r.remove(ctx, dir, name, false, r.inner.Unlink)
}

func (r *recorder) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return r.remove(ctx, dir, name, true, r.inner.Rmdir)
}

func (r *recorder) remove(ctx context.Context, dir backends.ID, name string, isDir bool, call func(context.Context, backends.ID, string) error) (err error) {
	lock, err := r.lockEntry(ctx, 0, dir, name)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	path := lock.Paths[0]
	parent := r.watchDir(ctx, dir, path)
	defer func() { parent.finishDir(ctx, err, path) }()
	if r.excluded(path) {
		return call(ctx, dir, name)
	}
	attr, err := r.inner.Lookup(ctx, dir, name)
	if err != nil {
		// A damaged entry may not be readable and still be removable.
		return r.unseen(ctx, path, call(ctx, dir, name))
	}
	defer r.inner.Forget(attr.ID, 1)
	if attr.Mode.IsDir() != isDir {
		return call(ctx, dir, name)
	}
	d := r.departure(ctx, r.stepFor(ctx, 0), path, r.located(attr))
	defer func() { d.unwatch(ctx, err == nil) }()
	if err := d.begin(ctx, journal.Change{Op: journal.Remove}); err != nil {
		return err
	}
	d.node.route.commits.enter()
	defer d.node.route.commits.leave()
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
		c := journal.Change{Op: journal.Remove, Path: path, Mode: backends.TypeFile, Loss: journal.LossUnreadable}
		if r.routeAt(path, false).shared {
			c.Flags, c.Before = journal.Stamped, journal.Unknown
		}
		r.add(s, &c)
	}
	return err
}

// departure is a node that may lose a name. Its methods take nil, for a name that is free.
type departure struct {
	rec   *recorder
	step  *step
	path  string
	node  *node
	watch *watch

	// change is its record, once it has begun. Either the node has been saved, or
	// it is the step's own, or it is a directory. That is recorded only once it has
	// gone, since the record says that it was empty, and there is nothing to save.
	change     journal.Change
	saved, own *openRecord
}

func (r *recorder) departure(ctx context.Context, s *step, path string, n *node) *departure {
	d := &departure{rec: r, step: s, path: path, node: n, watch: r.watch(ctx, path, n.Attr, n.route)}
	if d.isShared() {
		d.watch.touch(ctx) // its other names get another stamp
	}
	return d
}

func (d *departure) isShared() bool { return d.node.Nlink > 1 && !d.node.Mode.IsDir() }

// isOwn reports whether the step made the node.
func (d *departure) isOwn() bool {
	d.rec.mu.Lock()
	defer d.rec.mu.Unlock()
	t := d.rec.recordOf(d.step, d.node.ID)
	return t != nil && t.made != ""
}

// begin records that the node is about to lose its name. how has the Op, and may have Flags and a Dest.
func (d *departure) begin(ctx context.Context, how journal.Change) error {
	if d == nil || d.rec.excluded(d.path) || d.node.place.Info.ReadOnly {
		return nil
	}
	r := d.rec
	r.mu.Lock()
	d.change = r.describe(d.step, how.Op, d.path, d.node)
	d.change.Flags, d.change.Dest = d.change.Flags|how.Flags, how.Dest
	d.watch.describe(&d.change)
	if t := r.recordOf(d.step, d.node.ID); t != nil && t.made != "" {
		d.own = t
	} else {
		delete(r.records, d.node.ID)
	}
	if d.own == nil && !d.node.Mode.IsDir() {
		r.add(d.step, &d.change)
		d.saved = &openRecord{step: d.step, seq: d.change.Seq, keep: d.change.Keep}
	}
	r.mu.Unlock()
	if d.saved == nil {
		return nil
	}
	defer r.writeAhead(d.step)
	err := r.save(ctx, d.saved, d.path, d.node, truncation(0))
	if err != nil {
		d.finish(false)
	}
	return err
}

// finish drops from the record what a step has both made and removed.
func (d *departure) finish(happened bool) {
	if d == nil || d.change.Op == 0 {
		return
	}
	r := d.rec
	defer r.writeAhead(d.step)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case d.saved != nil && !happened:
		r.cancel(d.step, d.change.Seq)
		r.unsettle(d.saved)
	case d.saved != nil || !happened:
	case d.own == nil:
		r.add(d.step, &d.change)
	default:
		d.finishOwn()
	}
}

// finishOwn needs r.mu held.
func (d *departure) finishOwn() {
	r, c := d.rec, &d.change
	// A checkpoint may have come in between, and needs the record of the making.
	atBirthplace := d.own.made == d.path && r.records[d.node.ID] == d.own
	if !d.isShared() {
		delete(r.records, d.node.ID)
	}
	c.Flags, c.Size, c.Keep = c.Flags&^journal.Shared|journal.Transient, 0, 0
	switch {
	case atBirthplace && c.Op == journal.Replace:
		c.Seq = d.own.seq
	case !atBirthplace || !d.own.vacant:
		r.add(d.step, c)
	case d.node.route.commits.mayHold(d.own.seq):
		// After a crash the store may have the node, and the past must know that it is new.
		d.own.vacant = false
		r.journal.Unlist(d.own.seq)
		d.step.unlist(d.own.seq)
		c.Flags |= journal.Unlisted
		r.add(d.step, c)
	default:
		d.own.vacant = false
		r.cancel(d.step, d.own.seq)
	}
}

// unwatch ends the call for the node's track.
func (d *departure) unwatch(ctx context.Context, happened bool) {
	switch {
	case d == nil:
	case happened && d.isShared():
		d.watch.finish(ctx, effect{})
	default:
		d.watch.release(happened)
	}
}
