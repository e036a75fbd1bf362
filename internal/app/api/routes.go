package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

// route is one operation of the API. A file in openapi/ describes it.
type route struct {
	// pattern is an [http.ServeMux] pattern, such as "GET /v1/status".
	pattern string
	// serve returns the value to send as JSON, or nil if it has written the answer.
	serve func(*call) (any, error)
	// parameters are the names that the query may have. If it is nil, any may be there.
	parameters []string
	// coded gives a bad query the tools' error code.
	coded bool
	// ofDaemon marks a route that is about no one workspace. It holds a limited
	// token to its grant itself; for the others, [Server.open] does.
	ofDaemon bool
	// socketOnly marks what only someone on the daemon's machine may do.
	socketOnly bool
}

var noParameters = []string{}

func (s *Server) routes() []route {
	return slices.Concat(s.lifecycleRoutes(), s.threadRoutes(), s.toolRoutes(), execRoutes, jobRoutes, historyRoutes(), forkRoutes, overlayRoutes, reviewRoutes)
}

// call is one request, and the writer of its answer.
type call struct {
	http.ResponseWriter
	*http.ResponseController
	request *http.Request
	// ctx ends when the caller leaves, and says who that is.
	ctx       context.Context
	workspace *mount.Workspace
	query     query
	// thread is the one that the call names, or else its token's.
	thread string
	// remote is true over TCP, where a call has a grant and its body a limit.
	remote bool
	grant  grant
	body   io.Reader

	tooLarge  atomic.Pointer[Error]
	bodyRead  bool // to its end
	answering bool // a part of the answer has gone out
}

// The headers that give a call's [tools.Origin], percent-encoded if need be.
const (
	threadHeader = "Deepmount-Thread-Id"
	callHeader   = "Deepmount-Call-Id"
)

// labelsHeader gives the thread's labels, as [parseLabels] reads them.
const labelsHeader = "Deepmount-Labels"

func decodeHeader(value string) string {
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

func newCall(rt route, w http.ResponseWriter, r *http.Request) *call {
	c := &call{
		ResponseWriter: w, ResponseController: http.NewResponseController(w), request: r,
		query: readQuery(r, rt.parameters), body: r.Body, bodyRead: r.ContentLength == 0,
	}
	if caller, ok := r.Context().Value(remoteCallerKey{}).(*remoteCaller); ok {
		c.remote, c.grant, c.body = true, caller.grant, http.MaxBytesReader(nil, r.Body, caller.maxUpload)
		if r.ContentLength > caller.maxUpload {
			c.tooLarge.Store(uploadTooLarge(caller.maxUpload))
		}
	}
	c.thread = cmp.Or(decodeHeader(r.Header.Get(threadHeader)), c.grant.thread)
	c.ctx = tools.WithOrigin(callerContext(r), tools.Origin{ThreadID: c.thread, CallID: decodeHeader(r.Header.Get(callHeader))})
	return c
}

func (s *Server) handler(rt route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := newCall(rt, w, r)
		switch value, err := s.serve(rt, c); {
		case err != nil && c.answering:
			panic(http.ErrAbortHandler) // so that a part is not taken for the whole
		case err != nil:
			c.refuse(cmp.Or(c.overLimit(), refusalOf(err)))
		case value != nil:
			WriteJSON(w, http.StatusOK, value)
		}
	}
}

// serve gives a call its workspace, and runs the route.
func (s *Server) serve(rt route, c *call) (any, error) {
	switch err := c.query.err; {
	case rt.socketOnly && c.remote:
		return nil, forbidden("%s is not served over TCP: run the command on the daemon's machine", rt.pattern)
	case c.overLimit() != nil:
		return nil, c.overLimit()
	case err != nil && rt.coded:
		return nil, badArgument("%v", err)
	case err != nil:
		return nil, err
	case rt.ofDaemon:
		return rt.serve(c)
	}
	w, release, err := s.open(c)
	if err != nil {
		return nil, err
	}
	defer release()
	c.workspace = w
	return rt.serve(c)
}

// overLimit returns the refusal of a call over TCP that is too large or has taken
// too long. It is the cause of whatever else then fails.
func (c *call) overLimit() *Error {
	tooSlow, _ := errors.AsType[*Error](context.Cause(c.ctx))
	return cmp.Or(c.tooLarge.Load(), tooSlow)
}

func uploadTooLarge(limit int64) *Error {
	return refusef(http.StatusRequestEntityTooLarge, string(tools.CodeTooLarge),
		"the request is over the limit of %s: send less in one, or raise --listen-max-upload", spec.FormatSize(limit))
}

// Read reads the request's body.
func (c *call) Read(p []byte) (int, error) {
	n, err := c.body.Read(p)
	if err == io.EOF {
		c.bodyRead = true
	} else if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		c.tooLarge.Store(uploadTooLarge(over.Limit))
	}
	return n, err
}

// Write sends a part of the answer. From then on, an error cuts the connection.
func (c *call) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.answering = true
	return c.ResponseWriter.Write(p)
}

// limitedBody returns the body, which fails beyond limit bytes.
func (c *call) limitedBody(limit int64) io.Reader {
	return http.MaxBytesReader(c.ResponseWriter, io.NopCloser(c), limit)
}

// readJSON decodes a small body, which may be empty, into value.
func (c *call) readJSON(value any) error {
	decoder := json.NewDecoder(c.limitedBody(1 << 20))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value)
	if err == nil && decoder.More() {
		err = errors.New("there is text after the object")
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return invalid("the body is not the JSON object that this route takes: %v", err)
	}
	return nil
}

// refuse answers with an error, and then takes the rest of the body. Most clients
// listen only once they have sent it, and would see a broken pipe instead of the reason.
func (c *call) refuse(refusal *Error) {
	if c.bodyRead {
		WriteJSON(c.ResponseWriter, refusal.Status, refusal)
		return
	}
	_ = c.EnableFullDuplex() // HTTP/2 always is
	c.Header().Set("Connection", "close")
	WriteJSON(c.ResponseWriter, refusal.Status, refusal)
	if err := c.Flush(); err == nil {
		_ = c.SetReadDeadline(time.Now().Add(30 * time.Second))
		_, _ = io.Copy(io.Discard, c.request.Body) // the answer is out, however this ends
	}
}

// encoded is an answer that is JSON already.
type encoded []byte

// WriteJSON answers with a value.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	body, ok := value.(encoded)
	if !ok {
		var out bytes.Buffer
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(value) // answers hold nothing that JSON cannot
		body = out.Bytes()
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a caller that has left needs no answer
}
