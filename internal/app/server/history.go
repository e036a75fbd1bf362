package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
)

// StepPage is the answer of GET /v1/history/steps.
type StepPage struct {
	Steps []history.Step `json:"steps"`
	More  bool           `json:"more"`
}

// VersionPage is the answer of GET /v1/history/versions.
type VersionPage struct {
	Versions []history.Version `json:"versions"`
	More     bool              `json:"more"`
}

// PastTree is the answer of GET /v1/history/tree.
type PastTree struct {
	Entries []history.Entry `json:"entries"`
}

// CheckpointList is the answer of GET /v1/history/checkpoints.
type CheckpointList struct {
	Checkpoints []history.Checkpoint `json:"checkpoints"`
}

// CheckpointRequest is the body of POST /v1/history/checkpoints.
type CheckpointRequest struct {
	Name string `json:"name"`
}

// UndoRequest is the body of POST /v1/history/undo.
type UndoRequest struct {
	Step   uint64 `json:"step,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
}

// RestoreRequest is the body of POST /v1/history/restore.
type RestoreRequest struct {
	To     string `json:"to"`
	Path   string `json:"path,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
}

// historyCall is one request to the history.
type historyCall struct {
	*history.History
	top backends.Backend
	w   http.ResponseWriter
	r   *http.Request
	parameters
	// streaming is true once a part of the answer has gone out.
	streaming bool
}

func (s *Server) addHistoryRoutes() {
	// A route returns the value to send, or nil if it has answered by itself.
	add := func(pattern string, route func(*historyCall) (any, error), accepted ...string) {
		s.handle(pattern, func(w http.ResponseWriter, r *http.Request) {
			c := &historyCall{History: s.workspace.History(), top: s.workspace.Backend(), w: w, r: r, parameters: readParameters(r, accepted)}
			if c.History == nil {
				writeError(w, http.StatusNotFound, errors.New("history is off in this workspace: mount it without --no-history"))
				return
			}
			value, err := any(nil), c.invalid
			if err == nil {
				value, err = route(c)
			}
			c.answer(value, err)
		})
	}
	add("GET /v1/history/steps", (*historyCall).steps, stepParameters...)
	add("GET /v1/history/steps/{id}", (*historyCall).step, "offset", "limit")
	add("GET /v1/history/follow", (*historyCall).follow, stepParameters...)
	add("GET /v1/history/versions", (*historyCall).versions, stepParameters...)
	add("GET /v1/history/diff", (*historyCall).diff, "from", "to", "step", "path", "binary")
	add("GET /v1/history/content", (*historyCall).content, "path", "at")
	add("GET /v1/history/tree", (*historyCall).tree, "path", "at")
	add("GET /v1/history/checkpoints", (*historyCall).checkpoints)
	add("POST /v1/history/checkpoints", (*historyCall).checkpoint)
	add("DELETE /v1/history/checkpoints/{name}", (*historyCall).deleteCheckpoint)
	add("POST /v1/history/undo", (*historyCall).undo)
	add("POST /v1/history/restore", (*historyCall).restore)
}

var historyStatuses = map[syscall.Errno]int{
	syscall.EINVAL: http.StatusBadRequest, syscall.EISDIR: http.StatusBadRequest,
	syscall.ENOTDIR: http.StatusBadRequest, syscall.ENAMETOOLONG: http.StatusBadRequest,
	syscall.EACCES: http.StatusForbidden, syscall.ENOENT: http.StatusNotFound,
	syscall.EEXIST: http.StatusConflict, syscall.EBUSY: http.StatusConflict,
	syscall.ENOTCONN: http.StatusServiceUnavailable,
}

func (c *historyCall) answer(value any, err error) {
	switch status, known := historyStatuses[backends.Errno(err)]; {
	case err != nil && c.streaming:
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	case known:
		writeError(c.w, status, err)
	case errors.Is(err, history.ErrLost):
		writeError(c.w, http.StatusGone, err)
	case err != nil:
		writeError(c.w, http.StatusInternalServerError, err)
	case value != nil:
		writeJSON(c.w, http.StatusOK, value)
	}
}

func (c *historyCall) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.streaming = true
	return c.w.Write(p)
}

func (c *historyCall) steps() (any, error) {
	q := c.stepQuery()
	if c.invalid != nil {
		return nil, c.invalid
	}
	steps, more, err := c.Steps(q)
	for i := range steps {
		escapeStep(&steps[i])
	}
	return StepPage{steps, more}, err
}

func (c *historyCall) step() (any, error) {
	c.values.Set("id", c.r.PathValue("id"))
	id, offset, limit := c.number("id"), c.number("offset"), c.limit()
	if c.invalid != nil {
		return nil, c.invalid
	}
	step, err := c.Step(id, int(offset), limit)
	escapeStep(&step)
	return step, err
}

