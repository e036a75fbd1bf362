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

// lane takes changes to the kernel, in order. A notification waits for requests
// on what it names, so each remote route has a lane of its own to be slow in.
type lane struct {
	fs *filesystem
	// echo is the call that the helper is repeating just now.
	echo   atomic.Pointer[echo]
	helper *helper // belongs to the goroutine that drains the lane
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

// laneOf returns the lane for a referenced node.
func (fs *filesystem) laneOf(id backends.ID) *lane {
	if !fs.info.Remote {
		return fs.local
	}
	place := fs.place(id)
	if !place.Info.Remote {
		return fs.local
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.lanes[place.Route] == nil {
		fs.lanes[place.Route] = &lane{fs: fs}
	}
	return fs.lanes[place.Route]
}

func (fs *filesystem) allLanes() []*lane {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return append(slices.Collect(maps.Values(fs.lanes)), fs.local)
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
		node.lane.push(item{change: c})
	case dir != nil:
		dir.lane.push(item{change: c})
	case c.Op == backends.Unknown:
		fs.local.push(item{change: c})
	}
}

// push adds an item, and reports whether it will be reached.
func (l *lane) push(it item) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped || it.reached != nil && !l.draining {
		return false
	}
	if last := len(l.queue) - 1; last < 0 || l.queue[last] != it {
		l.queue = append(l.queue, it)
	}
	if !l.draining {
		l.draining = true
		l.active.Go(l.drain)
	}
	return true
}

// drain empties the queue. Caches come first, since they decide what is seen;
// the watchers' events for the same batch follow.
func (l *lane) drain() {
	for {
		l.mu.Lock()
		batch, stopped := l.queue, l.stopped
		l.queue, l.draining = nil, len(batch) > 0
		l.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, it := range batch {
			if it.reached == nil && !stopped {
				l.fs.invalidate(it.change)
			}
		}
		for _, it := range batch {
			if it.reached != nil {
				close(it.reached)
			} else if !stopped {
				l.repeat(it.change)
			}
		}
	}
}

// settle waits until the lanes have passed on all that they hold now.
func (fs *filesystem) settle(ctx context.Context, lanes ...*lane) {
	for _, l := range lanes {
		if reached := make(chan struct{}); l.push(item{reached: reached}) {
			select {
			case <-reached:
			case <-ctx.Done():
			}
		}
	}
}

func (fs *filesystem) stopLanes() {
	for _, l := range fs.allLanes() {
		l.mu.Lock()
		l.stopped = true
		l.mu.Unlock()
		l.active.Wait()
		l.helper.stop()
	}
}
