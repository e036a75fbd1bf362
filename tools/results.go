package tools

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	maxResults     = 100_000
	maxResultBytes = 32 << 20
)

// Truncation says why a search's results are incomplete.
type Truncation string

// The reasons, under Deep Agents' names for them.
const (
	TruncatedByBudget  Truncation = "budget"     // a cap or the deadline
	TruncatedByMode    Truncation = "unreadable" // a file's or directory's permission bits
	TruncatedByFailure Truncation = "transport"  // a failing route, which the error names
)

// results keeps a search's first items in the order of their paths, whatever
// the order of their arrival. So a search with a cap is repeatable.
type results[T any] struct {
	limit int
	size  func(T) int
	// cutoff is the path at which items began to be dropped.
	cutoff atomic.Pointer[string]

	mu           sync.Mutex
	files        []fileResults[T]
	count, bytes int
}

type fileResults[T any] struct {
	path  string
	items []T
}

func newResults[T any](maxCount *int, size func(T) int) (*results[T], error) {
	r := &results[T]{limit: maxResults, size: size}
	if maxCount != nil {
		if *maxCount < 0 {
			return nil, fail(CodeInvalidArgument, "max_count is %d: it cannot be negative", *maxCount)
		}
		r.limit = min(r.limit, *maxCount)
	}
	return r, nil
}

func (r *results[T]) past(path string) bool {
	cutoff := r.cutoff.Load()
	return cutoff != nil && path > *cutoff
}

func (r *results[T]) add(path string, items ...T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(items) == 0 || r.past(path) {
		return
	}
	r.files = append(r.files, fileResults[T]{path, items})
	r.count += len(items)
	for _, item := range items {
		r.bytes += r.size(item)
	}
	// The slack keeps the sorting rare.
	if r.count > r.limit+r.limit/8 || r.bytes > maxResultBytes+maxResultBytes/8 {
		r.trim()
	}
}

// trim sorts, and drops what is over the limits. r.mu is held.
func (r *results[T]) trim() {
	slices.SortFunc(r.files, func(a, b fileResults[T]) int { return cmp.Compare(a.path, b.path) })
	r.count, r.bytes = 0, 0
	for i, file := range r.files {
		for j, item := range file.items {
			size := r.size(item)
			if r.count == r.limit || r.bytes+size > maxResultBytes {
				r.files, r.files[i].items = r.files[:i+1], file.items[:j]
				r.cutoff.Store(&file.path)
				return
			}
			r.count, r.bytes = r.count+1, r.bytes+size
		}
	}
}

// finish returns the items, and the walk's reason unless some were dropped.
func (r *results[T]) finish(reason Truncation) ([]T, Truncation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trim()
	items := make([]T, 0, r.count)
	for _, file := range r.files {
		items = append(items, file.items...)
	}
	if r.cutoff.Load() != nil && reason != TruncatedByFailure {
		reason = TruncatedByBudget
	}
	return items, reason
}