func (c *historyCall) follow() (any, error) {
	q := c.stepQuery()
	if c.invalid != nil {
		return nil, c.invalid
	}
	// This refuses a bad query while that can still be said.
	newest, _, err := c.Steps(history.Query{Limit: 1})
	if err == nil {
		_, _, err = c.Steps(history.Query{Path: q.Path, Before: 1})
	}
	if err != nil {
		return nil, err
	}
	if !c.values.Has("after") && len(newest) > 0 {
		q.After = newest[0].ID
	}
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	flush, encoder := http.NewResponseController(c.w).Flush, json.NewEncoder(c)
	if err = flush(); err == nil {
		c.streaming = true
		err = c.Follow(c.r.Context(), q, func(step history.Step) error {
			escapeStep(&step)
			return errors.Join(encoder.Encode(step), flush())
		})
	}
	if errors.Is(err, syscall.ENOTCONN) {
		err = nil // the stream ends with the workspace
	}
	return nil, err
}

func (c *historyCall) versions() (any, error) {
	q := c.stepQuery()
	if c.require("path"); c.invalid != nil {
		return nil, c.invalid
	}
	versions, more, err := c.Versions(q)
	for i := range versions {
		escapeStep(&versions[i].Step)
		escapeChange(&versions[i].Change)
	}
	return VersionPage{versions, more}, err
}

func (c *historyCall) diff() (any, error) {
	q := history.DiffQuery{
		From: c.values.Get("from"), To: c.values.Get("to"), Step: c.number("step"), Path: c.path(),
		BriefBinary: c.oneOf("binary", "brief", "full") == "brief",
	}
	if c.invalid != nil {
		return nil, c.invalid
	}
	c.w.Header().Set("Content-Type", "text/x-diff")
	return nil, c.Diff(c.r.Context(), c, q)
}

func (c *historyCall) content() (any, error) {
	if c.require("path"); c.invalid != nil {
		return nil, c.invalid
	}
	file, err := c.Content(c.r.Context(), c.path(), c.values.Get("at"))
	if err == nil {
		c.w.Header().Set("Content-Type", "application/octet-stream")
		c.w.Header().Set("X-Content-Type-Options", "nosniff")
		http.ServeContent(c.w, c.r, "", time.Time{}, file)
	}
	return nil, err
}

func (c *historyCall) tree() (any, error) {
	entries, err := c.Tree(c.r.Context(), c.path(), c.values.Get("at"))
	for i := range entries {
		entries[i].Name = format.EscapePath(entries[i].Name)
	}
	return PastTree{entries}, err
}

func (c *historyCall) checkpoints() (any, error) {
	all, err := c.Checkpoints()
	return CheckpointList{all}, err
}

func (c *historyCall) checkpoint() (any, error) {
	var request CheckpointRequest
	if !readJSON(c.w, c.r, &request) {
		return nil, nil
	}
	return c.Checkpoint(request.Name)
}

func (c *historyCall) deleteCheckpoint() (any, error) {
	return struct{}{}, c.DeleteCheckpoint(c.r.PathValue("name"))
}

func (c *historyCall) undo() (any, error) {
	var request UndoRequest
	if !readJSON(c.w, c.r, &request) {
		return nil, nil
	}
	return escapeOutcome(c.Undo(c.r.Context(), c.top, request.Step, request.DryRun))
}

func (c *historyCall) restore() (any, error) {
	var request RestoreRequest
	if !readJSON(c.w, c.r, &request) {
		return nil, nil
	} else if request.To == "" {
		return nil, backends.Errorf(syscall.EINVAL, `"to" is missing: give a checkpoint's name or a step's number`)
	}
	return escapeOutcome(c.Restore(c.r.Context(), c.top, request.To, format.UnescapePath(request.Path), request.DryRun))
}

// The functions from here on give paths the form that JSON can carry.

func escapeChange(c *history.Change) {
	c.Path, c.To = format.EscapePath(c.Path), format.EscapePath(c.To)
}

func escapeStep(s *history.Step) {
	for i := range s.Paths {
		s.Paths[i] = format.EscapePath(s.Paths[i])
	}
	for i := range s.Denied {
		s.Denied[i].Path = format.EscapePath(s.Denied[i].Path)
	}
	for i := range s.Changes {
		escapeChange(&s.Changes[i])
	}
}

func escapeOutcome(out history.Outcome, err error) (any, error) {
	for i := range out.Changes {
		escapeChange(&out.Changes[i])
	}
	for _, problems := range [][]history.Problem{out.Conflicts, out.Skipped} {
		for i := range problems {
			problems[i].Path = format.EscapePath(problems[i].Path)
		}
	}
	return out, err
}
