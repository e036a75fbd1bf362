package mount

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/meter"
	"github.com/deepmount/deepmount/router"
)

// logLimit is the size at which the log starts a new file. One old file is kept.
const logLimit = 4 << 20

// Mount starts a workspace and mounts it on c.Dir, which is made if it is
// missing. It returns once the directory is usable; a failure changes nothing.
// ctx bounds only the start.
//
// This process must not itself use the mount, nor start a child whose directory
// or program is on it: either can deadlock. Use [Workspace.Tools].
func Mount(ctx context.Context, c Config) (*Workspace, error) { return start(ctx, c, true) }

// Serve starts a workspace for the tools alone. It needs no FUSE.
func Serve(ctx context.Context, c Config) (*Workspace, error) { return start(ctx, c, false) }

func start(ctx context.Context, c Config, mounted bool) (*Workspace, error) {
	if c.PerThread {
		return nil, errors.New("PerThread asks for many workspaces: call MountHost or ServeHost")
	}
	w, err := newWorkspace(c, mounted)
	if err != nil {
		return nil, err
	}
	w.warnOfTemplates()
	if err := w.start(ctx, w.assemble); err != nil {
		return nil, err
	}
	return w, nil
}

func newWorkspace(c Config, mounted bool) (*Workspace, error) {
	c, err := c.complete()
	if err != nil {
		return nil, err
	}
	return &Workspace{config: c, mounted: mounted, started: time.Now(), done: make(chan struct{}), retained: new(retained)}, nil
}

// start checks the settings, takes the state directory, has assemble make the
// backend, and mounts that.
func (w *Workspace) start(ctx context.Context, assemble func(context.Context) error) error {
	c, mounted := w.config, w.mounted
	places, err := w.checkPlaces()
	if err != nil {
		return err
	}
	release, err := state.ClaimStart(c.Dir)
	if err != nil {
		return err
	}
	defer release()
	for _, check := range []func() error{w.checkPolicy, w.checkExec, w.checkDirect, w.checkHistory, w.checkMountpoint} {
		if err := check(); err != nil {
			return err
		}
	}
	if mounted {
		places = append(places, c.Dir)
	}
	made := missing(append(places, c.State)...)
	if err := w.open(ctx, assemble); err != nil {
		w.abandonSandboxes()
		err = errors.Join(err, w.release())
		w.removeMade(made)
		return err
	}
	if !c.PerThread {
		w.warnOfSandboxes()
	}
	w.log.Info("started", "mountpoint", c.Dir, "mounted", mounted)
	if c.Ready != nil {
		if err := c.Ready(w); err != nil {
			w.abandonSandboxes()
			return errors.Join(err, w.Close())
		}
	}
	if mounted {
		go w.finishOnUnmount()
	}
	return nil
}

// removeMade takes away what a failed start made. A directory that has gained
// someone else's files stays; the state directory has only ours.
func (w *Workspace) removeMade(made []string) {
	if w.lock == nil {
		// Another daemon may have won the race for the same directories.
		return
	}
	if slices.Contains(made, w.config.State) {
		_ = os.RemoveAll(w.config.State)
	}
	for _, path := range made {
		_ = os.Remove(path)
	}
}

// open takes what the process needs once. After a failure, release undoes it.
func (w *Workspace) open(ctx context.Context, assemble func(context.Context) error) error {
	var err error
	w.lock, err = state.Lock(w.config.State)
	if err != nil {
		return err
	}
	w.log = w.config.Logger
	if w.log == nil {
		file, err := state.OpenLog(filepath.Join(w.config.State, "log"), logLimit)
		if err != nil {
			return fmt.Errorf("opening the log: %w", err)
		}
		w.logFile, w.log = file, slog.New(slog.NewJSONHandler(file, &slog.HandlerOptions{Level: w.config.LogLevel}))
	}
	if err := assemble(ctx); err != nil {
		return err
	}
	if w.mounted {
		if err := w.attach(); err != nil {
			return err
		}
	}
	w.tools = w.newTools()
	return nil
}

// assemble builds the stack from the bottom up. After a failure, closeStores undoes it.
func (w *Workspace) assemble(ctx context.Context) error {
	if err := w.openRoutes(ctx); err != nil {
		return err
	}
	for _, wrap := range []func(context.Context, backends.Backend) (backends.Backend, error){w.wrapHistory, w.wrapPolicy, w.wrapForks, w.wrapExec} {
		wrapped, err := wrap(ctx, w.backend)
		if err != nil {
			return err
		}
		w.backend = wrapped
	}
	return nil
}

func (w *Workspace) openRoutes(ctx context.Context) error {
	var routes []router.Route
	for _, given := range w.config.Routes {
		b, err := w.openRoute(ctx, given)
		if err != nil {
			return fmt.Errorf("route %s: %w", given.Match, err)
		}
		r := route{match: given.Match, spec: spec.Redact(given.Spec), store: b, shared: slices.Contains(w.sharedRoutes, given.Match)}
		b, r.readings = meter.New(b)
		w.routes, routes = append(w.routes, r), append(routes, router.Route{Match: given.Match, Backend: b})
	}
	w.joinWorktree()
	var err error
	w.backend, err = router.New(routes...)
	return err
}

func (w *Workspace) openRoute(ctx context.Context, r Route) (backends.Backend, error) {
	switch {
	case r.Backend == nil:
		return openSpec(ctx, r.Spec, site{match: r.Match, state: w.config.State, readOnly: w.config.ReadOnly, log: w.log.With("route", r.Match)})
	case w.config.ReadOnly:
		return tree.ReadOnly(r.Backend), nil
	}
	return r.Backend, nil
}

func (w *Workspace) attach() error {
	c := w.config
	if err := os.MkdirAll(c.Dir, 0o777); err != nil {
		return fmt.Errorf("cannot make the mountpoint: %w", err)
	}
	w.attaching.Add(1)
	defer w.attaching.Done()
	server, err := fusefs.Mount(c.Dir, w.backend, fusefs.Options{AllowOther: c.AllowOther, ReadOnly: c.ReadOnly, Logger: w.log})
	if err != nil {
		return withServeHint(err)
	}
	w.fuse, w.backend = server, server.Backend()
	return nil
}
