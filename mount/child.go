package mount

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lazy"
)

// children are the workspaces that another one, their parent, shows in one of its
// directories. They share its FUSE connection, log and rules, and each has its
// own routes, history, sandbox and tools. A closed one is only a little memory.
type children struct {
	parent *Workspace
	graft  *tree.Graft
	pool   *lazy.Pool
	// dir and path are the directory that shows them, in the graft and in the parent.
	dir  backends.ID
	path string

	mu     sync.RWMutex
	byName map[string]*child
}

// furnisher supplies what is particular to one child.
type furnisher interface {
	// furnish opens the routes of a workspace that is being opened, and puts them
	// in its config with their Backend set. After a failure, none is open.
	furnish(ctx context.Context, w *Workspace) error
	// opened has the last word on the assembled workspace, before its tools are
	// made. If err is set, the opening has failed and w is closed.
	opened(w *Workspace, err error)
	// closed follows each opening that succeeded.
	closed(w *Workspace, err error)
}

// child is one of them. It is the [lazy.Source] of its tree.
type child struct {
	siblings    *children
	name, state string
	furnisher   furnisher
	retained    *retained
	tree        *lazy.Tree
	branch      *tree.Branch
	workspace   atomic.Pointer[Workspace] // nil while it is closed
}

// add shows a child, closed. state is the directory for its history.
func (cs *children) add(name, state string, f furnisher, r *retained, used time.Time) *child {
	c := &child{siblings: cs, name: name, state: state, furnisher: f, retained: r}
	c.tree = cs.pool.New(c, used)
	c.branch = cs.graft.Attach(path.Join(cs.path, name), c.tree)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byName == nil {
		cs.byName = map[string]*child{}
	}
	cs.byName[name] = c
	return c
}

func (cs *children) named(name string) *child {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	return cs.byName[name]
}

