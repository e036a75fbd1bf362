package history

import (
	"context"
	"io"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// The methods here record changes in place.

func (r *recorder) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	e, err := r.edit(ctx, id, damage{from: off, to: off + int64(len(p)), writes: true})
	if err != nil {
		return 0, err
	}
	n, err := r.inner.WriteAt(ctx, id, p, off)
	e.finish(ctx, n > 0, effect{rewrites: true, data: p[:n], off: off})
	return n, err
}

func (r *recorder) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	e, err := r.edit(ctx, id, damage{writes: true})
	if err != nil {
		return 0, err
	}
	defer e.finish(ctx, true, effect{rewrites: true, data: p, off: -1}) // a failed one may have written a part
	return r.inner.Append(ctx, id, p)
}

func (r *recorder) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	var d damage
	if mode&backends.AllocateZero != 0 {
		d = damage{from: off, to: off + length}
	}
	e, err := r.edit(ctx, id, d)
	if err != nil {
		return err
	}
	err = r.inner.Allocate(ctx, id, mode, off, length)
	e.finish(ctx, err == nil, effect{rewrites: true})
	return err
}

func (r *recorder) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	var e edit
	var err error
	switch {
	case u.Size != nil:
		e, err = r.edit(ctx, id, truncation(*u.Size))
	case u.Perm != nil || u.UID != nil || u.GID != nil:
		e, err = r.edit(ctx, id, damage{})
	default:
		e, err = r.touch(ctx, id)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := r.inner.SetAttr(ctx, id, u)
	e.finish(ctx, err == nil, effect{attr: unlessFailed(&attr, err), rewrites: u.Size != nil})
	return attr, err
}

func (r *recorder) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	e, err := r.touch(ctx, id)
	if err != nil {
		return err
	}
	defer e.finish(ctx, true, effect{})
	return r.inner.SetXattr(ctx, id, name, value)
}

func (r *recorder) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	content, release, err := tree.Receive(ctx, r.inner, id, "", content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	e, err := r.edit(ctx, id, truncation(0))
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := r.inner.Replace(ctx, id, content, version)
	e.finish(ctx, err == nil, effect{attr: unlessFailed(&attr, err), rewrites: true})
	return attr, err
}

func unlessFailed(attr *backends.Attr, err error) *backends.Attr {
	if err != nil {
		return nil
	}
	return attr
}

// edit is a change in place, between its record and its end. It may be zero.
type edit struct {
	rec   *recorder
	step  *step
	lock  *tree.PathLock
	watch *watch
	id    backends.ID
	began *openRecord // if this call began the record
}

// edit records that a node is about to change in place.
func (r *recorder) edit(ctx context.Context, id backends.ID, d damage) (edit, error) {
	s := r.stepFor(ctx, id)
	r.mu.Lock()
	t := r.recordOf(s, id)
	covered := t != nil && t.survives(d) && !s.restoring
	if covered {
		t.reused = true
	}
	rename := d.writes && s.Kind == KindProcess && !s.renamed
	s.renamed = s.renamed || rename
	r.mu.Unlock()
	if rename {
		r.rename(s)
	}
	if covered && !t.shared {
		return edit{}, nil
	}
	if covered {
		if w := r.rejoin(ctx, id); w != nil {
			return edit{rec: r, watch: w}, nil
		}
	}
	n, path, lock, err := r.lockNode(ctx, id)
	if err != nil {
		return edit{}, err
	}
	e := edit{rec: r, step: s, id: id, lock: lock}
	if path == "" || n.place.Info.ReadOnly {
		r.noteUnrecorded(s, n.place)
		return e, nil
	}
	if err := e.record(ctx, path, n, d); err != nil {
		e.finish(ctx, false, effect{})
		return edit{}, err
	}
	return e, nil
}

