package tree

import "iter"

const idPageSize = 31 // with the count, a page is 256 bytes

type idPage[V any] struct {
	values [idPageSize]*V
	count  int
}

// IDMap maps keys that come from a counter to pointers that are not nil. Where
// neighbouring keys are in use it takes a quarter of the memory of a Go map, and
// it gives memory back as it empties. A million referenced nodes are in several
// of them. The zero value is empty.
type IDMap[K ~uint64, V any] struct {
	pages map[K]*idPage[V]
}

// Get returns a key's value, or nil.
func (m *IDMap[K, V]) Get(key K) *V {
	if p := m.pages[key/idPageSize]; p != nil {
		return p.values[key%idPageSize]
	}
	return nil
}

// Put sets a key's value.
func (m *IDMap[K, V]) Put(key K, value *V) {
	p := m.pages[key/idPageSize]
	if p == nil {
		p = new(idPage[V])
		if m.pages == nil {
			m.pages = map[K]*idPage[V]{}
		}
		m.pages[key/idPageSize] = p
	}
	if p.values[key%idPageSize] == nil {
		p.count++
	}
	p.values[key%idPageSize] = value
}

// Remove takes a key out if it has that value.
func (m *IDMap[K, V]) Remove(key K, value *V) {
	if p := m.pages[key/idPageSize]; p != nil && value != nil && p.values[key%idPageSize] == value {
		p.values[key%idPageSize] = nil
		p.count--
		if p.count == 0 {
			delete(m.pages, key/idPageSize)
		}
	}
}

// All yields the entries in no order. The map may be changed meanwhile.
func (m *IDMap[K, V]) All() iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		for number, p := range m.pages {
			for i := range p.values {
				if value := p.values[i]; value != nil && !yield(number*idPageSize+K(i), value) {
					return
				}
			}
		}
	}
}
