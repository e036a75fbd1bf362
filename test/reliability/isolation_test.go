//go:build linux

package reliability_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

// mountBesideDatabase mounts the local routes, and Postgres at /db. Once hang has
// been called the database answers nothing, until resume is or the test ends.
func mountBesideDatabase(t *testing.T, seed string) (w *harness.Workspace, hang func() (resume func())) {
	url := postgres.Start(t).Database(t)
	w = harness.Mount(t, append(harness.LocalRoutes, "-r", "/db/="+url+"&namespace=n&timeout=2m")...)
	w.AllowErrors = true
	w.Sh("cd db; " + seed)
	w.Remount()
	return w, func() func() {
		conn, err := pgx.Connect(t.Context(), url)
		check(t, err)
		resume := func() { _ = conn.Close(context.Background()) }
		t.Cleanup(resume)
		_, err = conn.Exec(t.Context(), "BEGIN; LOCK TABLE store")
		check(t, err)
		return resume
	}
}

// startWaiter starts a command in the mount, and returns once it waits for the
// daemon. The channel is closed when it has ended.
func startWaiter(t *testing.T, w *harness.Workspace, script string) (*exec.Cmd, <-chan struct{}) {
	t.Helper()
	cmd, ended := exec.Command("sh", "-c", `cd "$0"; `+script, w.Dir), make(chan struct{})
	check(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	inARow := 0
	harness.Eventually(t, script+" waits", func() bool {
		where, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", cmd.Process.Pid))
		inARow++
		if !strings.Contains(string(where), "request_wait_answer") && !strings.Contains(string(where), "fuse") {
			inARow = 0
		}
		return inARow > 40
	})
	return cmd, ended
}

func TestASignalFreesAProcessFromAHungRoute(t *testing.T) {
	w, hang := mountBesideDatabase(t, "mkdir d; echo old | tee a b c d/e >/dev/null")
	w.Sh("ls db db/d")
	resume := hang()
	// The route's own timeout is far longer than these waits.
	for script, signal := range map[string]syscall.Signal{
		"echo more >>db/a":                                       syscall.SIGINT,
		"echo new >db/new; exec sync db/new":                     syscall.SIGTERM,
		`exec python3 -c 'open("db/b", "ab", 0).write(b"more")'`: syscall.SIGINT, // which it handles
	} {
		cmd, ended := startWaiter(t, w, script)
		check(t, cmd.Process.Signal(signal))
		select {
		case <-ended:
		case <-time.After(10 * time.Second):
			t.Fatalf("%s outlived %v", script, signal)
		}
	}

	patient, ended := startWaiter(t, w, `exec python3 -c 'import ctypes, os, signal
signal.signal(signal.SIGUSR1, lambda *_: None)
exit(ctypes.CDLL(None).write(os.open("db/c", os.O_WRONLY | os.O_APPEND), b"more", 4) != 4)'`)
	check(t, patient.Process.Signal(syscall.SIGUSR1))
	w.Run("write", "/memory/f", "goes on").OK(t)
	w.Sh("sleep 0.3; echo too >>memory/f")
	resume()
	<-ended
	if !patient.ProcessState.Success() {
		t.Error("a signal that stops nothing broke a write")
	}
	for _, when := range []string{"at once", "after a remount"} {
		if got := w.Sh("cat db/a db/b db/new db/c"); got != "old\nold\nnew\nold\nmore" {
			t.Errorf("%s, the files hold %q", when, got)
		}
		w.Remount()
	}
}

// The helper process is stopped, so that the events of the disk route never end.
func TestEventsThatAreStuckHoldUpNothingElse(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	w.Sh("ls disk memory; $DEEPMOUNT write disk/first x")
	harness.Sh(t, w.Base, fmt.Sprintf("kill -STOP $(cat /proc/%d/task/*/children); touch disk/{1..50}", w.PID())).OK(t)
	defer harness.Sh(t, w.Base, fmt.Sprintf("kill -CONT $(cat /proc/%d/task/*/children)", w.PID()))
	harness.Eventually(t, "the new files show", func() bool {
		_, err := os.Stat(w.Path("disk/50"))
		return err == nil
	})
	for _, path := range []string{"/memory/f", "/disk/f"} {
		w.Sh("[ ! -e ." + path + " ]")
		w.Run("write", path, "through").OK(t)
		if got := w.Read(path); got != "through" {
			t.Errorf("%s holds %q", path, got)
		}
	}
}

func TestEventsStillToComeDoNotKeepTheMountBusy(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	w.Sh("ls disk")
	harness.Sh(t, w.Base, "cd disk; seq 5000 | xargs touch").OK(t)
	w.Unmount()
}
