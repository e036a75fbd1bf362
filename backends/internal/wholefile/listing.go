package wholefile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// maxRefresh is the most directories that RefreshAll lists at once.
const maxRefresh = 512

// fresh reports whether a directory's entries may be used. mu is held.
func (f *FS) fresh(dir *node) bool {
	switch {
	case dir.localOnly, dir.unlinked, dir.entries != nil && dir.listedAt > f.since:
		return true
	case dir.entries == nil, dir.listedAt < max(dir.staleAt, f.staleAt):
		return false
	}
	return f.opts.TTL == 0 || time.Since(dir.listed) < f.opts.TTL
}

// listed returns a need unless a directory is fresh. mu is held.
func (f *FS) listed(dir *node) error {
	if f.fresh(dir) {
		return nil
	}
	return f.once(dir, func(ctx context.Context) error { return f.list(ctx, []string{f.pathOf(dir)}) })
}

// listedThrough is listed for a caller on its way to name. Where listings age, a
// directory of that name comes in the same call, as it is likely to be wanted next.
func (f *FS) listedThrough(dir *node, name string) error {
	next := dir.entries[name]
	if f.opts.TTL == 0 || f.fresh(dir) || next != nil && !next.mode.IsDir() || tree.CheckName(name) != nil {
		return f.listed(dir)
	}
	return f.once(dir, func(ctx context.Context) error {
		p := f.pathOf(dir)
		if err := f.list(ctx, []string{p, path.Join(p, name)}); !errors.Is(err, syscall.EACCES) {
			return err
		}
		return f.list(ctx, []string{p})
	})
}

func (f *FS) pathOf(n *node) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return n.path()
}

// current returns a node, or a need if what is known of it is too old. mu is held.
func (f *FS) current(id backends.ID) (*node, error) {
	n, err := f.node(id)
	if err != nil || n.parent == nil || n.busy() {
		return n, err
	}
	return n, f.listedThrough(n.parent, n.name)
}

// list fetches directories and brings the tree in line. The gate is held.
func (f *FS) list(ctx context.Context, dirs []string) error {
	slices.Sort(dirs) // parents first
	overtaken, err := f.listOnce(ctx, dirs)
	if len(overtaken) == 0 {
		return err
	}
	// Holding commits back ends the race, however busy the writers are.
	if err := f.committing.Acquire(ctx); err != nil {
		return err
	}
	defer f.committing.Release()
	_, again := f.listOnce(ctx, overtaken)
	return errors.Join(err, again)
}

// listOnce returns the directories whose listing may predate a commit.
func (f *FS) listOnce(ctx context.Context, dirs []string) (overtaken []string, err error) {
	f.mu.Lock()
	began := f.tick()
	f.mu.Unlock()
	var listings []Listing
	err = f.ask(ctx, 0, func(ctx context.Context) (err error) {
		listings, err = f.driver.List(ctx, dirs)
		if err == nil && len(listings) != len(dirs) {
			err = errCount
		}
		return storeError(err)
	})
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sweep()
	for i, listing := range listings {
		dir := f.cached(dirs[i])
		gone := errors.Is(listing.Err, syscall.ENOENT) || errors.Is(listing.Err, syscall.ENOTDIR)
		switch {
		case dir == nil || !dir.mode.IsDir() || dir.localOnly || dir.listedAt > began:
		case dir.settledAt > began:
			overtaken = append(overtaken, dirs[i])
		case gone && dir != f.root:
			f.prune(dir)
		case listing.Err != nil:
			err = listing.Err
		default:
			f.merge(dir, listing.Entries)
			dir.listed, dir.listedAt = time.Now(), began
		}
	}
	return overtaken, err
}

// merge makes a directory agree with the store, except where it is ahead, and
// reports the differences. mu is held.
func (f *FS) merge(dir *node, entries []Entry) {
	known, self := dir.entries != nil, dir.path()
	if !known {
		dir.entries = make(map[string]*node, len(entries))
	}
	var missing map[string]*node
	if known {
		missing = maps.Clone(dir.entries)
	}
	for _, e := range entries {
		if e.Path == self {
			f.update(dir, e)
			continue
		}
		name := path.Base(e.Path)
		delete(missing, name)
		n := dir.entries[name]
		switch {
		case n != nil && n.busy(), f.tombstones[e.Path] != nil:
			f.relistLater(dir)
			continue
		case n != nil && n.mode.Type() == e.Mode.Type() && n.target == e.Target:
			f.update(n, e)
			continue
		case n != nil && f.prune(n):
			continue
		}
		n = f.describe(e)
		f.register(n)
		n.attach(dir, name)
		if known {
			dir.touch()
			f.emit(backends.Change{Op: backends.Created, Dir: dir.id, Name: name, ID: n.id, IsDir: n.mode.IsDir()})
		}
	}
	for _, n := range missing {
		if !n.busy() {
			f.prune(n)
		} else if n.base != "" {
			f.relistLater(dir)
		}
	}
}

// relistLater notes that a listing could not be followed in full. mu is held.
func (f *FS) relistLater(dir *node) {
	if f.opts.TTL == 0 {
		f.recheck[dir] = struct{}{}
	}
}

