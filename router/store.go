package router

import (
	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

var _ tree.MultiStore = (*router)(nil)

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
