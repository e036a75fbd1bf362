package history

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// track follows the stamp of a node on a shared route. Each call of ours checks
// that the node is as the last one left it, and then moves the After of the
// node's latest record along. If it is not, a new record begins, and the two
// stamps that do not meet show that someone else was there. recorder.mu guards it.
type track struct {
	route *route
	path  string
	stamp journal.Stamp
	// seq is the latest record, or zero if the next call needs a new one.
	seq uint64
	// busy counts the calls in flight, and done those that have ended.
	busy, done int
	// reread counts the bytes read again for the sum since the record began.
	reread int64
	step   *step // that changed something last, when a call last ended
}

// watch is one call on a tracked node. Its methods take nil, for a node that needs no track.
type watch struct {
	rec *recorder
	*track
	id      backends.ID
	arrived int // track.done when the call began
}

// effect is what a call did to a node.
type effect struct {
	// attr is the node afterwards, if the call returned it.
	attr *backends.Attr
	// rewrites is true if the content may have changed, and data is what was
	// written at off, which is -1 for the end.
	rewrites bool
	data     []byte
	off      int64
	// names is the sum of the names that a directory gained or lost.
	names uint64
}

// resumeTrack joins a node's track if nothing has broken it. It needs r.mu held.
func (r *recorder) resumeTrack(attr *backends.Attr) *watch {
	t := r.tracks[attr.Ino]
	if t == nil {
		return nil
	}
	mayHide := attr.Mode.IsDir() && t.route.hidesDirTimes() && (t.step == nil || t.step.Done)
	if t.busy == 0 && (mayHide || !t.stamp.Matches(t.route.stampOf(attr))) {
		return nil
	}
	t.busy++
	return &watch{r, t, attr.ID, t.done}
}

// watch begins a call on a node whose attributes were just read.
func (r *recorder) watch(ctx context.Context, path string, attr backends.Attr, rt *route) *watch {
	if !rt.shared || rt.info.ReadOnly || r.excluded(path) {
		return nil
	}
	if rt.direct != nil {
		rt.direct.calls.Add(1)
	}
	for {
		r.mu.Lock()
		w, old := r.resumeTrack(&attr), r.tracks[attr.Ino]
		var done int
		if w != nil {
			w.path = path
		} else if old != nil {
			done = old.done
		}
		r.mu.Unlock()
		if w != nil {
			return w
		}
		if old != nil { // one of our own calls may have come in between
			if now, err := r.inner.Stat(ctx, attr.ID); err == nil {
				attr = now
			}
		}
		stamp := rt.stampOf(&attr)
		stamp.Sum = r.sumOf(ctx, tree.Node{Attr: attr, Backend: r.inner, Path: path}, rt.sumLimit(path))
		if w := r.startTrack(attr.ID, &track{route: rt, path: path, stamp: stamp}, old, done); w != nil {
			return w
		}
	}
}

// startTrack returns nil if the node's track is no longer old, with so many calls done.
func (r *recorder) startTrack(id backends.ID, t, old *track, done int) *watch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tracks[t.stamp.Ino] != old || old != nil && (old.done != done || old.busy > 0) {
		return nil
	}
	if old != nil && old.stamp.Same(t.stamp) {
		t.seq = old.seq
		if t.stamp.Sum == 0 {
			t.stamp.Sum = old.stamp.Sum
		}
	} else {
		delete(r.records, id)
	}
	if len(r.tracks) >= maxOpenRecords {
		r.closeRecords()
	}
	t.busy, r.tracks[t.stamp.Ino] = 1, t
	return &watch{rec: r, track: t, id: id}
}

// watchDir begins a call that adds or removes the name at a path.
func (r *recorder) watchDir(ctx context.Context, dir backends.ID, path string) *watch {
	if !r.anyShared {
		return nil
	}
	path, _ = tree.Split(path)
	rt := r.routeAt(path, true)
	if !rt.shared || r.excluded(path) {
		return nil
	}
	attr, err := r.inner.Stat(ctx, dir)
	if err != nil || !attr.Mode.IsDir() || r.locator.Locate(dir).Unlinked {
		return nil // the call is going to fail, and the path may be another node's by now
	}
	w := r.watch(ctx, path, attr, rt)
	w.touch(ctx)
	return w
}

// watchAbove gives a path's directory a record, before a call changes its times and
// not its names: an overlay copies it up, and a disk replaces a file by a rename.
func (r *recorder) watchAbove(ctx context.Context, path string, rt *route) {
	dir, _ := tree.Split(path)
	r.mu.Lock()
	isNew := !r.watchedDirs[dir] && r.routeAt(dir, true) == rt
	r.watchedDirs[dir] = true
	r.mu.Unlock()
	if !isNew || !rt.shared {
		return
	}
	if n, err := tree.Open(ctx, r.inner, dir); err == nil && n.Exists() {
		defer n.Release()
		w := r.watch(ctx, dir, n.Attr, rt)
		w.touch(ctx)
		w.finish(ctx, effect{attr: &n.Attr})
	}
}