func (e *edit) record(ctx context.Context, path string, n *node, d damage) error {
	r, s := e.rec, e.step
	var err error
	n.Attr, err = r.inner.Stat(ctx, e.id)
	switch {
	case err != nil && ctx.Err() != nil:
		return err
	case err != nil:
		n.Attr = backends.Attr{Mode: backends.TypeFile, Nlink: 1}
	case n.Nlink == 0:
		return nil
	default:
		e.watch = r.watch(ctx, path, n.Attr, n.route)
	}
	if n.route.isOverlay() || n.route.shared && d == truncation(0) {
		r.watchAbove(ctx, path, n.route)
	}
	r.mu.Lock()
	t := r.recordOf(s, e.id)
	if t == nil {
		c := r.describe(s, journal.Modify, path, n)
		if err != nil {
			c.Loss = journal.LossUnreadable
		} else if n.place.Unlinked {
			c.Flags |= journal.Nameless
		}
		e.watch.describe(&c)
		r.add(s, &c)
		e.watch.continueIn(c.Seq)
		t = &openRecord{step: s, seq: c.Seq, keep: c.Keep, shared: n.route.shared}
		r.remember(e.id, t)
		e.began = t
	} else if s.restoring && e.watch != nil {
		r.journal.SetAfter(e.watch.seq, journal.Unknown)
	}
	r.mu.Unlock()
	e.watch.touch(ctx)
	defer r.writeAhead(s)
	return r.save(ctx, t, path, n, d)
}

// touch begins a change that is not recorded, but gives a node on a shared route another stamp.
func (r *recorder) touch(ctx context.Context, id backends.ID) (edit, error) {
	if !r.anyShared || !r.routeOf(r.locator.Locate(id)).shared {
		return edit{}, nil
	}
	if w := r.rejoin(ctx, id); w != nil {
		return edit{rec: r, watch: w}, nil
	}
	n, path, lock, err := r.lockNode(ctx, id)
	if err != nil {
		return edit{}, err
	}
	e := edit{rec: r, lock: lock}
	if attr, err := r.inner.Stat(ctx, id); err == nil && path != "" && attr.Nlink > 0 {
		e.watch = r.watch(ctx, path, attr, n.route)
		e.watch.touch(ctx)
	}
	return e, nil
}

// rejoin begins a call on a node that has a record and an unbroken track, or returns nil.
func (r *recorder) rejoin(ctx context.Context, id backends.ID) *watch {
	attr, err := r.inner.Stat(ctx, id)
	if err != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tracks[attr.Ino]; t == nil || t.seq < r.journal.Horizon() {
		return nil
	}
	r.sharedChanges++
	return r.resumeTrack(&attr)
}

// lockNode returns a node's place, and the first of its paths that is not excluded, if any.
func (r *recorder) lockNode(ctx context.Context, id backends.ID) (n *node, path string, lock *tree.PathLock, err error) {
	n = new(node)
	lock, err = r.locks.Lock(ctx, func() (tree.Scope, error) {
		n.place, path = r.locator.Locate(id), ""
		i := slices.IndexFunc(n.place.Paths, func(p string) bool { return !r.excluded(p) })
		if i < 0 {
			return tree.Scope{Node: id}, nil
		}
		path = n.place.Paths[i]
		return tree.Scope{Paths: []string{path}, Node: id}, nil
	})
	n.route = r.routeOf(n.place)
	return n, path, lock, err
}

// noteUnrecorded keeps a call that changed an excluded path on a memory route off the disk too.
func (r *recorder) noteUnrecorded(s *step, place backends.Place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.inRAM = s.inRAM || !place.Info.Persistent
}

// finish takes back the record of a call that changed nothing.
func (e *edit) finish(ctx context.Context, changed bool, did effect) {
	r := e.rec
	if r == nil {
		return
	}
	defer e.lock.Unlock()
	defer r.writeAhead(e.step)
	e.watch.finish(ctx, did)
	if e.began == nil || changed {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !e.began.reused {
		delete(r.records, e.id)
		e.watch.continueIn(0)
		r.cancel(e.step, e.began.seq)
		r.unsettle(e.began)
	}
}
