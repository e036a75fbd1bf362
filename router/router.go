// Package router joins many backends into one tree.
//
// A prefix route holds a subtree, as a mount does. A rule route holds whatever
// its glob matches, anywhere, under the entry's full workspace path. A
// directory is therefore a stack of layers: the directory itself in the route
// that it belongs to, and one of the same path in each rule route that keeps
// something below it. Lookups and listings see all layers, so nothing stored is
// ever hidden by a change of rules; the rules only decide where new entries go.
package router

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

// Route gives part of the tree to a backend.
type Route struct {
	// Match is a prefix such as "/results/", or a glob rule such as "**/*.log".
	// A rule takes what it matches and all below; one that ends in a slash
	// matches only directories. Rules are tried first, in order; then the
	// longest prefix.
	Match   string
	Backend backends.Backend
}

type router struct {
	routes []*route // the root's route is first
	rules  []*route
	root   *node
	// synthetic is what a parent of nested routes shows until it really exists.
	synthetic backends.Attr

	// mu guards the node table, and is never held across a call to a backend.
	mu        sync.RWMutex
	nodes     tree.IDMap[backends.ID, node]
	lastID    backends.ID
	dropped   []layer // references to give back once mu is released
	fallbacks []fallback
	listeners []func(backends.Change)
}

var (
	_ backends.Backend = (*router)(nil)
	_ backends.Locator = (*router)(nil)
	_ backends.Watcher = (*router)(nil)
	_ backends.Sparse  = (*router)(nil)
	_ backends.Finder  = (*router)(nil)
)

// New returns the routes as one backend, which is also a [backends.Locator] and
// a [backends.Watcher]. One route must have the prefix "/". Closing the result
// closes the routes.
func New(routes ...Route) (backends.Backend, error) {
	matches := make([]string, len(routes))
	for i, given := range routes {
		matches[i] = given.Match
	}
	parsed, err := spec.ParseMatches(matches)
	if err != nil {
		return nil, err
	}
	top := slices.IndexFunc(parsed, spec.Match.IsRoot)
	if top < 0 {
		return nil, errors.New(`no route has the prefix "/": add one for the paths that no other takes`)
	}
	now := time.Now().Round(0)
	r := &router{synthetic: backends.Attr{
		Mode: backends.TypeDir | 0o755, Nlink: 1, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		Atime: now, Mtime: now, Ctime: now,
	}}
	r.add(parsed[top], routes[top].Backend)
	for i, m := range parsed {
		if i != top {
			r.add(m, routes[i].Backend)
		}
	}
	r.root.inherit()
	for _, rt := range r.routes {
		if w, ok := backends.As[backends.Watcher](rt.backend); ok {
			w.Watch(func(c backends.Change) { r.relay(rt, c) })
		}
	}
	return r, nil
}

// add puts a route into the tree, with fixed nodes for it and its parents.
func (r *router) add(m spec.Match, b backends.Backend) {
	rt := &route{Match: m, index: uint64(len(r.routes)), backend: b, info: b.Info()}
	r.routes = append(r.routes, rt)
	if r.root == nil {
		r.root = r.newFixed(nil, "")
	}
	at := r.root
	if m.IsRule() {
		r.rules = append(r.rules, rt)
		at.dir.layers = append(at.dir.layers, layer{rt, backends.Root})
	}
	for _, name := range m.Segments() {
		if at.dir.fixed[name] == nil {
			at.dir.fixed[name] = r.newFixed(at, name)
		}
		at = at.dir.fixed[name]
	}
	if !m.IsRule() {
		at.layer, at.dir.home = layer{rt, backends.Root}, rt
	}
	rt.nodes.Put(backends.Root, at)
}

func (r *router) newFixed(parent *node, name string) *node {
	r.lastID++
	n := &node{outer: r.lastID, link: link{parent, name}, dir: &directory{fixed: map[string]*node{}}}
	r.nodes.Put(n.outer, n)
	return n
}

// inherit gives each parent of nested routes the route that it lies in.
func (n *node) inherit() {
	for _, child := range n.dir.fixed {
		if child.dir.home == nil {
			child.dir.home = n.dir.home
		}
		child.inherit()
	}
}

func (r *router) Info() backends.Info {
	info := backends.Info{Kind: "router", Persistent: true, ReadOnly: true}
	for _, rt := range r.routes {
		info.Persistent = info.Persistent && rt.info.Persistent
		info.ReadOnly = info.ReadOnly && rt.info.ReadOnly
		info.Remote = info.Remote || rt.info.Remote
		info.SyncOnClose = info.SyncOnClose || rt.info.SyncOnClose
	}
	return info
}

// each runs f on all routes at once, so that a slow one holds up no other.
func (r *router) each(f func(backends.Backend) error) error {
	errs := make([]error, len(r.routes))
	var wg sync.WaitGroup
	for i, rt := range r.routes {
		wg.Go(func() {
			if err := f(rt.backend); err != nil {
				errs[i] = fmt.Errorf("route %s: %w", rt, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (r *router) Sync(ctx context.Context, id backends.ID) error {
	if id == backends.All {
		return r.each(func(b backends.Backend) error { return b.Sync(ctx, backends.All) })
	}
	n, err := r.node(id)
	if err != nil {
		return err
	}
	defer n.use().done()
	for _, l := range r.layersOf(n) {
		err = errors.Join(err, l.backend.Sync(ctx, l.id))
	}
	return err
}

func (r *router) Close() error {
	r.flush()
	return r.each(backends.Backend.Close)
}
