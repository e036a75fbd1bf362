package pace

import (
	"sync"
	"time"
)

// Queue hands items from callers that must not wait to one that may. It uses no
// goroutine while it is empty.
type Queue[T any] struct {
	delay time.Duration
	ready func()

	mu    sync.Mutex
	items []T
}

// NewQueue returns a queue that calls ready, on a goroutine of its own, a delay after
// it stops being empty. It is for ready to call Take.
func NewQueue[T any](delay time.Duration, ready func()) *Queue[T] {
	return &Queue[T]{delay: delay, ready: ready}
}

// Add queues an item.
func (q *Queue[T]) Add(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	if len(q.items) == 1 {
		time.AfterFunc(q.delay, q.ready)
	}
}

// Take empties the queue, and returns the items in the order of their adding.
func (q *Queue[T]) Take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}
