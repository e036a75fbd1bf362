// Package lease lets many workspaces use one open store. Each holds a lease,
// which it closes as it would a store of its own; the last closes the store.
package lease

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/deepmount/deepmount/backends"
)

// Stores are the stores that are open. The zero value is ready.
type Stores struct {
	mu    sync.Mutex
	byKey map[string]*store
}

// Request names a store, and says how to open it.
type Request struct {
	Key string
	// Shared is true if more than one lease may change the store. Each change is
	// then announced on the feeds of the others.
	Shared bool
	Open   func(context.Context) (backends.Backend, error)
}

type store struct {
	stores *Stores
	key    string
	shared bool
	// wanted counts the leases and those who wait for one. Stores.mu guards it.
	wanted int

	// turn is held to open or close the store, and to change the set of leases.
	turn    chan struct{}
	backend backends.Backend
	leases  atomic.Pointer[[]*lease]

	// naming keeps what a name leads to from changing between the lookup that an
	// announcement needs and the change itself.
	naming sync.Mutex
}

// Lease returns a lease on a store, which it opens unless another lease has.
func (s *Stores) Lease(ctx context.Context, r Request) (backends.Backend, error) {
	st := s.want(r)
	l, err := st.join(ctx, r)
	if err != nil {
		st.unwant()
		return nil, err
	}
	return l, nil
}

func (s *Stores) want(r Request) *store {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.byKey[r.Key]
	if st == nil {
		st = &store{stores: s, key: r.Key, shared: r.Shared, turn: make(chan struct{}, 1)}
		st.leases.Store(new([]*lease))
		if s.byKey == nil {
			s.byKey = map[string]*store{}
		}
		s.byKey[r.Key] = st
	}
	st.wanted++
	return st
}

func (st *store) unwant() {
	st.stores.mu.Lock()
	defer st.stores.mu.Unlock()
	st.wanted--
	if st.wanted == 0 {
		delete(st.stores.byKey, st.key)
	}
}

func (st *store) join(ctx context.Context, r Request) (*lease, error) {
	select {
	case st.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer func() { <-st.turn }()
	if st.backend == nil {
		b, err := r.Open(ctx)
		if err != nil {
			return nil, err
		}
		st.backend = b
		if feed, ok := backends.As[backends.Watcher](b); ok {
			feed.Watch(func(c backends.Change) { st.broadcast(nil, c) })
		}
	}
	l := &lease{Backend: st.backend, store: st}
	st.leases.Store(new(append(slices.Clip(*st.leases.Load()), l)))
	return l, nil
}

// leave ends a lease, and closes the store after the last.
func (st *store) leave(l *lease) error {
	defer st.unwant()
	st.turn <- struct{}{}
	defer func() { <-st.turn }()
	rest := slices.DeleteFunc(slices.Clone(*st.leases.Load()), func(other *lease) bool { return other == l })
	st.leases.Store(&rest)
	if len(rest) > 0 {
		return nil
	}
	b := st.backend
	st.backend = nil
	return b.Close()
}

// broadcast puts a change on the feed of every lease but the one that made it.
func (st *store) broadcast(from *lease, c backends.Change) {
	for _, l := range *st.leases.Load() {
		if l != from {
			l.hear(c)
		}
	}
}
