// Package pace decides when a store's work runs: later and in batches, or again
// after a failure.
package pace

import (
	"context"
	"math/rand/v2"
	"time"
)

const firstPause, longestPause = 100 * time.Millisecond, 2 * time.Second

// Backoff returns how long to wait after so many failures in a row, with jitter.
func Backoff(failures int) time.Duration {
	pause := min(firstPause<<min(failures-1, 10), longestPause)
	return pause - rand.N(pause/4+1)
}

// Fits reports whether a pause would end before ctx's deadline.
func Fits(ctx context.Context, pause time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return !ok || time.Until(deadline) >= pause
}

// Until calls try, at least once a second, until it is done or fails.
func Until(ctx context.Context, try func() (done bool, err error)) error {
	for tries := 1; ; tries++ {
		if done, err := try(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, min(Backoff(tries), time.Second)); err != nil {
			return err
		}
	}
}

// Sleep waits for d, or fails when ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
