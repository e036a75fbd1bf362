package router

import (
	"context"
	"fmt"
	"slices"

	"github.com/deepmount/deepmount/backends"
)

// Told EXDEV, mv copies a tree and removes the original, with no fsync between.
// A store may refuse the copy only when it commits it, and by then there would be
// no other. So the first removal waits for the commit, and fails with it.

// fallback is a rename that a process was told to carry out by copying.
type fallback struct {
	pid  uint32
	from link
	to   *route
}

// maxFallbacks bounds the list, since a process need not go on to copy.
const maxFallbacks = 64

func (r *router) expectFallback(ctx context.Context, from, to link) {
	caller, kernel := backends.CallerOf(ctx)
	if !kernel {
		return
	}
	f := fallback{caller.PID, from, r.home(to.parent)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fallbacks = append(r.fallbacks[max(0, len(r.fallbacks)+1-maxFallbacks):], f)
}

// storeFallback sees to it that the copy, if the caller has made one of what it
// is about to remove, is stored.
func (r *router) storeFallback(ctx context.Context, at link) error {
	f, found := r.fallbackFor(ctx, at)
	if !found {
		return nil
	}
	for _, rt := range append([]*route{f.to}, r.rules...) {
		if err := rt.backend.Sync(ctx, backends.All); err != nil {
			return fmt.Errorf("its copy is not stored in route %s: %w", rt, err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fallbacks = slices.DeleteFunc(r.fallbacks, func(other fallback) bool { return other == f })
	return nil
}

func (r *router) fallbackFor(ctx context.Context, removed link) (fallback, bool) {
	caller, _ := backends.CallerOf(ctx)
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, f := range r.fallbacks {
		for at := removed; f.pid == caller.PID && at.parent != nil; at = at.parent.link {
			if at == f.from {
				return f, true
			}
		}
	}
	return fallback{}, false
}
