package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/deepmount/deepmount/mount"
)

var update = flag.Bool("update", false, "rewrite the generated parts of the OpenAPI description")

type object = map[string]any

// The fragments are checked in, so that a change to the API shows in review.
func TestGeneratedFragmentsAreCurrent(t *testing.T) {
	for file, fragment := range map[string]object{"openapi/tools.json": toolsFragment(), "openapi/history.json": historyFragment(t)} {
		want, err := json.MarshalIndent(fragment, "", "  ")
		want = append(want, '\n')
		if err == nil && *update {
			err = os.WriteFile(file, want, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(file); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (%v): run go test ./internal/app/api -update", file, err)
		}
	}
}

func describedServer(t *testing.T) (*Server, description) {
	whole, err := describe()
	if err != nil {
		t.Fatal(err)
	}
	return serve(t, mount.Config{}), whole
}

func TestDescriptionHasExactlyTheRoutes(t *testing.T) {
	s, whole := describedServer(t)
	var undescribed []string
	for _, rt := range s.routes() {
		undescribed = append(undescribed, rt.pattern)
	}
	for path, methods := range whole.Paths {
		for method := range methods {
			if method == "parameters" {
				continue
			}
			_, pattern := s.mux.Handler(httptest.NewRequest(strings.ToUpper(method), path, nil))
			if pattern == "/" {
				t.Errorf("%s %s is described, but not served", method, path)
			}
			undescribed = slices.DeleteFunc(undescribed, func(p string) bool { return p == pattern })
		}
	}
	if len(undescribed) > 0 {
		t.Errorf("no file in openapi/ describes %q", undescribed)
	}
}

func TestReferencesResolve(t *testing.T) {
	_, whole := describedServer(t)
	text, _ := json.Marshal(whole)
	for _, ref := range regexp.MustCompile(`"\$ref":"#/components/(\w+)/([^"]+)"`).FindAllStringSubmatch(string(text), -1) {
		if whole.Components[ref[1]][ref[2]] == nil {
			t.Errorf("%s leads nowhere", ref[0])
		}
	}
}

type describedBody struct {
	Ref     string `json:"$ref"`
	Content map[string]struct{ Schema json.RawMessage }
}

// validate holds a JSON body against its description.
func (d description) validate(described describedBody, body string) error {
	if name, ok := strings.CutPrefix(described.Ref, "#/components/responses/"); ok {
		if err := json.Unmarshal(d.Components["responses"][name], &described); err != nil {
			return err
		}
	}
	document, err := json.Marshal(map[string]any{"$defs": d.Components["schemas"], "allOf": []any{described.Content["application/json"].Schema}})
	if err != nil {
		return err
	}
	var (
		schema jsonschema.Schema
		value  any
	)
	document = []byte(strings.ReplaceAll(string(document), "#/components/schemas/", "#/$defs/"))
	if err := errors.Join(json.Unmarshal(document, &schema), json.Unmarshal([]byte(body), &value)); err != nil {
		return err
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		return err
	}
	return resolved.Validate(value)
}

func TestExchangesFitTheDescription(t *testing.T) {
	s, _ := describedServer(t)
	checkExchanges(t, s, []exchange{
		{"GET /v1/threads", "", 400},
		{"GET /v1/jobs", "", 400},
		{"GET /v1/status", "", 200},
		{"GET /v1/openapi.json", "", 200},
		{"GET /v1/tools", "", 200},
		{"PUT /v1/files?path=/b", "", 200},
		{"GET /v1/files?path=/nope", "", 404},
		{"POST /v1/tools/write_file", `{"file_path": "/a", "content": "1\n2\n3\n"}`, 200},
		{"POST /v1/tools/edit_file", `{"file_path": "/a", "old_string": "2", "new_string": "two"}`, 200},
		{"POST /v1/tools/read_file", `{"file_path": "/a", "limit": 1}`, 200},
		{"POST /v1/tools/read_file", `{"file_path": "/nope"}`, 200},
		{"POST /v1/tools/read_file", `{"path": "/a"}`, 400},
		{"POST /v1/tools/append", `{"file_path": "/a", "content": "4"}`, 200},
		{"POST /v1/tools/copy", `{"source": "/a", "destination": "/c"}`, 200},
		{"POST /v1/tools/move", `{"source": "/c", "destination": "/d"}`, 200},
		{"POST /v1/tools/ls", `{"path": "/"}`, 200},
		{"POST /v1/tools/glob", `{"pattern": "*", "max_count": 1}`, 200},
		{"POST /v1/tools/grep", `{"pattern": "two", "context_lines": 1}`, 200},
		{"POST /v1/tools/delete", `{"file_path": "/d"}`, 200},
		{"POST /v1/tools/execute", `{"command": "true"}`, 200},
		{"POST /v1/forks", `{"name": "a"}`, 200},
		{"POST /v1/forks", `{"id": "a"}`, 400},
		{"GET /v1/forks", "", 200},
		{"POST /v1/unmount", `{"now": true}`, 400},
		{"POST /v1/unmount", `{"force": false}`, 200},
	})
	checkExchanges(t, serveThreads(t), []exchange{
		{"POST /v1/threads", `{"id": "t", "labels": {"user": "ann"}}`, 200},
		{"POST /v1/threads", `{"name": "t"}`, 400},
		{"GET /v1/threads?label=user=ann", "", 200},
		{"GET /v1/status", "", 200},
		{"GET /v1/tools", "", 200},
		{"GET /v1/files?path=/a", "", 400},
		{"GET /v1/history/steps", "", 400},
	})
}

type exchange struct {
	request, body string
	status        int
}

func checkExchanges(t *testing.T, s *Server, all []exchange) {
	whole, _ := describe()
	for _, c := range all {
		method, target, _ := strings.Cut(c.request, " ")
		request, answer := httptest.NewRequest(method, target, strings.NewReader(c.body)), httptest.NewRecorder()
		s.mux.ServeHTTP(answer, request)
		var operation struct {
			RequestBody describedBody
			Responses   map[string]describedBody
		}
		if err := json.Unmarshal(whole.Paths[request.URL.Path][strings.ToLower(method)], &operation); err != nil {
			t.Fatalf("%s: %v", c.request, err)
		}
		response, ok := operation.Responses[strconv.Itoa(answer.Code)]
		if !ok {
			response = operation.Responses["default"]
		}
		if err := whole.validate(response, answer.Body.String()); err != nil || answer.Code != c.status {
			t.Errorf("%s: got %d %.300s: %v", c.request, answer.Code, answer.Body, err)
		}
		if method == http.MethodPost && (whole.validate(operation.RequestBody, c.body) == nil) != (c.status == http.StatusOK) {
			t.Errorf("%s %s: the server and the description disagree on whether that is valid", c.request, c.body)
		}
	}
}
