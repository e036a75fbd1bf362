package wholefile

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
)

// FS is the backend around a [Driver].
type FS struct {
	driver Driver
	opts   Options
	self   Owner

	// The locks rank in this order. Only mu is never held over a driver's call, so
	// a wait for one of the others ends with its context.
	//
	// gate is shared by changes and fetches. A change that the store must make
	// first holds it alone, so that the tree stands still meanwhile.
	gate *semaphore.Weighted
	// committing is held over each Commit, and guards unconfirmed.
	committing  pace.Lock
	unconfirmed *batch // sent, with an unknown outcome
	// mu guards the fields below, and every node.
	mu sync.Mutex

	root    *node
	nodes   map[backends.ID]*node
	inos    map[uint64]struct{}
	lastID  backends.ID
	sweepAt int // the number of nodes at which unused listings are dropped

	clock   tick
	since   tick // when the call that holds mu began
	staleAt tick // listings begun before it are out of date

	dirty      map[*node]struct{}
	dirtyBytes int64
	tombstones map[string]*node // removed here, and still in the store
	inFlight   *batch
	lastChange tick
	retry      *time.Timer        // set while one is due
	draining   bool               // removals must wait for the commit
	recheck    map[*node]struct{} // directories to list again after the commit
	unreported []failure

	cache      list.List // of *node, most recently used first
	cacheBytes int64
	budget     *budget

	down      error
	dropped   bool
	suspect   bool
	hung      context.Context // ends when the store is next found to hang
	hang      context.CancelCauseFunc
	conflicts []string
	listeners []func(backends.Change)

	background *pace.Job
	// gatherLimit is how long the next commit may wait for more changes. It is the background's.
	gatherLimit time.Duration
}

// The shares of the gate.
const (
	noShare   = 0
	oneShare  = 1
	allShares = 1 << 40
)

// tick orders events within one FS.
type tick uint64

var (
	_ backends.Backend  = (*FS)(nil)
	_ backends.Watcher  = (*FS)(nil)
	_ backends.Finder   = (*FS)(nil)
	_ backends.Reporter = (*FS)(nil)
)

// New returns a backend that owns the driver. It does not call it yet.
func New(driver Driver, opts Options) *FS {
	opts.MaxFileSize = cmp.Or(opts.MaxFileSize, 64<<20)
	opts.Timeout = cmp.Or(opts.Timeout, 30*time.Second)
	f := &FS{
		driver: driver, opts: opts, self: Owner{uint32(os.Getuid()), uint32(os.Getgid())},
		nodes: map[backends.ID]*node{}, inos: map[uint64]struct{}{}, sweepAt: maxNodes,
		dirty: map[*node]struct{}{}, tombstones: map[string]*node{}, recheck: map[*node]struct{}{},
		gate: semaphore.NewWeighted(allShares), committing: pace.NewLock(), budget: processBudget, gatherLimit: gatherTime,
	}
	if opts.CacheSize != 0 {
		f.budget = newBudget(opts.CacheSize)
	}
	f.background = pace.NewJob(f.maintain)
	f.hung, f.hang = context.WithCancelCause(context.Background())
	f.root = f.describe(Entry{Path: "/", Mode: backends.TypeDir | 0o755})
	f.register(f.root)
	f.budget.join(f)
	return f
}

// Info implements [backends.Backend].
func (f *FS) Info() backends.Info { return f.opts.Info }

// Watch implements [backends.Watcher].
func (f *FS) Watch(listener func(backends.Change)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listeners = append(f.listeners, listener)
}

func (f *FS) emit(c backends.Change) {
	for _, listener := range f.listeners {
		listener(c)
	}
}

func (f *FS) tick() tick {
	f.clock++
	return f.clock
}

// Usage implements [backends.Backend]. The stores tell no limit.
func (f *FS) Usage(context.Context, backends.ID) (backends.Usage, error) {
	return backends.Usage{Free: 1 << 40, FreeNodes: 1 << 32}, nil
}

// A need is what a step returns when it cannot go on without the store. The
// step has changed nothing, and runs again once the need is met.
type need func(context.Context) error

func (need) Error() string { return "the store is needed" }

// enter takes shares of the gate. If they are free, it does so even if ctx has ended.
func (f *FS) enter(ctx context.Context, shares int64) error {
	if shares == noShare || f.gate.TryAcquire(shares) {
		return nil
	}
	return f.gate.Acquire(ctx, shares)
}

func (f *FS) leave(shares int64) {
	if shares != noShare {
		f.gate.Release(shares)
	}
}

// run calls step with mu held until it needs nothing more. It holds the shares
// `around` of the gate for each step, and `fetching` for each need.
func (f *FS) run(ctx context.Context, around, fetching int64, step func() error) error {
	var began tick
	for {
		if err := f.enter(ctx, around); err != nil {
			return err
		}
		f.mu.Lock()
		if began == 0 {
			began = f.tick()
		}
		f.since = began
		err := step()
		f.mu.Unlock()
		f.leave(around)
		meet, ok := errors.AsType[need](err)
		if !ok {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.enter(ctx, fetching); err != nil {
			return err
		}
		err = meet(ctx)
		f.leave(fetching)
		if err != nil {
			return err
		}
	}
}

// view runs a step that changes nothing. It waits only if it needs the store.
func (f *FS) view(ctx context.Context, step func() error) error {
	return f.run(ctx, noShare, oneShare, step)
}

// change runs a step whose changes are committed later.
func (f *FS) change(ctx context.Context, step func() error) error {
	return f.run(ctx, oneShare, oneShare, func() error {
		if err := f.writable(); err != nil {
			return err
		}
		return step()
	})
}

// exclusive runs a step for a caller that holds the gate alone.
func (f *FS) exclusive(ctx context.Context, step func() error) error {
	return f.run(ctx, noShare, noShare, step)
}

func (f *FS) writable() error {
	if f.opts.Info.ReadOnly {
		return syscall.EROFS
	}
	if f.dropped {
		return backends.Errorf(syscall.ESTALE, "the store has been deleted")
	}
	return f.down
}

// once makes a need of fetch, which callers that want the same node share. If the
// one who fetches leaves, the next fetches anew.
func (f *FS) once(n *node, fetch need) need {
	if done := n.fetching; done != nil {
		return func(ctx context.Context) error {
			select {
			case <-done:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return func(ctx context.Context) error {
		f.mu.Lock()
		if n.fetching != nil {
			f.mu.Unlock()
			return nil
		}
		done := make(chan struct{})
		n.fetching = done
		f.mu.Unlock()

		err := fetch(ctx)

		f.mu.Lock()
		n.fetching = nil
		f.mu.Unlock()
		close(done)
		return err
	}
}
