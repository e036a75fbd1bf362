package bolt

import (
	"maps"
	"sync"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/trim"
)

const (
	// orphanBit in a count marks a node that has lost its last name.
	orphanBit = 1 << 63
	// refMemory is about what one count takes in a map.
	refMemory = 40
)

// refs counts references. That is all that a referenced node costs in memory.
type refs struct {
	mu     sync.Mutex // ranks below store.mu
	counts map[backends.ID]uint64
	peak   int
}

func (r *refs) add(id backends.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[id]++
	r.peak = max(r.peak, len(r.counts))
}

// orphan marks a node that has lost its last name, if it is referenced.
func (r *refs) orphan(id backends.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	count, ok := r.counts[id]
	if ok {
		r.counts[id] = count | orphanBit
	}
	return ok
}

// drop gives references back, and reports whether they were an orphan's last.
func (r *refs) drop(id backends.ID, n uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := r.counts[id]
	if count&^orphanBit > n {
		r.counts[id] = count - n
		return false
	}
	delete(r.counts, id)
	if r.peak > 4096 && len(r.counts) < r.peak/4 { // a map never shrinks by itself
		smaller := make(map[backends.ID]uint64, len(r.counts))
		maps.Copy(smaller, r.counts)
		trim.Freed(int64(r.peak) * refMemory)
		r.counts, r.peak = smaller, len(smaller)
	}
	return count&orphanBit != 0
}
