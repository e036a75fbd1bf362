package router

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// reroute follows a directory's rename, which changes what an anchored rule
// takes. Entries leave a rule that no longer takes them, and none stays in, say,
// memory when its new path promises a disk. One that cannot be moved stays where
// it is, and is still found there.
func (r *router) reroute(ctx context.Context, dir *node) {
	if !slices.ContainsFunc(r.rules, (*route).Anchored) {
		return
	}
	layers, _ := r.allLayers(ctx, dir)
	for _, l := range layers {
		if l.Anchored() || r.needsPersistence(r.path(dir), l.route) {
			r.rerouteLayer(ctx, dir, l.route)
		}
	}
}

// needsPersistence reports whether an anchored rule may promise to keep something
// below dir that a route would lose.
func (r *router) needsPersistence(dir string, than *route) bool {
	return !than.info.Persistent && slices.ContainsFunc(r.rules, func(rule *route) bool {
		return rule.info.Persistent && rule.Anchored() && rule.MayTakeBelow(dir)
	})
}

func (r *router) rerouteLayer(ctx context.Context, dir *node, from *route) {
	l, err := r.layerIn(ctx, dir, from, false)
	if err != nil {
		return
	}
	entries, _ := r.listLayer(ctx, l)
	for _, e := range entries {
		to := r.routeFor(dir, e.Name, e.Type.IsDir())
		if !from.Anchored() && !to.info.Persistent {
			to = from
		}
		if to == from && (!e.Type.IsDir() || !r.needsPersistence(tree.Join(r.path(dir), e.Name), from)) {
			continue
		}
		if child, err := r.rerouteEntry(ctx, link{dir, e.Name}, from, to); err == nil {
			if child.dir != nil {
				r.rerouteLayer(ctx, child, from)
			}
			r.put(child)
		}
	}
}

// rerouteEntry puts one entry into a route, and returns it referenced.
func (r *router) rerouteEntry(ctx context.Context, at link, from, to *route) (*node, error) {
	at.parent.lock.Lock()
	defer at.parent.lock.Unlock()
	n, _, err := r.find(ctx, at.parent, at.name)
	if err != nil {
		return nil, err
	}
	if n.dir != nil {
		_, err = r.layerIn(ctx, n, to, true)
	} else if r.layersOf(n)[0].route == from && to != from {
		err = r.move(ctx, n, at, to, at, backends.RenameNoReplace)
	}
	if err != nil && !errors.Is(err, syscall.EXDEV) {
		r.put(n)
		return nil, err
	}
	return n, nil
}
