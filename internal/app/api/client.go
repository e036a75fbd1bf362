package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// ErrNotRunning is wrapped by Find's error when there is no such workspace.
var ErrNotRunning = errors.New("no workspace is running")

// Client calls one workspace.
type Client struct {
	state.Running
	http *http.Client
}

// NewClient returns a client for a running workspace.
func NewClient(w state.Running) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", w.Socket)
	}
	return &Client{w, &http.Client{Transport: &http.Transport{DialContext: dial, DisableCompression: true}}}
}

// Find returns the workspace that dir is, or lies in. If dir is empty, that is
// the one around the current directory, or else the only one running.
func Find(dir string) (*Client, error) {
	path, err := state.Canonical(dir)
	if err != nil && dir != "" {
		return nil, err
	}
	// Sorted by mountpoint, the innermost comes last.
	around := state.List(func(mountpoint string) bool { return tree.Within(path, mountpoint) })
	// No other workspace may stand in for a mount that does not answer.
	mounted, _ := mounts.Workspaces()
	for _, mountpoint := range mounted {
		within := func(w state.Running) bool { return tree.Within(w.Mountpoint, mountpoint) }
		if tree.Within(path, mountpoint) && !slices.ContainsFunc(around, within) {
			return nil, fmt.Errorf("%w at %s: its daemon has died, or is not yours; run the same `deepmount mount` command again", ErrNotRunning, mountpoint)
		}
	}
	if len(around) > 0 {
		return NewClient(around[len(around)-1]), nil
	}
	all := state.List(func(string) bool { return true })
	var running strings.Builder
	for _, w := range all {
		running.WriteString("\n  " + w.Mountpoint)
	}
	switch {
	case dir != "" && len(all) == 0:
		return nil, fmt.Errorf("%w at %s: start one with `deepmount mount %s`", ErrNotRunning, path, dir)
	case dir != "":
		return nil, fmt.Errorf("%w at %s. These are running:%s", ErrNotRunning, path, running.String())
	case len(all) == 0:
		return nil, fmt.Errorf("%w: start one with `deepmount mount DIR`", ErrNotRunning)
	case len(all) > 1:
		return nil, fmt.Errorf("several workspaces are running; choose one with -C DIR:%s", running.String())
	}
	return NewClient(all[0]), nil
}

// Do sends a request for a target such as "/v1/status". A status of 400 or more
// comes back as an [*Error]; otherwise the caller closes the body.
func (c *Client) Do(ctx context.Context, method, target string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://deepmount"+target, body)
	if err != nil {
		return nil, err
	}
	if err := c.Suspended(); err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		if inner, ok := errors.AsType[*url.Error](err); ok {
			err = inner.Err
		}
		if ctx.Err() != nil {
			return nil, err
		}
		return nil, fmt.Errorf("the workspace at %s does not answer (%w): if its daemon has died, mount it again", c.Mountpoint, err)
	}
	if response.StatusCode < http.StatusBadRequest {
		return response, nil
	}
	defer response.Body.Close()
	failure := &Error{Status: response.StatusCode, Message: response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(failure) // else the status says it
	return nil, failure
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

// Transport returns the connection to the socket, for a proxy.
func (c *Client) Transport() http.RoundTripper { return c.http.Transport }
