package router

import (
	"context"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

var (
	_ tree.MultiStore = (*router)(nil)
	_ tree.Routed     = (*router)(nil)
	_ tree.AttrLister = (*router)(nil)
)

func (r *router) StoreFor(id backends.ID, name string) backends.Backend {
	n, err := r.node(id)
	switch {
	case err != nil:
		return r // the call that follows fails
	case n.dir != nil:
		return r.routeFor(n, name, false).backend
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return n.backend
}

func (r *router) Routes() (matches []string, stores []backends.Backend) {
	for _, rt := range r.routes {
		matches, stores = append(matches, rt.String()), append(stores, rt.backend)
	}
	return matches, stores
}

func (r *router) ListAttrs(ctx context.Context, id backends.ID) ([]backends.Found, error) {
	dir, err := r.directory(id)
	if err != nil {
		return nil, err
	}
	if len(r.rules) > 0 || len(dir.dir.fixed) > 0 {
		return nil, syscall.ENOTSUP
	}
	lister, ok := backends.As[tree.AttrLister](dir.backend)
	if !ok {
		return nil, syscall.ENOTSUP
	}
	found, err := lister.ListAttrs(ctx, dir.id)
	found = slices.DeleteFunc(found, func(f backends.Found) bool { return tree.IsTemp(f.Path) })
	for i := range found {
		found[i].Attr.Ino = dir.ino(found[i].Attr.Ino)
	}
	return found, err
}
