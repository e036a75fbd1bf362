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

	"github.com/deepmount/deepmount/backends"
)

// FS is the backend around a [Driver].
type FS struct {
	driver Driver
	opts   Options
	self   Owner

	// The locks rank in this order. Only mu is never held over a driver's call.
	//
	// gate is shared by changes and fetches. A change that the store must make
	// first holds it alone, so that the tree stands still meanwhile.
	gate sync.RWMutex
	// committing is held over each Commit, and guards unconfirmed.
	committing  sync.Mutex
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
	draining   bool               // removals must wait for the commit
	recheck    map[*node]struct{} // directories to list again after the commit
	unreported []failure

	cache      list.List // of *node, most recently used first
	cacheBytes int64

	down      error
	suspect   bool
	hung      context.Context // ends when the store is next found to hang
	hang      context.CancelCauseFunc
	conflicts []string
	listeners []func(backends.Change)

	wake    chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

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
	opts.CacheSize = cmp.Or(opts.CacheSize, 128<<20)
	opts.Timeout = cmp.Or(opts.Timeout, 30*time.Second)
	ctx, stop := context.WithCancel(context.Background())
	f := &FS{
		driver: driver, opts: opts, self: Owner{uint32(os.Getuid()), uint32(os.Getgid())},
		nodes: map[backends.ID]*node{}, inos: map[uint64]struct{}{}, sweepAt: maxNodes,
		dirty: map[*node]struct{}{}, tombstones: map[string]*node{}, recheck: map[*node]struct{}{},
		wake: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{}),
	}
	f.hung, f.hang = context.WithCancelCause(context.Background())
	f.root = f.describe(Entry{Path: "/", Mode: backends.TypeDir | 0o755})
	f.register(f.root)
	go f.background(ctx)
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

// run calls step with mu held until it needs nothing more. It takes the locker
// `around` for each step, and `fetching` for each need.
func (f *FS) run(ctx context.Context, around, fetching sync.Locker, step func() error) error {
	var began tick
	for {
		around.Lock()
		f.mu.Lock()
		if began == 0 {
			began = f.tick()
		}
		f.since = began
		err := step()
		f.mu.Unlock()
		around.Unlock()
		meet, ok := errors.AsType[need](err)
		if !ok {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		fetching.Lock()
		err = meet(ctx)
		fetching.Unlock()
		if err != nil {
			return err
		}
	}
}

type noLock struct{}

func (noLock) Lock()   {}
func (noLock) Unlock() {}

// view runs a step that changes nothing. It waits only if it needs the store.
func (f *FS) view(ctx context.Context, step func() error) error {
	return f.run(ctx, noLock{}, f.gate.RLocker(), step)
}

// change runs a step whose changes are committed later.
func (f *FS) change(ctx context.Context, step func() error) error {
	shared := f.gate.RLocker()
	return f.run(ctx, shared, shared, func() error {
		if err := f.writable(); err != nil {
			return err
		}
		return step()
	})
}

// exclusive runs a step for a caller that holds the gate alone.
func (f *FS) exclusive(ctx context.Context, step func() error) error {
	return f.run(ctx, noLock{}, noLock{}, step)
}

func (f *FS) writable() error {
	if f.opts.Info.ReadOnly {
		return syscall.EROFS
	}
	return f.down
}

// once makes a need of fetch, which callers that want the same node share.
func (f *FS) once(n *node, fetch need) need {
	if done := n.fetching; done != nil {
		return func(context.Context) error {
			<-done
			return nil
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
