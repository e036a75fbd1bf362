// Package idmap is a map for keys that come from a counter. Where neighbouring
// keys are in use it takes a quarter of the memory of a Go map, and it gives
// memory back as it empties. A million referenced nodes are in several of them.
package idmap

import "iter"

const pageSize = 31 // with the count, a page is 256 bytes

type page[V any] struct {
	values [pageSize]*V
	count  int
}

// Map maps numbers to pointers that are not nil. The zero value is empty.
type Map[K ~uint64, V any] struct {
	pages map[K]*page[V]
}

// Get returns a key's value, or nil.
func (m *Map[K, V]) Get(key K) *V {
	if p := m.pages[key/pageSize]; p != nil {
		return p.values[key%pageSize]
	}
	return nil
}

// Put sets a key's value.
func (m *Map[K, V]) Put(key K, value *V) {
	p := m.pages[key/pageSize]
	if p == nil {
		if p = new(page[V]); m.pages == nil {
			m.pages = map[K]*page[V]{}
		}
		m.pages[key/pageSize] = p
	}
	if p.values[key%pageSize] == nil {
		p.count++
	}
	p.values[key%pageSize] = value
}

// Remove takes a key out if it has that value.
func (m *Map[K, V]) Remove(key K, value *V) {
	if p := m.pages[key/pageSize]; p != nil && value != nil && p.values[key%pageSize] == value {
		p.values[key%pageSize] = nil
		if p.count--; p.count == 0 {
			delete(m.pages, key/pageSize)
		}
	}
}

// All yields the entries in no order. The map may be changed meanwhile.
func (m *Map[K, V]) All() iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		for number, p := range m.pages {
			for i := range p.values {
				if value := p.values[i]; value != nil && !yield(number*pageSize+K(i), value) {
					return
				}
			}
		}
	}
}
