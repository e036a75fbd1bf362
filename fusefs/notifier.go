//go:build linux

package fusefs

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/deepmount/deepmount/backends"
)

// maxEvents bounds the events that wait in one queue. Any watcher's own queue
// would have overflowed long before.
const maxEvents = 1 << 17

// notifier takes changes to the kernel. Each is first an invalidation, and then
// an event for watchers. Both wait for requests on what they name, so each route
// has queues of its own to be slow in.
type notifier struct {
	fs      *filesystem
	running sync.WaitGroup

	mu     sync.Mutex          // guards the rest and the queues
	queues map[queueKey]*queue // each has a goroutine, and goes when it is empty
	// moves holds the first half of each rename, by cookie, until the second comes.
	moves   map[uint64]item
	stopped bool
}

type queueKey struct {
	route string
	stage stage
}

// stage is what a queue does. Events are slow, and those of a store's own reports
// may come as a flood, so nobody waits for them.
type stage uint8

const (
	invalidations stage = iota
	events
	externalEvents
)

type queue struct {
	items      []item
	overflowed bool
}

// item is a change, or else a task to run when its turn comes.
type item struct {
	backends.Change
	// held is set if the kernel holds a node that the change concerns.
	held bool
	// from is the old name, in the last change of a rename.
	from *backends.Change
	task func()
}

// enqueue is the listener on the change feed. A change to what the kernel does
// not hold needs no telling, and can have no watcher.
func (fs *filesystem) enqueue(c backends.Change) {
	fs.changes.Add(1)
	fs.mu.Lock()
	for _, id := range [...]backends.ID{c.Dir, c.ID} {
		if l := fs.listings[id]; l != nil {
			l.outdated.Store(true)
		}
	}
	it := item{Change: c, held: fs.inodes.Get(c.Dir) != nil || fs.inodes.Get(c.ID) != nil}
	fs.mu.Unlock()
	if c.Cookie != 0 {
		it = fs.notifier.pair(it)
	}
	if !it.held && c.Op != backends.Unknown {
		return
	}
	// A change is queued with the node whose Sync makes it durable.
	owner := c.Dir
	if c.Dir == 0 || c.ID != 0 && (c.Op == backends.Modified || c.Op == backends.Unknown) {
		owner = c.ID
	}
	fs.notifier.push(queueKey{fs.place(owner).Route, invalidations}, it)
}

// outdate has the kernel drop a node's content soon. A request may call it.
func (fs *filesystem) outdate(id backends.ID) {
	fs.enqueue(backends.Change{Op: backends.Modified, ID: id})
}

// pair gives the last change of a rename what the first has said.
func (n *notifier) pair(it item) item {
	n.mu.Lock()
	defer n.mu.Unlock()
	first, begun := n.moves[it.Cookie]
	switch {
	case !begun && it.Op == backends.Removed:
		n.moves[it.Cookie] = it
	case begun && it.Op == backends.Created:
		delete(n.moves, it.Cookie)
		it.from, it.held = &first.Change, it.held || first.held
	}
	return it
}

// hasEvent reports whether watchers hear of a change. A rename is one event.
func (it item) hasEvent() bool {
	switch it.Op {
	case backends.Modified:
		return it.Path != "" && it.Name != "" && !it.IsDir
	case backends.Created:
		return it.Path != "" && it.Name != ""
	case backends.Removed:
		return it.Path != "" && it.Name != "" && it.Cookie == 0
	default:
		return false
	}
}

// push adds an item, unless it repeats the last.
func (n *notifier) push(key queueKey, it item) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.stopped {
		return
	}
	q := n.queues[key]
	if q == nil {
		q = new(queue)
		n.queues[key] = q
		n.running.Go(func() { n.drain(key, q) })
	}
	switch {
	case it.task == nil && len(q.items) > 0 && q.items[len(q.items)-1].Change == it.Change:
	case key.stage != externalEvents || len(q.items) < maxEvents:
		q.items = append(q.items, it)
	case !q.overflowed:
		q.overflowed = true
		n.fs.log.Warn("watchers of the mount miss events: changes come faster than they can be raised", "route", key.route)
	}
}

func (n *notifier) drain(key queueKey, q *queue) {
	for {
		n.mu.Lock()
		if len(q.items) == 0 {
			delete(n.queues, key)
			n.mu.Unlock()
			return
		}
		it, stopped := q.items[0], n.stopped
		q.items = q.items[1:]
		n.mu.Unlock()
		switch {
		case it.task != nil:
			it.task()
		case stopped:
		case key.stage == invalidations:
			n.fs.invalidate(it.Change, key.route)
			n.pushEvent(key.route, it)
		default:
			n.fs.raiseEvents(it.Change, it.from)
		}
	}
}

func (n *notifier) pushEvent(route string, it item) {
	switch {
	case !it.hasEvent():
	case it.External:
		n.push(queueKey{route, externalEvents}, it)
	default:
		n.push(queueKey{route, events}, it)
	}
}

// settle waits until the mount shows the changes on a route so far, and watchers
// have heard of those that were made through the backend.
func (n *notifier) settle(ctx context.Context, route string) {
	for _, stage := range [...]stage{invalidations, events} {
		reached := make(chan struct{})
		n.mu.Lock()
		if q := n.queues[queueKey{route, stage}]; q != nil {
			q.items = append(q.items, item{task: func() { close(reached) }})
		} else {
			close(reached)
		}
		n.mu.Unlock()
		select {
		case <-reached:
		case <-ctx.Done():
		}
	}
}

// settleAll makes two rounds, since one route may pass work on to another.
func (n *notifier) settleAll(ctx context.Context) {
	for range 2 {
		n.mu.Lock()
		keys := slices.Collect(maps.Keys(n.queues))
		n.mu.Unlock()
		for _, key := range keys {
			n.settle(ctx, key.route)
		}
	}
}

func (n *notifier) stop() {
	n.mu.Lock()
	n.stopped = true
	n.mu.Unlock()
	n.running.Wait()
}
