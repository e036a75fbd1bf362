// Package web is what the drivers that speak HTTP have in common.
package web

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// NewClient returns a client for requests that carry a credential. A server has
// connect to accept a connection, and answer, unless that is zero, to begin a reply.
func NewClient(connect, answer time.Duration) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
			DialContext: (&net.Dialer{Timeout: connect}).DialContext, TLSHandshakeTimeout: connect, ResponseHeaderTimeout: answer,
			HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		},
		// A redirect would carry the credential to whichever host it names.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type statusError struct {
	code int
	text string
}

func (e statusError) Error() string { return e.text }

// Failure returns the error for an answer that is no success. It quotes the start
// of the body, without the secrets that a careless server may repeat.
func Failure(resp *http.Response, body []byte, secrets ...string) error {
	text := string(body)
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
	return statusError{resp.StatusCode, strings.TrimSuffix(fmt.Sprintf("%s: %.300s", resp.Status, text), ": ")}
}

// Status returns the HTTP status behind a [Failure], or 0.
func Status(err error) int {
	failure, _ := errors.AsType[statusError](err)
	return failure.code
}
