package api

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/deepmount/deepmount/mount"
)

// Place returns the thread and the fork that c is in. Either may be empty.
func (c *Client) Place() (thread, fork string) {
	return decodeHeader(c.header.Get(threadHeader)), strings.Join(c.forks, "/")
}

// DaemonName is the client's Name without its thread and its forks.
func (c *Client) DaemonName() string {
	if c.Socket == "" {
		return c.base
	}
	name := c.Name
	if len(c.forks) > 0 {
		name = strings.TrimSuffix(name, forksDir+strings.Join(c.forks, forksDir))
	}
	if thread, _ := c.Place(); thread != "" {
		name = strings.TrimSuffix(name, "/"+thread)
	}
	return name
}

// At returns a client for the calls at another [Client.Place] of the same daemon.
// The thread must exist, so that a stale link makes none.
func (c *Client) At(ctx context.Context, thread, fork string) (*Client, error) {
	other := c.withForks(nil)
	other.Name = c.DaemonName()
	other.header.Del(threadHeader)
	other.header.Del(labelsHeader)
	if thread != "" {
		var t mount.Thread
		if err := other.Call(ctx, http.MethodGet, ThreadPath(thread), nil, &t); err != nil {
			return nil, err
		}
		other.header.Set(threadHeader, url.PathEscape(t.ID))
		other.header.Set(labelsHeader, formatLabels(t.Labels))
	}
	if fork != "" {
		other.setForks(strings.Split(fork, "/"))
	}
	return other, nil
}
