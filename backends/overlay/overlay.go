// Package overlay is a backend that reads a directory, or another backend, and
// writes to a layer above it. What is below is untouched until [Backend.Apply].
//
// A node is copied up before its first change, along with the directories above
// it. A copied directory remembers its origin below, and goes on showing what is
// there wherever it is moved. A whiteout is kept by its path below, not as a mark
// in the tree, so every change takes effect in one call to the upper store.
package overlay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
)

// Backend is a directory with a layer of pending changes.
type Backend struct {
	dir   string // empty if lower is not a directory of this machine
	lower backends.Backend
	info  backends.Info
	opts  Options
	// upper is nil until the first change, if it is a file that is yet to be made.
	// It is set under mu. Calls that do not take mu find it in made.
	upper backends.Backend
	made  atomic.Pointer[backends.Backend]
	// stillRoot answers for the root while Apply holds mu, since the directory
	// above the overlay cannot be listed without it.
	stillRoot atomic.Pointer[backends.Attr]
	// inbox holds what must not wait for mu: forgets, and news from below.
	inbox *pace.Queue[func()]
	// stale holds the repositories whose snapshots may be ready to go.
	stale *pace.Queue[*repository]
	// generation counts the changes below after which a path may lead to another directory.
	generation atomic.Uint64

	// mu guards the rest, and the nodes. Content moves without it, except in Apply.
	mu        sync.Mutex
	layer     layer
	root      *node
	byID      map[backends.ID]*node
	byUpper   map[backends.ID]*node
	byLower   map[backends.ID]*node // directories only
	lastID    backends.ID
	lastWork  uint64
	refreshed uint64 // generation, at the last refreshBelow
	listeners []func(backends.Change)
	closed    bool
	touches   bool // see TouchOnApply
	// repositories are those with a snapshot, by their paths below.
	repositories map[string]*repository
	// snapshotted has the snapshots' copies, by their upper inode numbers. No caller has
	// touched them, so until one does, they show no new ctime to a plan that is under way.
	snapshotted map[uint64]ctimes
	// These join the layers of a linked worktree and its repository. The worktree's mu ranks first.
	gitLayer, workLayer *Backend

	// writers counts the calls that are changing the layer without mu. New ones
	// wait while pausers, who want the layer to stand still, wait for the old.
	writers, pausers int
	turn             sync.Cond
}

var (
	_ backends.Backend  = (*Backend)(nil)
	_ backends.Watcher  = (*Backend)(nil)
	_ backends.Sparse   = (*Backend)(nil)
	_ backends.Reporter = (*Backend)(nil)
)

// Dir returns the absolute path of the directory below, or "" after [New].
func (b *Backend) Dir() string { return b.dir }

// Info implements [backends.Backend].
func (b *Backend) Info() backends.Info { return b.info }

// Report implements [backends.Reporter].
func (b *Backend) Report() backends.Report {
	var report backends.Report
	if r, ok := backends.As[backends.Reporter](b.upperIfMade()); ok {
		report = r.Report()
	}
	if r, ok := backends.As[backends.Reporter](b.lower); ok && report.Error == "" {
		report.Error = r.Report().Error
	}
	return report
}

// Sync implements [backends.Backend]. One change may span several upper nodes.
func (b *Backend) Sync(ctx context.Context, _ backends.ID) error {
	if upper := b.upperIfMade(); upper != nil {
		return upper.Sync(ctx, backends.All)
	}
	return nil
}

// Usage implements [backends.Backend].
func (b *Backend) Usage(ctx context.Context, _ backends.ID) (backends.Usage, error) {
	if upper := b.upperIfMade(); upper != nil {
		return upper.Usage(ctx, backends.Root)
	}
	return b.opts.room()
}

// Close implements [backends.Backend]. Pending changes stay in the upper store.
func (b *Backend) Close() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	for _, n := range b.byID {
		b.setLower(n, 0) // others may go on using the store below
	}
	if b.upper != nil {
		err = b.upper.Close()
	}
	return errors.Join(err, b.lower.Close())
}

// unlocked runs a change of the layer with mu free, but safe from Apply and
// Discard. The caller has called admit since it last took mu.
func (b *Backend) unlocked(change func()) {
	b.writers++
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		b.writers--
		if b.pausers > 0 {
			b.turn.Broadcast()
		}
	}()
	change()
}

// admit takes mu for a change. A change takes several steps, which no
// cancellation may part, so it is to use the context returned.
func (b *Backend) admit(ctx context.Context) context.Context {
	b.mu.Lock()
	for b.pausers > 0 {
		b.turn.Wait()
	}
	return context.WithoutCancel(ctx)
}

// pause takes mu once no change is under way.
func (b *Backend) pause() {
	b.mu.Lock()
	b.pausers++
	for b.writers > 0 {
		b.turn.Wait()
	}
	b.pausers--
	b.turn.Broadcast()
}
