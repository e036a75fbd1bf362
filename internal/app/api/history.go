package api

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/mount"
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

// CheckpointLine is a line of the answer of POST /v1/history/checkpoints, for a
// caller that accepts JSON lines. The last has the checkpoint, or else an error.
type CheckpointLine struct {
	Progress   *history.Progress `json:"progress,omitempty"`
	Checkpoint *history.Pinned   `json:"checkpoint,omitempty"`
	Error      string            `json:"error,omitempty"`
}

var (
	stepParameters = []string{"limit", "before", "after", "path", "thread", "tool", "kind", "since", "until", "changed"}
	// StepKinds are the values that "kind" takes.
	StepKinds = []string{
		history.KindTool, history.KindProcess, history.KindExternal,
		history.KindCheckpoint, history.KindUndo, history.KindRestore, history.KindApply, history.KindGap,
	}
)

func historyRoutes() []route {
	return []route{
		{pattern: "GET /v1/history/steps", serve: listSteps, parameters: stepParameters},
		{pattern: "GET /v1/history/steps/{id}", serve: withHistory(getStep), parameters: []string{"offset", "limit"}},
		{pattern: "GET /v1/history/follow", serve: withHistory(followSteps), parameters: stepParameters},
		{pattern: "GET /v1/history/versions", serve: withHistory(listVersions), parameters: stepParameters},
		{pattern: "GET /v1/history/diff", serve: diffHistory, parameters: []string{"from", "to", "step", "path", "binary", "all", "sum_ignored", "stat"}},
		{pattern: "GET /v1/history/content", serve: withHistory(readPast), parameters: []string{"path", "at"}},
		{pattern: "GET /v1/history/tree", serve: withHistory(listPast), parameters: []string{"path", "at"}},
		{pattern: "GET /v1/history/checkpoints", serve: listCheckpoints, parameters: noParameters},
		{pattern: "POST /v1/history/checkpoints", serve: checkpoint, parameters: noParameters},
		{pattern: "DELETE /v1/history/checkpoints/{name}", serve: deleteCheckpoint, parameters: noParameters},
		{pattern: "POST /v1/history/undo", serve: undo, parameters: noParameters},
		{pattern: "POST /v1/history/restore", serve: restore, parameters: noParameters},
		{pattern: "POST /v1/history/forget", serve: forget, parameters: noParameters},
	}
}

func withHistory(serve func(*call, *history.History) (any, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		h := c.workspace.History()
		if h == nil {
			return nil, mount.ErrNoHistory
		}
		return serve(c, h)
	}
}

func (q *query) steps() (history.Query, error) {
	steps := history.Query{
		Before: q.number("before"), After: q.number("after"), Oldest: q.Has("after"), Limit: q.limit(),
		Path: q.path(), Thread: q.Get("thread"), Tool: q.Get("tool"), Kind: q.oneOf("kind", StepKinds...),
		Since: q.time("since"), Until: q.time("until"), Changed: q.oneOf("changed", "true", "false") == "true",
	}
	return steps, q.err
}

func listSteps(c *call) (any, error) {
	q, err := c.query.steps()
	if err != nil {
		return nil, err
	}
	steps, more, err := c.workspace.Log(q)
	for i := range steps {
		escapeStep(&steps[i])
	}
	return StepPage{steps, more}, err
}

func getStep(c *call, h *history.History) (any, error) {
	c.query.Set("id", c.request.PathValue("id"))
	id, offset, limit := c.query.number("id"), c.query.number("offset"), c.query.limit()
	if c.query.err != nil {
		return nil, c.query.err
	}
	step, err := h.Step(id, int(offset), limit)
	escapeStep(&step)
	return step, err
}

func followSteps(c *call, h *history.History) (any, error) {
	q, err := c.query.steps()
	if err != nil {
		return nil, err
	}
	// This refuses a bad query while that can still be said.
	newest, _, err := h.Steps(history.Query{Limit: 1})
	if err == nil {
		_, _, err = h.Steps(history.Query{Path: q.Path, Before: 1})
	}
	if err != nil {
		return nil, err
	}
	if !c.query.Has("after") && len(newest) > 0 {
		q.After = newest[0].ID
	}
	out, err := c.startLines()
	if err != nil {
		return nil, err
	}
	err = h.Follow(c.ctx, q, func(step history.Step) error {
		escapeStep(&step)
		return out.send(step)
	})
	if errors.Is(err, syscall.ENOTCONN) {
		err = nil // the stream ends with the workspace
	}
	return nil, err
}

