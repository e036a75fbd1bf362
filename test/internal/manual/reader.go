package manual

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/test/internal/harness"
)

// Reader is a person with a new home directory, who works in ~/work.
type Reader struct {
	Home string
	t    *testing.T
	env  []string
}

// NewReader returns a reader with ~/.local/bin and then the given directories
// on the PATH. Whatever is still mounted or running at the end fails the test.
func NewReader(t *testing.T, path ...string) *Reader {
	t.Helper()
	home := harness.TempDir(t)
	path = slices.Concat([]string{home + "/.local/bin"}, path, []string{"/usr/local/bin", "/usr/bin", "/bin"})
	r := &Reader{Home: home, t: t, env: []string{
		"HOME=" + home, "PATH=" + strings.Join(path, ":"), "LC_ALL=C.UTF-8", "GORACE=atexit_sleep_ms=0 log_path=" + home + "/race",
	}}
	t.Cleanup(r.checkEnd)
	r.Sh(`mkdir -p work .local/bin
		git config --global user.name You; git config --global user.email you@example.com; git config --global init.defaultBranch main`)
	return r
}

// Sh runs a script in the home directory, which must succeed.
func (r *Reader) Sh(script string) {
	r.t.Helper()
	r.bash(script).OK(r.t)
}

func (r *Reader) bash(script string) harness.Result {
	r.t.Helper()
	cmd := exec.Command("bash", "-eo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = r.Home, r.env
	return harness.Exec(r.t, cmd)
}

// sampleProject is what the README takes for granted: a project, and an agent to change it.
const sampleProject = `
git init -q work/myproject && cd work/myproject
mkdir src && echo 'print("helo")' > src/main.py && git add . && git commit -qm Start
printf '#!/bin/sh\nsed -i s/helo/hello/ src/main.py\n' > ~/.local/bin/claude && chmod +x ~/.local/bin/claude`

// FollowREADME is Follow for the README. It also checks what its starts have left.
func (r *Reader) FollowREADME(file string) {
	r.t.Helper()
	r.Sh(sampleProject)
	r.Follow(file)
	r.Sh("grep hello work/myproject/src/main.py; find work -path '*/users/ann.db' | grep .")
}

// Follow runs a page's commands in one shell, and checks them against the page.
func (r *Reader) Follow(file string) {
	r.t.Helper()
	page, err := os.ReadFile(file)
	harness.Check(r.t, err)
	if err := r.follow(page); err != nil {
		r.t.Fatalf("%s: %v", filepath.Base(file), err)
	}
}

func (r *Reader) follow(page []byte) error {
	steps, results := parse(page), r.t.TempDir()
	if len(steps) == 0 {
		return errors.New("it has no commands")
	}
	script := "cd work\n"
	for i, s := range steps {
		stopAtFailure := "set -e"
		if s.shown {
			stopAtFailure = "set +e"
		}
		script += fmt.Sprintf("%s; { %s} >'%s/%d' 2>&1; echo $? >'%[3]s/%[4]d.status'\n", stopAtFailure, s.script, results, i)
	}
	shell := r.bash(script)
	var failures []error
	for i, s := range steps {
		printed, _ := os.ReadFile(fmt.Sprintf("%s/%d", results, i))
		status, err := os.ReadFile(fmt.Sprintf("%s/%d.status", results, i))
		output := strings.ReplaceAll(string(printed), r.Home, "/home/you")
		switch got := strings.TrimSpace(string(status)); {
		case err != nil:
			return errors.Join(append(failures, fmt.Errorf("line %d: the shell ended with %d in\n%s\n%s%s", s.line, shell.Status, s.script, output, shell.Stderr))...)
		case got != strconv.Itoa(s.status):
			failures = append(failures, fmt.Errorf("line %d: exit status %s from\n%s\n%s", s.line, got, s.script, output))
		case s.shown && !matches(s.output, output):
			failures = append(failures, fmt.Errorf("line %d: %sprinted\n%sand the page shows\n%s", s.line, s.script, output, s.output))
		}
	}
	return errors.Join(failures...)
}

// processes returns those that were started with the reader's home.
func (r *Reader) processes() (pids []int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		env, _ := os.ReadFile(file)
		if bytes.Contains(env, []byte("HOME="+r.Home+"\x00")) {
			pid, _ := strconv.Atoi(strings.Split(file, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

func (r *Reader) checkEnd() {
	defer func() {
		for _, pid := range r.processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}()
	mounted, err := mounts.Workspaces()
	harness.Check(r.t, err)
	for _, dir := range mounted {
		if strings.HasPrefix(dir, r.Home+"/") {
			r.t.Errorf("%s is still mounted", dir)
			_ = exec.Command("fusermount3", "-uz", dir).Run()
		}
	}
	if r.t.Failed() {
		return
	}
	harness.Eventually(r.t, "all that the page started has ended", func() bool { return len(r.processes()) == 0 })
	trouble := r.bash(`cat race.* || true; grep -rIh --include=log -e '"level":"ERROR"' -e 'goroutine ' .local/state`).Stdout
	if trouble != "" {
		r.t.Errorf("a daemon had trouble:\n%s", trouble)
	}
}
