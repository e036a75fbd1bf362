package tools

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/deepmount/deepmount/internal/format/gitignore"
	"github.com/deepmount/deepmount/internal/tree"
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

// results keeps a search's first items, whatever the order of their arrival. So a
// search with a cap is repeatable.
type results[T any] struct {
	limit int
	size  func(T) int
	// cutoff is where items began to be dropped.
	cutoff atomic.Pointer[rank]

	mu           sync.Mutex
	files        []fileResults[T]
	count, bytes int
}

// rank orders files by path, and those that git ignores after all others.
type rank struct {
	ignored bool
	path    string // a directory's ends in a slash
}

func (a rank) compare(b rank) int {
	switch {
	case a.ignored == b.ignored:
		return cmp.Compare(a.path, b.path)
	case a.ignored:
		return 1
	}
	return -1
}

type fileResults[T any] struct {
	rank
	// ignore is asked about the file only once a limit is reached, and is then nil.
	ignore *gitignore.Dir
	items  []T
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

// past reports that nothing is wanted any more at or after a path in a directory.
func (r *results[T]) past(path string, in *gitignore.Dir) bool {
	cutoff := r.cutoff.Load()
	return cutoff != nil && rank{in.Ignored(), path}.compare(*cutoff) > 0
}

func (r *results[T]) add(path string, in *gitignore.Dir, items ...T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(items) == 0 || r.past(path, in) {
		return
	}
	r.files = append(r.files, fileResults[T]{rank{path: path}, in, items})
	r.count += len(items)
	for _, item := range items {
		r.bytes += r.size(item)
	}
	// The slack keeps the sorting rare.
	if r.count > r.limit+r.limit/8 || r.bytes > maxResultBytes+maxResultBytes/8 {
		r.trim()
	}
}

func (r *results[T]) sort() {
	slices.SortFunc(r.files, func(a, b fileResults[T]) int { return a.compare(b.rank) })
}

// trim ranks the files, and drops what is over the limits. r.mu is held.
func (r *results[T]) trim() {
	for i := range r.files {
		if file := &r.files[i]; file.ignore != nil {
			path, isDir := strings.CutSuffix(file.path, "/")
			_, name := tree.Split(path)
			file.ignored, file.ignore = file.ignore.Ignores(name, isDir), nil
		}
	}
	r.sort()
	r.count, r.bytes = 0, 0
	for i, file := range r.files {
		for j, item := range file.items {
			size := r.size(item)
			if r.count == r.limit || r.bytes+size > maxResultBytes {
				r.files, r.files[i].items = r.files[:i+1], file.items[:j]
				r.cutoff.Store(&file.rank)
				return
			}
			r.count, r.bytes = r.count+1, r.bytes+size
		}
	}
}

// finish returns the items, and the walk's reason unless some were dropped. Within
// its limits, a search is in the order of its paths alone.
func (r *results[T]) finish(reason Truncation) ([]T, Truncation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if reason == TruncatedByBudget || r.cutoff.Load() != nil || r.count > r.limit || r.bytes > maxResultBytes {
		r.trim()
	} else {
		r.sort()
	}
	items := make([]T, 0, r.count)
	for _, file := range r.files {
		items = append(items, file.items...)
	}
	if r.cutoff.Load() != nil && reason != TruncatedByFailure {
		reason = TruncatedByBudget
	}
	return items, reason
}
