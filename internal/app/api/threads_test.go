package api

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/mount"
)

// serveThreads starts a host whose threads each have a / and whose users each have a /memories/.
func serveThreads(t *testing.T) *Server {
	dir := t.TempDir()
	h, err := mount.ServeHost(t.Context(), mount.Config{
		Dir: filepath.Join(dir, "ws"), State: filepath.Join(dir, "state"),
		Routes: []mount.Route{{Match: "/", Spec: "memory"}, {Match: "/memories/", Spec: "disk:" + dir + "/users/{user}"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	return newServer(h)
}

// overTCP is a server on a port of loopback.
type overTCP struct {
	*testing.T
	port *Port
}

func serveTCP(t *testing.T, s *Server, c ListenConfig, tokens string) overTCP {
	c.Address, c.TokenFile = "0", filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(c.TokenFile, []byte(tokens), 0o600); err != nil {
		t.Fatal(err)
	}
	var err error
	s.port, err = Bind(c, s.host != nil)
	if err != nil {
		t.Fatal(err)
	}
	server := s.port.serve(s.mux)
	t.Cleanup(func() { _ = server.Close() })
	return overTCP{t, s.port}
}

// caller is who sends a request. Empty fields are left out.
type caller struct{ token, thread, labels string }

func (o overTCP) send(who caller, request string, body io.Reader) (int, string) {
	o.Helper()
	method, target, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(o.Context(), method, o.port.url+target, body)
	if err != nil {
		o.Fatal(err)
	}
	for name, value := range map[string]string{"Authorization": "Bearer " + who.token, threadHeader: who.thread, labelsHeader: who.labels} {
		if value != "" && value != "Bearer " {
			r.Header.Set(name, value)
		}
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	if err != nil {
		o.Fatalf("%s: %v", request, err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

// expect checks an answer's status, and that it holds some words.
func (o overTCP) expect(who caller, request, body string, status int, words string) string {
	o.Helper()
	got, answer := o.send(who, request, strings.NewReader(body))
	if got != status || !strings.Contains(answer, words) {
		o.Errorf("%+v %s: got %d %.300s, want %d with %q", who, request, got, answer, status, words)
	}
	return answer
}

const (
	limitedTokens = "admin\nann user=ann\none thread=ann-1\nservice user=*\nloose thread=new\n"
	list          = "POST /v1/tools/ls"
)

func TestHeadersPickTheWorkspace(t *testing.T) {
	o := serveTCP(t, serveThreads(t), ListenConfig{}, "admin")
	first := caller{"admin", "caf%C3%A9%201", "user=a%2Cb%3Dc, org=acme"}
	o.expect(first, "PUT /v1/files?path=/own", "own", 200, "")
	o.expect(first, "PUT /v1/files?path=/memories/shared", "shared", 200, "")
	o.expect(caller{token: "admin"}, "GET /v1/threads/caf%C3%A9%201", "", 200, `"labels":{"org":"acme","user":"a,b=c"}`)
	second := caller{"admin", "2", "user=a%2Cb%3Dc"}
	o.expect(second, "GET /v1/files?path=/own", "", 404, "")
	o.expect(second, "GET /v1/files?path=/memories/shared", "", 200, "shared")

	o.expect(caller{"admin", "", "user=ann"}, list, "{}", 400, "thread_required")
	o.expect(caller{"admin", "..%2Fx", "user=ann"}, list, "{}", 400, "invalid_thread")
	o.expect(caller{"admin", "2", ""}, list, "{}", 400, "label_required")
	o.expect(caller{"admin", "2", "user=bob"}, list, "{}", 409, "labels_differ")
	for _, bad := range []string{"user", "user=%", "user=a,user=b", "=a"} {
		o.expect(caller{"admin", "3", bad}, list, "{}", 400, "invalid_thread")
	}
	o.expect(caller{"admin", "3", "user=ann"}, "GET /v1/status", "", 404, "thread_not_found")
	o.expect(caller{token: "admin"}, "GET /metrics", "", 200, "\ndeepmount_threads 2\n")
	o.expect(caller{token: "admin"}, "DELETE /v1/threads/2", "", 200, "")
	o.expect(caller{token: "admin"}, "DELETE /v1/threads/2", "", 404, "thread_not_found")
}

func TestPlainMountRefusesLabels(t *testing.T) {
	o := serveTCP(t, serve(t, mount.Config{}), ListenConfig{}, "admin")
	o.expect(caller{"admin", "t", ""}, list, "{}", 200, "")
	o.expect(caller{"admin", "t", "user=ann"}, list, "{}", 400, "not_per_thread")
}

// Each route that is added later is tried too.
func TestNoRouteShowsALimitedTokenAnotherThread(t *testing.T) {
	s := serveThreads(t)
	o := serveTCP(t, s, ListenConfig{}, limitedTokens)
	o.expect(caller{"admin", "bob-1", "user=bob"}, "PUT /v1/files?path=/memories/a", "private", 200, "")
	o.expect(caller{"admin", "ann-1", "user=ann"}, list, "{}", 200, "")
	harmless := map[string]bool{"GET /v1/tools": true, "GET /v1/openapi.json": true, "GET /v1/threads": true}
	for _, rt := range s.routes() {
		request := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(rt.pattern, "bob-1")
		o.expect(caller{"", "bob-1", "user=bob"}, request, "", 401, "unauthorized")
		o.expect(caller{"admi", "bob-1", "user=bob"}, request, "", 401, "unauthorized")
		for _, who := range []caller{{"ann", "bob-1", "user=bob"}, {"ann", "bob-1", ""}, {"one", "bob-1", "user=bob"}} {
			status, answer := o.send(who, request, strings.NewReader(`{"id": "bob-1"}`))
			if harmless[rt.pattern] && strings.Contains(answer, "bob") || !harmless[rt.pattern] && status != http.StatusForbidden {
				t.Errorf("%+v %s: got %d %.200s", who, request, status, answer)
			}
		}
	}
	for _, who := range []caller{{token: "ann"}, {token: "one"}, {"ann", "ann-1", ""}} {
		answer := o.expect(who, "GET /v1/status", "", 200, `"match":"/memories/"`)
		var status Status
		if err := json.Unmarshal([]byte(answer), &status); err != nil || status.Threads != nil && status.Threads.Count != 1 {
			t.Errorf("%+v: got %s, %v", who, answer, err)
		}
		if regexp.MustCompile(`bob|/users/|/state|"pid":[1-9]`).MatchString(answer) {
			t.Errorf("%+v learns too much: %s", who, answer)
		}
	}
	o.expect(caller{token: "admin"}, "POST /v1/unmount", "{}", 403, "not served over TCP")
	o.expect(caller{"admin", "ann-1", "user=ann"}, "POST /v1/overlay/apply", `{"path": "/"}`, 403, "not served over TCP")
}

func TestLimitedTokenMakesThreadsOnlyWithItsOwnLabels(t *testing.T) {
	o := serveTCP(t, serveThreads(t), ListenConfig{}, limitedTokens)
	o.expect(caller{"ann", "ann-1", ""}, "PUT /v1/files?path=/memories/a", "of ann", 200, "")
	o.expect(caller{token: "one"}, "GET /v1/files?path=/memories/a", "", 200, "of ann")
	o.expect(caller{"one", "", "user=bob"}, list, "{}", 409, "labels_differ")
	o.expect(caller{"ann", "ann-2", "user=bob"}, list, "{}", 403, "forbidden")
	o.expect(caller{"ann", "ann-2", "org=acme"}, list, "{}", 403, "org=*")
	o.expect(caller{"loose", "new", "user=ann"}, list, "{}", 403, "cannot make a thread")
	o.expect(caller{token: "loose"}, "POST /v1/threads", `{"id": "new", "labels": {"user": "ann"}}`, 403, "cannot make a thread")
	o.expect(caller{"service", "bob-1", ""}, list, "{}", 400, "label_required")
	o.expect(caller{"service", "bob-1", "user=bob"}, list, "{}", 200, "")
	o.expect(caller{"service", "bob-1", ""}, list, "{}", 400, "label_required")
	if all := o.expect(caller{token: "admin"}, "GET /v1/threads", "", 200, ""); strings.Count(all, `"id"`) != 2 {
		t.Errorf("a refused call made a thread: %s", all)
	}
	o.expect(caller{token: "ann"}, "DELETE /v1/threads/ann-1", "", 200, "")
}

func TestStatusAndMetricsDoNotGrowWithTheThreads(t *testing.T) {
	o := serveTCP(t, serveThreads(t), ListenConfig{}, "admin")
	shapeAfter := func(threads ...string) (shape string) {
		for _, id := range threads {
			o.expect(caller{"admin", id, "user=" + id}, "PUT /v1/files?path=/memories/a", "x", 200, "")
		}
		for _, request := range []string{"GET /v1/status", "GET /metrics"} {
			shape += regexp.MustCompile(`\d[\d.e+-]*`).ReplaceAllString(o.expect(caller{token: "admin"}, request, "", 200, ""), "N")
		}
		return shape
	}
	if few, more := shapeAfter("a"), shapeAfter("b", "c", "d"); few != more {
		t.Errorf("one thread:\n%s\nfour:\n%s", few, more)
	}
}
