package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lazy"
	"github.com/deepmount/deepmount/internal/tree/meter"
	"github.com/deepmount/deepmount/tools"
)

// Workspace is a running workspace. Its methods may be called from any goroutine.
type Workspace struct {
	config   Config // complete, with canonical paths
	mounted  bool
	started  time.Time
	warnings []string

	lock    *os.File
	log     *slog.Logger
	logFile io.Closer
	routes  []route
	// backend is the top of the stack built so far. Closing it closes the rest.
	backend backends.Backend
	fuse    *fusefs.Server // nil if not mounted
	tools   *tools.Toolbox
	policy  *policy.Policy // nil if everything is allowed
	exec    execState
	history historyState
	// attaching lasts until fuse and backend are set. Requests come before that.
	attaching sync.WaitGroup

	// A workspace that another shows has that one's log and mount, and no lock.
	parent   *Workspace
	children *children // nil if it shows none
	thread   string    // the ID of the thread that it belongs to, if any
	// sharedRoutes are the MATCHes of the routes that other threads have too.
	sharedRoutes []string
	quota        *tree.Quota // of its thread's memory routes
	retained     *retained

	fork     string     // if it is one, the names of the forks that lead to it, with slashes between
	forks    *forks     // nil if the history is off
	forkPool *lazy.Pool // one for the process

	// ending is held by whoever is taking the workspace down. The stores stay
	// open while inUse is held for reading.
	ending    sync.Mutex
	inUse     sync.RWMutex
	done      chan struct{}
	discarded []Discarded
	endErr    error
}

type route struct {
	match, spec string // spec has no secrets
	store       backends.Backend
	readings    func() map[string]meter.Reading
	shared      bool // other threads have this store too
}

// Discarded is what a route that is not persistent held at the end.
type Discarded struct {
	Match string `json:"match"`
	// Entries counts files, directories and links. A remote route is not counted.
	Entries uint64 `json:"entries"`
	Bytes   uint64 `json:"bytes"`
}

// Backend returns the whole workspace as nodes, under its policy, for what
// [Workspace.Tools] cannot do. Unlike a tool's, a change through it is durable,
// and sure to show in the mount, only after a Sync.
func (w *Workspace) Backend() backends.Backend { return w.backend }

// Done is closed when the workspace has ended, also by umount(8).
func (w *Workspace) Done() <-chan struct{} { return w.done }

// Unmount ends the workspace, and returns what vanished with it. It refuses, and
// the workspace runs on, while processes use the mount (the error wraps
// [fusefs.ErrBusy]) or accepted data cannot be stored. After the end, it returns
// the same result again.
func (w *Workspace) Unmount() ([]Discarded, error) { return w.end(false) }

// Close ends the workspace whatever uses it. It fails if data could not be stored.
func (w *Workspace) Close() error {
	_, err := w.end(true)
	return err
}

func (w *Workspace) ended() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

func (w *Workspace) end(force bool) ([]Discarded, error) {
	if w.parent != nil {
		return nil, errors.New("the workspace of a thread or a fork ends with the mount: unmount that, or delete the thread or fork")
	}
	w.ending.Lock()
	defer w.ending.Unlock()
	if w.ended() {
		return w.discarded, w.endErr
	}
	if !force {
		if err := w.backend.Sync(context.Background(), backends.All); err != nil {
			return nil, fmt.Errorf("not unmounted, since some data is not yet stored: %w", err)
		}
	}
	var err error
	if w.fuse != nil {
		err = w.unmountWithCommands(force)
		if err != nil && !force {
			return nil, err
		}
	}
	w.finish(func() error {
		w.discarded = w.volatile()
		return errors.Join(err, w.release())
	})
	return w.discarded, w.endErr
}

// finish ends the calls in flight, and then has release close the stores.
func (w *Workspace) finish(release func() error) {
	w.tools.Close()
	w.inUse.Lock()
	defer w.inUse.Unlock()
	w.endErr = release()
	close(w.done)
}

func (w *Workspace) finishOnUnmount() {
	<-w.fuse.Done()
	_ = w.Close() // logged, and kept for the next caller
}

func (w *Workspace) volatile() []Discarded {
	var all []Discarded
	for _, r := range w.routes {
		if !r.store.Info().Persistent {
			all = append(all, discardedOf(r.match, r.store))
		}
	}
	return all
}

func discardedOf(match string, store backends.Backend) Discarded {
	d := Discarded{Match: match}
	if !store.Info().Remote {
		usage, _ := store.Usage(context.Background(), backends.Root)
		d.Entries, d.Bytes = max(usage.Nodes, 1)-1, usage.Used
	}
	return d
}

// closeStores closes as much of the stack as was opened.
func (w *Workspace) closeStores() error {
	if w.backend != nil {
		return w.backend.Close()
	}
	var err error
	for _, r := range w.routes {
		err = errors.Join(err, r.store.Close())
	}
	return err
}

// release closes the stores, and lets go of the state.
func (w *Workspace) release() error {
	err := w.closeStores()
	if w.log != nil && err != nil {
		w.log.Error("stopped with data not stored", "error", err)
	} else if w.log != nil {
		w.log.Info("stopped")
	}
	if w.logFile != nil {
		_ = w.logFile.Close()
	}
	if w.lock != nil {
		_ = w.lock.Close()
	}
	return err
}
