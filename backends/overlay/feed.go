package overlay

import (
	"context"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const inboxDelay = 2 * time.Millisecond

func (b *Backend) readInbox() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, work := range b.inbox.Take() {
		if !b.closed {
			work()
		}
	}
}

// Watch implements [backends.Watcher].
func (b *Backend) Watch(listener func(backends.Change)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listeners = append(b.listeners, listener)
}

func (b *Backend) emit(c backends.Change) {
	for _, listener := range b.listeners {
		listener(c)
	}
}

// onLowerChange takes a change from below, maybe during a call that holds mu.
func (b *Backend) onLowerChange(c backends.Change) {
	if c.Op == backends.Unknown || c.IsDir && c.Op != backends.Modified {
		b.generation.Add(1)
	}
	b.inbox.Add(func() { b.relay(context.Background(), c) })
}

// relay passes on a change from below, unless the layer covers it.
func (b *Backend) relay(ctx context.Context, c backends.Change) {
	b.noteBelow(c)
	if c.Op == backends.Unknown {
		b.emit(c)
		return
	}
	if c.IsDir && c.Op != backends.Modified {
		b.refreshBelow(ctx)
	}
	d := b.byLower[c.Dir]
	if c.Name == "" && c.ID == backends.Root && b.root.upper == 0 {
		b.emit(c)
	}
	if d == nil || !d.merges || b.unlinked(d) {
		return
	}
	at := link{d, c.Name}
	if covered, err := b.covers(ctx, at); covered && err == nil || b.frozen(at) && at.child() == nil {
		return
	}
	known := at.child() != nil
	n, _, _ := b.find(ctx, at) // it reports a node that has lost the name
	defer b.put(n)
	out := backends.Change{Op: c.Op, Dir: d.id, Name: c.Name, IsDir: c.IsDir}
	if n != nil && known {
		out.ID = n.id
	}
	// What has been undone since is not worth telling.
	if c.Op == backends.Removed && n == nil && !known || c.Op != backends.Removed && n != nil {
		b.emit(out)
	}
}

// covers reports whether the layer has an entry of its own there, or hides it.
func (b *Backend) covers(ctx context.Context, at link) (bool, error) {
	if at.parent.upper == 0 {
		return false, nil
	}
	attr, err := tree.Present(b.upper.Lookup(ctx, at.parent.upper, at.name))
	forget(b.upper, attr.ID)
	if attr.ID != 0 || err != nil {
		return true, err
	}
	return b.hasWhiteout(ctx, at.parent, at.name)
}

// refreshBelow looks again for what lies below the layer's directories. If one has
// another directory there now, or none, any of its entries may have changed.
func (b *Backend) refreshBelow(ctx context.Context) {
	generation := b.generation.Load()
	if b.refreshed == generation {
		return
	}
	b.refreshed = generation
	for _, d := range b.byUpper {
		if d.generation != 0 {
			_, _ = b.below(ctx, d) // the next call on d meets any error again
		}
	}
}
