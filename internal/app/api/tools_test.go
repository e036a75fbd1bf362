package api

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

// serve starts a workspace with no mount, and by default all in memory.
func serve(t testing.TB, c mount.Config) *Server {
	dir := t.TempDir()
	c.Dir, c.State = filepath.Join(dir, "ws"), filepath.Join(dir, "state")
	if c.Routes == nil {
		c.Routes = []mount.Route{{Match: "/", Spec: "memory"}}
	}
	w, err := mount.Serve(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return newServer(w)
}

func newMux(t testing.TB) *http.ServeMux {
	return serve(t, mount.Config{History: mount.History{Off: true}}).mux
}

func post(mux http.Handler, tool, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v1/tools/"+tool, strings.NewReader(body)))
	return w
}

func TestAnswerHoldsEveryField(t *testing.T) {
	mux := newMux(t)
	for _, c := range [][3]string{
		{"append", `{"file_path": "/a", "content": "<\ud83d\ude00\\ud800\ufffd", "encoding": null}`, `{"path":"/a","error":null,"code":null}`},
		{"grep", `{"pattern": "<", "max_count": 5.0}`, `{"matches":[{"path":"/a","line":1,"text":"<😀\\ud800` + "\uFFFD" + `"}],"truncated":false,"truncation_reason":null,"error":null,"code":null}`},
		{"glob", `{"pattern": "b"}`, `{"matches":[],"truncated":false,"truncation_reason":null,"error":null,"code":null}`},
		{"delete", `{"file_path": "/b"}`, `{"path":null,"error":"/b: not found; use ls or glob to see what exists","code":"file_not_found"}`},
	} {
		if w := post(mux, c[0], c[1]); w.Code != http.StatusOK || w.Body.String() != c[2]+"\n" {
			t.Errorf("%s: got %d %s", c[0], w.Code, w.Body)
		}
	}
}

func TestBadRequestsChangeNothing(t *testing.T) {
	mux := newMux(t)
	for _, c := range []struct {
		tool, body string
		status     int
		words      string
	}{
		{"write_file", `{"file_path": "/a", "content": "x"`, 400, "not valid JSON"},
		{"write_file", `{"file_path": "/a", "content": "x"} {}`, 400, "at byte 37"},
		{"write_file", `["/a"]`, 400, "JSON object"},
		{"write_file", `{"path": "/a", "content": "x"}`, 400, `unknown argument "path"; write_file takes file_path (required), content (required), encoding`},
		{"write_file", `{"file_path": "/a", "content": null}`, 400, `"content" is missing`},
		{"write_file", `{"file_path": "/a", "content": {"b": 1}}`, 400, `"content" has to be a string, not {"b": 1}`},
		{"write_file", `{"file_path": "/a", "content": "\ud83dx"}`, 400, "surrogate"},
		{"write_file", `{"file_path": "/a", "content": "` + "\xff" + `"}`, 400, "not valid UTF-8"},
		{"write_file", `{"file_path": "/a", "content": "` + strings.Repeat("x", MaxRequest) + `"}`, 413, "64 MiB"},
		{"read_file", `{"file_path": "/a", "limit": "5"}`, 400, "a whole number"},
		{"cat", `{}`, 404, "ls, read_file"},
	} {
		w := post(mux, c.tool, c.body)
		var got Failure
		if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || w.Code != c.status || !strings.Contains(got.Error, c.words) {
			t.Errorf("%.60s: got %d %s", c.body, w.Code, w.Body)
		}
	}
	if got := post(mux, "ls", "").Body.String(); !strings.HasPrefix(got, `{"entries":[],`) {
		t.Errorf("the workspace holds %s", got)
	}
}

func TestHeadersGiveTheOrigin(t *testing.T) {
	s := serve(t, mount.Config{})
	r := httptest.NewRequest(http.MethodPost, "/v1/tools/ls", nil)
	r.Header.Set("Deepmount-Thread-Id", "caf%C3%A9")
	r.Header.Set("Deepmount-Call-Id", "100%")
	s.mux.ServeHTTP(httptest.NewRecorder(), r)
	steps, _, err := s.workspace.History().Steps(history.Query{})
	if err != nil || len(steps) != 1 || steps[0].Thread != "café" || steps[0].CallID != "100%" {
		t.Errorf("got %+v, %v", steps, err)
	}
}

func TestGrepLines(t *testing.T) {
	var result tools.GrepResult
	mux := newMux(t)
	post(mux, "write_file", `{"file_path": "/a", "content": "x\n2\nx\nx\n5\n6\n7\n8\n9\nx"}`)
	if err := json.Unmarshal(post(mux, "grep", `{"pattern": "x", "context_lines": 2}`).Body.Bytes(), &result); err != nil {
		t.Fatal(err)
	}
	want := strings.Fields("/a:1:x /a-2-2 /a:3:x /a:4:x /a-5-5 /a-6-6 -- /a-8-8 /a-9-9 /a:10:x")
	if got := slices.Collect(GrepLines(result.Matches)); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// Whatever the request, the answer fits the description, and a failure changes nothing.
func FuzzRequests(f *testing.F) {
	for i, body := range []string{
		`{"path":"/d","dialect":"js"}`, `{"file_path":"/d/a","offset":1,"limit":1}`, `{"file_path":"/n/b","content":"eA==","encoding":"base64"}`,
		`{"file_path":"/d/a","old_string":"e\nt","new_string":"\ud800","replace_all":true}`, `{"pattern":"**/{a,[b-c]}","max_count":1,"include_dirs":true}`,
		`{"pattern":"t.o","regex":true,"ignore_case":true,"context_lines":1,"glob":"d/*"}`, `{"file_path":"/d"}`,
		`{"source":"/d","destination":"/e/f"}`, `{"source":"/d/a","destination":"/b","overwrite":true}`, `{"file_path":"d/a","content":"x"}`, `{"command":"x"}`,
	} {
		f.Add(uint8(i), body)
	}
	schemas := map[reflect.Type]*jsonschema.Resolved{}
	refusal := reflect.TypeFor[struct{}]()
	for _, tool := range append(slices.Clone(catalog), Tool{result: refusal}) {
		s := answerSchema(tool.result)
		s.Properties["code"] = &jsonschema.Schema{Enum: errorCodes()}
		resolved, err := s.Resolve(nil)
		if err != nil {
			f.Fatal(err)
		}
		schemas[tool.result] = resolved
	}
	f.Fuzz(func(t *testing.T, which uint8, body string) {
		tool, mux := catalog[int(which)%len(catalog)], newMux(t)
		post(mux, "write_file", `{"file_path": "/d/a", "content": "one\r\ntwo\n"}`)
		state := func() string {
			return post(mux, "glob", `{"pattern": "*", "hidden": true, "include_dirs": true}`).Body.String()
		}
		before := state()
		w := post(mux, tool.Name, body)
		if w.Code != http.StatusOK {
			tool.result = refusal
		}
		var answer map[string]any
		if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil {
			t.Fatal(err)
		}
		if err := schemas[tool.result].Validate(answer); err != nil || answer["code"] == string(tools.CodeIO) {
			t.Fatalf("%s %s: %s: %v", tool.Name, body, w.Body, err)
		}
		if after := state(); (answer["error"] != nil || tool.Effect == Reads) && after != before {
			t.Fatalf("%s %s: %s changed %s to %s", tool.Name, body, w.Body, before, after)
		}
	})
}
