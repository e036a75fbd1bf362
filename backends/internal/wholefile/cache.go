package wholefile

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/trim"
)

const (
	// maxNodes is how many nodes are kept before unused listings are dropped.
	maxNodes = 200_000
	// A file beyond blockSize is read by ranges, if the driver can. Readers run
	// ahead of one another, so a few blocks of each file are kept.
	blockSize = 4 << 20
	maxBlocks = 4
)

type block struct {
	off  int64
	data []byte
}

// account brings the byte counts up to date with a node, marks it as just used,
// and evicts what no longer fits. mu is held.
func (f *FS) account(n *node) {
	var pending, cached int64
	if n.dirty&dirtyWhole != 0 {
		pending = n.size
	}
	// Content that the store cannot give back must stay.
	if !n.busy() && !n.unlinked {
		cached = int64(cap(n.data) + len(n.blocks)*blockSize)
	}
	f.dirtyBytes += pending - n.counted
	f.cacheBytes += cached - n.charged
	f.budget.charge(cached - n.charged)
	if cached > 0 {
		n.usedAt = time.Now()
	}
	n.counted, n.charged = pending, cached
	switch {
	case cached > 0 && n.lru == nil:
		n.lru = f.cache.PushFront(n)
	case cached > 0:
		f.cache.MoveToFront(n.lru)
	case n.lru != nil:
		f.cache.Remove(n.lru)
		n.lru = nil
	}
	for cached > 0 && f.cacheBytes > f.budget.limit && f.cache.Len() > 1 {
		f.dropContent(f.leastUsed())
	}
}

func (f *FS) dropContent(n *node) {
	if n.unlinked {
		trim.Freed(int64(len(n.data)))
	}
	n.data, n.loaded, n.sent, n.blocks = nil, false, 0, nil
	f.account(n)
}

func (f *FS) setContent(n *node, data []byte) {
	n.data, n.size, n.loaded, n.sent, n.blocks = data, int64(len(data)), true, 0, nil
	f.account(n)
}

// sweep drops the listings that nobody uses, once there are many. mu is held.
func (f *FS) sweep() {
	if len(f.nodes) > f.sweepAt {
		f.unload(f.root)
		f.sweepAt = max(maxNodes, 2*len(f.nodes))
	}
}

func (f *FS) unload(n *node) (used bool) {
	used = n.refs > 0 || n.busy() || n.fetching != nil || n == f.root
	for _, child := range n.entries {
		used = f.unload(child) || used
	}
	if !used {
		for _, child := range n.entries {
			f.unregister(child)
		}
		n.entries = nil
	}
	return used
}

// whole returns a need unless all of a file's content is at hand. mu is held.
func (f *FS) whole(n *node) error {
	switch {
	case n.loaded:
		return nil
	case n.size == 0:
		n.loaded = true
		return nil
	}
	return f.once(n, func(ctx context.Context) error { return f.load(ctx, n) })
}

// source returns where the store has a file, and the version known here.
func (f *FS) source(n *node) (path string, version uint64, size int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case !n.unlinked:
		return n.path(), n.version, n.size, nil
	case n.storedPath != "":
		return n.storedPath, n.version, n.size, nil
	case n.loaded:
		return "", 0, 0, nil
	}
	return "", 0, 0, backends.Errorf(syscall.ESTALE, "%s is no longer in the store", n.name)
}

func (f *FS) read(ctx context.Context, path string, size int64) (e Entry, data []byte, err error) {
	err = f.ask(ctx, size, func(ctx context.Context) (err error) {
		e, data, err = f.driver.Read(ctx, path)
		return fileError(err)
	})
	return e, data, err
}

// load fetches a file's content, which may be newer than its listing.
func (f *FS) load(ctx context.Context, n *node) error {
	path, version, size, err := f.source(n)
	if path == "" {
		return err
	}
	e, data, err := f.read(ctx, path, size)
	f.mu.Lock()
	defer f.mu.Unlock()
	if use, err := f.arrived(n, version, err); !use {
		return err
	}
	newer := e.Version != "" && e.Version != n.base || int64(len(data)) != n.size
	f.setContent(n, data)
	if newer && !n.unlinked {
		n.base, n.version, n.parent.settledAt = e.Version, versionOf(e.Version), f.tick()
		if !e.Mtime.IsZero() && n.dirty == 0 {
			n.mtime = e.Mtime
		}
		f.modified(n)
	}
	return nil
}

// arrived follows a read that began at a version of the file, and reports whether
// the file still lacks what was read. mu is held.
func (f *FS) arrived(n *node, version uint64, err error) (bool, error) {
	switch {
	case n.version != version || n.loaded || f.nodes[n.id] != n:
		return false, nil
	case !isGone(err):
		return err == nil, err
	case !n.unlinked:
		n.parent.staleAt = f.tick()
		f.prune(n)
	}
	return false, backends.Errorf(syscall.ESTALE, "%s is no longer in the store", n.name)
}

// isGone reports whether a read's error says that the path is no regular file.
func isGone(err error) bool {
	return slices.Contains([]syscall.Errno{syscall.ENOENT, syscall.ENOTDIR, syscall.EISDIR, syscall.EINVAL}, backends.Errno(err))
}

// part returns the cached bytes from off on, or a need. mu is held.
func (f *FS) part(n *node, off int64) ([]byte, error) {
	ranges, ok := f.driver.(RangeReader)
	if n.loaded || !ok || n.size <= blockSize {
		if err := f.whole(n); err != nil {
			return nil, err
		}
		return n.data[off:], nil
	}
	start := off - off%blockSize
	for _, b := range n.blocks {
		if b.off == start {
			return b.data[min(off-start, int64(len(b.data))):], nil
		}
	}
	return nil, f.once(n, func(ctx context.Context) error { return f.loadBlock(ctx, ranges, n, start) })
}

func (f *FS) loadBlock(ctx context.Context, ranges RangeReader, n *node, off int64) error {
	path, version, _, err := f.source(n)
	if path == "" {
		return err
	}
	var data []byte
	err = f.ask(ctx, blockSize, func(ctx context.Context) (err error) {
		data, err = ranges.ReadRange(ctx, path, off, blockSize)
		return fileError(err)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	if use, err := f.arrived(n, version, err); !use {
		return err
	}
	if len(n.blocks) == maxBlocks {
		n.blocks = slices.Delete(n.blocks, 0, 1)
	}
	n.blocks = append(n.blocks, block{off, data})
	f.account(n)
	return nil
}

// wanted reports whether a node that is about to leave the store could still be
// read through a reference, and would have nothing to show. mu is held.
func (f *FS) wanted(n *node) bool {
	return n.refs > 0 && n.mode.IsFile() && !n.loaded && n.size > 0 && n.size <= f.opts.MaxFileSize
}

// preserve fetches a wanted file. It fails only if the store does, or ctx ends.
func (f *FS) preserve(ctx context.Context, n *node) error {
	err := f.load(ctx, n)
	if _, failed := errors.AsType[storeFailure](err); failed {
		return err
	}
	return ctx.Err()
}
