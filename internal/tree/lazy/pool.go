// Package lazy opens a backend at its first use and closes it when it is idle,
// so that a process can offer many more backends than it could keep open.
package lazy

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

const (
	// patience is how long a call waits for room in a full pool.
	patience = 30 * time.Second
	// minRest keeps a tree from being closed between two calls of one process.
	minRest = 10 * time.Millisecond
	// retryPause spares a tree that could not be closed the next few attempts.
	retryPause = 2 * time.Second
)

var (
	// ErrEnded is the error of a tree after End.
	ErrEnded = backends.Errorf(syscall.ESTALE, "the workspace has ended")
	// ErrFull says that every open tree stayed in use while a call waited for room.
	ErrFull = backends.Errorf(syscall.EMFILE, "too many workspaces are in use at once")
)

// Source opens and closes what a [Tree] shows. Its calls never overlap.
type Source interface {
	Open(ctx context.Context) (backends.Backend, error)
	// Drain prepares to close: it stores what is pending, and has caches give
	// their references back. If it fails, the tree stays open. ctx ends when the
	// tree is wanted again.
	Drain(ctx context.Context) error
	Close() error
}

// Pool bounds how many of its trees are open. It starts to close the least
// recently used at half of the bound, so that an opener seldom waits.
type Pool struct {
	limit int
	idle  time.Duration

	mu      sync.Mutex // guards the rest, and every tree's state
	changed *sync.Cond
	active  map[*Tree]bool // those that are not closed
	leaving int            // how many of them are being drained or closed
	opens   uint64
	timer   *time.Timer // set only while a tree is open
}

// NewPool returns a pool that closes a tree after it has been idle that long.
func NewPool(limit int, idle time.Duration) *Pool {
	p := &Pool{limit: limit, idle: idle, active: map[*Tree]bool{}}
	p.changed = sync.NewCond(&p.mu)
	return p
}

// Counts returns how many trees are open, and how often one was opened.
func (p *Pool) Counts() (open int, opens uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.active), p.opens
}

type state uint8

const (
	closed state = iota
	opening
	open
	draining
	closing
	ended
)

// Hold opens the tree if need be, and keeps it open until release is called.
// Unlike a call to the tree, it waits for a Drain to be over.
func (t *Tree) Hold(ctx context.Context) (release func(), err error) {
	if _, err := t.use(ctx, false); err != nil {
		return nil, err
	}
	return sync.OnceFunc(t.done), nil
}

// use returns the open backend, which stays so until done. A Drain may depend on
// calls to the tree, so those go ahead during one.
func (t *Tree) use(ctx context.Context, duringDrain bool) (backends.Backend, error) {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	t.uses++
	if t.state == draining {
		t.stopDrain()
	}
	usable := func() bool { return t.state == open || t.state == draining && duringDrain }
	if usable() {
		return t.backend, nil
	}
	waiting, cancel := context.WithTimeoutCause(ctx, patience, ErrFull)
	defer cancel()
	stop := context.AfterFunc(waiting, p.wake)
	defer stop()
	var err error
	for !usable() && err == nil {
		switch {
		case t.state == ended:
			err = ErrEnded
		case t.state == closed && len(p.active) < p.limit:
			err = t.open(ctx)
		case t.state == closed && waiting.Err() != nil, ctx.Err() != nil:
			err = context.Cause(waiting)
		default:
			p.changed.Wait()
		}
	}
	if err != nil {
		t.uses--
		return nil, err
	}
	return t.backend, nil
}

func (p *Pool) wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changed.Broadcast()
}

func (t *Tree) done() {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	t.uses--
	t.used = time.Now()
	if t.uses == 0 && p.surplus() > 0 {
		p.sweep()
	}
}

// peek is use for a call that is no reason to open the tree or to keep it open.
// It returns nil if the tree is not open, and else the caller ends with unpeek.
func (t *Tree) peek() backends.Backend {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	if t.state != open && t.state != draining {
		return nil
	}
	t.peeks.Add(1)
	return t.backend
}

func (t *Tree) unpeek() { t.peeks.Done() }

// Used returns when the tree was last in use, and whether it is open. To keep it
// from being closed is a use too: a process that reads from a cache makes no call.
func (t *Tree) Used() (last time.Time, isOpen bool) {
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	switch {
	case t.uses > 0:
		last = time.Now()
	case t.refused.After(t.used):
		last = t.refused
	default:
		last = t.used
	}
	return last, t.backend != nil
}

// End closes the tree for good, even if it is held. No call may be in flight.
func (t *Tree) End() error {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for t.state == opening || t.state == draining || t.state == closing {
		p.changed.Wait()
	}
	var err error
	if t.state == open {
		err = t.close()
	}
	t.set(ended)
	return err
}

// The methods from here on need the pool's lock, which some let go for a time.

func (p *Pool) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}

func (t *Tree) set(s state) {
	p := t.pool
	if t.state == draining || t.state == closing {
		p.leaving--
	}
	t.state = s
	switch s {
	case closed, ended:
		delete(p.active, t)
	case draining, closing:
		p.leaving++
	case opening, open:
		p.active[t] = true
	}
	p.changed.Broadcast()
}

func (t *Tree) open(ctx context.Context) error {
	p := t.pool
	t.set(opening)
	p.sweep()
	var b backends.Backend
	var err error
	p.unlocked(func() {
		b, err = t.source.Open(ctx)
		if err == nil {
			t.follow(b)
		}
	})
	if err != nil {
		t.set(closed)
		return err
	}
	t.backend = b
	t.set(open)
	p.opens++
	p.unlocked(func() { t.announce(backends.Change{Op: backends.Modified, ID: backends.Root, IsDir: true}) })
	return nil
}

func (t *Tree) close() (err error) {
	t.set(closing)
	t.pool.unlocked(func() {
		t.peeks.Wait()
		err = t.source.Close()
	})
	t.backend = nil
	return err
}

// surplus is how many trees should be closed to make room.
func (p *Pool) surplus() int { return len(p.active) - p.leaving - p.limit/2 }

// sweep starts to close what is idle or surplus, and sets the time of the next sweep.
func (p *Pool) sweep() {
	var unused []*Tree
	for t := range p.active {
		if t.state == open && t.uses == 0 {
			unused = append(unused, t)
		}
	}
	slices.SortFunc(unused, func(a, b *Tree) int { return a.used.Compare(b.used) })
	now, next := time.Now(), p.idle
	for _, t := range unused {
		wait := max(t.used.Add(p.idle).Sub(now), t.refused.Add(p.idle).Sub(now))
		if p.surplus() > 0 {
			wait = min(wait, max(t.used.Add(minRest).Sub(now), t.refused.Add(retryPause).Sub(now)))
		}
		if wait > 0 {
			next = min(next, wait)
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		t.stopDrain = cancel
		t.set(draining)
		go t.retire(ctx)
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	if len(p.active) > p.leaving {
		p.timer = time.AfterFunc(next, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.sweep()
		})
	}
}

// retire closes a draining tree, unless it is wanted again or still referenced.
// It takes the pool's lock itself.
func (t *Tree) retire(ctx context.Context) {
	err := t.source.Drain(ctx)
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := ctx.Err() != nil
	t.stopDrain()
	if wanted || err != nil || t.refs.Load() > 0 {
		if !wanted {
			t.refused = time.Now()
		}
		t.set(open)
		p.sweep()
		return
	}
	_ = t.close() // Drain has stored everything, and nobody is waiting to hear.
	t.set(closed)
}
