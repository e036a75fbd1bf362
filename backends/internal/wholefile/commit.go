package wholefile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
)

// Writers wait for a commit once this much is pending.
const (
	maxPendingNodes = 4096
	maxPendingBytes = 64 << 20
)

// grace is how long the store still has for a change once its caller wants to leave.
// A store that is well answers within it, so that the caller learns the outcome.
const grace = 500 * time.Millisecond

// A batch is one commit. It holds all that was pending when it was taken, so a
// store with transactions only ever shows a state that the tree has been in.
type batch struct {
	changes []Change
	nodes   []*node // the one behind each change
	bytes   int64
}

// failure is a change that the store refused and that was given up.
type failure struct {
	node, dir backends.ID
	err       error
}

// markDirty queues a node for the next commit. mu is held.
func (f *FS) markDirty(n *node, d dirtyFlags) {
	if !n.unlinked {
		n.dirty |= d
		f.dirty[n] = struct{}{}
		f.schedule()
		n.changed = f.lastChange
	}
	f.account(n)
}

func (f *FS) markClean(n *node) {
	n.dirty = 0
	delete(f.dirty, n)
	f.account(n)
}

func (f *FS) schedule() {
	f.lastChange = f.tick()
	f.background.Wake()
}

// room returns a need if n, or a new node, must wait to become dirty. mu is held.
func (f *FS) room(n *node) error {
	if n != nil && (n.dirty != 0 || n.unlinked) || len(f.dirty) < maxPendingNodes && f.dirtyBytes < maxPendingBytes {
		return nil
	}
	for pending := range f.dirty {
		if pending.err == nil {
			return f.needFlush()
		}
	}
	return f.refused(nil)
}

func (f *FS) roomToRemove() error {
	if f.draining || len(f.tombstones) >= maxPendingNodes {
		return f.needFlush()
	}
	return nil
}

func (f *FS) needFlush() need {
	return func(ctx context.Context) error { return f.flush(ctx, false) }
}

// flush commits what is pending; with all, also what the store has just refused.
// It fails only if the store as a whole does, and at once if that is known.
func (f *FS) flush(ctx context.Context, all bool) error {
	if pending, err := f.hasPending(); !pending || err != nil {
		return err
	}
	if err := f.committing.Acquire(ctx); err != nil {
		return err
	}
	_, err := pace.Detach(ctx, grace, func(ctx context.Context) (any, error) {
		defer f.committing.Release()
		if pending, err := f.hasPending(); !pending || err != nil {
			return nil, err
		}
		return nil, f.commitPending(context.WithoutCancel(ctx), all)
	})
	return err
}

func (f *FS) hasPending() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.dirty) == 0 && len(f.tombstones) == 0 && f.inFlight == nil {
		return false, nil
	}
	return true, f.down
}

// commitPending needs f.committing held.
func (f *FS) commitPending(ctx context.Context, all bool) error {
	if f.unconfirmed != nil {
		if err := f.commitBatch(ctx, f.unconfirmed); err != nil {
			return err
		}
	}
	b, err := f.take(ctx, all)
	if b == nil {
		return err
	}
	return f.commitBatch(ctx, b)
}

// take makes a batch of what is pending, or returns nil.
func (f *FS) take(ctx context.Context, all bool) (*batch, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.preserveRemoved(ctx); err != nil {
		return nil, err
	}
	var puts batch
	var add func(n *node)
	add = func(n *node) {
		if n == nil || n.inFlight {
			return
		}
		if n.parent != nil && !n.parent.stored {
			add(n.parent)
		}
		puts.add(n, f.takeChange(n))
	}
	for _, n := range slices.SortedFunc(maps.Keys(f.dirty), func(a, b *node) int { return cmp.Compare(a.changed, b.changed) }) {
		if n.err == nil || all || time.Since(n.failedAt) >= retryPause {
			add(n)
		}
	}
	b := &batch{bytes: puts.bytes}
	for _, p := range slices.Backward(slices.Sorted(maps.Keys(f.tombstones))) {
		n := f.tombstones[p]
		n.storedPath = ""
		b.add(n, Change{Op: Remove, Entry: Entry{Path: p, Mode: n.mode.Type(), Size: n.size}, Base: n.base})
	}
	b.changes, b.nodes = append(b.changes, puts.changes...), append(b.nodes, puts.nodes...)
	if len(b.changes) == 0 {
		return nil, nil
	}
	f.inFlight = b
	return b, nil
}

