package api

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/mount"
)

// ThreadList is the answer of GET /v1/threads.
type ThreadList struct {
	Threads []mount.Thread `json:"threads"`
}

// NewThread is the body of POST /v1/threads.
type NewThread struct {
	ID     string            `json:"id"`
	Labels map[string]string `json:"labels,omitempty"`
}

var errNotPerThread = refusef(http.StatusBadRequest, codeNotPerThread, "this mount is one workspace for all, with no threads or labels: mount it with --per-thread")

func forbidden(format string, args ...any) error {
	return refusef(http.StatusForbidden, codeForbidden, format, args...)
}

// openThread returns the workspace of a call's thread, or the daemon's only one.
func (s *Server) openThread(c *call) (w *mount.Workspace, release func(), err error) {
	labels, err := parseLabels(strings.Join(c.request.Header.Values(labelsHeader), ","))
	switch {
	case s.host == nil && (err != nil || len(labels) > 0):
		return nil, nil, errNotPerThread // the caller expects to be kept apart
	case s.host == nil:
		return s.workspace, func() {}, nil
	case err != nil:
		return nil, nil, err
	case len(c.request.Header.Values(threadHeader)) > 1:
		return nil, nil, fmt.Errorf("%w: the header %s is there twice; send one", mount.ErrInvalidThread, threadHeader)
	}
	labels, err = s.admit(c.grant, c.thread, labels)
	if err != nil {
		return nil, nil, err
	}
	return s.host.Open(c.ctx, c.thread, labels)
}

// admit refuses a thread that is beyond a grant, and returns the labels to open it
// with. They hold the grant's own, so the host refuses a thread that someone else
// has made meanwhile.
func (s *Server) admit(g grant, id string, given map[string]string) (map[string]string, error) {
	if !g.limited() {
		return given, nil
	}
	labels := map[string]string{}
	maps.Copy(labels, given)
	for name, value := range g.labels {
		if value == anyValue {
			continue
		}
		if cmp.Or(given[name], value) != value {
			return nil, forbidden("this token is for %s=%s, not for %[1]s=%[3]s", name, value, given[name])
		}
		labels[name] = value
	}
	known, err := s.findThread(g, id)
	if errors.Is(err, mount.ErrThreadNotFound) {
		return labels, g.checkNew(labels)
	}
	if err != nil {
		return nil, err
	}
	// The host would not compare them if the thread were deleted meanwhile.
	for name, value := range labels {
		if known.Labels[name] != value {
			return nil, fmt.Errorf("%w: %s was not made with %s=%s", mount.ErrLabelsDiffer, id, name, value)
		}
	}
	if g.thread != "" {
		return known.Labels, nil
	}
	return labels, nil
}

// checkNew refuses a new thread's labels unless the grant names just those. A label
// picks stores, so a free choice of one would be a way into anybody's.
func (g grant) checkNew(labels map[string]string) error {
	for name := range labels {
		if g.labels[name] == "" {
			return forbidden("this token cannot make a thread with the label %s: add %[1]s=VALUE or %[1]s=* to its line, or add the thread with another token", name)
		}
	}
	for name := range g.labels {
		if labels[name] == "" {
			return fmt.Errorf("%w: this token's threads have one named %s, so give %[2]s=VALUE", mount.ErrLabelRequired, name)
		}
	}
	return nil
}

// findThread describes a thread, if it is within a grant.
func (s *Server) findThread(g grant, id string) (mount.Thread, error) {
	beyond := func() error { return forbidden("this token is not for the thread %.200q", id) }
	if g.thread != "" && g.thread != id {
		return mount.Thread{}, beyond()
	}
	t, err := s.host.Thread(id)
	if err == nil && !g.covers(t) {
		return mount.Thread{}, beyond()
	}
	return t, err
}

// parseLabels reads NAME=VALUE pairs between commas. The values are percent-encoded.
func parseLabels(text string) (map[string]string, error) {
	labels := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		name, encoded, _ := strings.Cut(strings.TrimSpace(pair), "=")
		value, err := url.PathUnescape(encoded)
		if err != nil || name == "" || value == "" || labels[name] != "" {
			return nil, fmt.Errorf("%w label %.80q: write NAME=VALUE, each name once, with the value percent-encoded", mount.ErrInvalidThread, pair)
		}
		labels[name] = value
	}
	return labels, nil
}

// formatLabels writes labels as their header has them.
func formatLabels(labels map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+"="+url.PathEscape(labels[name]))
	}
	return strings.Join(pairs, ",")
}

func (s *Server) threadRoutes() []route {
	routes := []route{
		{pattern: "GET /v1/threads", serve: s.listThreads, parameters: []string{"label"}},
		{pattern: "POST /v1/threads", serve: s.addThread, parameters: noParameters},
		{pattern: "GET /v1/threads/{id}", serve: s.getThread, parameters: noParameters},
		{pattern: "DELETE /v1/threads/{id}", serve: s.deleteThread, parameters: noParameters},
	}
	for i := range routes {
		routes[i].ofDaemon = true
		if s.host == nil {
			routes[i].serve = func(*call) (any, error) { return nil, errNotPerThread }
		}
	}
	return routes
}

// threadsWithin returns the threads that all the grants cover.
func (s *Server) threadsWithin(all ...grant) []mount.Thread {
	return slices.DeleteFunc(s.host.Threads(), func(t mount.Thread) bool {
		return slices.ContainsFunc(all, func(g grant) bool { return !g.covers(t) })
	})
}

func (s *Server) listThreads(c *call) (any, error) {
	within := []grant{c.grant}
	for _, pair := range c.query.Values["label"] {
		name, value, _ := strings.Cut(pair, "=")
		if value == "" {
			return nil, invalid("label is %.80q: give NAME=VALUE", pair)
		}
		within = append(within, grant{labels: map[string]string{name: value}})
	}
	return ThreadList{s.threadsWithin(within...)}, nil
}

func (s *Server) addThread(c *call) (any, error) {
	var request NewThread
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	labels, err := s.admit(c.grant, request.ID, request.Labels)
	if err != nil {
		return nil, err
	}
	return s.host.Add(request.ID, labels)
}

func (s *Server) getThread(c *call) (any, error) {
	return s.findThread(c.grant, c.request.PathValue("id"))
}

func (s *Server) deleteThread(c *call) (any, error) {
	id := c.request.PathValue("id")
	// An unlimited caller may also delete a thread that cannot be described.
	if c.grant.limited() {
		if _, err := s.findThread(c.grant, id); err != nil {
			return nil, err
		}
	}
	return struct{}{}, s.host.Delete(c.ctx, id)
}
