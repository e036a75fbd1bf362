//go:build linux

package store_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/postgres"
)

// installed returns the path of something that setup.sh installs.
func installed(name string) string {
	path, _ := filepath.Abs(filepath.Join("../../.cache/store", name)) // a wrong path fails its user
	return path
}

// quietEnv has no credentials, and keeps the stock packages from calling home.
func quietEnv(home string) []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "NODE_PATH=" + installed("js/node_modules"),
		"LANGGRAPH_CLI_NO_ANALYTICS=1", "LANGGRAPH_NO_VERSION_CHECK=true", "LANGSMITH_TRACING=false", "LANGCHAIN_TRACING_V2=false",
		"LANGGRAPH_DISABLE_FILE_PERSISTENCE=true", "OTEL_SDK_DISABLED=true", "DO_NOT_TRACK=1",
	}
}

// stock is a stock StoreBackend in a process of its own.
type stock struct {
	t         testing.TB
	namespace string
	in        *json.Encoder
	out       *json.Decoder
}

// startStock runs the backend of a language, "python" or "js", after its store's setup().
func startStock(t testing.TB, language, url, namespace string) stock {
	t.Helper()
	cmd := exec.Command(installed("py/bin/python"), "stock.py", url)
	if language == "js" {
		cmd = exec.Command("node", "stock.cjs", url)
	}
	cmd.Env, cmd.Stderr = quietEnv(t.TempDir()), os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; run test/store/setup.sh", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	s := stock{t, namespace, json.NewEncoder(in), json.NewDecoder(out)}
	s.do("ls", "/")
	return s
}

func (s stock) call(result any, method string, args ...any) {
	s.t.Helper()
	check(s.t, s.in.Encode(append([]any{s.namespace, method}, args...)))
	if err := s.out.Decode(result); err != nil {
		s.t.Fatalf("stock %s%q: %v", method, args, err)
	}
}

// do calls a method, and returns the paths in its result, sorted.
func (s stock) do(method string, args ...any) (paths []string) {
	s.t.Helper()
	s.call(&paths, method, args...)
	slices.Sort(paths)
	return paths
}

func (s stock) download(path string) string {
	s.t.Helper()
	var content []byte
	s.call(&content, "download", path)
	return string(content)
}

// server is a LangGraph dev server on loopback.
type server struct {
	url, dir string
	cmd      *exec.Cmd
}

const graph = `from langgraph.graph import START, MessagesState, StateGraph
graph = StateGraph(MessagesState).add_node("idle", lambda state: {}).add_edge(START, "idle").compile()
`

func startDevServer() (*server, error) { return startServer("") }

// startServer takes further members for langgraph.json, each after a comma.
func startServer(settings string, env ...string) (*server, error) {
	port, err := postgres.FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "deepmount-langgraph-")
	if err != nil {
		return nil, err
	}
	for name, text := range map[string]string{"graph.py": graph, "langgraph.json": `{"dependencies": ["."], "graphs": {"idle": "./graph.py:graph"}` + settings + "}"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	s := &server{url: "http://127.0.0.1:" + strconv.Itoa(port), dir: dir}
	s.cmd = exec.Command(installed("py/bin/langgraph"), "dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", strconv.Itoa(port))
	var log bytes.Buffer
	s.cmd.Dir, s.cmd.Env, s.cmd.Stdout, s.cmd.Stderr = dir, slices.Concat(quietEnv(dir), []string{"LOG_LEVEL=ERROR", "PYTHONDONTWRITEBYTECODE=1"}, env), &log, &log
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := s.cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w; run test/store/setup.sh", err)
	}
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		resp, err := http.Post(s.url+"/store/items/search", "application/json", strings.NewReader(`{"namespace_prefix": []}`))
		if err == nil && resp.Body.Close() == nil && (resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusUnauthorized) {
			return s, nil
		}
	}
	s.Close()
	return nil, fmt.Errorf("the LangGraph dev server did not start:\n%s", &log)
}

func (s *server) Close() {
	_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL)
	_ = s.cmd.Wait()
	_ = os.RemoveAll(s.dir)
}
