package api

import (
	"bytes"
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/mount"
)

// reviewRoutes give what a review needs beside the diffs: the files on their left, and a search.
var reviewRoutes = []route{
	{pattern: "GET /v1/overlay/original", serve: readOverlayOriginal, parameters: []string{"path"}},
	{pattern: "GET /v1/forks/{name}/original", serve: readForkOriginal, parameters: []string{"path"}},
	{pattern: "GET /v1/history/search", serve: withHistory(searchSteps), parameters: []string{"q", "limit", "before", "after", "changed"}},
}

func readOverlayOriginal(c *call) (any, error) {
	return c.sendOriginal(func(path string) ([]byte, error) { return c.workspace.OverlayOriginal(c.ctx, path) })
}

func readForkOriginal(c *call) (any, error) {
	return c.sendOriginal(func(path string) ([]byte, error) {
		return c.workspace.ForkOriginal(c.ctx, c.request.PathValue("name"), path)
	})
}

func (c *call) sendOriginal(read func(path string) ([]byte, error)) (any, error) {
	c.query.require("path")
	if c.query.err != nil {
		return nil, c.query.err
	}
	data, err := read(c.query.path())
	switch {
	case errors.Is(err, mount.ErrNotOverlay):
		return nil, overlayError(err)
	case errors.Is(err, syscall.EFBIG):
		return nil, refusef(http.StatusRequestEntityTooLarge, "", "%s is too large to compare", c.query.Get("path"))
	case err != nil:
		return nil, err
	}
	c.Header().Set("Content-Type", "application/octet-stream")
	c.Header().Set("X-Content-Type-Options", "nosniff")
	http.ServeContent(c, c.request, "", time.Time{}, bytes.NewReader(data))
	return nil, nil
}
