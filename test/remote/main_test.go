// Package remote_test mounts sandbox routes with the real binary, against stand-ins.
package remote_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// prepare returns a workspace with the stand-in at /box/, which is not started yet.
// The suffix follows the colon of that route's SPEC.
func prepare(t *testing.T, s *standin.Service, suffix string, flags ...string) *harness.Workspace {
	w := harness.New(t, append([]string{"-r", "/box/=" + s.Kind + ":" + suffix}, flags...)...)
	w.Env = s.Env()
	return w
}

func eachProvider(t *testing.T, test func(*testing.T, *standin.Service)) {
	t.Parallel()
	for _, kind := range standin.Kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, standin.Start(t, kind, standin.Options{}))
		})
	}
}

func boxStatus(t *testing.T, w *harness.Workspace) mount.RouteStatus {
	t.Helper()
	for _, route := range w.Status().Routes {
		if route.Match == "/box/" {
			return route
		}
	}
	t.Fatal("the status has no route /box/")
	return mount.RouteStatus{}
}

// tool calls a tool over the API, and returns its result as JSON.
func tool(t *testing.T, w *harness.Workspace, name string, args map[string]any) string {
	t.Helper()
	body, err := json.Marshal(args)
	harness.Check(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://deepmount/v1/tools/"+name, bytes.NewReader(body))
	harness.Check(t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := w.HTTP().Do(req)
	harness.Check(t, err)
	result, err := io.ReadAll(resp.Body)
	harness.Check(t, errors.Join(err, resp.Body.Close()))
	return string(result)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func holds(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in %s", word, text)
		}
	}
}
