package mount

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

// parentRoutes returns the routes of the parent that the fork was made of.
func (f *fork) parentRoutes() ([]route, error) {
	var routes []route
	for _, was := range f.record.Load().Routes {
		i := slices.IndexFunc(f.parent.routes, func(r route) bool { return r.match == was.Match && storeID(r.spec) == was.Store })
		if i < 0 {
			return nil, backends.Errorf(syscall.EBUSY, "it was made of the route %s=%s: mount with that route again", was.Match, was.Store)
		}
		routes = append(routes, f.parent.routes[i])
	}
	return routes, nil
}

// pinnedRoutes returns those routes as a pin has them, which is the fork's start in
// its parent's history or a merge in its own.
func (f *fork) pinnedRoutes(h *history.History, pin string, routes []route) ([]router.Route, error) {
	matches := make([]spec.Match, len(routes))
	for i, r := range routes {
		matches[i], _ = spec.ParseMatch(r.match) // the router has taken it
	}
	rules := slices.DeleteFunc(slices.Clone(matches), func(m spec.Match) bool { return !m.IsRule() })
	var pinned []router.Route
	for i, r := range routes {
		if !r.store.Info().Persistent && !f.child.retained.hasPin(pin) { // its content went with an earlier mount
			pinned = append(pinned, router.Route{Match: r.match, Backend: memory.New(memory.Options{})})
			continue
		}
		part, err := h.OpenPin(pin, topOf(r.match))
		if err != nil {
			return nil, fmt.Errorf("route %s is gone from the history: %w", r.match, err)
		}
		if len(rules) > 0 {
			part = routePart{part, matches[i], rules}
		}
		pinned = append(pinned, router.Route{Match: r.match, Backend: part})
	}
	return pinned, nil
}

// pinnedTree returns those routes as one tree. It needs no closing.
func (f *fork) pinnedTree(h *history.History, pin string) (backends.Backend, error) {
	routes, err := f.parentRoutes()
	if err != nil {
		return nil, err
	}
	pinned, err := f.pinnedRoutes(h, pin, routes)
	if err != nil {
		return nil, err
	}
	return router.New(pinned...)
}

func (f *fork) start() (backends.Backend, error) {
	return f.pinnedTree(f.parent.History(), startPin(f.name))
}

// topOf returns the workspace path of the root of a route's store.
func topOf(match string) string {
	if m, _ := spec.ParseMatch(match); m.IsRule() {
		return "/"
	}
	return path.Clean(match)
}

// routePart shows only one route's part of a pin. Otherwise a file that a rule keeps
// in memory would be copied up into the layer of a route on the disk.
type routePart struct {
	backends.Backend
	match spec.Match
	rules []spec.Match
}

func (p routePart) Unwrap() backends.Backend { return p.Backend }

func (p routePart) shows(dir backends.ID, name string, isDir bool) bool {
	locator, _ := backends.As[backends.Locator](p.Backend)
	entry := path.Join(topOf(p.match.String()), path.Join(locator.Locate(dir).Paths...), name)
	for _, rule := range p.rules {
		if rule.String() == p.match.String() && isDir && rule.MayTakeBelow(entry) {
			return true
		} else if rule.Takes(entry, isDir) {
			return rule.String() == p.match.String()
		}
	}
	return !p.match.IsRule()
}

func (p routePart) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	attr, err := p.Backend.Lookup(ctx, dir, name)
	if err == nil && !p.shows(dir, name, attr.Mode.IsDir()) {
		p.Forget(attr.ID, 1)
		return backends.Attr{}, syscall.ENOENT
	}
	return attr, err
}

func (p routePart) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	entries, err := p.Backend.List(ctx, dir)
	return slices.DeleteFunc(entries, func(e backends.Entry) bool { return !p.shows(dir, e.Name, e.Type.IsDir()) }), err
}

