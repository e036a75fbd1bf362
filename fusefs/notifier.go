//go:build linux

package fusefs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/deepmount/deepmount/backends"
)

// notifier takes changes to the kernel, in order. A notification waits for requests
// on what it names, so each remote route has a notifier of its own to be slow in.
type notifier struct {
	fs *filesystem
	// replay is the call that the helper is repeating just now.
	replay atomic.Pointer[replay]
	helper *helper // belongs to the goroutine that drains the notifier
	active sync.WaitGroup

	mu       sync.Mutex // guards the rest; ranks below filesystem.mu
	queue    []item
	draining bool
	stopped  bool
}

// item is a change, or else a channel to close when its turn comes.
type item struct {
	change  backends.Change
	reached chan struct{}
}

// notifierOf returns the notifier for a referenced node.
func (fs *filesystem) notifierOf(id backends.ID) *notifier {
	if !fs.info.Remote {
		return fs.local
	}
	place := fs.place(id)
	if !place.Info.Remote {
		return fs.local
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.notifiers[place.Route] == nil {
		fs.notifiers[place.Route] = &notifier{fs: fs}
	}
	return fs.notifiers[place.Route]
}

func (fs *filesystem) allNotifiers() []*notifier {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return append(slices.Collect(maps.Values(fs.notifiers)), fs.local)
}

// enqueue is the listener on the change feed. A change to what the kernel does
// not hold needs no telling, and can have no watcher.
func (fs *filesystem) enqueue(c backends.Change) {
	fs.changes.Add(1)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, id := range [...]backends.ID{c.Dir, c.ID} {
		if l := fs.listings[id]; l != nil {
			l.outdated.Store(true)
		}
	}
	switch dir, node := fs.inodes.Get(c.Dir), fs.inodes.Get(c.ID); {
	case node != nil:
		node.notifier.push(item{change: c})
	case dir != nil:
		dir.notifier.push(item{change: c})
	case c.Op == backends.Unknown:
		fs.local.push(item{change: c})
	}
}

// push adds an item, and reports whether it will be reached.
func (n *notifier) push(it item) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopped || it.reached != nil && !n.draining {
		return false
	}
	if last := len(n.queue) - 1; last < 0 || n.queue[last] != it {
		n.queue = append(n.queue, it)
	}
	if !n.draining {
		n.draining = true
		n.active.Go(n.drain)
	}
	return true
}

// drain empties the queue. Caches come first, since they decide what is seen;
// the watchers' events for the same batch follow.
func (n *notifier) drain() {
	for {
		n.mu.Lock()
		batch, stopped := n.queue, n.stopped
		n.queue, n.draining = nil, len(batch) > 0
		n.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, it := range batch {
			if it.reached == nil && !stopped {
				n.fs.invalidate(it.change)
			}
		}
		for _, it := range batch {
			if it.reached != nil {
				close(it.reached)
			} else if !stopped {
				n.raiseEvents(it.change)
			}
		}
	}
}

// settle waits until the notifiers have passed on all that they hold now.
func (fs *filesystem) settle(ctx context.Context, notifiers ...*notifier) {
	for _, n := range notifiers {
		if reached := make(chan struct{}); n.push(item{reached: reached}) {
			select {
			case <-reached:
			case <-ctx.Done():
			}
		}
	}
}

func (fs *filesystem) stopNotifiers() {
	for _, n := range fs.allNotifiers() {
		n.mu.Lock()
		n.stopped = true
		n.mu.Unlock()
		n.active.Wait()
		n.helper.stop()
	}
}