func (b *batch) add(n *node, c Change) {
	b.changes, b.nodes = append(b.changes, c), append(b.nodes, n)
	b.bytes += int64(len(c.Data))
}

// preserveRemoved fetches the removed files that are still in use, before the
// store forgets them. It lets go of mu meanwhile.
func (f *FS) preserveRemoved(ctx context.Context) error {
	f.draining = true
	defer func() { f.draining = false }()
	for _, n := range slices.Collect(maps.Values(f.tombstones)) {
		if !f.wanted(n) {
			continue
		}
		f.mu.Unlock()
		err := f.preserve(ctx, n)
		f.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}

// takeChange turns a dirty node into its change. mu is held.
func (f *FS) takeChange(n *node) Change {
	c := Change{Op: SetAttr, Entry: f.entry(n)}
	if n.dirty&dirtyWhole != 0 {
		// Putting a file over the one that it replaces leaves no gap between them.
		if old := f.tombstones[c.Path]; old != nil && !old.mode.IsDir() && !n.mode.IsDir() {
			n.base, old.storedPath = old.base, ""
			delete(f.tombstones, c.Path)
		}
		c.Op, c.Base, c.Data = Put, n.base, slices.Clip(n.data)
		n.sent = len(n.data)
	}
	n.stored, n.inFlight, n.storedMtime = true, true, n.mtime
	f.markClean(n)
	return c
}

// commitBatch sends a batch, which is held until its outcome is known.
func (f *FS) commitBatch(ctx context.Context, b *batch) error {
	f.unconfirmed = b
	results, err := f.send(ctx, b.changes)
	for i := 0; err == nil && i < len(results); i++ {
		if b.changes[i].Op == Put && errors.Is(results[i].Err, backends.ErrChanged) {
			results[i], err = f.resolveConflict(ctx, b.changes[i])
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		for i := range b.changes {
			b.changes[i].Again = true
		}
		f.setDown(err)
		return err
	}
	for i, n := range b.nodes {
		f.settle(n, b.changes[i], results[i])
	}
	f.unconfirmed, f.inFlight = nil, nil
	if len(f.recheck) > 0 {
		f.background.Wake()
	}
	return nil
}

// settle records the outcome of one change. mu is held.
func (f *FS) settle(n *node, c Change, r Result) {
	n.settledAt = f.tick()
	dir := f.cached(path.Dir(c.Path))
	if dir != nil {
		dir.settledAt = n.settledAt
	}
	if c.Op == Remove && f.tombstones[c.Path] == n {
		delete(f.tombstones, c.Path)
	}
	n.inFlight, n.sent = false, 0
	switch {
	case r.Err == nil && c.Op == Put:
		n.base, n.err = r.Version, nil
		if n.localOnly {
			n.localOnly, n.listed, n.listedAt = false, time.Now(), max(n.listedAt, 1)
		}
	case r.Err == nil && c.Op == SetAttr:
		f.rebase(n, r.Version)
	case r.Err == nil:
	case c.Op == Put:
		n.stored = n.base != "" || n.mode.IsDir() && !n.localOnly
		if !n.unlinked {
			n.err, n.failedAt = fmt.Errorf("cannot store %s: %w", c.Path, r.Err), time.Now()
			n.dirty |= dirtyWhole
			f.dirty[n] = struct{}{}
			f.background.Wake()
		} else if !n.stored && f.tombstones[n.storedPath] == n {
			delete(f.tombstones, n.storedPath)
		}
	default:
		f.giveUp(n, dir, c, r.Err)
	}
	f.account(n)
}

// giveUp drops a removal or a change of attributes that the store refused, and
// has the tree show the store's state again. mu is held.
func (f *FS) giveUp(n, dir *node, c Change, err error) {
	lost := failure{node: n.id, dir: backends.Root, err: fmt.Errorf("cannot change %s: %w", c.Path, err)}
	if dir != nil {
		lost.dir, dir.staleAt, f.recheck[dir] = dir.id, f.tick(), struct{}{}
	}
	// Another writer's later change stands, as if it had come after this one.
	overtaken := errors.Is(err, backends.ErrChanged) || errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.ENOENT)
	if !overtaken && len(f.unreported) < maxWarnings {
		f.unreported = append(f.unreported, lost)
	}
}

// rebase follows a change that left a node's content alone. If the version has
// moved all the same, so may the content have. mu is held.
func (f *FS) rebase(n *node, version string) {
	if version == n.base || n.dirty&dirtyWhole != 0 || n.unlinked || !n.mode.IsFile() {
		return
	}
	n.parent.staleAt = f.tick()
	f.relistLater(n.parent)
}

// send is one Commit. f.committing is held.
func (f *FS) send(ctx context.Context, changes []Change) (results []Result, err error) {
	var size int64
	for _, c := range changes {
		size += min(c.Size, f.opts.MaxFileSize) + 4096 // A store may have to read a file in order to compare it.
	}
	err = f.call(ctx, size, func(ctx context.Context) (err error) {
		results, err = f.driver.Commit(ctx, changes)
		if err == nil && len(results) != len(changes) {
			err = errCount
		}
		return storeError(err)
	})
	return results, err
}

func (f *FS) sendOne(ctx context.Context, c Change) Result {
	results, err := f.send(ctx, []Change{c})
	if err != nil {
		return Result{Err: err}
	}
	return results[0]
}

// commitNow makes one change that a caller waits for, and on success calls done
// with mu held. The gate is held alone, and nothing is pending.
func (f *FS) commitNow(ctx context.Context, c Change, send func(context.Context, Change) Result, done func(Result)) Result {
	if err := cmp.Or(ctx.Err(), f.failing()); err != nil {
		return Result{Err: err}
	}
	if err := f.committing.Acquire(ctx); err != nil {
		return Result{Err: err}
	}
	// mu guards outcome, so that the tree has the change exactly if the caller is told so.
	var outcome *Result
	_, err := pace.Detach(ctx, grace, func(awaited context.Context) (any, error) {
		defer f.committing.Release()
		result := send(awaited, c)
		f.mu.Lock()
		defer f.mu.Unlock()
		if awaited.Err() == nil {
			outcome = &result
		}
		if outcome != nil && result.Err == nil {
			done(result)
		} else {
			f.doubt(c)
		}
		return nil, nil
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	if outcome == nil {
		return Result{Err: err}
	}
	return *outcome
}

// doubt has the tree ask the store what became of a change. mu is held.
func (f *FS) doubt(c Change) {
	for _, p := range []string{c.Path, cmp.Or(c.From, c.Path)} {
		if dir := f.cached(path.Dir(p)); dir != nil {
			dir.staleAt = f.tick()
			f.relistLater(dir)
		}
	}
	f.background.Wake()
}

// refused returns why pending nodes cannot be stored: n and the directories
// that lead to it, or all of them if n is nil. mu is held.
func (f *FS) refused(n *node) error {
	var errs []error
	for pending := range f.dirty {
		if pending.err != nil && len(errs) < maxWarnings && (n == nil || pending.holds(n) || pending.parent == n) {
			errs = append(errs, pending.err)
		}
	}
	return errors.Join(errs...)
}

// Sync implements [backends.Backend]. It commits all that is pending.
func (f *FS) Sync(ctx context.Context, id backends.ID) error {
	var n *node
	if id != backends.All {
		f.mu.Lock()
		n = f.nodes[id]
		f.mu.Unlock()
		if n == nil {
			return syscall.ESTALE
		}
	}
	if err := f.flush(ctx, true); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	errs := []error{f.refused(n)}
	f.unreported = slices.DeleteFunc(f.unreported, func(lost failure) bool {
		concerned := id == backends.All || id == lost.node || id == lost.dir
		if concerned {
			errs = append(errs, lost.err)
		}
		return concerned
	})
	return errors.Join(errs...)
}
