//go:build linux

package exec

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestToolsAndCommandsShareTheirPaths(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := prepare(t, append([]string{"--exec", mode, "--exec-env", "PASSED"}, harness.LocalRoutes...)...)
		w.Env = []string{"PASSED=yes", "WITHHELD=no"}
		w.Start()
		top := map[string]string{"shell": w.Dir}[mode]
		for _, route := range append([]string{"."}, harness.LocalNames...) {
			script := filepath.Join("/", route, "run.sh")
			harness.Check(t, w.writeFile(script, "#!/bin/sh\necho ran in "+route+"\n"))
			w.prints(fmt.Sprintf("chmod +x %s%s && %[1]s%[2]s", top, script), "ran in "+route+"\n")
		}
		here := strings.TrimSpace(w.execute("echo hello > out.txt; cd bolt; echo there > f; pwd").Output)
		if got := w.Run("read", here+"/f").OK(t); w.Read("out.txt") != "hello\n" || !strings.Contains(got, "there") {
			t.Errorf("pwd gave %q, where f holds %q", here, got)
		}
		if r, err := w.try(tools.ExecuteArgs{Command: "pwd", Cwd: here}); err != nil || r.Output != top+"/bolt\n" {
			t.Errorf("with a working directory: got %+v, %v", r, err)
		}
		w.prints("cat; echo $PASSED $WITHHELD", "yes\n")
		if r := w.execute("echo out; echo err >&2; exit 3"); r.ExitCode != 3 || r.Output != "out\n\n[stderr] err\n\nExit code: 3" {
			t.Errorf("a failing command: got %+v", r)
		}
	})
}

// escapee starts processes that leave their group and session, and ignore polite signals.
const escapee = `trap '' TERM HUP INT; (setsid sh -c 'sleep 600 & echo started; touch started; wait' &); sleep 600`

func TestNoProcessIsLeft(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := mount(t, "--exec", mode)
		// On a loaded machine, a short time may be over before anything has started.
		for timeout := 0.2; ; timeout *= 2 {
			r, err := w.try(tools.ExecuteArgs{Command: escapee, Timeout: &timeout})
			if left := w.processes(); err != nil || r.ExitCode != 124 || left != 0 || timeout > 30 {
				t.Fatalf("after a timeout: got %+v, %v, and %d processes", r, err, left)
			}
			if strings.HasPrefix(r.Output, "started\n") {
				break
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for _, end := range []struct {
			ctx context.Context
			do  func()
		}{{ctx, cancel}, {t.Context(), w.Remount}, {t.Context(), w.Kill}} {
			w.Sh("rm -f started")
			api, returned := w.api(), make(chan error, 1)
			go func() {
				returned <- api.CallTool(end.ctx, "execute", tools.ExecuteArgs{Command: escapee}, new(tools.ExecuteResult))
			}()
			harness.Eventually(t, "the command runs", func() bool {
				_, err := os.Stat(w.Path("started"))
				return err == nil && w.processes() >= 3
			})
			end.do()
			harness.Eventually(t, "every process has ended", func() bool { return w.processes() == 0 })
			if <-returned == nil {
				t.Error("a command that was cut short gave no error")
			}
		}
	})
}

func TestBackgroundProcess(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := mount(t, "--exec", mode)
		w.prints("(until [ -e go ]; do sleep 0.01; done; seq 100000; touch survived; sleep 600) & echo done", "done\n")
		if mode == "shell" {
			w.Write("go", "")
			harness.Eventually(t, "it has written to the pipe and lived", func() bool {
				_, err := os.Stat(w.Path("survived"))
				return err == nil
			})
			w.Unmount()
		}
		if left := w.processes(); left != 0 {
			t.Errorf("%d processes are left", left)
		}
	})
}