func listVersions(c *call, h *history.History) (any, error) {
	c.query.require("path")
	q, err := c.query.steps()
	if err != nil {
		return nil, err
	}
	versions, more, err := h.Versions(q)
	for i := range versions {
		escapeStep(&versions[i].Step)
		escapeChange(&versions[i].Change)
	}
	return VersionPage{versions, more}, err
}

func diffHistory(c *call) (any, error) {
	q := history.DiffQuery{
		From: c.query.Get("from"), To: c.query.Get("to"), Step: c.query.number("step"), Path: c.query.path(),
		BriefBinary: c.query.oneOf("binary", "brief", "full") == "brief",
	}
	return c.sendDiff(c.workspace, func(out io.Writer) error { return c.workspace.Diff(c.ctx, out, q) })
}

func readPast(c *call, h *history.History) (any, error) {
	c.query.require("path")
	if c.query.err != nil {
		return nil, c.query.err
	}
	file, err := h.Content(c.ctx, c.query.path(), c.query.Get("at"))
	if err == nil {
		c.Header().Set("Content-Type", "application/octet-stream")
		c.Header().Set("X-Content-Type-Options", "nosniff")
		http.ServeContent(c, c.request, "", time.Time{}, file)
	}
	return nil, err
}

func listPast(c *call, h *history.History) (any, error) {
	entries, err := h.Tree(c.ctx, c.query.path(), c.query.Get("at"))
	for i := range entries {
		entries[i].Name = format.EscapePath(entries[i].Name)
	}
	return PastTree{entries}, err
}

func listCheckpoints(c *call) (any, error) {
	all, err := c.workspace.Checkpoints()
	return CheckpointList{all}, err
}

func checkpoint(c *call) (any, error) {
	var request mount.CheckpointOptions
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	if !strings.Contains(c.request.Header.Get("Accept"), linesType) {
		return makeCheckpoint(c, request)
	}
	// Until there is progress to tell of, a failure still has its status.
	start := sync.OnceValues(c.startLines)
	send := func(line CheckpointLine) {
		out, _ := start()
		_ = out.send(line) // a caller that has left ends the context
	}
	request.Progress = func(p history.Progress) { send(CheckpointLine{Progress: &p}) }
	switch made, err := makeCheckpoint(c, request); {
	case err == nil:
		send(CheckpointLine{Checkpoint: &made})
	case c.answering:
		send(CheckpointLine{Error: cmp.Or(c.overLimit(), refusalOf(err)).Message})
	default:
		return nil, err
	}
	return nil, nil
}

func makeCheckpoint(c *call, request mount.CheckpointOptions) (history.Pinned, error) {
	made, err := c.workspace.Checkpoint(c.ctx, request)
	made.Uncovered = escapeProblems(made.Uncovered)
	return made, err
}

func deleteCheckpoint(c *call) (any, error) {
	return struct{}{}, c.workspace.DeleteCheckpoint(c.request.PathValue("name"))
}

func undo(c *call) (any, error) {
	var request mount.UndoOptions
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	request.Path = format.UnescapePath(request.Path)
	return escapeOutcome(c.workspace.Undo(c.ctx, request))
}

func restore(c *call) (any, error) {
	var request mount.RestoreOptions
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	request.Path = format.UnescapePath(request.Path)
	for i, path := range request.Leave {
		request.Leave[i] = format.UnescapePath(path)
	}
	return escapeOutcome(c.workspace.Restore(c.ctx, request))
}

func forget(c *call) (any, error) {
	var request mount.ForgetOptions
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	request.Path = format.UnescapePath(request.Path)
	return c.workspace.Forget(c.ctx, request)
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
	out.Conflicts, out.Skipped = escapeProblems(out.Conflicts), escapeProblems(out.Skipped)
	return out, err
}

func escapeProblems(problems []history.Problem) []history.Problem {
	problems = slices.Clone(problems)
	for i := range problems {
		problems[i].Path = format.EscapePath(problems[i].Path)
	}
	return problems
}