// update takes over the store's word on a node. mu is held.
func (f *FS) update(n *node, e Entry) {
	if n.busy() {
		return
	}
	before, xattrs := f.attr(n), n.xattrs
	if n.mode.IsFile() && (e.Version != n.base || e.Size != n.size) {
		f.suspendSave(n)
		f.dropContent(n)
		n.size, n.version = e.Size, versionOf(e.Version)
	}
	n.base = e.Version
	f.setAttrs(n, e)
	after := f.attr(n)
	if before.Version != after.Version || before.Size != after.Size || before.Mode != after.Mode || before.UID != after.UID ||
		before.GID != after.GID || !before.Mtime.Equal(after.Mtime) || !maps.Equal(xattrs, n.xattrs) {
		f.modified(n)
	}
}

// modified reports another writer's change to a node. mu is held.
func (f *FS) modified(n *node) {
	n.ctime = now()
	c := backends.Change{Op: backends.Modified, ID: n.id, IsDir: n.mode.IsDir()}
	if n.parent != nil {
		c.Dir, c.Name = n.parent.id, n.name
	}
	f.emit(c)
}

// prune removes a subtree that the store has lost. What is not yet committed
// stays, with the directories that lead to it; then it returns true. mu is held.
func (f *FS) prune(n *node) (kept bool) {
	kept = n.busy()
	for _, child := range n.entries {
		kept = f.prune(child) || kept
	}
	if kept {
		if n.mode.IsDir() {
			if n.entries == nil {
				n.entries = map[string]*node{}
			}
			n.localOnly = true
			f.markDirty(n, dirtyWhole)
		}
		return true
	}
	dir := n.parent
	n.vanished, n.version = true, newVersion()
	f.detach(n)
	dir.touch()
	dir.settledAt = max(dir.settledAt, n.settledAt)
	f.emit(backends.Change{Op: backends.Removed, Dir: dir.id, Name: n.name, ID: n.id, IsDir: n.mode.IsDir()})
	return false
}

// Refresh says that the entries of these directories may have changed. When it
// returns, the backend shows the changes and has reported them. If the store
// cannot be reached, that happens once it is back.
func (f *FS) Refresh(ctx context.Context, dirs ...string) {
	f.mu.Lock()
	var known []*node
	for _, p := range dirs {
		if dir := f.cached(p); dir != nil && dir.mode.IsDir() {
			known = append(known, dir)
		}
	}
	f.mu.Unlock()
	_ = f.refresh(ctx, known) // the directories are stale now, so their users get the error
}

// RefreshAll is Refresh for everything. It lists the directories in use, and
// leaves the others for when they are needed.
func (f *FS) RefreshAll(ctx context.Context) {
	f.mu.Lock()
	f.staleAt = f.tick()
	used := map[*node]struct{}{f.root: {}}
	for _, n := range f.nodes {
		if n.refs > 0 && !n.unlinked && n != f.root {
			used[n.parent] = struct{}{}
			if n.entries != nil {
				used[n] = struct{}{}
			}
		}
	}
	f.mu.Unlock()
	if len(used) > maxRefresh || f.refresh(ctx, slices.Collect(maps.Keys(used))) != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.emit(backends.Change{Op: backends.Unknown})
	}
}

// refresh lists directories again. After a failure, that is left to the background.
func (f *FS) refresh(ctx context.Context, dirs []*node) error {
	f.mu.Lock()
	for _, dir := range dirs {
		dir.staleAt = f.tick()
	}
	f.mu.Unlock()
	err := f.relist(ctx, dirs)
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, dir := range dirs {
			f.relistLater(dir)
		}
		if ctx.Err() != nil {
			f.background.Wake()
		}
	}
	return err
}

func (f *FS) relist(ctx context.Context, dirs []*node) error {
	if err := f.enter(ctx, oneShare); err != nil {
		return err
	}
	defer f.leave(oneShare)
	f.mu.Lock()
	var paths []string
	for _, dir := range dirs {
		switch {
		case dir.unlinked, dir.entries == nil && dir.fetching == nil:
		case dir.localOnly:
			f.relistLater(dir)
		default:
			paths = append(paths, dir.path())
		}
	}
	f.mu.Unlock()
	if len(paths) == 0 {
		return nil
	}
	return f.list(ctx, paths)
}

// refreshDeferred follows the listings that could not be followed in full before.
func (f *FS) refreshDeferred(ctx context.Context) error {
	f.mu.Lock()
	dirs := slices.Collect(maps.Keys(f.recheck))
	clear(f.recheck)
	for _, dir := range dirs {
		dir.staleAt = f.tick()
	}
	f.mu.Unlock()
	if len(dirs) == 0 {
		return nil
	}
	return f.refresh(ctx, dirs)
}

// CatchUp is that of [remote.Refresher].
func (f *FS) CatchUp(ctx context.Context) error {
	if err := f.flush(ctx, false); err != nil {
		return err
	}
	follower, ok := f.driver.(Follower)
	if !ok {
		f.RefreshAll(ctx)
		return cmp.Or(ctx.Err(), f.failing())
	}
	if err := f.ask(ctx, f.budget.limit, func(ctx context.Context) error { return storeError(follower.CatchUp(ctx)) }); err != nil {
		return err
	}
	return f.refreshDeferred(ctx)
}

// StoredVersion is that of [remote.Refresher].
func (f *FS) StoredVersion(ctx context.Context, id backends.ID) (version string, err error) {
	err = f.inspect(ctx, id, func(n *node) error {
		if n.err != nil {
			return n.err
		}
		if n.busy() && !f.dropped {
			return f.needFlush()
		}
		version = n.base
		return nil
	})
	return version, err
}