func TestGigabyteOfOutput(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := mount(t, "--exec", mode)
		before := w.peakMemory()
		r := w.execute("printf a; yes éééé | tr -d '\\n' | head -c 200000; head -c 1000000000 /dev/zero")
		if r.ExitCode != 0 || !r.Truncated || len(r.Output) > 100_100 || strings.ContainsRune(r.Output, utf8.RuneError) {
			t.Errorf("got status %d, truncated %v, %d bytes ending in %q", r.ExitCode, r.Truncated, len(r.Output), r.Output[max(0, len(r.Output)-60):])
		}
		if growth := w.peakMemory() - before; growth > 64<<20 {
			t.Errorf("the daemon grew by %d MiB", growth>>20)
		}
	})
}

func TestParallelCommandsOnOneThread(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := prepare(t, "--exec", mode)
		w.Env = []string{"GOMAXPROCS=1"}
		w.Start()
		w.Sh("mkdir results/d; cp /bin/echo results/d/echo")
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() {
				r, err := w.try(tools.ExecuteArgs{Command: fmt.Sprintf("./echo %d | tee %[1]d", i), Cwd: "/results/d"})
				if err != nil || r.Output != fmt.Sprintln(i) {
					t.Errorf("command %d: got %+v, %v", i, r, err)
				}
			})
		}
		wg.Wait()
	})
}

func TestRefusedUnmountLeavesCommandsRunning(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := mount(t, "--exec", mode)
		var result tools.ExecuteResult
		api, returned := w.api(), make(chan error, 1)
		go func() {
			args := tools.ExecuteArgs{Command: "touch started; until [ -e go ]; do sleep 0.01; done; echo lived"}
			returned <- api.CallTool(t.Context(), "execute", args, &result)
		}()
		var held *os.File
		harness.Eventually(t, "the command runs", func() bool {
			held, _ = os.Open(w.Path("started"))
			return held != nil
		})
		defer held.Close()
		w.Run("unmount").Fails(t, 1, "--force")
		w.Write("go", "")
		if err := <-returned; err != nil || result.Output != "lived\n" {
			t.Errorf("got %+v, %v", result, err)
		}
		w.prints("echo still", "still\n")
	})
}

func TestSettings(t *testing.T) {
	w := prepare(t, "-c", "exec.toml", "--exec-env", "B=flag")
	config := "[exec]\nmode = 'sandbox'\ntimeout = 600\nmax-output = 9\nmax-memory = '1G'\nenv = ['A=file']\npaths = ['exec.toml']\n"
	harness.Check(t, os.WriteFile(filepath.Join(w.Base, "exec.toml"), []byte(config), 0o644))
	w.Start()
	w.prints("test -s "+w.Base+"/exec.toml && echo $A $B and more", "file\n\n... Output truncated at 9 bytes. Its end follows.\n\nmore\n")

	w = mount(t, "--exec", "shell", "--exec-timeout", "10ms")
	if r := w.execute("sleep 600"); r.ExitCode != 124 {
		t.Errorf("got %+v", r)
	}
	w.Run("exec", "sleep 100").Fails(t, 124, "timed out")
}

func TestBadSettings(t *testing.T) {
	mount(t).Run("exec", "true").Fails(t, 1, "--exec sandbox")
	for want, args := range map[string][]string{
		"use sandbox, shell":       {"--exec", "docker"},
		"no route has that":        {"--exec", "/box/"},
		"not a remote sandbox":     {"--exec", "/results"},
		"add --exec sandbox":       {"--exec", "shell", "--exec-max-memory", "1G"},
		"no such file":             {"--exec", "sandbox", "--exec-path", "missing"},
		"the sandbox has its own":  {"--exec", "sandbox", "--exec-path", "/etc"},
		"it is in the workspace":   {"--exec", "sandbox", "--exec-path", "ws/venv"},
		"holds a workspace's own ": {"--exec", "sandbox", "--exec-path", "state"},
	} {
		prepare(t, args...).TryStart().Fails(t, 1, want)
	}
	w := prepare(t, "--exec", "shell")
	w.Command = "serve"
	w.TryStart().Fails(t, 1, "serve has none")
}
