//go:build linux

// Package threads_test serves many threads from the real binary.
package threads_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
	"github.com/deepmount/deepmount/tools"
)

func TestMain(m *testing.M) { harness.Main(m) }

// cluster is one PostgreSQL for the tests that need it at the same time.
var cluster struct {
	sync.Mutex
	*postgres.Cluster
	users int
}

func newDatabase(t testing.TB) string {
	t.Helper()
	cluster.Lock()
	defer cluster.Unlock()
	if cluster.users == 0 {
		var err error
		cluster.Cluster, err = postgres.New()
		harness.Check(t, err)
	}
	cluster.users++
	t.Cleanup(func() {
		cluster.Lock()
		defer cluster.Unlock()
		cluster.users--
		if cluster.users == 0 {
			cluster.Close()
		}
	})
	return cluster.Database(t)
}

type args = map[string]any

// daemon is a mount with --per-thread.
type daemon struct {
	*harness.Workspace
	t      testing.TB
	client *http.Client
}

func prepare(t testing.TB, flags ...string) *daemon {
	w := harness.New(t, append([]string{"--per-thread"}, flags...)...)
	return &daemon{w, t, w.HTTP()}
}

func start(t testing.TB, flags ...string) *daemon {
	t.Helper()
	d := prepare(t, flags...)
	d.Start()
	return d
}

// restartAfterKill leaves the daemon no time to store or close anything.
func (d *daemon) restartAfterKill() {
	d.Kill()
	d.client.CloseIdleConnections()
	d.Start()
}

func (d *daemon) summary() mount.ThreadsStatus {
	var status mount.Status
	d.thread("").must("GET", "/v1/status", nil, &status)
	return *status.Threads
}

func (d *daemon) awaitOpen(n int) {
	d.t.Helper()
	harness.Eventually(d.t, fmt.Sprintf("%d threads are open", n), func() bool { return d.summary().Open == n })
}

func (d *daemon) ids() []string {
	var list struct{ Threads []mount.Thread }
	d.thread("").must("GET", "/v1/threads", nil, &list)
	var ids []string
	for _, thread := range list.Threads {
		ids = append(ids, thread.ID)
	}
	return ids
}

func (d *daemon) delete(id string) {
	d.t.Helper()
	d.thread("").must("DELETE", "/v1/threads/"+url.PathEscape(id), nil, nil)
}

// caller makes a thread's calls. Its methods may run in any goroutine.
type caller struct {
	*daemon
	id, labels string
}

// thread takes labels as a name and a value in turn.
func (d *daemon) thread(id string, labels ...string) caller {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+"="+strings.ReplaceAll(url.QueryEscape(pair[1]), "+", "%20"))
	}
	return caller{d, id, strings.Join(pairs, ",")}
}

// try returns the answer's status and body.
func (c caller) try(method, path string, body any) (int, string) {
	var content io.Reader
	if body != nil {
		data, _ := json.Marshal(body)
		content = bytes.NewReader(data)
	}
	request, err := http.NewRequest(method, "http://deepmount"+path, content)
	if err != nil {
		return 0, err.Error()
	}
	for name, value := range map[string]string{"Content-Type": "application/json", "Deepmount-Thread-Id": c.id, "Deepmount-Labels": c.labels} {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	response, err := c.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	answer, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(answer)
}

func (c caller) must(method, path string, body, result any) {
	c.t.Helper()
	status, answer := c.try(method, path, body)
	var failure struct{ Error string }
	_ = json.Unmarshal([]byte(answer), &failure)
	if status/100 != 2 || failure.Error != "" {
		c.t.Errorf("thread %q: %s %s %v: %d %s", c.id, method, path, body, status, answer)
	} else if result != nil {
		if err := json.Unmarshal([]byte(answer), result); err != nil {
			c.t.Errorf("%s: %v", answer, err)
		}
	}
}

// tool returns a tool's answer as it is, be it a result or an error.
func (c caller) tool(name string, a args) string {
	_, answer := c.try("POST", "/v1/tools/"+name, a)
	return answer
}

func (c caller) write(path, content string) {
	c.t.Helper()
	c.must("POST", "/v1/tools/write_file", args{"file_path": path, "content": content}, nil)
}

func (c caller) read(path string) string {
	c.t.Helper()
	var result tools.ReadResult
	c.must("POST", "/v1/tools/read_file", args{"file_path": path}, &result)
	return result.FileData.Content
}

func (c caller) lacks(path string) {
	c.t.Helper()
	contains(c.t, c.tool("read_file", args{"file_path": path}), string(tools.CodeNotFound))
}

func (c caller) execute(command string) string {
	c.t.Helper()
	var result tools.ExecuteResult
	c.must("POST", "/v1/tools/execute", args{"command": command}, &result)
	return strings.TrimSpace(result.Output)
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in: %s", word, text)
		}
	}
}

// names lists a directory in one line.
func names(t testing.TB, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	harness.Check(t, err)
	var all []string
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return strings.Join(all, " ")
}
