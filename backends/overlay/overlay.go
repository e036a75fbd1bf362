// Package overlay is a backend that reads a directory and writes to a layer
// above it. The directory is untouched until [Backend.Apply].
//
// A node is copied up before its first change, along with the directories above
// it. A copied directory remembers its origin below, and goes on showing what is
// there wherever it is moved. A whiteout is kept by its path below, not as a mark
// in the tree, so every change takes effect in one call to the upper store.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/internal/pace"
)

// Backend is a directory with a layer of pending changes.
type Backend struct {
	dir          string
	lower, upper backends.Backend
	// inbox holds what must not wait for mu: forgets, and news from below.
	inbox *pace.Queue[func()]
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

// Open lays upper over a directory, reading none of it. The upper store must be
// empty or hold the layer of an earlier Open, and must keep xattrs on every type
// of node. It is closed with the overlay, or at once if Open fails.
func Open(dir string, upper backends.Backend) (*Backend, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, errors.Join(err, upper.Close())
	}
	lower, err := disk.Open(dir)
	if err != nil {
		return nil, errors.Join(err, upper.Close())
	}
	return open(dir, lower, upper)
}

func open(dir string, lower, upper backends.Backend) (*Backend, error) {
	b := &Backend{
		dir: dir, lower: lower, upper: upper,
		byID: map[backends.ID]*node{}, byUpper: map[backends.ID]*node{}, byLower: map[backends.ID]*node{},
	}
	b.turn.L = &b.mu
	b.inbox = pace.NewQueue[func()](inboxDelay, b.readInbox)
	b.root = b.newNode(backends.TypeDir)
	b.root.merges, b.root.lower, b.byLower[backends.Root] = true, backends.Root, b.root
	if err := b.load(context.Background()); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use the overlay's upper store: %w", err), b.Close())
	}
	if feed, ok := backends.As[backends.Watcher](lower); ok {
		feed.Watch(b.onLowerChange)
	}
	return b, nil
}

// Dir returns the absolute path of the directory below.
func (b *Backend) Dir() string { return b.dir }

// Info implements [backends.Backend].
func (b *Backend) Info() backends.Info {
	return backends.Info{Kind: "overlay", Persistent: b.upper.Info().Persistent}
}

// Report implements [backends.Reporter].
func (b *Backend) Report() backends.Report {
	var report backends.Report
	if r, ok := backends.As[backends.Reporter](b.upper); ok {
		report = r.Report()
	}
	if r, ok := backends.As[backends.Reporter](b.lower); ok && report.Error == "" {
		report.Error = r.Report().Error
	}
	return report
}

// Sync implements [backends.Backend]. One change may span several upper nodes.
func (b *Backend) Sync(ctx context.Context, _ backends.ID) error {
	return b.upper.Sync(ctx, backends.All)
}

// Usage implements [backends.Backend].
func (b *Backend) Usage(ctx context.Context, _ backends.ID) (backends.Usage, error) {
	return b.upper.Usage(ctx, backends.Root)
}

// Close implements [backends.Backend]. Pending changes stay in the upper store.
func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return errors.Join(b.upper.Close(), b.lower.Close())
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
