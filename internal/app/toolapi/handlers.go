package toolapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/deepmount/deepmount/tools"
)

// MaxRequest is the size limit of a tool call's JSON.
const MaxRequest = 64 << 20

// The headers that give a call's [tools.Origin], percent-encoded if need be.
const (
	threadHeader = "Deepmount-Thread-Id"
	callHeader   = "Deepmount-Call-Id"
)

// Handlers returns the tool routes, by their [http.ServeMux] patterns.
func Handlers(box *tools.Toolbox) map[string]http.HandlerFunc {
	h := handlers{box}
	return map[string]http.HandlerFunc{
		"GET /v1/tools":         h.list,
		"POST /v1/tools/{name}": h.call,
		"GET /v1/files":         h.download,
		"PUT /v1/files":         h.upload,
	}
}

type handlers struct{ box *tools.Toolbox }

// Context returns a request's context, with the origin that its headers give.
func Context(r *http.Request) context.Context {
	header := func(name string) string {
		if value, err := url.PathUnescape(r.Header.Get(name)); err == nil {
			return value
		}
		return r.Header.Get(name)
	}
	return tools.WithOrigin(r.Context(), tools.Origin{ThreadID: header(threadHeader), CallID: header(callHeader)})
}

func answer(w http.ResponseWriter, status int, result any, err error) {
	body := Encode(result, err)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // a caller that has left needs no answer
}

type listing struct {
	Tools []listed `json:"tools"`
}

type listed struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	InputSchema any    `json:"input_schema" jsonschema:"A JSON Schema of the arguments."`
}

func (h handlers) list(w http.ResponseWriter, _ *http.Request) {
	var list listing
	for _, name := range offered(h.box) {
		tool, _ := Lookup(name)
		list.Tools = append(list.Tools, listed{name, tool.Description, tool.InputSchema()})
	}
	answer(w, http.StatusOK, list, nil)
}

var errTooLarge = &tools.Error{Code: tools.CodeTooLarge, Message: fmt.Sprintf(
	"the request is over the limit of %d MiB: send the content in parts with append, or upload it", MaxRequest>>20)}

func (h handlers) call(w http.ResponseWriter, r *http.Request) {
	tool, ok := Lookup(r.PathValue("name"))
	if !ok {
		answer(w, http.StatusNotFound, nil, badArgument("there is no tool %q: the tools are %s", r.PathValue("name"), strings.Join(offered(h.box), ", ")))
		return
	}
	var body bytes.Buffer
	body.Grow(int(min(max(r.ContentLength, 0), MaxRequest)) + bytes.MinRead)
	if _, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, MaxRequest)); err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			refuse(w, r, http.StatusRequestEntityTooLarge, errTooLarge)
		} else {
			answer(w, http.StatusBadRequest, nil, badArgument("the request was cut off: %v", err))
		}
		return
	}
	args, err := tool.decode(body.Bytes())
	if err != nil {
		answer(w, http.StatusBadRequest, nil, err)
		return
	}
	result, err := tool.call(Context(r), h.box, args)
	answer(w, http.StatusOK, result, err)
}

// refuse answers a request whose body has not all been read. Most clients listen
// only once they have sent it, and would see a broken pipe instead of the reason.
func refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	control := http.NewResponseController(w)
	duplex := control.EnableFullDuplex() == nil
	w.Header().Set("Connection", "close")
	answer(w, status, nil, err)
	if duplex && control.Flush() == nil && control.SetReadDeadline(time.Now().Add(30*time.Second)) == nil {
		_, _ = io.Copy(io.Discard, r.Body) // the answer is out, however this ends
	}
}

var statuses = map[tools.Code]int{
	tools.CodeNotFound:         http.StatusNotFound,
	tools.CodePermissionDenied: http.StatusForbidden,
	tools.CodeIsDirectory:      http.StatusBadRequest,
	tools.CodeInvalidPath:      http.StatusBadRequest,
	tools.CodeInvalidArgument:  http.StatusBadRequest,
	tools.CodeStaleVersion:     http.StatusConflict,
	tools.CodeBusy:             http.StatusConflict,
	tools.CodeTooLarge:         http.StatusRequestEntityTooLarge,
	tools.CodeNoSpace:          http.StatusInsufficientStorage,
}

func statusOf(err error) int {
	return cmp.Or(statuses[failureOf(err).Code], http.StatusInternalServerError)
}

func parameters(r *http.Request, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, badArgument("the query is malformed: %v; percent-encode the path", err)
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, badArgument("unknown parameter %.100q; this route takes %s", name, strings.Join(known, ", "))
		}
	}
	return query, nil
}

// stream is a request's connection, with the deadlines that let a tool give up on it.
type stream struct {
	io.Reader
	io.Writer
	*http.ResponseController
}

func (h handlers) upload(w http.ResponseWriter, r *http.Request) {
	query, err := parameters(r, "path", "version", "dialect")
	var result tools.WriteResult
	if err == nil {
		args := tools.UploadArgs{Path: query.Get("path"), Version: query.Get("version"), Dialect: tools.Dialect(query.Get("dialect"))}
		result, err = h.box.Upload(Context(r), args, stream{r.Body, w, http.NewResponseController(w)})
	}
	if err != nil {
		refuse(w, r, statusOf(err), err)
		return
	}
	answer(w, http.StatusOK, result, nil)
}

func (h handlers) download(w http.ResponseWriter, r *http.Request) {
	query, err := parameters(r, "path", "dialect")
	var result tools.DownloadResult
	if err == nil {
		w.Header().Set("Content-Type", "application/octet-stream")
		args := tools.DownloadArgs{Path: query.Get("path"), Dialect: tools.Dialect(query.Get("dialect"))}
		result, err = h.box.Download(Context(r), args, stream{r.Body, w, http.NewResponseController(w)})
	}
	switch {
	case err != nil && result.Size > 0:
		panic(http.ErrAbortHandler) // the only way left to say that the body is not whole
	case err != nil:
		answer(w, statusOf(err), nil, err)
	}
}
