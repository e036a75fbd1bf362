package router

import (
	"context"
	"path"
	"slices"
	"sync/atomic"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func (r *router) Watch(listener func(backends.Change)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(slices.Clip(r.listeners), listener)
}

// announce puts a change to n into the feed, unless the kernel made it. For
// Modified, at is not used.
func (r *router) announce(ctx context.Context, op backends.ChangeOp, n *node, at link) {
	r.announceAs(ctx, 0, op, n, at)
}

// cookies counts the renames of all routers, whose feeds may be joined.
var cookies atomic.Uint64

// announceAs is announce for a part of the rename that has a cookie.
func (r *router) announceAs(ctx context.Context, cookie uint64, op backends.ChangeOp, n *node, at link) {
	if _, kernel := backends.CallerOf(ctx); kernel {
		return
	}
	r.mu.RLock()
	c, listeners := describe(op, n, at), r.listeners
	r.mu.RUnlock()
	c.Cookie = cookie
	for _, listener := range listeners {
		listener(c)
	}
}

// describe needs r.mu held. n may be nil, and at may be zero.
func describe(op backends.ChangeOp, n *node, at link) backends.Change {
	c := backends.Change{Op: op}
	if n != nil {
		c.ID, c.IsDir = n.outer, n.dir != nil
		if at.parent == nil && !n.unlinked {
			at, c.Path = n.link, "/"
		}
	}
	if at.parent != nil {
		c.Dir, c.Name, c.Path = at.parent.outer, at.name, at.path()
	}
	return c
}

// relay passes on a change that a route reported. It may not call the route, so
// references that it lets go wait for the next edit of the table.
func (r *router) relay(rt *route, c backends.Change) {
	if tree.IsTemp(c.Name) {
		return
	}
	r.mu.Lock()
	out, ok := r.translate(rt, c)
	listeners := r.listeners
	r.mu.Unlock()
	if !ok {
		return
	}
	out.External, out.IsDir, out.Renewed = true, out.IsDir || c.IsDir, c.Renewed
	for _, listener := range listeners {
		listener(out)
		if rt.IsRule() && out.IsDir && out.Op == backends.Created {
			// It may be a new layer of a directory that is known, and not empty.
			listener(backends.Change{Op: backends.Unknown, Path: out.Path, IsDir: true, External: true})
		}
	}
}

// translate puts a route's change into the workspace's terms, and follows it in
// the table. It reports whether the change can concern anyone.
func (r *router) translate(rt *route, c backends.Change) (backends.Change, bool) {
	if c.Op == backends.Unknown {
		return describe(c.Op, rt.nodes.Get(backends.Root), link{}), true
	}
	if c.Dir == 0 && c.ID == 0 && c.Path != "" {
		top := describe(c.Op, rt.nodes.Get(backends.Root), link{}).Path
		return backends.Change{Op: c.Op, Path: path.Join("/", top, c.Path)}, true
	}
	n, at := rt.nodes.Get(c.ID), link{rt.nodes.Get(c.Dir), c.Name}
	if at.parent == nil || at.parent.dir == nil || c.Name == "" {
		return describe(backends.Modified, n, link{}), n != nil
	}
	if fixed := at.parent.dir.fixed[c.Name]; fixed != nil {
		// The entry is covered by a route, or is a layer of its parent.
		if n == fixed && c.Op == backends.Removed {
			r.dropLayer(n, rt)
		}
		return describe(backends.Unknown, fixed, link{}), fixed.route == nil || rt.IsRule()
	}
	out := describe(c.Op, n, at)
	switch {
	case n == nil:
	case c.Op == backends.Removed && n.route != rt:
		r.dropLayer(n, rt)
		out.Op = backends.Unknown
	case c.Op == backends.Removed:
		r.unname(n, at)
		r.dropLayersBelow(n)
	case c.Op == backends.Created:
		r.name(n, at, true)
	}
	return out, true
}

// dropLayersBelow follows a node that has lost its name behind the router. What the
// rules keep below it has not come along, and stays at the old path.
func (r *router) dropLayersBelow(top *node) {
	if top.dir == nil {
		return
	}
	for _, l := range slices.Clone(top.dir.layers) {
		for _, n := range l.nodes.All() {
			if n.dir != nil && top.holds(n) {
				r.dropLayer(n, l.route)
			}
		}
	}
}

func (r *router) dropLayer(dir *node, rt *route) {
	if l, ok := dir.dir.layerIn(rt); ok {
		dir.dir.layers = slices.DeleteFunc(dir.dir.layers, func(other layer) bool { return other == l })
		r.drop(dir, l)
	}
}
