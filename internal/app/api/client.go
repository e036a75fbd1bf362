package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"

	"github.com/deepmount/deepmount/internal/host/state"
)

// Client calls one daemon, or one of its threads.
type Client struct {
	// Running is empty for a daemon at a URL, whose paths mean nothing here.
	state.Running
	// Name is the workspace's directory or URL, for messages.
	Name string
	// IsRun says that Mountpoint is a project, whose run the daemon serves.
	IsRun bool
	// RunFork is the name of that run, unless it is the main one.
	RunFork string

	base string // of every request's URL
	// below is the first name under the daemon's directory or URL, which may be a thread.
	below string
	// inside is the workspace path that the client was found by, which may lead into forks.
	inside    string
	forks     []string // those that it has entered
	header    http.Header
	transport http.RoundTripper
}

// NewClient returns a client for a running workspace.
func NewClient(w state.Running) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", w.Socket)
	}
	return &Client{
		Running: w, Name: w.Mountpoint, base: "http://deepmount", header: http.Header{},
		transport: &http.Transport{DialContext: dial, DisableCompression: true},
	}
}

// RoundTrip sends a request to the daemon, whatever host it names, with the
// client's thread and token. It follows no redirect, so the token goes nowhere else.
func (c *Client) RoundTrip(request *http.Request) (*http.Response, error) {
	target, err := url.Parse(c.base + request.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.URL, request.Host = target, target.Host
	maps.Copy(request.Header, c.header)
	return c.transport.RoundTrip(request)
}

// Do sends a request for a target such as "/v1/status". A status of 300 or more
// comes back as an [*Error]; otherwise the caller closes the body.
func (c *Client) Do(ctx context.Context, method, target string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, body)
	if err != nil {
		return nil, err
	}
	return c.do(request)
}

func (c *Client) do(request *http.Request) (*http.Response, error) {
	if err := c.Suspended(); err != nil {
		return nil, err
	}
	response, err := c.RoundTrip(request)
	switch {
	case err != nil && request.Context().Err() != nil:
		return nil, err
	case err != nil && c.Socket == "":
		return nil, fmt.Errorf("cannot reach %s: %w", c.Name, explainTLS(err))
	case err != nil:
		return nil, fmt.Errorf("the workspace at %s does not answer (%w): if its daemon has died, mount it again", c.Name, err)
	case response.StatusCode < http.StatusMultipleChoices:
		return response, nil
	}
	defer response.Body.Close()
	failure := &Error{Status: response.StatusCode, Message: c.Name + " answered " + response.Status}
	err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(failure) // else the status says it
	if err != nil && failure.Status == http.StatusBadRequest && c.Socket == "" {
		failure.Message += ": if the daemon has --tls-cert, write https://"
	}
	if failure.Code == codeThreadRequired && request.URL.Path != "/v1/threads" {
		return nil, c.NeedsThread()
	}
	return nil, failure
}

func explainTLS(err error) error {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%w; to trust its issuer, name that certificate's file in SSL_CERT_FILE", err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fmt.Errorf("%w; if the daemon has no --tls-cert, write http://", err)
	}
	return err
}

// Call sends in as JSON, unless it is nil, and decodes the answer into out,
// unless that is nil.
func (c *Client) Call(ctx context.Context, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	response, err := c.Do(ctx, method, path, &body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if out == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(out)
}
