package inspector

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"path"
	"strings"

	"github.com/deepmount/deepmount/internal/app/api"
)

// The parameters by which the page names a workspace. They are in the query, since
// the address of a picture can have no headers.
const (
	threadParameter = "in_thread"
	forkParameter   = "in_fork"
)

var errOneThread = &api.Error{
	Status:  http.StatusForbidden,
	Message: "This page has only the thread that it was started for. For all of them, leave the thread out of -C.",
}

// listThreads is forwarded only if the inspector was started above the threads.
func (in *Inspector) listThreads(workspace *api.Client, w http.ResponseWriter, r *http.Request) {
	if own, _ := in.start.Place(); own != "" {
		fail(w, errOneThread)
		return
	}
	forward(workspace, w, r)
}

// origin answers with what the inspector was started on.
func (in *Inspector) origin(w http.ResponseWriter, _ *http.Request) {
	answer := struct {
		Name    string   `json:"name"`
		Thread  string   `json:"thread"`
		Fork    string   `json:"fork"`
		Remote  bool     `json:"remote"`
		Project string   `json:"project"`
		Runs    []string `json:"runs"`
	}{Name: in.start.DaemonName(), Remote: in.start.Socket == ""}
	answer.Thread, answer.Fork = in.start.Place()
	if in.runs != nil {
		answer.Project, answer.Fork, answer.Runs = in.start.Mountpoint, in.runs.First(), in.runs.Names()
	}
	api.WriteJSON(w, http.StatusOK, answer)
}

// within gives a handler the workspace that a request names, or else the one at the start.
func (in *Inspector) within(serve func(*api.Client, http.ResponseWriter, *http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		query, workspace := r.URL.Query(), in.start
		own, _ := in.start.Place()
		var err error
		switch {
		case !query.Has(threadParameter) && !query.Has(forkParameter):
		case own != "" && own != query.Get(threadParameter):
			err = errOneThread
		case in.runs != nil:
			workspace, err = in.runs.Open(query.Get(forkParameter))
		default:
			workspace, err = in.start.At(r.Context(), query.Get(threadParameter), query.Get(forkParameter))
		}
		if err != nil {
			fail(w, err)
			return
		}
		query.Del(threadParameter)
		query.Del(forkParameter)
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
		serve(workspace, w, r)
	}
}

func forward(workspace *api.Client, w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		// What has been confirmed goes on, though the page is reloaded or closed. The
		// proxy would watch the connection itself, if the context could never end.
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		r = r.WithContext(ctx)
	}
	proxy := httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "deepmount" },
		Transport:     workspace,
		FlushInterval: -1,
		ErrorLog:      quiet,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			refuse(w, http.StatusBadGateway, "The workspace at "+workspace.DaemonName()+" is not running. This page carries on when it is back.")
		},
	}
	proxy.ServeHTTP(w, r)
}

// quiet drops the proxy's complaints of answers that the page has stopped reading.
var quiet = log.New(io.Discard, "", 0)

var imageTypes = map[string]string{
	".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp",
	".avif": "image/avif", ".bmp": "image/bmp", ".ico": "image/x-icon", ".svg": "image/svg+xml",
}

// image forwards a request for a file's bytes, and gives the answer a picture's type.
func image(workspace *api.Client, w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	query.Del("version") // which is for the browser's cache
	mediaType := imageTypes[strings.ToLower(path.Ext(query.Get("path")))]
	if mediaType == "" {
		refuse(w, http.StatusUnsupportedMediaType, "that is not the name of an image")
		return
	}
	response, err := workspace.Do(r.Context(), http.MethodGet, r.URL.EscapedPath()+"?"+query.Encode(), nil)
	if err != nil {
		fail(w, err)
		return
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", mediaType)
	_, _ = io.Copy(w, response.Body) // the browser shows an image that is cut short as broken
}
