package api

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/mount"
)

// ApplyRequest is the body of POST /v1/overlay/apply.
type ApplyRequest struct {
	Path  string   `json:"path,omitempty"`
	Paths []string `json:"paths,omitempty"`
	mount.ApplyOptions
}

// ApplyResult is its answer.
type ApplyResult struct {
	mount.Applied
	// Refused is true if a change has a conflict, and so was not made.
	Refused bool `json:"refused"`
}

var overlayRoutes = []route{
	{pattern: "GET /v1/overlay/diff", serve: diffOverlay},
	{pattern: "POST /v1/overlay/apply", serve: applyOverlay, socketOnly: true},
}

var errNoOverlayPath = invalid(`"path" is missing: give the prefix of an overlay route`)

func applyOverlay(c *call) (any, error) {
	var request ApplyRequest
	if err := c.readJSON(&request); err != nil {
		return nil, err
	}
	paths := request.Paths
	if request.Path != "" {
		paths = slices.Insert(paths, 0, request.Path)
	}
	if len(paths) == 0 || slices.Contains(paths, "") {
		return nil, errNoOverlayPath
	}
	for i := range paths {
		paths[i] = format.UnescapePath(paths[i])
	}
	applied, err := c.workspace.ApplyPaths(c.ctx, paths, request.ApplyOptions)
	for i := range applied.Changes {
		applied.Changes[i].Path = format.EscapePath(applied.Changes[i].Path)
	}
	if errors.Is(err, overlay.ErrConflict) {
		return ApplyResult{applied, true}, nil
	}
	return ApplyResult{applied, false}, overlayError(err)
}

func diffOverlay(c *call) (any, error) {
	if !c.query.Has("path") {
		return nil, errNoOverlayPath
	}
	return c.sendDiff(c.workspace, func(out io.Writer) error {
		return overlayError(c.workspace.WritePending(c.ctx, out, c.query.path(), c.query.Get("binary") == "brief"))
	})
}

// overlayError keeps an errno from the overlay's directory, such as EACCES, from
// being taken for a fault of the request.
func overlayError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, mount.ErrNotOverlay):
		return refusef(http.StatusNotFound, "not_overlay", "%v", err)
	case errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.EROFS):
		return invalid("%v", err)
	}
	return refusef(http.StatusInternalServerError, "", "%v", err)
}
