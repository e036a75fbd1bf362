package mount

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lazy"
	"github.com/deepmount/deepmount/internal/tree/lease"
	"github.com/deepmount/deepmount/router"
)

// Host keeps a workspace for each thread, and shows it at DIR/THREAD. The
// workspaces share one FUSE connection, and the stores that their routes have in
// common. Its methods may be called from any goroutine.
type Host struct {
	// base has what a process needs once: the state's lock, the log, the mount and
	// the sandbox's files. Its backend is the directory of threads.
	base      *Workspace
	templates []template
	labels    []string // that the routes need
	records   state.Threads
	budgets   budgets
	stores    lease.Stores
	// kept are leases on the shared stores that would lose their content if closed.
	kept []backends.Backend

	discarded []Discarded // set at the end

	mu         sync.Mutex // guards the rest
	threads    map[string]*thread
	damaged    map[string]error            // by the file of the record
	calls      map[string]map[string]Calls // of workspaces since closed, by route and kind
	open       map[*Workspace]bool
	started    bool
	ending     bool
	stopUpkeep func()
}

// MountHost is [Mount] for a workspace per thread. A SPEC may hold {thread}, or a
// label such as {user}. A route with neither is shared by all threads, except
// memory, of which each has its own.
func MountHost(ctx context.Context, c Config) (*Host, error) { return startHost(ctx, c, true) }

// ServeHost is [MountHost] for the tools alone. It needs no FUSE.
func ServeHost(ctx context.Context, c Config) (*Host, error) { return startHost(ctx, c, false) }

func startHost(ctx context.Context, c Config, mounted bool) (*Host, error) {
	h := &Host{stopUpkeep: func() {}, threads: map[string]*thread{}, open: map[*Workspace]bool{}, calls: map[string]map[string]Calls{}}
	c.PerThread = true
	c.Ready = func(*Workspace) error {
		if c.HostReady != nil {
			if err := c.HostReady(h); err != nil {
				return err
			}
		}
		h.mu.Lock()
		h.started = true
		h.mu.Unlock()
		h.startUpkeep()
		return nil
	}
	var err error
	h.base, err = newWorkspace(c, mounted)
	if err != nil {
		return nil, err
	}
	h.records = state.ThreadsIn(h.base.config.State)
	h.budgets, err = newBudgets(c.Threads)
	if err != nil {
		return nil, err
	}
	if err := h.readTemplates(); err != nil {
		return nil, err
	}
	if err := h.base.start(ctx, h.assemble); err != nil {
		return nil, err
	}
	return h, nil
}

// Done is closed when the host has ended, also by umount(8).
func (h *Host) Done() <-chan struct{} { return h.base.Done() }

// Unmount is [Workspace.Unmount] for all threads at once.
func (h *Host) Unmount() ([]Discarded, error) {
	_, err := h.base.Unmount()
	if !h.base.ended() {
		return nil, err
	}
	return h.discarded, err
}

// Close ends the host whatever uses it. It fails if data could not be stored.
func (h *Host) Close() error { return h.base.Close() }

// assemble gives the base its backend. No thread is opened.
func (h *Host) assemble(ctx context.Context) error {
	w := h.base
	w.children = &children{parent: w, pool: lazy.NewPool(h.budgets.open, h.budgets.idle), dir: backends.Root, path: "/"}
	graft := tree.NewGraft(newThreadsDir(h), tree.ThreadIDs)
	w.children.graft, w.forkPool = graft, lazy.NewPool(h.budgets.open, h.budgets.idle)
	top := hostTree{graft, h.templates}
	w.backend = top
	if err := h.checkStores(ctx); err != nil {
		return err
	}
	if err := h.prepareWrappers(ctx, top); err != nil {
		return err
	}
	records, damaged, err := h.records.Load()
	if err != nil {
		return fmt.Errorf("cannot read the threads' records: %w", err)
	}
	h.damaged = damaged
	for _, record := range records {
		t := h.newThread(record)
		h.threads[record.ID] = t
		if !record.Deleting {
			t.show()
		}
	}
	return nil
}

