package router

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
)

type route struct {
	spec.Match
	index   uint64
	backend backends.Backend
	info    backends.Info
	nodes   tree.IDMap[backends.ID, node] // by the backend's ID; guarded by router.mu
}

// ino makes a backend's inode number unique in the workspace, the same way at
// every mount. The few that are too wide are hashed into a range of their own.
func (rt *route) ino(own uint64) uint64 {
	if own < 1<<tree.InoBits {
		return rt.index<<tree.InoBits | own
	}
	const golden = 0x9E3779B97F4A7C15
	return 1<<62 | ((own^own>>32)*golden+rt.index*golden)>>2
}

// layer is a node of one route's backend.
type layer struct {
	*route
	id backends.ID
}

// routeFor returns the route that a new entry of dir belongs to.
func (r *router) routeFor(dir *node, name string, isDir bool) *route {
	if len(r.rules) > 0 {
		entry := tree.Join(r.path(dir), name)
		for _, rule := range r.rules {
			if rule.Takes(entry, isDir) {
				return rule
			}
		}
	}
	return r.home(dir)
}

// home returns the prefix route that a directory lies in.
func (r *router) home(dir *node) *route {
	if len(r.rules) == 0 && dir.route != nil {
		return dir.route
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	for dir.dir.home == nil {
		dir = dir.parent
	}
	return dir.dir.home
}

// candidates returns the routes that may hold a name, the one that wins first.
func (r *router) candidates(dir *node, name string) []*route {
	if len(r.rules) == 0 {
		i := r.home(dir).index
		return r.routes[i : i+1]
	}
	var order []*route
	likely := []*route{r.routeFor(dir, name, false), r.routeFor(dir, name, true), r.home(dir)}
	for _, rt := range append(likely, r.rules...) {
		if !slices.Contains(order, rt) {
			order = append(order, rt)
		}
	}
	return order
}

// layersOf returns the layers of a node that have been found so far.
func (r *router) layersOf(n *node) []layer {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var all []layer
	if n.route != nil {
		all = append(all, n.layer)
	}
	if n.dir != nil {
		all = append(all, n.dir.layers...)
	}
	return all
}

// allLayers returns every layer that a directory has.
func (r *router) allLayers(ctx context.Context, dir *node) ([]layer, error) {
	var all []layer
	for _, rt := range append([]*route{r.home(dir)}, r.rules...) {
		l, err := r.layerIn(ctx, dir, rt, false)
		if err == nil {
			all = append(all, l)
		} else if !errors.Is(err, syscall.ENOENT) {
			return nil, err
		}
	}
	return all, nil
}

// layerIn returns dir's layer in a route. If it has none there, that is ENOENT,
// or with create set, the layer is made, along with its parents.
func (r *router) layerIn(ctx context.Context, dir *node, rt *route, create bool) (layer, error) {
	if dir.route == rt {
		return dir.layer, nil
	}
	r.mu.RLock()
	known, ok := dir.dir.layerIn(rt)
	at, unlinked := dir.link, dir.unlinked
	r.mu.RUnlock()
	if ok {
		return known, nil
	}
	if unlinked || at.parent == nil {
		return layer{}, syscall.ENOENT
	}
	parent, err := r.layerIn(ctx, at.parent, rt, create)
	if err != nil {
		return layer{}, err
	}
	attr, err := rt.backend.Lookup(ctx, parent.id, at.name)
	if create && errors.Is(err, syscall.ENOENT) {
		attr, err = r.makeLayer(ctx, dir, parent, at.name)
	}
	if err != nil {
		return layer{}, err
	}
	found := layer{rt, attr.ID}
	if attr.Mode.IsDir() {
		return r.adopt(dir, found), nil
	}
	rt.backend.Forget(attr.ID, 1)
	if create {
		return layer{}, syscall.ENOTDIR
	}
	return layer{}, syscall.ENOENT
}

func (r *router) makeLayer(ctx context.Context, dir *node, parent layer, name string) (backends.Attr, error) {
	like, err := r.stat(ctx, dir)
	if err != nil {
		return backends.Attr{}, err
	}
	b := parent.backend
	attr, err := b.Create(ctx, parent.id, name, backends.Node{Mode: like.Mode | 0o700, UID: like.UID, GID: like.GID})
	if errors.Is(err, syscall.EEXIST) {
		return b.Lookup(ctx, parent.id, name)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	// No caller knows of this directory, so none would ever sync it.
	if err := b.Sync(ctx, parent.id); err != nil {
		b.Forget(attr.ID, 1)
		return backends.Attr{}, err
	}
	return attr, nil
}

// updateMtime gives dir a new mtime after a change of entries in another layer.
func (r *router) updateMtime(ctx context.Context, dir *node, changed *route) {
	if dir.route == nil || dir.route == changed || dir.info.ReadOnly {
		return
	}
	now := time.Now()
	// The change itself is made, and stands even if the time cannot be set.
	_, _ = dir.backend.SetAttr(ctx, dir.id, backends.Update{Mtime: &now})
}
