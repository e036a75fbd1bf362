package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/tools"
)

// MaxRequest is the size limit of a tool call's JSON.
const MaxRequest = 64 << 20

func (s *Server) toolRoutes() []route {
	return []route{
		{pattern: "GET /v1/tools", serve: s.listTools, ofDaemon: true},
		{pattern: "POST /v1/tools/{name}", serve: callTool},
		{pattern: "GET /v1/files", serve: download, parameters: []string{"path", "dialect"}, coded: true},
		{pattern: "PUT /v1/files", serve: upload, parameters: []string{"path", "version", "dialect"}, coded: true},
	}
}

// The headers that give a call's [tree.Caller].
const (
	plainPathsHeader = "Deepmount-Plain-Paths"
	approvedHeader   = "Deepmount-Approved"
)

// callerContext returns a request's context, which says what its caller may do.
func callerContext(r *http.Request) context.Context {
	return tree.WithCaller(r.Context(), tree.Caller{
		PlainPaths:     r.Header.Get(plainPathsHeader) == "1",
		Approved:       r.Header.Get(approvedHeader) == "1",
		NotYetApproved: r.Header.Get(approvedHeader) == "0",
	})
}

type listing struct {
	Tools []listed `json:"tools"`
}

type listed struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	InputSchema any    `json:"input_schema" jsonschema:"A JSON Schema of the arguments."`
}

func (s *Server) listTools(*call) (any, error) {
	var list listing
	for _, name := range offered(s.canExecute) {
		tool, _ := LookupTool(name)
		list.Tools = append(list.Tools, listed{name, tool.Description, tool.InputSchema()})
	}
	return encoded(EncodeResult(list, nil)), nil
}

var errTooLarge = &tools.Error{Code: tools.CodeTooLarge, Message: fmt.Sprintf(
	"the request is over the limit of %d MiB: send the content in parts with append, or upload it", MaxRequest>>20)}

// callTool answers 200 once the tool has been reached, whatever it says.
func callTool(c *call) (any, error) {
	name, box := c.request.PathValue("name"), c.workspace.Tools()
	tool, ok := LookupTool(name)
	if !ok {
		return nil, refusef(http.StatusNotFound, string(tools.CodeInvalidArgument), "there is no tool %q: the tools are %s", name, strings.Join(offered(box.CanExecute()), ", "))
	}
	var body bytes.Buffer
	body.Grow(int(min(max(c.request.ContentLength, 0), MaxRequest)) + bytes.MinRead)
	if _, err := body.ReadFrom(c.limitedBody(MaxRequest)); err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return nil, errTooLarge
		}
		return nil, badArgument("the request was cut off: %v", err)
	}
	args, err := tool.decode(body.Bytes())
	if err != nil {
		return nil, err
	}
	result, err := tool.call(c.ctx, box, args)
	if err != nil && c.overLimit() != nil {
		return nil, err
	}
	return encoded(EncodeResult(result, err)), nil
}

// A transfer is handed the call itself, whose deadlines let the tool give up on it.

func upload(c *call) (any, error) {
	args := tools.UploadArgs{Path: c.query.Get("path"), Version: c.query.Get("version"), Dialect: tools.Dialect(c.query.Get("dialect"))}
	result, err := c.workspace.Tools().Upload(c.ctx, args, c)
	return encoded(EncodeResult(result, nil)), err
}

func download(c *call) (any, error) {
	c.Header().Set("Content-Type", "application/octet-stream")
	args := tools.DownloadArgs{Path: c.query.Get("path"), Dialect: tools.Dialect(c.query.Get("dialect"))}
	_, err := c.workspace.Tools().Download(c.ctx, args, c)
	return nil, err
}
