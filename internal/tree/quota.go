package tree

import (
	"math"
	"sync/atomic"
)

// Quota is a number of bytes that several stores share, and may itself be part
// of a larger one. A nil quota has no limit.
type Quota struct {
	Limit  int64
	Parent *Quota
	used   atomic.Int64
}

// Charged is a store that can count its content against a quota too.
type Charged interface {
	// ChargeTo is called once, while the store is empty.
	ChargeTo(*Quota)
}

// Take takes n bytes if there is room, or gives them back if n is negative.
func (q *Quota) Take(n int64) (taken bool) {
	if q == nil {
		return true
	}
	used := q.used.Add(n)
	if used <= q.Limit || n <= 0 {
		taken = q.Parent.Take(n)
	}
	if !taken {
		q.used.Add(-n)
	}
	return taken
}

// Used returns the bytes taken.
func (q *Quota) Used() int64 { return q.used.Load() }

// Free returns the bytes that can still be taken.
func (q *Quota) Free() int64 {
	if q == nil {
		return math.MaxInt64
	}
	return min(q.Limit-q.used.Load(), q.Parent.Free())
}
