package history

import (
	"context"
	"path"
	"slices"
	"sync"

	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// directScan is what a [scanner] does differently for a direct route. Its methods take nil, for any other scan.
type directScan struct {
	*route
	// all is true if any directory may have changed. If not, marked has those to enter.
	all    bool
	marked map[string]bool
	// checksBase is true if a power loss may have taken content from the last copy.
	checksBase bool
	// skipsNew leaves the content of new files to the next scan. Their records need none.
	skipsNew bool

	mu       sync.Mutex
	unread   []string // as the tracker names them
	overfull bool
}

// inStore turns a workspace path into the tracker's.
func (rt *route) inStore(p string) string { return path.Join("/", p[len(rt.dir()):]) }

func (d *directScan) mark(dirs []string) {
	d.marked = map[string]bool{}
	for _, dir := range dirs {
		for at := path.Join(d.dir(), dir); !d.marked[at]; at = path.Dir(at) {
			d.marked[at] = true
		}
	}
}

// follow precedes the listing of a directory.
func (d *directScan) follow(dir string) {
	if d != nil && tree.Within(dir, d.dir()) {
		d.direct.tracker.Follow(d.inStore(dir))
	}
}

// trusts reports whether a directory is sure to hold what it did in the last copy.
func (d *directScan) trusts(dir string, old, now *journal.Entry) bool {
	return d != nil && !d.all && !d.marked[dir] && tree.Within(dir, d.dir()) && old != nil && old.Loss == 0 && isUnchanged(old.Stamp, now.Stamp)
}

// leavesOut says why a file's content is not to be read, if it is not.
func (d *directScan) leavesOut(dir string, old *journal.Entry, size, maxSize int64) journal.Loss {
	switch {
	case d == nil || size == 0:
	case size > maxSize/8: // as for any step, one file must not push everything else out
		return journal.LossTooLarge
	case d.skipsNew && old == nil:
		d.mu.Lock()
		defer d.mu.Unlock()
		if dir = d.inStore(dir); !slices.Contains(d.unread[max(0, len(d.unread)-8):], dir) {
			d.unread = append(d.unread, dir)
		}
		return journal.LossUncopied
	}
	return 0
}

func (d *directScan) noteOverfull(e *journal.Entry) {
	e.Loss, e.Blocks, e.Sum = journal.LossTooLarge, nil, 0
	d.mu.Lock()
	defer d.mu.Unlock()
	d.overfull = true
}

// run returns a new copy and how it differs from the last, which may be nil. With no difference, it returns no copy.
func (d *directScan) run(ctx context.Context, c *core, last *journal.Checkpoint) (*journal.Checkpoint, *findings, error) {
	s := c.newScanner(present, d.dir(), nil)
	s.direct, s.copies = d, func(other *route) bool { return other == d.route }
	if last != nil {
		s.base = func(*route) *journal.Checkpoint { return last }
	}
	pin := &journal.Checkpoint{Name: d.scanName(), Hidden: true}
	d.follow(d.dir()) // before its own attributes are read
	if err := s.copyInto(ctx, pin); err != nil {
		return nil, nil, err
	}
	d.direct.copiedSize = c.opts.MaxSize - s.roomOnDisk + s.addedOnDisk.Load()
	if d.overfull || d.all {
		d.direct.overfull.Store(d.overfull)
	}
	found := new(findings)
	if last == nil {
		return pin, found, nil
	}
	old, oldExact, _ := c.journal.EntryAt(&last.Root, d.dir())
	now, nowExact, err := c.journal.EntryAt(&pin.Root, d.dir())
	if err != nil || !oldExact || !nowExact {
		return pin, found, err
	}
	if isSameEntry(*old, *now) {
		return nil, found, nil
	}
	err = c.differences(&found.all, d.dir(), old, now)
	found.sift(c, d.route)
	if !d.all && slices.ContainsFunc(found.all, difference.mayChangeOtherNames) {
		d.all, d.unread = true, nil
		return d.run(ctx, c, last)
	}
	return pin, found, err
}

// mayChangeOtherNames reports whether the file has or had hard links, whose directories nothing has marked.
func (d difference) mayChangeOtherNames() bool {
	return d.old != nil && d.old.Nlink > 1 || d.now != nil && d.now.Nlink > 1
}
