package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/mount"
)

// ErrNotRunning is wrapped by Find's error when there is no such workspace.
var ErrNotRunning = errors.New("no workspace is running")

// Find returns the daemon whose mount dir is, or lies in. If dir is empty, that is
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
		c := NewClient(around[len(around)-1])
		c.inside, _ = tree.FromHost(c.Mountpoint, path)
		c.below, _, _ = strings.Cut(c.inside[1:], "/")
		return c, nil
	}
	all := state.List(func(string) bool { return true })
	var running strings.Builder
	for _, w := range all {
		running.WriteString("\n  " + w.Mountpoint)
	}
	switch {
	case dir != "" && len(all) == 0:
		return nil, fmt.Errorf("%w at %s: start one with `deepmount mount %s`, or in a project with `deepmount run`", ErrNotRunning, path, dir)
	case dir != "":
		return nil, fmt.Errorf("%w at %s. These are running:%s", ErrNotRunning, path, running.String())
	case len(all) == 0:
		return nil, fmt.Errorf("%w: start one with `deepmount mount DIR`, or in a project with `deepmount run`", ErrNotRunning)
	case len(all) > 1:
		return nil, fmt.Errorf("several workspaces are running; choose one with -C DIR:%s", running.String())
	}
	return NewClient(all[0]), nil
}

// Connect returns the daemon at a URL. What follows its last slash is a thread,
// so a proxy's prefix ends in one.
func Connect(address, token string) (*Client, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		// It may hold a token, so it is not repeated.
		return nil, errors.New("write the URL like https://HOST:PORT or https://HOST:PORT/THREAD, and give the token by --token-file")
	}
	if !tokenSyntax.MatchString(token) {
		return nil, errors.New("the token has a character other than letters, digits and -._~+/")
	}
	prefix, thread := tree.Split(u.EscapedPath())
	c := &Client{
		Name: address, base: u.Scheme + "://" + u.Host + strings.TrimSuffix(prefix, "/"), below: decodeHeader(thread),
		header:    http.Header{"Authorization": {"Bearer " + token}},
		transport: http.DefaultTransport,
	}
	return c, nil
}

// EnterThread turns a client for DIR/THREAD or URL/THREAD to that thread's
// workspace. The thread must exist, so that a typing mistake makes none.
func (c *Client) EnterThread(ctx context.Context) error {
	if c.below == "" {
		return nil
	}
	var t mount.Thread
	err := c.Call(ctx, http.MethodGet, ThreadPath(c.below), nil, &t)
	refusal, refused := errors.AsType[*Error](err)
	switch {
	case refused && c.Socket != "" && (refusal.Code == codeNotPerThread || refusal.Code == ""):
		return nil // a directory in a plain mount, whose daemon may be older than threads
	case refused && refusal.Code == codeThreadNotFound:
		return fmt.Errorf("%w, and `deepmount threads --add` makes one", err)
	case err != nil:
		return err
	}
	c.inside = strings.TrimPrefix(c.inside, "/"+t.ID)
	c.header.Set(threadHeader, url.PathEscape(t.ID))
	c.header.Set(labelsHeader, formatLabels(t.Labels))
	if c.Socket != "" {
		c.Mountpoint = filepath.Join(c.Mountpoint, t.ID)
		c.Name = c.Mountpoint
	}
	return nil
}

// ThreadPath returns the route of one thread.
func ThreadPath(id string) string { return "/v1/threads/" + escapeSegment(id) }

// escapeSegment escapes dots too, or "." and ".." would be taken for a part of the route.
func escapeSegment(name string) string { return strings.ReplaceAll(url.PathEscape(name), ".", "%2E") }

// NeedsThread returns the error for a client that stands above the threads.
func (c *Client) NeedsThread() error {
	return refusef(http.StatusBadRequest, codeThreadRequired,
		"%s has a workspace for each thread: choose one with -C %[1]s/THREAD; `deepmount threads` lists them", strings.TrimSuffix(c.Name, "/"))
}
