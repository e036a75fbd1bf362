package store

import "sync"

// A registry holds what routes share, each thing for as long as one uses it.
type registry[K comparable, V interface{ close() }] struct {
	mu      sync.Mutex
	entries map[K]*registered[V]
}

type registered[V any] struct {
	value V
	users int
}

// acquire returns the thing for a key, from create if there is none, which must not
// wait. The last release closes it.
func (r *registry[K, V]) acquire(key K, create func() (V, error)) (value V, release func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := r.entries[key]
	if entry == nil {
		value, err = create()
		if err != nil {
			return value, nil, err
		}
		if r.entries == nil {
			r.entries = map[K]*registered[V]{}
		}
		entry = &registered[V]{value: value}
		r.entries[key] = entry
	}
	entry.users++
	return entry.value, sync.OnceFunc(func() { r.release(key, entry) }), nil
}

func (r *registry[K, V]) release(key K, entry *registered[V]) {
	r.mu.Lock()
	entry.users--
	unused := entry.users == 0
	if unused {
		delete(r.entries, key)
	}
	r.mu.Unlock()
	if unused {
		entry.value.close()
	}
}
