package api

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/mount"
)

func TestBadTokenFilesAreNamedAndNeverQuoted(t *testing.T) {
	const token = "hunter2hunter2hunter2"
	for text, words := range map[string]string{
		"# none\n\n":                   "holds no token",
		`"` + token + `"`:              "line 1: a line starts with its token",
		token + " " + token:            "only thread=ID and NAME=VALUE",
		token + " thread=":             "only thread=ID and NAME=VALUE",
		token + " thread=a thread=b":   "each name once",
		token + "\u00a0thread=a":       "character 22 is U+00A0",
		token + "\n\n" + token + "\n":  "line 3: this token is on an earlier line",
		token + " user=ann":            "only --per-thread",
		token + "\nhunter2":            "line 2: a token for the network needs 16",
		token + " user=ann # a remark": "only thread=ID and NAME=VALUE",
	} {
		file := filepath.Join(t.TempDir(), "tokens")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Bind(ListenConfig{Address: "0", TokenFile: file, TLSProxy: true}, false)
		if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestTokenFileIsReadAgain(t *testing.T) {
	s := serve(t, mount.Config{})
	o := serveTCP(t, s, ListenConfig{}, "\ufeff# saved on Windows\r\nold\r\n")
	rewrite := func(text string) {
		if err := os.WriteFile(o.port.TokenFile, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	o.expect(caller{token: "old"}, list, "{}", 200, "")
	rewrite("new")
	o.expect(caller{token: "old"}, list, "{}", 401, "")
	o.expect(caller{token: "new"}, list, "{}", 200, "")
	rewrite("new\nbad line")
	o.expect(caller{token: "new"}, list, "{}", 401, "cannot use its token file")
	if warnings := strings.Join(s.Status().Warnings, "\n"); !strings.Contains(warnings, "line 2") {
		t.Errorf("the status warns of %q", warnings)
	}
	rewrite("new")
	o.expect(caller{token: "new"}, list, "{}", 200, "")
}

func TestRequestOverTheSizeLimitChangesNothing(t *testing.T) {
	o := serveTCP(t, serve(t, mount.Config{}), ListenConfig{MaxUpload: 1000}, "admin")
	admin, large := caller{token: "admin"}, strings.Repeat("x", 1<<20)
	o.expect(admin, "PUT /v1/files?path=/a", large[:1000], 200, "")
	for request, body := range map[string]string{"PUT /v1/files?path=/a": large, "POST /v1/tools/append": `{"file_path": "/a", "content": "` + large + `"}`} {
		o.expect(admin, request, body, 413, "--listen-max-upload")
		ofUnknownLength := struct{ io.Reader }{strings.NewReader(body)}
		if status, answer := o.send(admin, request, ofUnknownLength); status != http.StatusRequestEntityTooLarge {
			t.Errorf("%s in chunks: got %d %s", request, status, answer)
		}
	}
	if got := o.expect(admin, "GET /v1/files?path=/a", "", 200, ""); len(got) != 1000 {
		t.Errorf("the file has %d bytes", len(got))
	}
}

func TestStalledRequestIsEnded(t *testing.T) {
	s := serve(t, mount.Config{})
	o := serveTCP(t, s, ListenConfig{Timeout: mount.Duration{Duration: 50 * time.Millisecond}}, "admin")
	for _, request := range []string{"PUT /v1/files?path=/a", list} {
		stalled, _ := io.Pipe()
		defer stalled.Close()
		status, answer := o.send(caller{token: "admin"}, request, io.MultiReader(strings.NewReader("{"), stalled))
		if status != http.StatusRequestTimeout || !strings.Contains(answer, "--listen-timeout") {
			t.Errorf("%s: got %d %s", request, status, answer)
		}
	}
	if answer := post(s.mux, "read_file", `{"file_path": "/a"}`).Body.String(); !strings.Contains(answer, "file_not_found") {
		t.Errorf("half of an upload was stored: %s", answer)
	}
}
