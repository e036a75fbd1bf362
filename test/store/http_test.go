//go:build linux

package store_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/app/upkeep"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

const apiKey = "lsv2-test-key"

// gateway stands before the dev server as a hosted one's would. It wants a key,
// gives short pages, refuses large values, and fails the first try of some requests.
func gateway(t *testing.T) string {
	target, err := url.Parse(devServer.get(t).url)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		body = bytes.Replace(body, []byte(`"limit":1000`), []byte(`"limit":7`), 1)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		switch n := requests.Add(1); {
		case r.Header.Get("X-Api-Key") != apiKey:
			http.Error(w, "unknown key "+r.Header.Get("X-Api-Key"), http.StatusForbidden)
		case len(body) > 10_000:
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		case n%30 == 1:
			w.Header().Set("Retry-After", "0")
			http.Error(w, "slow down", http.StatusTooManyRequests)
		case n%30 == 15:
			w.Header().Set("Content-Length", "1000")
			_, _ = io.WriteString(w, `{"items": []}`) // and then the stream is cut
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestBehindAGateway(t *testing.T) {
	t.Parallel()
	url, opts := gateway(t), store.LangGraphOptions{Options: store.Options{Namespace: newNamespace()}, APIKey: "not-" + apiKey}
	if _, err := store.OpenLangGraph(t.Context(), url, opts); err == nil || !strings.Contains(err.Error(), "check the key") || strings.Contains(err.Error(), apiKey) {
		t.Fatalf("with a wrong key: %v", err)
	}
	opts.APIKey = apiKey
	reopen := func() *pathtest.Tree {
		b, err := store.OpenLangGraph(t.Context(), url, opts)
		check(t, err)
		return pathtest.New(t, b)
	}
	tree := reopen()
	for i := range 40 {
		tree.Write(fmt.Sprint("/f", i), fmt.Sprint(i))
	}
	tree.Write("/large", strings.Repeat("x", 20_000))
	pathtest.Equal(t, "a value that is refused", backends.Errno(tree.Sync(t.Context(), backends.All)), syscall.EFBIG)
	tree.Remove("/large")
	check(t, tree.Close())

	tree = reopen()
	pathtest.Equal(t, "files", len(tree.Names("/")), 40)
	pathtest.Equal(t, "one of them", tree.Read("/f39"), "39")
}

func TestAMigrationGoesPastAFileThatIsRefused(t *testing.T) {
	t.Parallel()
	from := open(t, cluster.get(t).Database(t), "n")
	from.Save("/a", "first")
	from.Save("/large", strings.Repeat("x", 20_000))
	from.Save("/z", "last")
	opts := store.LangGraphOptions{Options: store.Options{Namespace: newNamespace()}, APIKey: apiKey}
	b, err := store.OpenLangGraph(t.Context(), gateway(t), opts)
	check(t, err)
	to := pathtest.New(t, b)
	result, err := upkeep.Migrate(t.Context(), from, to, func(upkeep.Migrated) {})
	check(t, err)
	if len(result.Failed) != 1 || result.Failed[0].Path != "/large" || !strings.Contains(result.Failed[0].Error, "cannot hold") {
		t.Errorf("not copied: %v", result.Failed)
	}
	pathtest.Equal(t, "copied", open(t, devServer.get(t).url, opts.Namespace).Names("/"), []string{"a", "z"})
}
