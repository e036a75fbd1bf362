package mount

import (
	"context"
	"sync"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/lease"
)

// retained is what a workspace has in RAM alone, and so must keep while it, or
// its parent, is closed for being idle. The zero value is empty.
type retained struct {
	// history belongs to whoever opens or closes the workspace.
	history *history.Suspended
	stores  lease.Stores

	mu    sync.Mutex // guards the rest
	forks map[string]*retained
	// A fork has leases that keep the layers of its memory routes, by MATCH, and the
	// pins that have those routes' content, having been made since the mount.
	layers map[string]backends.Backend
	pins   map[string]bool
}

func (r *retained) fork(name string) *retained {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forks == nil {
		r.forks = map[string]*retained{}
	}
	if r.forks[name] == nil {
		r.forks[name] = &retained{layers: map[string]backends.Backend{}, pins: map[string]bool{}}
	}
	return r.forks[name]
}

func (r *retained) dropFork(name string) {
	r.fork(name).release()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.forks, name)
}

// release frees the layers, those of the forks too.
func (r *retained) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fork := range r.forks {
		fork.release()
	}
	for _, layer := range r.layers {
		_ = layer.Close() // cannot fail
	}
}

// layer returns a lease on the layer of a memory route, which it makes at the first call.
func (r *retained) layer(ctx context.Context, match string, maxSize int64, quota *tree.Quota) (backends.Backend, error) {
	request := lease.Request{Key: match, Open: func(context.Context) (backends.Backend, error) {
		store := memory.New(memory.Options{MaxSize: maxSize})
		if charged, ok := backends.As[tree.Charged](store); ok && quota != nil {
			charged.ChargeTo(quota)
		}
		return store, nil
	}}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.layers[match] == nil {
		kept, err := r.stores.Lease(ctx, request)
		if err != nil {
			return nil, err
		}
		r.layers[match] = kept
	}
	return r.stores.Lease(ctx, request)
}

func (r *retained) notePin(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pins[name] = true
}

func (r *retained) hasPin(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pins[name]
}
