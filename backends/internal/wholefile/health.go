package wholefile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
)

const (
	// A commit starts once writers have been quiet for quietTime, or at the
	// latest after gatherTime. Slow commits stretch that up to longestGather, so
	// that a growing file is not sent over and over.
	quietTime     = 20 * time.Millisecond
	gatherTime    = 100 * time.Millisecond
	longestGather = 2 * time.Second
	// retryPause is the longest wait before what failed is tried again.
	retryPause = time.Second
	// maxWarnings limits each list of troubles that is kept for the user.
	maxWarnings = 20
)

var errCount = errors.New("the driver did not answer for every path")

// storeFailure is an error of the store as a whole. It hides the errnos of its
// cause: a missing socket must not pass for a missing file.
type storeFailure struct {
	text  string
	errno syscall.Errno
}

func (e storeFailure) Error() string { return e.text }
func (e storeFailure) Unwrap() error { return e.errno }

func storeError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ESTALE):
		return storeFailure{err.Error(), syscall.ESTALE}
	case errors.Is(err, syscall.ETIMEDOUT), errors.Is(err, context.DeadlineExceeded):
		return storeFailure{err.Error(), syscall.ETIMEDOUT}
	}
	return storeFailure{err.Error(), syscall.EIO}
}

// fileError is storeError for a call that may also fail because of its path.
func fileError(err error) error {
	ofPath := []syscall.Errno{syscall.EACCES, syscall.EPERM, syscall.EFBIG, syscall.ELOOP, syscall.ENOTSUP, syscall.ENAMETOOLONG}
	if isGone(err) || slices.Contains(ofPath, backends.Errno(err)) {
		return err
	}
	return storeError(err)
}

// call gives a driver's call its deadline, and draws the lesson from a failure.
// A call that its caller gave up says nothing about the store.
func (f *FS) call(ctx context.Context, size int64, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, f.opts.Timeout+time.Duration(size>>20)*time.Second)
	defer cancel()
	err := do(limited)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if failure, ok := errors.AsType[storeFailure](err); ok {
		f.mu.Lock()
		defer f.mu.Unlock()
		if failure.errno != syscall.EIO {
			f.setDown(err)
		}
		f.suspect = true
		f.background.Wake()
	}
	return err
}

// ask is call for a read. It fails at once if the store is known to be down, and
// as soon as another call finds that the store hangs.
func (f *FS) ask(ctx context.Context, size int64, do func(context.Context) error) error {
	f.mu.Lock()
	down, hung := f.down, f.hung
	f.mu.Unlock()
	if down != nil {
		return down
	}
	err := f.call(ctx, size, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(hung, cancel)()
		return do(ctx)
	})
	if err != nil && hung.Err() != nil {
		return context.Cause(hung)
	}
	return err
}

func (f *FS) failing() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.down
}

// setDown makes calls fail at once until it is called with nil. mu is held.
func (f *FS) setDown(err error) {
	f.down = err
	if errors.Is(err, syscall.ETIMEDOUT) {
		f.hang(err)
		f.hung, f.hang = context.WithCancelCause(context.Background())
	}
	f.background.Wake()
}

// Suspect has the driver pinged, for an owner that saw the store fail.
func (f *FS) Suspect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.suspect = true
	f.background.Wake()
}

// maintain recovers, commits and retries.
func (f *FS) maintain(ctx context.Context) {
	if f.reconnect(ctx) != nil || f.gather(ctx, f.gatherLimit) != nil {
		return
	}
	began := time.Now()
	_ = f.flush(ctx, false) // Sync and Report tell of a failure
	f.gatherLimit = min(max(gatherTime, 4*time.Since(began)), longestGather)

	f.mu.Lock()
	if len(f.dirty) > 0 && f.retry == nil {
		f.retry = time.AfterFunc(retryPause, f.retryNow)
	}
	f.mu.Unlock()
	_ = f.refreshDeferred(ctx) // they are queued again
}

func (f *FS) retryNow() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retry = nil
	f.background.Wake()
}

// gather waits for more changes to join the commit.
func (f *FS) gather(ctx context.Context, limit time.Duration) error {
	var seen tick
	for began := time.Now(); time.Since(began) < limit; {
		f.mu.Lock()
		last := f.lastChange
		f.mu.Unlock()
		if last == seen {
			break
		}
		seen = last
		if err := pace.Sleep(ctx, quietTime); err != nil {
			return err
		}
	}
	return nil
}

// reconnect returns once the store answers and has taken the batch that it failed.
func (f *FS) reconnect(ctx context.Context) error {
	return pace.Until(ctx, func() (bool, error) {
		f.mu.Lock()
		well := f.down == nil && !f.suspect
		f.suspect = false
		f.mu.Unlock()
		if well {
			return true, nil
		}
		err := f.probe(ctx)
		return err == nil, nil
	})
}

func (f *FS) probe(ctx context.Context) error {
	pingCtx, cancel := context.WithTimeout(ctx, f.opts.Timeout)
	err := storeError(f.driver.Ping(pingCtx))
	cancel()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		if err := f.committing.Acquire(ctx); err != nil {
			return err
		}
		defer f.committing.Release()
		if f.unconfirmed != nil {
			err = f.commitBatch(context.WithoutCancel(ctx), f.unconfirmed)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setDown(err)
	return err
}

// Report implements [backends.Reporter].
func (f *FS) Report() backends.Report {
	var r backends.Report
	if reporter, ok := f.driver.(backends.Reporter); ok {
		r = reporter.Report()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range f.pending() {
		r.PendingFiles++
		if n.loaded && !n.unlinked {
			r.PendingBytes += n.size
		}
	}
	if f.down != nil {
		r.Error = f.down.Error()
	} else if err := f.refused(nil); err != nil {
		r.Error = err.Error()
	}
	r.Warnings = slices.Concat(r.Warnings, f.conflicts)
	for _, lost := range f.unreported {
		r.Warnings = append(r.Warnings, lost.err.Error())
	}
	return r
}

// pending returns the nodes whose changes the store may not have, by path. mu is held.
func (f *FS) pending() map[string]*node {
	all := maps.Clone(f.tombstones)
	for n := range f.dirty {
		all[n.path()] = n
	}
	if f.inFlight != nil {
		for _, n := range f.inFlight.nodes {
			if !n.unlinked {
				all[n.path()] = n
			}
		}
	}
	return all
}
