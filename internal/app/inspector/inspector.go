// Package inspector is the web page for a workspace's history, and the server
// that stands between it and the workspace's socket.
//
// Everything that an agent wrote is untrusted. The page builds its elements from
// text alone, and the headers set here would stop a script even if it did not.
package inspector

import (
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"io/fs"
	"net"
	"net/http"
	"net/http/httputil"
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
var forwarded = []string{"GET /v1/status", "GET /v1/history/", "POST /v1/history/undo"}

// Inspector serves the page to whoever knows its address.
type Inspector struct {
	workspace *api.Client
	// token is the first part of every path. A cookie would go to every other
	// server on this machine too.
	token string
	mux   *http.ServeMux
}

// New returns an inspector with a fresh token.
func New(workspace *api.Client) *Inspector {
	in := &Inspector{workspace: workspace, token: rand.Text(), mux: http.NewServeMux()}
	files, _ := fs.Sub(static, "static") // the directory is embedded
	in.mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		http.FileServerFS(files).ServeHTTP(w, r)
	})
	proxy := &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "deepmount" },
		Transport:     workspace,
		FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			fail(w, http.StatusBadGateway, "the workspace at "+workspace.Name+" is not running")
		},
	}
	for _, pattern := range forwarded {
		in.mux.Handle(pattern, proxy)
	}
	in.mux.HandleFunc("GET /preview/image", in.image)
	in.mux.HandleFunc("GET /preview/markdown", in.markdown)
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
		fail(w, http.StatusForbidden, "the inspector answers only as 127.0.0.1 or localhost")
	case origin != "" && origin != "http://"+r.Host:
		fail(w, http.StatusForbidden, "the inspector answers only its own page")
	case subtle.ConstantTimeCompare([]byte(token), []byte(in.token)) != 1 || !complete:
		fail(w, http.StatusUnauthorized, "open the whole address that `deepmount ui` printed, with its final slash")
	default:
		http.StripPrefix("/"+in.token, in.mux).ServeHTTP(w, r)
	}
}
