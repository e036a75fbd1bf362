// Package retry repeats HTTP requests that failed for a passing reason.
package retry

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

// Policy says how often and how patiently to try. The zero value makes five
// attempts, 100 ms apart at first and at most 2 s.
type Policy struct {
	Attempts int
	// First is the pause after the first failure. It doubles, up to Longest.
	First, Longest time.Duration
	// Unsafe marks a request that must not run twice. It is repeated only after
	// status 429, by which the server says that it did not start.
	Unsafe bool
}

// Pause returns how long to wait after so many failures in a row, with jitter.
func (p Policy) Pause(failures int) time.Duration {
	pause, longest := p.First, p.Longest
	if pause <= 0 {
		pause = 100 * time.Millisecond
	}
	if longest <= 0 {
		longest = 2 * time.Second
	}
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
	attempts := p.Attempts
	if attempts <= 0 {
		attempts = 5
	}
	for failures := 1; ; failures++ {
		resp, err := send()
		if failures == attempts || ctx.Err() != nil || !p.repeats(resp, err) {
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

func (p Policy) repeats(resp *http.Response, err error) bool {
	if err != nil {
		return !p.Unsafe
	}
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		return true
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return !p.Unsafe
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
