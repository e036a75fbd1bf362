package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree/review"
	"github.com/deepmount/deepmount/mount"
)

// forkHeader picks a fork of the call's workspace: NAME, or NAME/NAME for a fork's fork.
const forkHeader = "Deepmount-Fork"

// forksDir is where a workspace shows its forks.
const forksDir = "/.deepmount/forks/"

// ForkList is the answer of GET /v1/forks.
type ForkList struct {
	Forks []mount.Fork `json:"forks"`
}

// A fork is made, compared, merged and deleted by calls to its parent. So a caller
// whose header is fixed to a fork has no route to what lies above or beside it.
var forkRoutes = []route{
	{pattern: "GET /v1/forks", serve: listForks, parameters: noParameters},
	{pattern: "POST /v1/forks", serve: makeFork, parameters: noParameters},
	{pattern: "GET /v1/forks/{name}", serve: getFork, parameters: noParameters},
	{pattern: "DELETE /v1/forks/{name}", serve: deleteFork, parameters: []string{"force"}},
	{pattern: "GET /v1/forks/{name}/diff", serve: diffFork, parameters: []string{"against", "path", "binary", "all", "sum_ignored", "stat"}},
	{pattern: "POST /v1/forks/{name}/merge", serve: mergeFork, parameters: noParameters},
}

// open is the one place where a call gets its workspace, which it may use until release.
func (s *Server) open(c *call) (w *mount.Workspace, release func(), err error) {
	given := c.request.Header.Values(forkHeader)
	if len(given) > 1 {
		return nil, nil, invalid("the header %s is there twice: send one", forkHeader)
	}
	w, release, err = s.openThread(c)
	if err != nil || len(given) == 0 {
		return w, release, err
	}
	// An empty header names no fork, and must not stand for the parent.
	for name := range strings.SplitSeq(decodeHeader(given[0]), "/") {
		fork, releaseFork, err := w.OpenFork(c.ctx, name)
		if err != nil {
			release()
			return nil, nil, err
		}
		releaseParent := release
		w, release = fork, func() { releaseFork(); releaseParent() }
	}
	return w, release, nil
}

func listForks(c *call) (any, error) {
	forks, err := c.workspace.Forks(c.ctx)
	return ForkList{forks}, err
}

func getFork(c *call) (any, error) {
	return c.workspace.DescribeFork(c.ctx, c.request.PathValue("name"))
}

func makeFork(c *call) (any, error) {
	var request mount.ForkOptions
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	made, err := c.workspace.Fork(c.ctx, request)
	made.Uncovered = escapeProblems(made.Uncovered)
	return made, err
}

func deleteFork(c *call) (any, error) {
	force := c.query.oneOf("force", "true", "false") == "true"
	if c.query.err != nil {
		return nil, c.query.err
	}
	return struct{}{}, c.workspace.DeleteFork(c.ctx, c.request.PathValue("name"), force)
}

func diffFork(c *call) (any, error) {
	opts := mount.ForkDiffOptions{Against: c.query.Get("against"), Path: c.query.path(), BriefBinary: c.query.oneOf("binary", "brief", "full") == "brief"}
	name := c.request.PathValue("name")
	fork, release, err := c.workspace.OpenFork(c.ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	return c.sendDiff(fork, func(out io.Writer) error { return c.workspace.DiffFork(c.ctx, out, name, opts) })
}

func mergeFork(c *call) (any, error) {
	var request mount.MergeOptions
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	for i, given := range request.Paths {
		request.Paths[i] = format.UnescapePath(given)
	}
	choices := map[string]string{}
	for given, strategy := range request.Choices {
		choices[format.UnescapePath(given)] = strategy
	}
	request.Choices = choices
	merged, err := c.workspace.Merge(c.ctx, c.request.PathValue("name"), request)
	for i := range merged.Changes {
		escapeChange(&merged.Changes[i])
	}
	for i := range merged.Branches {
		merged.Branches[i].Repository = format.EscapePath(merged.Branches[i].Repository)
	}
	merged.Conflicts, merged.Skipped, merged.Settled = escapeProblems(merged.Conflicts), escapeProblems(merged.Skipped), escapeProblems(merged.Settled)
	return merged, err
}

// WithoutGitObjects sums up a merge's new objects as one change of each repository, for a reader.
func WithoutGitObjects(changes []history.Change) []history.Change {
	var kept []history.Change
	for _, c := range changes {
		if dir := review.GitDir(c.Path); dir != "" && strings.HasPrefix(c.Path, dir+"/objects/") {
			c = history.Change{Op: history.OpModified, Path: dir + "/objects", Type: "dir"}
		}
		if len(kept) == 0 || kept[len(kept)-1].Path != c.Path {
			kept = append(kept, c)
		}
	}
	return kept
}

// ForkPath returns the route of one fork.
func ForkPath(name string) string { return "/v1/forks/" + escapeSegment(name) }

// EnterForks turns a client for a directory at or below .deepmount/forks/NAME to
// that fork's workspace, and then to its fork of the given name, unless that is empty.
func (c *Client) EnterForks(ctx context.Context, name string) error {
	var names []string
	for rest := c.inside; strings.HasPrefix(rest, forksDir); {
		first, below, _ := strings.Cut(rest[len(forksDir):], "/")
		names, rest = append(names, first), "/"+below
	}
	if name != "" {
		names = append(names, strings.Split(name, "/")...)
	}
	if len(names) == 0 {
		return nil
	}
	c.setForks(names)
	var status Status
	if err := c.Call(ctx, http.MethodGet, "/v1/status", nil, &status); err != nil {
		return err
	} else if status.Fork == "" {
		return fmt.Errorf("the daemon of %s is too old to have forks: mount it again", c.Name)
	}
	if c.Socket != "" {
		c.Mountpoint = path.Clean(c.Mountpoint + forksDir + strings.Join(names, forksDir))
		c.Name = c.Mountpoint
	}
	return nil
}

func (c *Client) setForks(names []string) {
	c.forks = names
	c.header.Del(forkHeader)
	if len(names) > 0 {
		c.header.Set(forkHeader, url.PathEscape(strings.Join(names, "/")))
	}
}

// Parent returns a client for the calls about the fork that c is in, and that
// fork's name. The name is empty if c is in none.
func (c *Client) Parent() (parent *Client, fork string) {
	if len(c.forks) == 0 {
		return c, ""
	}
	return c.withForks(c.forks[:len(c.forks)-1]), c.forks[len(c.forks)-1]
}

// InFork returns a client for the calls within a fork of c's workspace.
func (c *Client) InFork(name string) *Client {
	return c.withForks(append(slices.Clip(c.forks), name))
}

func (c *Client) withForks(names []string) *Client {
	other := *c
	other.header = c.header.Clone()
	other.setForks(names)
	return &other
}
