package web

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetry(t *testing.T) {
	const broken = 0 // an attempt that gets no answer
	for name, c := range map[string]struct {
		answers    []int
		retryAfter string
		calls      int
		waits      time.Duration // at least
	}{
		"success":           {answers: []int{200}, calls: 1},
		"final error":       {answers: []int{404}, calls: 1},
		"passing errors":    {answers: []int{503, broken, 200}, calls: 3, waits: 200 * time.Millisecond},
		"gives up":          {answers: []int{500, 502, 503, 504, 500}, calls: 5},
		"Retry-After":       {answers: []int{429, 200}, retryAfter: "7", calls: 2, waits: 7 * time.Second},
		"past the deadline": {answers: []int{429}, retryAfter: "3600", calls: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				calls, began := 0, time.Now()
				resp, err := Retry(ctx, func() (*http.Response, error) {
					calls++
					if c.answers[calls-1] == broken {
						return nil, errors.New("broken")
					}
					return &http.Response{StatusCode: c.answers[calls-1], Header: http.Header{"Retry-After": {c.retryAfter}}, Body: http.NoBody}, nil
				})
				status := broken
				if err == nil {
					status = resp.StatusCode
					_ = resp.Body.Close()
				}
				if calls != c.calls || status != c.answers[c.calls-1] || time.Since(began) < c.waits {
					t.Errorf("status %d after %d calls and %v", status, calls, time.Since(began))
				}
			})
		})
	}
}

func TestRetryAfterReadsADate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := http.Header{"Retry-After": {time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)}}
		if got := RetryAfter(h); got != time.Minute {
			t.Errorf("got %v", got)
		}
	})
}