// forkLayer is an overlay that cannot be unwrapped. So there is no applying it, and
// no feed, by which the history would take it for a store that others change.
type forkLayer struct {
	backends.Backend
	backends.Sparse
	backends.Reporter
	pending func(context.Context) ([]overlay.Change, error)
}

func (l forkLayer) Info() backends.Info {
	return backends.Info{Kind: "fork", Persistent: l.Backend.Info().Persistent}
}

func (f *fork) furnish(ctx context.Context, w *Workspace) error {
	routes, err := f.parentRoutes()
	if err != nil {
		return err
	}
	pinned, err := f.pinnedRoutes(f.parent.History(), startPin(f.name), routes)
	if err != nil {
		return err
	}
	w.thread, w.fork, w.quota, w.config.Routes = f.parent.thread, path.Join(f.parent.fork, f.name), f.parent.quota, nil
	for i, r := range routes {
		layer, err := f.openLayer(ctx, r, pinned[i].Backend, filepath.Join(w.config.State, fmt.Sprintf("layer-%d.db", i)))
		if err != nil {
			for _, opened := range w.config.Routes {
				err = errors.Join(err, opened.Backend.Close())
			}
			return fmt.Errorf("route %s: %w", r.match, err)
		}
		w.config.Routes = append(w.config.Routes, Route{Match: r.match, Spec: "fork:" + f.name, Backend: layer})
	}
	return nil
}

// openLayer returns the fork's store for a route, which is no larger than the parent's may be.
func (f *fork) openLayer(ctx context.Context, r route, lower backends.Backend, file string) (backends.Backend, error) {
	info, opts := r.store.Info(), overlay.Options{File: file}
	var err error
	if !info.Remote {
		usage, _ := r.store.Usage(ctx, backends.Root) // else there is no limit
		opts.MaxSize = int64(min(usage.Used+usage.Free, 1<<62))
	}
	if !info.Persistent {
		opts.Upper, err = f.child.retained.layer(ctx, r.match, opts.MaxSize, f.parent.quota)
		if err != nil {
			return nil, err
		}
	}
	layer, err := overlay.New(lower, opts)
	if err != nil {
		return nil, err
	}
	store := tree.WithEncoding(forkLayer{layer, layer, layer, layer.Pending}, tree.EncodingOf(r.store, backends.Root, ""))
	if info.ReadOnly {
		return tree.ReadOnly(store), nil
	}
	return store, nil
}

func (f *fork) opened(w *Workspace, err error) {
	if queued, ok := f.parent.exec.executor.(queuedExecutor); ok && err == nil {
		w.exec.executor = queuedExecutor{w.exec.executor, queued.queues}
	}
}

func (f *fork) closed(w *Workspace, err error) {
	if err != nil {
		w.log.Error("a fork was closed with data not stored", "error", err)
	}
}

// changedSinceStart returns every path at which a fork's workspace may differ from its start.
func (w *Workspace) changedSinceStart(ctx context.Context) ([]string, error) {
	var paths []string
	for _, r := range w.routes {
		layer, _ := backends.As[forkLayer](r.store)
		changes, err := layer.pending(ctx)
		if err != nil {
			return nil, fmt.Errorf("route %s: %w", r.match, err)
		}
		for _, c := range changes {
			paths = append(paths, path.Join(topOf(r.match), c.Path))
		}
	}
	return paths, nil
}

// recorded sorts paths, and drops those that the history excludes and so no pin has.
func (w *Workspace) recorded(paths []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(paths))), w.excludes)
}

// excludedAmong sorts the others, and drops those that lie below another.
func (w *Workspace) excludedAmong(paths []string) []string {
	var tops []string
	for _, at := range slices.Sorted(slices.Values(paths)) {
		if w.excludes(at) && !withinAny(at, tops) {
			tops = append(tops, at)
		}
	}
	return tops
}

func (w *Workspace) excludes(path string) bool {
	return w.history.exclude != nil && w.history.exclude(path)
}

// files returns the workspace's routes as one tree, under no policy.
func (w *Workspace) files() backends.Backend { return tree.Innermost(w.History()) }
