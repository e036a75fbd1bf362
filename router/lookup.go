package router

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func (r *router) Lookup(ctx context.Context, id backends.ID, name string) (backends.Attr, error) {
	dir, err := r.directory(id)
	if err != nil {
		return backends.Attr{}, err
	}
	// The way to a route stays open while its parent's route is busy or dead.
	if fixed := dir.dir.fixed[name]; fixed != nil {
		return r.stat(ctx, fixed)
	}
	_, attr, err := r.findLocking(ctx, dir, name)
	return attr, err
}

func (r *router) findLocking(ctx context.Context, dir *node, name string) (*node, backends.Attr, error) {
	dir.lock.RLock()
	defer dir.lock.RUnlock()
	return r.find(ctx, dir, name)
}

// find returns the node at a name, referenced. The caller holds dir's lock.
func (r *router) find(ctx context.Context, dir *node, name string) (*node, backends.Attr, error) {
	if err := tree.CheckName(name); err != nil {
		return nil, backends.Attr{}, err
	}
	if tree.IsTemp(name) {
		return nil, backends.Attr{}, syscall.ENOENT
	}
	order := r.candidates(dir, name)
	for i, rt := range order {
		var attr backends.Attr
		l, err := r.layerIn(ctx, dir, rt, false)
		if err == nil {
			attr, err = rt.backend.Lookup(ctx, l.id, name)
		}
		if errors.Is(err, syscall.ENOENT) {
			continue
		}
		if err != nil {
			return nil, backends.Attr{}, err
		}
		n, main := r.intern(rt, attr, link{dir, name}, order[:i]...)
		if main {
			return n, r.mapAttr(n, rt, attr), nil
		}
		attr, err = r.stat(ctx, n)
		if err != nil {
			r.put(n)
			return nil, backends.Attr{}, err
		}
		return n, attr, nil
	}
	return nil, backends.Attr{}, syscall.ENOENT
}

// mapAttr turns a route's attributes into the workspace's.
func (r *router) mapAttr(n *node, rt *route, attr backends.Attr) backends.Attr {
	attr.ID, attr.Ino = n.outer, rt.ino(attr.Ino)
	if n.dir != nil && (len(r.rules) > 0 || len(n.dir.fixed) > 0) {
		attr.Nlink = min(attr.Nlink, 1) // no one layer knows all the subdirectories
	}
	return attr
}

// stat needs a file to be in use.
func (r *router) stat(ctx context.Context, n *node) (backends.Attr, error) {
	if n.route != nil {
		attr, err := n.backend.Stat(ctx, n.id)
		return r.mapAttr(n, n.route, attr), err
	}
	attr := r.synthetic
	if home := n.dir.home; !home.info.Remote {
		if l, err := r.layerIn(ctx, n, home, false); err == nil {
			if stored, err := home.backend.Stat(ctx, l.id); err == nil {
				attr = stored
			}
		}
	}
	attr.ID, attr.Ino, attr.Nlink = n.outer, syntheticIno(n), 1
	return attr, nil
}

// syntheticIno numbers a parent of nested routes, in a range that no route has.
func syntheticIno(n *node) uint64 { return tree.RouteParentIDs.Ino(uint64(n.outer)) }

func (r *router) List(ctx context.Context, id backends.ID) ([]backends.Entry, error) {
	dir, err := r.directory(id)
	if err != nil {
		return nil, err
	}
	dir.lock.RLock()
	defer dir.lock.RUnlock()
	entries, err := r.merge(ctx, dir)
	if err != nil || len(dir.dir.fixed) == 0 {
		return entries, err
	}
	entries = slices.DeleteFunc(entries, func(e backends.Entry) bool { return dir.dir.fixed[e.Name] != nil })
	for name, child := range dir.dir.fixed {
		// A route that has failed is still listed, and fails when entered.
		entry := backends.Entry{Name: name, Type: backends.TypeDir, Ino: syntheticIno(child)}
		if attr, err := r.stat(ctx, child); err == nil {
			entry.Ino = attr.Ino
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// merge lists all layers of dir. A name in several is taken where find takes it.
func (r *router) merge(ctx context.Context, dir *node) ([]backends.Entry, error) {
	layers, err := r.allLayers(ctx, dir)
	if err != nil {
		return nil, err
	}
	if len(layers) == 1 {
		return r.listLayer(ctx, layers[0])
	}
	type source struct {
		index int
		route *route
	}
	var all []backends.Entry
	seen := map[string]source{}
	for _, l := range layers {
		entries, err := r.listLayer(ctx, l)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			earlier, taken := seen[e.Name]
			if !taken {
				seen[e.Name] = source{len(all), l.route}
				all = append(all, e)
			} else if order := r.candidates(dir, e.Name); slices.Index(order, l.route) < slices.Index(order, earlier.route) {
				seen[e.Name], all[earlier.index] = source{earlier.index, l.route}, e
			}
		}
	}
	return all, nil
}

// abandoned is the age at which a half-made file is taken for a crash's leftover.
const abandoned = 24 * time.Hour

func (r *router) listLayer(ctx context.Context, l layer) ([]backends.Entry, error) {
	entries, err := l.backend.List(ctx, l.id)
	kept := entries[:0]
	for _, e := range entries {
		if tree.IsTemp(e.Name) {
			l.removeTemp(ctx, e.Name, abandoned)
			continue
		}
		e.Ino = l.ino(e.Ino)
		kept = append(kept, e)
	}
	return kept, err
}

// removeTemp removes a half-made file of at least the given age, if it can.
func (l layer) removeTemp(ctx context.Context, name string, age time.Duration) {
	attr, err := l.backend.Lookup(ctx, l.id, name)
	if err != nil {
		return
	}
	defer l.backend.Forget(attr.ID, 1)
	if age == 0 || time.Since(attr.Ctime) >= age {
		_ = l.backend.Unlink(ctx, l.id, name) // it stays hidden, and the next listing tries again
	}
}

func (r *router) Find(ctx context.Context, id backends.ID, q backends.Query) ([]backends.Found, error) {
	dir, err := r.directory(id)
	if err != nil {
		return nil, err
	}
	if len(r.rules) > 0 || len(dir.dir.fixed) > 0 {
		return nil, syscall.ENOTSUP
	}
	finder, ok := backends.As[backends.Finder](dir.backend)
	if !ok {
		return nil, syscall.ENOTSUP
	}
	found, err := finder.Find(ctx, dir.id, q)
	found = slices.DeleteFunc(found, func(f backends.Found) bool {
		_, name := tree.Split(f.Path)
		return tree.IsTemp(name)
	})
	for i := range found {
		found[i].Attr.Ino = dir.ino(found[i].Attr.Ino)
	}
	return found, err
}
