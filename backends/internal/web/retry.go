package web

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/deepmount/deepmount/backends/internal/pace"
)

const attempts = 5

// Retry calls send until it gets an answer that is not worth repeating, and returns
// the last outcome, whatever its status. Each call must build its request anew;
// one that also reads the body, and fails if that is cut, has that repeated too.
// Retry-After is obeyed, and a pause that would outlast ctx is not begun.
func Retry(ctx context.Context, send func() (*http.Response, error)) (*http.Response, error) {
	for failures := 1; ; failures++ {
		resp, err := send()
		if failures == attempts || ctx.Err() != nil || err == nil && !isPassing(resp.StatusCode) {
			return resp, err
		}
		pause := pace.Backoff(failures)
		if err == nil {
			pause = max(pause, RetryAfter(resp.Header))
		}
		if !pace.Fits(ctx, pause) {
			return resp, err
		}
		if err == nil {
			// Reading a short body to its end lets the connection be used again.
			_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
			_ = resp.Body.Close()
		}
		if err := pace.Sleep(ctx, pause); err != nil {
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

// RetryAfter returns the wait that a Retry-After header asks for, or zero.
func RetryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 24*60*60) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(0, time.Until(at))
	}
	return 0
}