func (cs *children) all() []*child {
	if cs == nil {
		return nil
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	return slices.Collect(maps.Values(cs.byName))
}

// lookup answers for a name in their directory, and opens nothing.
func (cs *children) lookup(ctx context.Context, name string) (backends.Attr, error) {
	c := cs.named(name)
	if c == nil {
		return backends.Attr{}, syscall.ENOENT
	}
	return c.branch.Enter(ctx)
}

// entries lists their directory.
func (cs *children) entries() []backends.Entry {
	var entries []backends.Entry
	for _, c := range cs.all() {
		entries = append(entries, c.branch.Entry())
	}
	return entries
}

// childrenDir is their directory.
type childrenDir struct {
	tree.MadeUp
	children *children
	attr     backends.Attr
}

func newChildrenDir(kind string, cs *children, refusal error) childrenDir {
	now := time.Now().Round(0)
	return childrenDir{tree.NewMadeUp(kind, refusal), cs, backends.Attr{
		ID: backends.Root, Ino: 1, Mode: backends.TypeDir | 0o755, Nlink: 1, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		Atime: now, Mtime: now, Ctime: now,
	}}
}

func (d childrenDir) Stat(context.Context, backends.ID) (backends.Attr, error) { return d.attr, nil }

func (d childrenDir) Lookup(ctx context.Context, _ backends.ID, name string) (backends.Attr, error) {
	return d.children.lookup(ctx, name)
}

func (d childrenDir) List(context.Context, backends.ID) ([]backends.Entry, error) {
	return d.children.entries(), nil
}

// eachOpen runs f on the workspaces that are open, all at once.
func (cs *children) eachOpen(f func(*Workspace)) {
	var wg sync.WaitGroup
	for _, c := range cs.all() {
		if w := c.workspace.Load(); w != nil {
			wg.Go(func() { f(w) })
		}
	}
	wg.Wait()
}

// end closes them all for good, once the kernel has gone.
func (cs *children) end() error {
	all := cs.all()
	errs := make([]error, len(all))
	var wg sync.WaitGroup
	for i, c := range all {
		wg.Go(func() {
			if err := c.tree.End(); err != nil {
				errs[i] = fmt.Errorf("%s: %w", c.name, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// hold returns the child's workspace, which stays open until release.
func (c *child) hold(ctx context.Context) (w *Workspace, release func(), err error) {
	release, err = c.tree.Hold(ctx)
	if err != nil {
		return nil, nil, err
	}
	w = c.workspace.Load()
	if w == nil {
		release()
		return nil, nil, lazy.ErrEnded
	}
	return w, release, nil
}

// announce tells the kernel that the child's name has come or gone, and waits
// until it knows. With no path, the change raises no watcher's event, which would
// have the kernel cache the name again.
func (c *child) announce(op backends.ChangeOp) {
	cs := c.siblings
	cs.graft.Announce(backends.Change{Op: op, Dir: cs.dir, Name: c.name, IsDir: true})
	_ = cs.parent.backend.Sync(context.Background(), cs.dir) // only for its wait
}

// remove ends the child and takes its name away, whatever uses it.
func (c *child) remove() error {
	cs := c.siblings
	cs.mu.Lock()
	delete(cs.byName, c.name)
	cs.mu.Unlock()
	if w := c.workspace.Load(); w != nil {
		w.stopCommands()
	}
	c.announce(backends.Removed)
	c.branch.Detach()
	defer c.retained.release()
	return c.tree.End()
}

func (c *child) hostPath() string {
	return filepath.Join(c.siblings.parent.config.Dir, c.siblings.path, c.name)
}

// Open assembles the workspace, and returns the top of its stack.
func (c *child) Open(ctx context.Context) (backends.Backend, error) {
	parent := c.siblings.parent
	parent.attaching.Wait()
	w := &Workspace{
		config: parent.config, mounted: parent.mounted, started: time.Now(), done: make(chan struct{}),
		parent: parent, log: parent.log.With(slog.String("workspace", c.name)), fuse: parent.fuse, policy: parent.policy,
		retained: c.retained, forkPool: parent.forkPool,
	}
	w.config.Dir, w.config.State, w.history.exclude = c.hostPath(), c.state, parent.history.exclude
	w.history.suspended = c.retained.history
	err := c.furnisher.furnish(ctx, w)
	if err == nil {
		err = w.assemble(ctx)
	}
	if err != nil {
		err = errors.Join(err, c.closeStores(w))
		c.furnisher.opened(w, err)
		return nil, err
	}
	top := w.backend
	if w.fuse != nil {
		w.backend = shown{Backend: top, branch: c.branch, parent: parent, routes: w.routes}
	}
	c.furnisher.opened(w, nil)
	w.tools = w.newTools()
	c.workspace.Store(w)
	return top, nil
}

// Drain stores what is pending, and has the kernel forget the workspace. It
// would keep its nodes, and the names that it found missing, for ever.
func (c *child) Drain(ctx context.Context) error {
	if err := c.endIdleSandbox(); err != nil {
		return err
	}
	if err := c.tree.Sync(ctx, backends.All); err != nil {
		if ctx.Err() == nil { // A store may report a lost change only once.
			c.workspace.Load().log.Warn("an idle workspace stays open, as its changes were not all stored", "error", err)
		}
		return err
	}
	if c.branch.Referenced() == 0 {
		return nil
	}
	if mounts.IsWorkedIn(c.hostPath()) {
		return errReferenced // the process would lose the path of its directory
	}
	c.announce(backends.Removed)
	err := c.awaitForgotten(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	c.dropHeldNames()
	return c.awaitForgotten(ctx)
}

// awaitForgotten waits for as long as the kernel goes on giving references back.
// What an open file or a watcher holds, it keeps.
func (c *child) awaitForgotten(ctx context.Context) error {
	held := c.branch.Referenced()
	for pause := 100 * time.Microsecond; held > 0 && pause < 200*time.Millisecond; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
		if left := c.branch.Referenced(); left < held {
			held, pause = left, time.Millisecond
		}
	}
	if held > 0 {
		return errReferenced
	}
	return nil
}

// dropHeldNames takes the name of each referenced node from the kernel. A file
// that was open when the child's name was dropped stays cached after its close,
// where no path leads any more.
func (c *child) dropHeldNames() {
	cs := c.siblings
	byPath := map[string]backends.ID{}
	for _, id := range c.branch.Held() {
		for _, at := range cs.graft.Locate(id).Paths {
			byPath[at] = id
		}
	}
	for at := range byPath {
		if dir, held := byPath[path.Dir(at)]; held {
			cs.graft.Announce(backends.Change{Op: backends.Removed, Dir: dir, Name: path.Base(at)})
		}
	}
	if cs.parent.fuse != nil {
		// A drop that came late would take a new sandbox's mounts with it.
		cs.parent.fuse.Settle(context.Background())
	}
}

var errReferenced = errors.New("a process is using the workspace")

// Close takes the workspace apart.
func (c *child) Close() error {
	w := c.workspace.Swap(nil)
	w.stopCommands()
	w.finish(func() error { return c.closeStores(w) })
	c.furnisher.closed(w, w.endErr)
	return w.endErr
}

// closeStores keeps what the next opening needs to go on with the history.
func (c *child) closeStores(w *Workspace) error {
	w.suspendHistory()
	c.retained.history = w.history.suspended
	return w.closeStores()
}
