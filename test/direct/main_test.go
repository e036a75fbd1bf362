//go:build linux

// Package direct tests disk:DIR?direct on the real binary, a real mount and a real sandbox.
package direct

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// workspace has the direct route /r/, on dir.
type workspace struct {
	*harness.Workspace
	t   *testing.T
	dir string
}

// prepare fills the directory by a script, and does not mount yet.
func prepare(t *testing.T, script string, args ...string) *workspace {
	w := &workspace{Workspace: harness.New(t, append([]string{"--exec", "sandbox", "-r", "/r/=disk:files?direct"}, args...)...), t: t}
	w.dir = filepath.Join(w.Base, "files")
	harness.Check(t, os.Mkdir(w.dir, 0o755))
	w.behind(script)
	return w
}

func mountWith(t *testing.T, script string, args ...string) *workspace {
	w := prepare(t, script, args...)
	w.Start()
	return w
}

// behind runs a script in the directory itself, as a person would.
func (w *workspace) behind(script string) string {
	w.t.Helper()
	return harness.Sh(w.t, w.dir, script).OK(w.t)
}

func (w *workspace) try(script string) harness.Result {
	return w.Run("exec", "--cwd", "/r", "set -e; "+script)
}

func (w *workspace) exec(script string) string {
	w.t.Helper()
	return w.try(script).OK(w.t)
}

// pause runs a command up to the end of its first script. resume runs the second, and returns the output.
func (w *workspace) pause(first, second string) (resume func() string) {
	cmd := exec.Command(harness.Binary(), "-C", w.Dir, "exec", "--cwd", "/r", first+"; echo paused; read -r _ || exit; "+second)
	stdin, err := cmd.StdinPipe()
	harness.Check(w.t, err)
	stdout, err := cmd.StdoutPipe()
	harness.Check(w.t, err)
	cmd.Stderr = cmd.Stdout
	harness.Check(w.t, cmd.Start())
	output := bufio.NewReader(stdout)
	if line, _ := output.ReadString('\n'); line != "paused\n" {
		w.t.Fatalf("the command said %q", line)
	}
	return func() string {
		_, _ = io.WriteString(stdin, "\n") // it may have been killed
		rest, _ := io.ReadAll(output)
		_ = cmd.Wait()
		return string(rest)
	}
}

// inventory describes the current directory exactly.
const inventory = `find . \( -type d -printf '%p %M\n' -o -printf '%p %M %n %l\n' \) | sort; find . -type f -exec sha256sum {} + | sort`

func (w *workspace) steps(args ...string) (all []history.Step) {
	w.t.Helper()
	for line := range strings.Lines(w.Run(append([]string{"log", "--json", "--limit", "0"}, args...)...).OK(w.t)) {
		var step history.Step
		harness.Check(w.t, json.Unmarshal([]byte(line), &step))
		all = append(all, step)
	}
	return all
}

// stepOf returns the last step whose command holds some text.
func (w *workspace) stepOf(text string) (found history.Step) {
	w.t.Helper()
	for _, s := range w.steps() {
		if strings.Contains(s.Command, text) {
			found = s
		}
	}
	if found.ID == 0 {
		w.t.Fatalf("no step ran %q", text)
	}
	return found
}

func (w *workspace) undo(s history.Step, args ...string) harness.Result {
	return w.Run(append([]string{"undo", fmt.Sprint(s.ID)}, args...)...)
}

func changesOf(s history.Step) string {
	var all []string
	for _, c := range s.Changes {
		all = append(all, c.Op+" "+c.Path)
	}
	return strings.Join(all, ", ")
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%v\nwant:\n%v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
