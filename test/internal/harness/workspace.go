package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/mount"
)

// Patience is how long a command or a daemon may run before the watchdog ends
// it. A long test raises it in TestMain.
var Patience = 4 * time.Minute

// LocalRoutes are the flags for one route on each local backend, at the
// directories in [LocalNames].
var (
	LocalRoutes = []string{"-r", "/memory/=memory", "-r", "/disk/=disk:disk", "-r", "/bolt/=bolt:bolt.db"}
	LocalNames  = []string{"memory", "disk", "bolt"}
)

// Workspace is a daemon under test.
type Workspace struct {
	// Base is a scratch directory. Commands run there, so it is what relative
	// paths in a SPEC are relative to. Dir, the mountpoint, and State are in it.
	Base, Dir, State string
	// Args are the flags of the next Start, and Env is added to its environment.
	Args, Env []string
	// Command is "mount" or "serve".
	Command string
	// AllowErrors lets the daemon log errors. Panics and races still fail the test.
	AllowErrors bool
	// Socket is set by Start.
	Socket string

	t        testing.TB
	pid      atomic.Int64
	watchdog *time.Timer
}

// New prepares a workspace without starting it. When the test ends, it is
// unmounted and its log is checked.
func New(t testing.TB, args ...string) *Workspace {
	t.Helper()
	base := TempDir(t)
	w := &Workspace{Base: base, Dir: filepath.Join(base, "ws"), State: filepath.Join(base, "state"), Args: args, Command: "mount", t: t}
	w.watchdog = time.AfterFunc(Patience, func() {
		t.Errorf("the watchdog ended the daemon after %s", Patience)
		w.signal(syscall.SIGQUIT) // which leaves its stacks in the log
	})
	t.Cleanup(w.cleanUp)
	return w
}

// Mount starts a workspace with the given flags.
func Mount(t testing.TB, args ...string) *Workspace {
	t.Helper()
	w := New(t, args...)
	w.Start()
	return w
}

// TryStart runs the mount command, whether or not it succeeds.
func (w *Workspace) TryStart() Result {
	w.t.Helper()
	cmd := exec.Command(binary, slices.Concat([]string{w.Command, w.Dir, "--state", w.State, "--json"}, w.Args)...)
	cmd.Dir = w.Base
	cmd.Env = slices.Concat(os.Environ(), []string{"GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(w.Base, "race")}, w.Env)
	result := Exec(w.t, cmd)
	if result.Status == 0 {
		var status mount.Status
		Check(w.t, json.Unmarshal([]byte(result.Stdout), &status))
		w.Socket = status.Socket
		w.pid.Store(int64(status.PID))
		w.watchdog.Reset(Patience)
	}
	return result
}

// Start mounts the workspace, for the first time or again.
func (w *Workspace) Start() {
	w.t.Helper()
	w.TryStart().OK(w.t)
}

// Unmount ends the workspace, and returns what the command printed.
func (w *Workspace) Unmount() string {
	w.t.Helper()
	output := Run(w.t, w.Base, "unmount", w.Dir).OK(w.t)
	w.AwaitExit()
	return output
}

// Remount unmounts and mounts.
func (w *Workspace) Remount() {
	w.t.Helper()
	w.Unmount()
	w.Start()
}

// PID returns the daemon's process id, or 0 once it is known to have ended.
func (w *Workspace) PID() int { return int(w.pid.Load()) }

func (w *Workspace) signal(s syscall.Signal) {
	if w.Alive() {
		_ = syscall.Kill(w.PID(), s)
	}
}

// Kill ends the daemon as kill -9 does, and leaves the dead mount in place.
func (w *Workspace) Kill() {
	w.t.Helper()
	w.signal(syscall.SIGKILL)
	w.AwaitExit()
}

// Alive reports whether any thread of the daemon is still there.
func (w *Workspace) Alive() bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.PID()))
	return err == nil && (!bytes.Contains(status, []byte("\tZ (zombie)")) || !bytes.Contains(status, []byte("Threads:\t1\n")))
}

// AwaitExit waits for the daemon to end.
func (w *Workspace) AwaitExit() {
	w.t.Helper()
	Eventually(w.t, "the daemon has ended", func() bool { return !w.Alive() })
	w.pid.Store(0)
}

// Path returns the host path of a workspace path.
func (w *Workspace) Path(parts ...string) string {
	return filepath.Join(append([]string{w.Dir}, parts...)...)
}

// Run runs a deepmount command on this workspace, by adding -C.
func (w *Workspace) Run(args ...string) Result {
	w.t.Helper()
	return Run(w.t, w.Base, slices.Concat([]string{"-C", w.Dir}, args)...)
}

// Sh runs a script in the mount, which must succeed, and returns its output.
func (w *Workspace) Sh(script string) string {
	w.t.Helper()
	return Sh(w.t, w.Dir, script).OK(w.t)
}

// Read returns a file's content, through the mount.
func (w *Workspace) Read(path string) string {
	w.t.Helper()
	content, err := os.ReadFile(w.Path(path))
	Check(w.t, err)
	return string(content)
}

// Write writes a file and its parents, through the mount.
func (w *Workspace) Write(path, content string) {
	w.t.Helper()
	Check(w.t, os.MkdirAll(filepath.Dir(w.Path(path)), 0o755))
	Check(w.t, os.WriteFile(w.Path(path), []byte(content), 0o644))
}

// HTTP returns a client for the API, whose URLs start with "http://deepmount".
func (w *Workspace) HTTP() *http.Client {
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", w.Socket)
	}}
	w.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// Status returns the workspace's status.
func (w *Workspace) Status() mount.Status {
	w.t.Helper()
	var status mount.Status
	Check(w.t, json.Unmarshal([]byte(w.Run("status", "--json").OK(w.t)), &status))
	return status
}

// Log returns the daemon's log.
func (w *Workspace) Log() string {
	log, _ := os.ReadFile(filepath.Join(w.State, "log"))
	return string(log)
}

func (w *Workspace) cleanUp() {
	defer w.watchdog.Stop()
	defer func() {
		w.signal(syscall.SIGKILL)
		if _, mounted := mounts.At(w.Dir); mounted {
			_ = exec.Command("fusermount3", "-uz", w.Dir).Run()
		}
	}()
	if w.Alive() {
		if result := Run(w.t, "/", "unmount", "--force", w.Dir); result.Status != 0 && !w.AllowErrors {
			w.t.Errorf("unmounting at the end: %s", result.Stderr)
		}
		w.AwaitExit()
	}
	log := w.Log()
	races, _ := filepath.Glob(filepath.Join(w.Base, "race.*"))
	for _, file := range races {
		report, _ := os.ReadFile(file)
		w.t.Errorf("the daemon has a data race:\n%s", report)
	}
	if strings.Contains(log, "goroutine ") || !w.AllowErrors && strings.Contains(log, `"level":"ERROR"`) {
		w.t.Error("the daemon logged an error")
	}
	if w.t.Failed() {
		w.t.Logf("the daemon's log:\n%s", log[max(0, len(log)-64<<10):])
	}
}