// prepareWrappers puts the rules and the sandbox over a workspace with no files.
// The first tells what the mount must ask of threads' rules, and the second has
// the view of this machine that their sandboxes borrow.
func (h *Host) prepareWrappers(ctx context.Context, top hostTree) error {
	w := h.base
	empty, err := router.New(router.Route{Match: "/", Backend: memory.New(memory.Options{})})
	if err != nil {
		return err
	}
	guarded, err := w.wrapPolicy(ctx, empty)
	if err != nil {
		return err
	}
	if guard, ok := backends.As[tree.LookupGuard](guarded); ok && !guard.LookupDecides() {
		w.backend = guardedHostTree{top}
	}
	if w.config.Exec.Mode == modeSandbox {
		_, err = w.wrapExec(ctx, guarded)
	}
	return err
}

// end closes every thread and store, once the kernel has gone.
func (h *Host) end() error {
	h.mu.Lock()
	h.ending = true
	started, stopUpkeep := h.started, h.stopUpkeep
	h.mu.Unlock()
	stopUpkeep()
	threads := h.allThreads()
	for _, t := range threads {
		t.life.Lock() // waits for a creation or a deletion
		t.gone = true
		t.life.Unlock()
	}
	err := h.base.children.end()
	lost := map[string]Discarded{}
	for _, t := range threads {
		for match, store := range t.takeMemory() {
			d := discardedOf(match, store)
			lost[match] = Discarded{match, lost[match].Entries + d.Entries, lost[match].Bytes + d.Bytes}
			err = errors.Join(err, store.Close())
		}
	}
	for _, t := range h.templates {
		if d, found := lost[t.Match]; found {
			h.discarded = append(h.discarded, d)
		}
	}
	for _, store := range h.kept {
		if !started {
			abandonSandbox(store)
		}
		err = errors.Join(err, store.Close())
	}
	if sandbox := h.base.exec.local; sandbox != nil {
		err = errors.Join(err, sandbox.Close())
	}
	return err
}

// threadsDir is the top of a host's mount.
type threadsDir struct {
	childrenDir
	host *Host
}

func newThreadsDir(h *Host) threadsDir {
	refusal := backends.Errorf(syscall.EROFS, "only threads are here: add or delete one with `deepmount threads`")
	return threadsDir{newChildrenDir("threads", h.base.children, refusal), h}
}

// Info tells the mount, ahead of time, what any thread's routes will ask of it.
func (d threadsDir) Info() backends.Info {
	info := backends.Info{Kind: "threads"}
	for _, t := range d.host.templates {
		info.Remote = info.Remote || t.info.Remote
		info.SyncOnClose = info.SyncOnClose || t.info.SyncOnClose
	}
	return info
}

func (d threadsDir) Close() error { return d.host.end() }

// hostTree is the directory of threads with their workspaces.
type hostTree struct {
	*tree.Graft
	templates []template
}

// Locate gives a shared route the same name in every thread. The mount keeps a
// queue of changes for each name, so a tool's wait for its own change then also
// covers the other threads that show it.
func (t hostTree) Locate(id backends.ID) backends.Place {
	place := t.Graft.Locate(id)
	if id == backends.Root {
		place.Info.Remote = false
	}
	_, match, _ := strings.Cut(strings.TrimPrefix(place.Route, "/"), "/")
	for i := range t.templates {
		if route := &t.templates[i]; !route.isOwn() && strings.TrimPrefix(route.Match, "/") == match {
			place.Route = "shared " + route.Match
		}
	}
	return place
}

// guardedHostTree has the mount ask the rules at each open.
type guardedHostTree struct{ hostTree }

func (t guardedHostTree) Access(ctx context.Context, id backends.ID, read, write bool) error {
	return tree.GuardedGraft{Graft: t.Graft}.Access(ctx, id, read, write)
}
