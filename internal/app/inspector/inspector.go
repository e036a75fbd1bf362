// Package inspector is the web page for reviewing a workspace, and the server
// that stands between it and the daemon.
//
// Everything that an agent wrote is untrusted. The page builds its elements from
// text alone, and the headers set here would stop a script even if it did not.
package inspector

import (
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/app/api"
)

//go:embed static
var static embed.FS

const (
	pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
	// dataPolicy makes an answer inert if it is opened as a page of its own.
	dataPolicy = "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
)

// forwarded are the API's routes that the page may use. The tools are not among
// them, so the token never grants a shell.
var forwarded = []string{
	"GET /v1/status", "GET /v1/history/", "POST /v1/history/undo", "POST /v1/history/restore", "POST /v1/history/forget",
	"POST /v1/history/checkpoints", "DELETE /v1/history/checkpoints/{name}",
	"GET /v1/overlay/", "POST /v1/overlay/apply",
	"GET /v1/forks", "GET /v1/forks/", "POST /v1/forks", "POST /v1/forks/{name}/merge", "DELETE /v1/forks/{name}",
}

// pictured are those that give a file's bytes, and so can be asked for below /image.
var pictured = []string{"/v1/history/content", "/v1/overlay/original", "/v1/forks/{name}/original"}

// Inspector serves the page to whoever knows its address.
type Inspector struct {
	// start is the workspace at which the page opens.
	start *api.Client
	runs  Runs // nil unless that is a run's
	// token is the first part of every path. A cookie would go to every other
	// server on this machine too.
	token string
	mux   *http.ServeMux
}

// New returns an inspector with a fresh token. runs is nil outside the project of a run.
func New(start *api.Client, runs Runs) *Inspector {
	in := &Inspector{start: start, runs: runs, token: rand.Text(), mux: http.NewServeMux()}
	files, _ := fs.Sub(static, "static") // the directory is embedded
	in.mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		http.FileServerFS(files).ServeHTTP(w, r)
	})
	for _, pattern := range forwarded {
		in.mux.Handle(pattern, in.within(forward))
	}
	for _, route := range pictured {
		in.mux.Handle("GET /image"+route, http.StripPrefix("/image", in.within(image)))
	}
	in.mux.Handle("GET /v1/threads", in.within(in.listThreads))
	in.mux.Handle("GET /follow", in.within(follow))
	in.mux.Handle("GET /runs/diff", in.within(in.diffRuns))
	in.mux.HandleFunc("GET /origin", in.origin)
	in.mux.HandleFunc("POST /markdown", markdown)
	return in
}

// URL returns the page's address on a listener.
func (in *Inspector) URL(listener net.Listener) string {
	return "http://" + listener.Addr().String() + "/" + in.token + "/"
}

func (in *Inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": dataPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
		"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	// Any port will do, so that a tunnel works. Another name means that a web
	// site has pointed its own at this machine.
	host, _, _ := net.SplitHostPort(r.Host)
	origin := r.Header.Get("Origin")
	token, _, complete := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch {
	case !slices.Contains([]string{"127.0.0.1", "localhost", "::1"}, host):
		refuse(w, http.StatusForbidden, "the inspector answers only as 127.0.0.1 or localhost")
	case origin != "" && origin != "http://"+r.Host:
		refuse(w, http.StatusForbidden, "the inspector answers only its own page")
	case subtle.ConstantTimeCompare([]byte(token), []byte(in.token)) != 1 || !complete:
		refuse(w, http.StatusUnauthorized, "open the whole address that `deepmount ui` printed, with its final slash")
	default:
		http.StripPrefix("/"+in.token, in.mux).ServeHTTP(w, r)
	}
}

func refuse(w http.ResponseWriter, status int, message string) {
	api.WriteJSON(w, status, api.Error{Message: message})
}

// fail passes on the daemon's refusal. Any other error means that it gave none.
func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		status = refusal.Status
	}
	refuse(w, status, err.Error())
}
