package shell_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/shell"
	"github.com/deepmount/deepmount/router"
)

// These tests hold both executors to the contract, with a plain directory in
// place of the mount. Those on a real mount are in test/exec.

var modes = map[string]func(*testing.T, backends.Backend, string) (shell.Backend, error){
	"host": func(_ *testing.T, inner backends.Backend, dir string) (shell.Backend, error) {
		return shell.NewHost(inner, shell.Options{Mountpoint: dir})
	},
	"sandbox": func(t *testing.T, inner backends.Backend, dir string) (shell.Backend, error) {
		return shell.NewSandbox(inner, shell.SandboxOptions{Options: shell.Options{Mountpoint: dir}, Scratch: t.TempDir()})
	},
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func routed() backends.Backend {
	return must(router.New(router.Route{Match: "/", Backend: memory.New(memory.Options{})}))
}

func eachMode(t *testing.T, test func(t *testing.T, b shell.Backend, dir string)) {
	for name, open := range modes {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if name == "sandbox" {
				for _, link := range []string{"/bin", "/lib", "/lib64"} {
					if target, err := os.Readlink(link); err == nil {
						must(0, os.Symlink(target, dir+link))
					}
				}
			}
			b := must(open(t, routed(), dir))
			defer func() { must(0, b.Close()) }()
			test(t, b, dir)
		})
	}
}

func TestConformance(t *testing.T) {
	for name, open := range modes {
		wrap := func(inner backends.Backend) backends.Backend { return must(open(t, inner, "/unmounted")) }
		backendtest.CheckWrapper(t, wrap, routed())
		if name == "sandbox" { // the other only embeds
			backendtest.Run(t, backendtest.Config{Open: func(*testing.T) backends.Backend { return wrap(routed()) }})
		}
	}
}

func TestOutcomes(t *testing.T) {
	long := "x=" + strings.Repeat("é", 200_000) + `; echo $# "$(printf %s "$x" | wc -c)"`
	eachMode(t, func(t *testing.T, b shell.Backend, dir string) {
		must(0, os.Mkdir(filepath.Join(dir, "sub"), 0o755))
		inherited := must(syscall.Open(dir, syscall.O_RDONLY, 0)) // not close-on-exec
		defer func() { must(0, syscall.Close(inherited)) }()
		for _, c := range []struct {
			command        backends.Command
			code           int
			stdout, stderr string
		}{
			{backends.Command{Script: "echo out; echo err >&2; exit 3"}, 3, "out\n", "err\n"},
			{backends.Command{Script: "kill -TERM $$"}, 143, "", ""},
			{backends.Command{Script: "cat; test -c /dev/stdin"}, 0, "", ""},
			{backends.Command{Script: "cat", Stdin: strings.NewReader("in")}, 0, "in", ""},
			{backends.Command{Stdin: strings.NewReader("echo script")}, 0, "script\n", ""},
			{backends.Command{Script: `echo "$A ${PWD##*/}"`, Dir: "/sub", Env: []string{"A=1", "A=b=c"}}, 0, "b=c sub\n", ""},
			{backends.Command{Script: "sleep 600 & echo done"}, 0, "done\n", ""},
			{backends.Command{Script: "ls /proc/self/fd"}, 0, "0\n1\n2\n3\n", ""},
			{backends.Command{Script: long}, 0, "0 400000\n", ""},
		} {
			var stdout, stderr strings.Builder
			c.command.Stdout, c.command.Stderr = &stdout, &stderr
			code, err := b.Execute(t.Context(), c.command)
			if err != nil || code != c.code || stdout.String() != c.stdout || stderr.String() != c.stderr {
				t.Errorf("%.40q: got %d, %v, %q, %q", c.command.Script, code, err, &stdout, &stderr)
			}
		}
	})
}