// touch sees to it that the node has a record, for a call that makes none of its own.
func (w *watch) touch(ctx context.Context) {
	if w == nil {
		return
	}
	r := w.rec
	r.mu.Lock()
	path, needed := w.path, w.seq < r.journal.Horizon() && len(w.path) <= journal.MaxPath
	if needed {
		c := journal.Change{Op: journal.Touch, Path: path, Mode: w.stamp.Mode, Ino: w.stamp.Ino}
		if w.stamp.Nlink > 1 {
			c.Flags = journal.Shared | journal.Nameless
		}
		if !w.route.info.Persistent {
			c.Flags |= journal.Volatile
		}
		w.describe(&c)
		c.After = c.Before
		w.continueIn(r.journal.Add(&c))
	}
	r.mu.Unlock()
	if needed && w.route.isOverlay() {
		r.watchAbove(ctx, path, w.route)
	}
}

// describe adds to a record the stamp that it finds. Like continueIn, it needs r.mu held.
func (w *watch) describe(c *journal.Change) {
	if w == nil {
		return
	}
	if w.busy > 1 && w.seq != 0 && c.Op != journal.Create { // another call's result must not land in the record before
		w.rec.journal.SetAfter(w.seq, w.stamp)
		w.seq = 0
	}
	c.Flags |= journal.Stamped
	if c.Op != journal.Create {
		c.Before = w.stamp
	}
	if c.Op != journal.Remove {
		c.After = journal.Unknown
	}
}

// continueIn makes a record the node's latest.
func (w *watch) continueIn(seq uint64) {
	if w != nil {
		w.seq, w.reread = seq, 0
	}
}

// release ends a call that has changed nothing, or with gone, has removed the node.
func (w *watch) release(gone bool) {
	if w == nil {
		return
	}
	w.rec.mu.Lock()
	defer w.rec.mu.Unlock()
	w.busy--
	if gone && w.rec.tracks[w.stamp.Ino] == w.track {
		delete(w.rec.tracks, w.stamp.Ino)
	}
}

// finish ends a call, and records the stamp that it left.
func (w *watch) finish(ctx context.Context, e effect) {
	if w == nil {
		return
	}
	ctx = context.WithoutCancel(ctx)
	for !w.tryFinish(ctx, e) {
		e.attr, e.data = nil, nil
	}
}

// tryFinish fails if another call has ended meanwhile, whose stamp may be the later one.
func (w *watch) tryFinish(ctx context.Context, e effect) bool {
	r := w.rec
	r.mu.Lock()
	old, path, done, alone := w.stamp, w.path, w.done, w.done == w.arrived && w.busy == 1
	limit := min(w.route.sumLimit(path), 2*w.route.sumLimit(path)-w.reread)
	r.mu.Unlock()
	var attr backends.Attr
	var err error
	if e.attr != nil && alone {
		attr = *e.attr
	} else {
		attr, err = r.inner.Stat(ctx, w.id)
	}
	stamp, reread := w.route.stampOf(&attr), int64(0)
	grew := alone && len(e.data) > 0 && (e.off == old.Size || e.off < 0) && attr.Size == old.Size+int64(len(e.data))
	switch {
	case err != nil:
		stamp = journal.Unknown
	case old.Sum == 0 && !e.rewrites:
	case !e.rewrites:
		stamp.Sum = old.Sum ^ e.names
	case grew && old.Sum != 0 && !isGitIndex(path):
		stamp.Sum = extendSum(old.Sum, e.data)
	default:
		stamp.Sum = r.sumOf(ctx, tree.Node{Attr: attr, Backend: r.inner, Path: path}, max(limit, blockSize))
		reread = min(attr.Size, max(limit, 0))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.done != done {
		return false
	}
	if stamp.Ino != old.Ino && r.tracks[old.Ino] == w.track { // it has gone to another route
		delete(r.tracks, old.Ino)
	}
	w.stamp, w.step, w.reread = stamp, r.lastToChange, w.reread+reread
	w.busy--
	w.done++
	if w.seq != 0 {
		r.journal.SetAfter(w.seq, stamp)
	}
	return true
}

// isChanging reports whether one of our own calls is under way on the node of a record.
func (r *recorder) isChanging(ino, seq uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tracks[ino]
	return t != nil && t.busy > 0 && t.seq == seq
}
