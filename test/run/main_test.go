//go:build linux

// Package run tests `deepmount run`, as an ordinary user with a home of their own.
package run

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// person is a developer in a directory.
type person struct {
	t         *testing.T
	home, dir string
	env       []string
}

// asPerson runs a test in ~/project, a repository with one commit of the files a and b.
func asPerson(t *testing.T, test func(p *person)) {
	if harness.AsUserAfter(t, "") {
		test(newPerson(t))
	}
}

// bind returns a script for [harness.AsUserAfter] that shows a directory in the user's home.
func bind(dir, inHome string) string {
	return fmt.Sprintf("setpriv --reuid %d --regid %[1]d --clear-groups mkdir -p \"$HOME/%s\"; mount --bind '%s' \"$HOME/%[2]s\"\n", harness.UserID, inHome, dir)
}

func newPerson(t *testing.T) *person {
	home := os.Getenv("HOME")
	p := &person{t: t, home: home, dir: home, env: []string{
		"HOME=" + home, "PATH=" + home + "/.local/bin:/usr/local/bin:/usr/bin:/bin", "LC_ALL=C", "DEEPMOUNT=" + harness.Binary(),
		"GORACE=atexit_sleep_ms=0 log_path=" + home + "/race",
	}}
	t.Cleanup(p.checkEnd)
	p.sh(`git config --global user.name Test; git config --global user.email test@example.com; git config --global init.defaultBranch main
		mkdir -p .local/bin; git init -q project; cd project; echo a > a; echo b > b; git add .; git commit -qm one`)
	p.dir += "/project"
	return p
}

// in returns the same person in another directory of their home.
func (p *person) in(dir string) *person {
	other := *p
	other.dir = filepath.Join(p.home, dir)
	return &other
}

func (p *person) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = p.dir, p.env
	return cmd
}

// try runs a script, in which dm is deepmount on the current directory.
func (p *person) try(script string) harness.Result {
	p.t.Helper()
	return harness.Exec(p.t, p.command("bash", "-euo", "pipefail", "-c", `dm() { "$DEEPMOUNT" -C . "$@"; }; `+script))
}

func (p *person) sh(script string) string {
	p.t.Helper()
	return p.try(script).OK(p.t)
}

// prints checks a script's output, with each run of white space as one space.
func (p *person) prints(script, want string) {
	p.t.Helper()
	same(p.t, script, p.sh(script), want)
}

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got = strings.Join(strings.Fields(got), " "); got != want {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func (p *person) run(args ...string) harness.Result {
	p.t.Helper()
	return harness.Exec(p.t, p.command(harness.Binary(), append([]string{"run"}, args...)...))
}

// sees is prints for a script under `run`.
func (p *person) sees(script, want string, flags ...string) harness.Result {
	p.t.Helper()
	result := p.run(append(flags, "--", "bash", "-euc", script)...)
	same(p.t, script, result.OK(p.t), want)
	return result
}

// steps returns those that changed something, oldest first.
func (p *person) steps() (steps []history.Step) {
	p.t.Helper()
	for lines := json.NewDecoder(strings.NewReader(p.sh("dm log --json"))); lines.More(); {
		var step history.Step
		harness.Check(p.t, lines.Decode(&step))
		if step.ChangeCount > 0 {
			steps = append(steps, step)
		}
	}
	return steps
}

// agent is a shell under `run`, which does as it is told.
type agent struct {
	t      *testing.T
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	stderr bytes.Buffer
}

// start returns once the agent is at work.
func (p *person) start(flags ...string) *agent {
	p.t.Helper()
	a := &agent{t: p.t, cmd: p.command(harness.Binary(), slices.Concat([]string{"run"}, flags, []string{"--", "bash"})...)}
	a.cmd.Stderr = &a.stderr
	var err error
	a.in, err = a.cmd.StdinPipe()
	harness.Check(p.t, err)
	out, err := a.cmd.StdoutPipe()
	harness.Check(p.t, err)
	a.out = bufio.NewReader(out)
	harness.Check(p.t, a.cmd.Start())
	watchdog := time.AfterFunc(harness.Patience, func() { _ = a.cmd.Process.Kill() })
	p.t.Cleanup(func() {
		watchdog.Stop()
		_ = a.cmd.Process.Kill()
		_ = a.cmd.Wait()
	})
	a.do("true")
	return a
}

// do has the agent run a script, which must succeed, and returns its output.
func (a *agent) do(script string) string {
	a.t.Helper()
	_, _ = fmt.Fprintf(a.in, "{ %s\n} 2>&1 </dev/null; printf '\\0%%03d' $?\n", script) // the read tells
	output, _ := a.out.ReadString(0)
	status := make([]byte, 3)
	if _, err := io.ReadFull(a.out, status); err != nil {
		a.t.Fatalf("%s: the agent ended with %d:\n%s%s", script, a.wait().Status, output, &a.stderr)
	}
	if string(status) != "000" {
		a.t.Fatalf("%s: exit status %s\n%s", script, status, output)
	}
	return strings.TrimSuffix(output, "\x00")
}

func (a *agent) wait() harness.Result {
	rest, _ := io.ReadAll(a.out)
	_ = a.cmd.Wait() // the state says it all
	return harness.Result{Stdout: string(rest), Stderr: a.stderr.String(), Status: a.cmd.ProcessState.ExitCode()}
}

func (a *agent) end() harness.Result {
	a.t.Helper()
	harness.Check(a.t, a.in.Close())
	result := a.wait()
	result.OK(a.t)
	return result
}

// left returns the person's mounts and processes, other than the test's own.
func (p *person) left() (mounted []string, pids []int) {
	mounted, err := mounts.Workspaces()
	harness.Check(p.t, err)
	mounted = slices.DeleteFunc(mounted, func(dir string) bool { return !strings.HasPrefix(dir, p.home+"/") })
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		pid, _ := strconv.Atoi(strings.Split(file, "/")[2])
		if env, _ := os.ReadFile(file); pid != os.Getpid() && bytes.Contains(env, []byte("HOME="+p.home+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return mounted, pids
}

func (p *person) awaitNothingLeft() {
	p.t.Helper()
	harness.Eventually(p.t, "nothing is mounted or running", func() bool {
		mounted, pids := p.left()
		return len(mounted)+len(pids) == 0
	})
}

// checkEnd fails the test if anything is left, or a daemon has had trouble.
func (p *person) checkEnd() {
	defer func() {
		_, pids := p.left()
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		_ = exec.Command("chmod", "-Rf", "u+rwX", p.home+"/.local/state").Run() // for the removal
	}()
	p.awaitNothingLeft()
	races, _ := filepath.Glob(p.home + "/race.*")
	logs, _ := filepath.Glob(p.home + "/.local/state/deepmount/runs/*/*/log")
	cacheLogs, _ := filepath.Glob(p.home + "/.local/state/deepmount/runs/*/*/caches/log")
	for _, file := range slices.Concat(races, logs, cacheLogs) {
		text, _ := os.ReadFile(file)
		if bytes.Contains(text, []byte("goroutine ")) || bytes.Contains(text, []byte(`"level":"ERROR"`)) {
			p.t.Errorf("%s:\n%s", file, text)
		}
	}
}
