package api

import (
	"errors"
	"net/http"
	"syscall"

	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/mount"
)

// ApplyRequest is the body of POST /v1/overlay/apply.
type ApplyRequest struct {
	Path string `json:"path"`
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
	if request.Path == "" {
		return nil, errNoOverlayPath
	}
	applied, err := c.workspace.Apply(c.ctx, format.UnescapePath(request.Path), request.ApplyOptions)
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
	c.Header().Set("Content-Type", "text/x-diff")
	return nil, overlayError(c.workspace.WritePending(c.ctx, c, c.query.path(), c.query.Get("binary") == "brief"))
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
