// Package retry repeats HTTP requests that failed for a passing reason.
package retry

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	attempts   = 5
	firstPause = 100 * time.Millisecond
)

// Policy says how patiently to try.
type Policy struct {
	// Longest limits the pause, which doubles after each failure. Zero means 2 s.
	Longest time.Duration
}

// Pause returns how long to wait after so many failures in a row, with jitter.
func (p Policy) Pause(failures int) time.Duration {
	pause, longest := firstPause, cmp.Or(p.Longest, 2*time.Second)
	for ; failures > 1 && pause < longest; failures-- {
		pause *= 2
	}
	pause = min(pause, longest)
	return pause - rand.N(pause/4+1)
}

// Do calls send until it gets an answer that is not worth repeating, and returns
// the last outcome, whatever its status. Each call must build its request anew;
// one that also reads the body, and fails if that is cut, has that repeated too.
// Retry-After is obeyed, and a pause that would outlast ctx is not begun.
func (p Policy) Do(ctx context.Context, send func() (*http.Response, error)) (*http.Response, error) {
	for failures := 1; ; failures++ {
		resp, err := send()
		if failures == attempts || ctx.Err() != nil || err == nil && !isPassing(resp.StatusCode) {
			return resp, err
		}
		pause := p.Pause(failures)
		if err == nil {
			pause = max(pause, After(resp.Header))
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < pause {
			return resp, err
		}
		if err == nil {
			// Reading a short body to its end lets the connection be used again.
			_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
			_ = resp.Body.Close()
		}
		if err := Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func isPassing(status int) bool {
	switch status {
	case http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// After returns the wait that a Retry-After header asks for, or zero.
func After(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 24*60*60) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(0, time.Until(at))
	}
	return 0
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
