// Package harness runs the real binary for end-to-end tests.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

var binary string

// Main is a test package's TestMain. It uses the binary in DEEPMOUNT_BIN, or
// builds one, and gives the package a state home of its own.
func Main(m *testing.M) {
	status, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		status = 1
	}
	os.Exit(status)
}

func run(m *testing.M) (int, error) {
	scratch, err := os.MkdirTemp("", "dm")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	binary = os.Getenv("DEEPMOUNT_BIN")
	if binary == "" {
		binary = filepath.Join(scratch, "deepmount")
		build := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "github.com/deepmount/deepmount")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("building the binary: %w\n%s", err, output)
		}
	}
	if err := os.Setenv("XDG_STATE_HOME", filepath.Join(scratch, "state")); err != nil {
		return 0, err
	}
	// Under nohup or in the background, children would inherit these as ignored.
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	return m.Run(), nil
}

// Binary returns the path of deepmount.
func Binary() string { return binary }

// Root returns the top of the repository.
func Root(t testing.TB) string {
	t.Helper()
	return filepath.Dir(strings.TrimSpace(Exec(t, exec.Command("go", "env", "GOMOD")).OK(t)))
}

// TempDir returns a directory with a short path that other users may enter.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "dm")
	Check(t, err)
	Check(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() {
		// Tests leave directories that even their owner may not write to.
		if os.RemoveAll(dir) != nil {
			_ = exec.Command("chmod", "-R", "u+rwx", dir).Run()
			_ = os.RemoveAll(dir)
		}
	})
	return dir
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until a condition holds, for long enough on a loaded machine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Result is what a command did.
type Result struct {
	Stdout, Stderr string
	Status         int
	command        string
}

// OK ends the test unless the command succeeded, and returns its output.
func (r Result) OK(t testing.TB) string {
	t.Helper()
	if r.Status != 0 {
		t.Fatalf("%s: exit status %d\n%s%s", r.command, r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Fails checks that the command ended with that status and said all the words.
func (r Result) Fails(t testing.TB, status int, words ...string) {
	t.Helper()
	if r.Status != status {
		t.Errorf("%s: exit status %d, want %d\n%s%s", r.command, r.Status, status, r.Stdout, r.Stderr)
	}
	for _, word := range words {
		if !strings.Contains(r.Stdout+r.Stderr, word) {
			t.Errorf("%s: the output lacks %q:\n%s%s", r.command, word, r.Stdout, r.Stderr)
		}
	}
}

// Exec runs a command to its end, and kills it if that takes too long.
func Exec(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 5*time.Second
	Check(t, cmd.Start())
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatalf("%s: %v", cmd, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), cmd.String()}
}

// Run runs deepmount in a directory.
func Run(t testing.TB, dir string, args ...string) Result {
	t.Helper()
	cmd := exec.Command(binary, args...)
	cmd.Dir = dir
	return Exec(t, cmd)
}

// Sh runs a bash script in a directory, stopping at its first failure. The
// script has deepmount in $DEEPMOUNT, and an identity for git.
func Sh(t testing.TB, dir, script string) Result {
	t.Helper()
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", `cd "$0"; `+script, dir)
	cmd.Env = append(os.Environ(), "DEEPMOUNT="+binary, "GIT_CONFIG_GLOBAL=/dev/null", "LC_ALL=C",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com")
	return Exec(t, cmd)
}
