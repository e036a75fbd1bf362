//go:build linux

package exec

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestMain(m *testing.M) { harness.Main(m) }

// asBoth runs a test as whoever runs the tests, and as an ordinary user.
func asBoth(t *testing.T, test func(t *testing.T)) {
	t.Run("self", test)
	t.Run("user", func(t *testing.T) {
		if harness.AsUser(t) {
			test(t)
		}
	})
}

// eachMode runs a test in both modes, as both users.
func eachMode(t *testing.T, test func(t *testing.T, mode string)) {
	asBoth(t, func(t *testing.T) {
		for _, mode := range []string{"shell", "sandbox"} {
			t.Run(mode, func(t *testing.T) { test(t, mode) })
		}
	})
}

// workspace adds the agent's door to the harness's.
type workspace struct {
	*harness.Workspace
	t *testing.T
	// mark is in the environment of every command.
	mark string
}

func prepare(t *testing.T, args ...string) *workspace {
	mark := "MARK=" + rand.Text()
	return &workspace{Workspace: harness.New(t, append([]string{"--exec-env", mark}, args...)...), t: t, mark: mark}
}

// api returns a client of the present daemon.
func (w *workspace) api() *api.Client {
	return api.NewClient(state.Running{Mountpoint: w.Dir, Socket: w.Socket})
}

func mount(t *testing.T, args ...string) *workspace {
	w := prepare(t, args...)
	w.Start()
	return w
}

func (w *workspace) try(args tools.ExecuteArgs) (result tools.ExecuteResult, err error) {
	err = w.api().CallTool(w.t.Context(), "execute", args, &result)
	return result, err
}

func (w *workspace) execute(command string) tools.ExecuteResult {
	w.t.Helper()
	result, err := w.try(tools.ExecuteArgs{Command: command})
	harness.Check(w.t, err)
	return result
}

// prints checks that a command succeeds with exactly that output.
func (w *workspace) prints(command, want string) {
	w.t.Helper()
	if r := w.execute(command); r.ExitCode != 0 || r.Output != want {
		w.t.Errorf("%s: got %d and %q, want %q", command, r.ExitCode, r.Output, want)
	}
}

func (w *workspace) writeFile(path, content string) error {
	return w.api().CallTool(w.t.Context(), "write_file", map[string]string{"file_path": path, "content": content}, new(struct{}))
}

// processes counts the commands' processes, wherever they have gone.
func (w *workspace) processes() (n int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if env, err := os.ReadFile(file); err == nil && bytes.Contains(env, []byte(w.mark+"\x00")) {
			n++
		}
	}
	return n
}

// peakMemory returns the daemon's, in bytes.
func (w *workspace) peakMemory() (peak int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.PID()))
	harness.Check(w.t, err)
	_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
	_, err = fmt.Sscan(string(rest), &peak)
	harness.Check(w.t, err)
	return peak << 10
}
