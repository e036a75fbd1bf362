// Package rest is the HTTP plumbing of the providers that speak their own wire
// protocol. It turns answers into the errors that [sandbox.Provider] asks for.
package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/coder/websocket"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/web"
	"github.com/deepmount/deepmount/backends/sandbox"
)

// MaxReply limits one answer, so that a sandbox cannot use up the daemon's RAM.
const MaxReply = 256 << 20

const connectTimeout = 15 * time.Second

// Client sends requests with one set of credentials.
type Client struct {
	HTTP   *http.Client
	Header http.Header

	variable, secret string
}

// New returns a client whose credential is in the first of the variables that is
// set. The credential is sent in the named header, after prefix.
func New(header, prefix string, variables ...string) (*Client, error) {
	for _, variable := range variables {
		secret := strings.TrimSpace(os.Getenv(variable))
		if secret == "" {
			continue
		}
		c := &Client{HTTP: web.NewClient(connectTimeout, 0), Header: http.Header{"User-Agent": {"deepmount"}}, variable: variable, secret: secret}
		c.Header.Set(header, prefix+secret)
		return c, nil
	}
	return nil, fmt.Errorf("no credentials: set %s", variables[0])
}

// With returns a client that shares c's connections and sends other headers.
func (c *Client) With(header http.Header) *Client {
	other := *c
	other.Header = header
	return &other
}

// Close drops the idle connections.
func (c *Client) Close() error {
	c.HTTP.CloseIdleConnections()
	return nil
}

// Endpoint returns the URL in an environment variable, or else fallback, with no
// slash at its end.
func Endpoint(variable, fallback string) (string, error) {
	value := os.Getenv(variable)
	if value == "" {
		return fallback, nil
	}
	if u, err := url.Parse(value); err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return "", fmt.Errorf("%s must be an http:// or https:// URL with no password in it", variable)
	}
	return strings.TrimRight(value, "/"), nil
}

// JSON sends in, unless it is nil, and decodes the answer into out, unless that is.
func (c *Client) JSON(ctx context.Context, method, url string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return err
		}
	}
	reply, err := c.Do(ctx, method, url, "application/json", body)
	if err != nil || out == nil {
		return err
	}
	if err := json.Unmarshal(reply, out); err != nil {
		return fmt.Errorf("%s %s: unreadable answer: %w", method, url, err)
	}
	return nil
}

// Upload posts a form of the given values, followed by one file.
func (c *Client) Upload(ctx context.Context, url, field, name string, data []byte, values map[string]string) error {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for key, value := range values {
		if err := form.WriteField(key, value); err != nil {
			return err
		}
	}
	file, err := form.CreateFormFile(field, name)
	if err != nil {
		return err
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := form.Close(); err != nil {
		return err
	}
	_, err = c.Do(ctx, http.MethodPost, url, form.FormDataContentType(), body.Bytes())
	return err
}

// Do returns the whole body of a successful answer.
func (c *Client) Do(ctx context.Context, method, url, contentType string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, c.Header)
	if body != nil {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := c.HTTP.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		return nil, c.Failure(resp)
	}
	reply, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, MaxReply))
	if err != nil {
		return nil, fmt.Errorf("the answer was cut: %w", err)
	}
	return reply, nil
}

// Dial opens a WebSocket, and returns the headers of the answer too.
func (c *Client) Dial(ctx context.Context, url string, header http.Header) (*websocket.Conn, http.Header, error) {
	conn, resp, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: c.HTTP, HTTPHeader: header}) //nolint:bodyclose // Dial closes it.
	if err == nil {
		return conn, resp.Header, nil
	}
	if resp != nil && resp.Body != nil {
		err = c.Failure(resp)
	}
	return nil, nil, err
}

// Failure returns the error that an unsuccessful answer stands for.
func (c *Client) Failure(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	err := web.Failure(resp, body, c.secret)
	switch code := resp.StatusCode; {
	case code == http.StatusTooManyRequests:
		return &sandbox.BusyError{RetryAfter: web.RetryAfter(resp.Header), Message: err.Error()}
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return backends.Errorf(syscall.EACCES, "the credentials were refused; check %s: %w", c.variable, err)
	case code < 500 && code != http.StatusRequestTimeout && code != http.StatusConflict:
		return backends.Errorf(syscall.EINVAL, "%w", err)
	}
	return err
}

// Gone is err from a request about one sandbox, in which "not found" means that
// the sandbox is over.
func Gone(err error) error {
	if code := web.Status(err); code == http.StatusNotFound || code == http.StatusGone {
		return sandbox.ErrGone
	}
	return err
}

// Units returns d in whole units, rounded up, and at least 1.
func Units(d, unit time.Duration) int64 { return max(1, int64((d+unit-1)/unit)) }

// Seconds returns the time that ctx has left, for a request that states its own limit.
func Seconds(ctx context.Context) int64 {
	deadline, _ := ctx.Deadline()
	return Units(time.Until(deadline), time.Second)
}
