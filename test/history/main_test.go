// Package history tests the history on the real binary and a real mount.
package history

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func steps(t testing.TB, w *harness.Workspace, args ...string) []history.Step {
	t.Helper()
	var all []history.Step
	for line := range strings.Lines(w.Run(append([]string{"log", "--json", "--limit", "0"}, args...)...).OK(t)) {
		var step history.Step
		harness.Check(t, json.Unmarshal([]byte(line), &step))
		all = append(all, step)
	}
	return all
}

// lastStep returns the number of the newest step that the arguments select.
func lastStep(t testing.TB, w *harness.Workspace, args ...string) string {
	t.Helper()
	all := steps(t, w, args...)
	if len(all) == 0 {
		t.Fatalf("there is no step for %q", args)
	}
	return fmt.Sprint(all[len(all)-1].ID)
}

// request calls the API. Headers come in pairs.
func request(t testing.TB, w *harness.Workspace, method, path, body string, headers ...string) (int, string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, "http://deepmount/v1/"+path, strings.NewReader(body))
	harness.Check(t, err)
	for ; len(headers) > 0; headers = headers[2:] {
		r.Header.Set(headers[0], headers[1])
	}
	r.Close = true
	response, err := w.HTTP().Do(r)
	harness.Check(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return response.StatusCode, string(answer)
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%q", part, text)
		}
	}
}

// not starts a script that uses it: unlike "!", it stops the script when its command succeeds.
const not = `not() { ! "$@"; }; `

// inventory is a script that describes the current directory exactly.
const inventory = `find . -mindepth 1 \( -type d -printf '%p %M\n' -o -printf '%p %M %n %l\n' \) | sort; find . -type f -exec sha256sum {} + | sort`
