package pace

import (
	"context"
	"sync"
	"time"
)

// Job runs a function in the background whenever it is woken, never twice at once.
// It uses no goroutine in between.
type Job struct {
	do     func(context.Context)
	ctx    context.Context
	cancel context.CancelFunc

	mu             sync.Mutex
	running, woken bool
	done           sync.WaitGroup
}

// NewJob returns a job that has not been woken. The context of do ends at Stop.
func NewJob(do func(context.Context)) *Job {
	j := &Job{do: do}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	return j
}

// Wake has the function run from its start, after the run that may be under way.
func (j *Job) Wake() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.woken = true
	if j.running || j.ctx.Err() != nil {
		return
	}
	j.running = true
	j.done.Go(func() {
		for j.next() {
			j.do(j.ctx)
		}
	})
}

func (j *Job) next() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.running = j.woken && j.ctx.Err() == nil
	j.woken = false
	return j.running
}

// Stop waits for the last run.
func (j *Job) Stop() {
	j.mu.Lock()
	j.cancel()
	j.mu.Unlock()
	j.done.Wait()
}

// Detach runs work that cannot stop at once, for a caller who must not be kept. Once
// ctx ends, work has a grace in which to finish. After that its own context ends, and
// Detach returns ctx's error without waiting for it.
func Detach[T any](ctx context.Context, grace time.Duration, work func(context.Context) (T, error)) (T, error) {
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work(own)
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-done:
		return o.value, o.err
	case <-time.After(grace):
		var none T
		return none, ctx.Err()
	}
}

// Lock is a mutex whose wait ends with a context.
type Lock chan struct{}

// NewLock returns a lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// Acquire takes the lock. One that is free is taken even if ctx has ended.
func (l Lock) Acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	default:
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release frees the lock, from any goroutine.
func (l Lock) Release() { <-l }