func TestBadCommands(t *testing.T) {
	eachMode(t, func(t *testing.T, b shell.Backend, _ string) {
		for want, c := range map[string]backends.Command{
			"cannot start in /missing: no such": {Script: "true", Dir: "/missing"},
			"NUL":                               {Script: "a\x00"},
			"NAME=VALUE":                        {Script: "true", Env: []string{"A=\x00--share-net"}},
			"write it to a file":                {Script: strings.Repeat(" ", 2<<20)},
		} {
			if _, err := b.Execute(t.Context(), c); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// holders counts the processes that have a variable in their environment.
func holders(pair string) (n int) {
	for _, file := range must(filepath.Glob("/proc/[0-9]*/environ")) {
		if env, err := os.ReadFile(file); err == nil && strings.Contains(string(env), pair+"\x00") {
			n++
		}
	}
	return n
}

func TestEndingTakesTheWholeTree(t *testing.T) {
	eachMode(t, func(t *testing.T, b shell.Backend, dir string) {
		cancelled, cancel := context.WithCancel(t.Context())
		defer cancel()
		for _, c := range []struct {
			ctx  context.Context
			end  func()
			want error
		}{{cancelled, cancel, context.Canceled}, {t.Context(), b.Stop, syscall.ESHUTDOWN}} {
			mark, before := "MARK="+dir, 0
			_, err := b.Execute(c.ctx, backends.Command{
				Script: `trap '' TERM HUP; (setsid sh -c 'sleep 600 & echo up; wait' &); sleep 600`, Env: []string{mark},
				Stdout: writerFunc(func([]byte) {
					before = holders(mark)
					go c.end()
				}),
			})
			if after := holders(mark); !errors.Is(err, c.want) || before < 2 || after != 0 {
				t.Errorf("got %v, want %v; %d processes before, %d after", err, c.want, before, after)
			}
		}
		if _, err := b.Execute(t.Context(), backends.Command{Script: "true"}); err != nil {
			t.Errorf("after Stop: got %v", err)
		}
	})
}

func TestTimeoutAtAnyMoment(t *testing.T) {
	eachMode(t, func(t *testing.T, b shell.Backend, _ string) {
		for timeout := time.Microsecond; timeout < 200*time.Millisecond; timeout *= 3 {
			if _, err := b.Execute(t.Context(), backends.Command{Script: "sleep 600", Timeout: timeout}); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("after %v: got %v", timeout, err)
			}
		}
	})
}

func TestStartedComesFirstAndNamesAnAncestor(t *testing.T) {
	eachMode(t, func(t *testing.T, b shell.Backend, dir string) {
		var leader int
		var children []byte
		in, feed, err := os.Pipe()
		must(0, err)
		defer in.Close()
		code, err := b.Execute(t.Context(), backends.Command{
			Script: "test -e started && echo && cat", Stdin: in,
			Started: func(pid int) {
				leader = pid
				must(0, os.WriteFile(filepath.Join(dir, "started"), nil, 0o644))
			},
			Stdout: writerFunc(func([]byte) {
				for _, file := range must(filepath.Glob("/proc/" + strconv.Itoa(leader) + "/task/*/children")) {
					children = append(children, must(os.ReadFile(file))...)
				}
				must(0, feed.Close())
			}),
		})
		if code != 0 || err != nil || len(children) == 0 {
			t.Errorf("got %d, %v, and the children %q", code, err, children)
		}
	})
}

func TestTerminal(t *testing.T) {
	eachMode(t, func(t *testing.T, b shell.Backend, _ string) {
		master, tty, err := pty.Open()
		must(0, err)
		defer master.Close()
		defer tty.Close()
		go func() {
			if _, err := master.Read(make([]byte, 100)); err == nil {
				must(master.WriteString("\x03"))
			}
		}()
		code, err := b.Execute(t.Context(), backends.Command{
			Script: "trap 'exit 7' INT; echo >/dev/tty && while sleep 0.1; do :; done", Stdin: tty, Stdout: tty, Stderr: tty,
		})
		if code != 7 || err != nil {
			t.Errorf("after Ctrl-C: got %d, %v", code, err)
		}
	})
}
