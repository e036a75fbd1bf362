//go:build linux

package mount_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func mounted(dir string) bool {
	_, ok := mounts.At(dir)
	return ok
}

func TestTheMainJob(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		base := harness.TempDir(t)
		t.Cleanup(func() { harness.Run(t, base, "unmount", "--force", "workspace") })
		harness.Run(t, base, "mount", "workspace").Fails(t, 0, "/tmp/      vanishes", "/results/  kept")
		equal(t, "cat", harness.Sh(t, base, `echo hi > workspace/results/a.txt; echo x > workspace/tmp/x; cat workspace/results/a.txt`).OK(t), "hi\n")
		harness.Run(t, filepath.Join(base, "workspace/tmp"), "status").Fails(t, 0, base+"/workspace: mounted", "calls")
		harness.Run(t, base, "unmount", "workspace").Fails(t, 0, "discarded /tmp/: 1 entry")
		equal(t, "unmounted", harness.Sh(t, base, "ls -A workspace").OK(t), "")
		harness.Run(t, base, "mount", "workspace").OK(t)
		equal(t, "remounted", harness.Sh(t, base, `cat workspace/results/a.txt; ls -A workspace/tmp; stat -c %a "$XDG_STATE_HOME"/deepmount/workspace-*/ | uniq`).OK(t), "hi\n700\n")
	})
}

func TestStatusAndMetrics(t *testing.T) {
	w := harness.Mount(t)
	w.Write("results/f", "x")
	var status struct {
		Mountpoint, Socket string
		PID                int
		Routes             []struct {
			Match, Backend string
			Persistent     bool
		}
	}
	check(t, json.Unmarshal([]byte(harness.Run(t, "/", "status", w.Dir, "--json").OK(t)), &status))
	equal(t, "status", fmt.Sprint(status), fmt.Sprintf("{%s %s %d [{/ memory false} {/tmp/ memory false} {/results/ bolt true}]}", w.Dir, w.Socket, w.PID()))

	response, err := w.HTTP().Get("http://deepmount/metrics")
	check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	for _, want := range []string{
		"# TYPE deepmount_route_calls_total counter\n", `deepmount_fuse_requests_total{op="create"} 1` + "\n",
		`deepmount_route_calls_total{route="/results/",backend="bolt",call="write"} 1` + "\n",
	} {
		equal(t, want, strings.Contains(string(text), want), true)
	}
}

// foreground starts a daemon as a child, and returns once it is usable.
func foreground(t *testing.T, w *harness.Workspace, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.Binary(), append([]string{"mount", w.Dir, "--state", w.State, "-f", "--json"}, args...)...)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	_, err = bufio.NewReader(output).ReadString('\n')
	check(t, err)
	return cmd
}

func TestEveryWayOfEndingFlushes(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		w := harness.New(t)
		parent := exec.Command("sleep", "600")
		check(t, parent.Start())
		defer func() { _ = parent.Process.Kill(); _ = parent.Wait() }()
		for _, how := range []string{"SIGINT", "SIGTERM", "fusermount3", "parent"} {
			daemon := foreground(t, w, "--parent", strconv.Itoa(parent.Process.Pid))
			f, err := os.Create(w.Path("results", how))
			check(t, err)
			_, err = f.WriteString(how)
			check(t, err)
			switch how {
			case "SIGINT":
				check(t, daemon.Process.Signal(syscall.SIGINT)) // with the file still open
			case "SIGTERM":
				f.Close()
				check(t, daemon.Process.Signal(syscall.SIGTERM))
			case "fusermount3":
				f.Close()
				harness.Sh(t, "/", "fusermount3 -u "+w.Dir).OK(t)
			case "parent":
				check(t, parent.Process.Kill())
			}
			check(t, daemon.Wait())
			f.Close()
			equal(t, "mounted after "+how, mounted(w.Dir), false)
			w.Start()
			equal(t, "content", w.Read("results/"+how), how)
			w.Unmount()
		}
	})
}

func TestTheSameCommandWorksAfterAKill(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		w := harness.Mount(t)
		w.Sh("echo synced > results/f; sync results/f")
		open, err := os.Open(w.Path("results/f"))
		check(t, err)
		defer open.Close()
		check(t, syscall.Kill(w.PID(), syscall.SIGKILL))
		w.Start()
		equal(t, "content", w.Read("results/f"), "synced\n")
		w.Kill()
		w.Unmount()
		equal(t, "mounted", mounted(w.Dir), false)
	})
}

func TestABusyUnmountNamesTheProcesses(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		w := harness.Mount(t)
		holder := exec.Command("sleep", "600")
		holder.Dir = w.Path("tmp")
		check(t, holder.Start())
		defer func() { _ = holder.Process.Kill(); _ = holder.Wait() }()
		harness.Run(t, "/", "unmount", w.Dir).Fails(t, 1, "busy", fmt.Sprintf(`"sleep" (pid %d)`, holder.Process.Pid), "--force")
		w.Write("results/f", "still running")
		harness.Run(t, "/", "unmount", "--force", w.Dir).OK(t)
		w.AwaitExit()
		w.Start()
		equal(t, "content", w.Read("results/f"), "still running")
	})
}

func TestASuspendedDaemonIsNamedAndNotWaitedFor(t *testing.T) {
	w := harness.Mount(t)
	check(t, syscall.Kill(w.PID(), syscall.SIGSTOP))
	resume := func() { check(t, syscall.Kill(w.PID(), syscall.SIGCONT)) }
	defer resume()
	harness.Eventually(t, "it has stopped", func() bool { return process.Read(uint32(w.PID())).State == process.Stopped })
	fix := fmt.Sprint("kill -CONT ", w.PID())
	w.TryStart().Fails(t, 1, "suspended", fix)
	for _, command := range []string{"unmount", "status", "ls", "log"} {
		w.Run(command).Fails(t, 1, "suspended", fix)
	}
	resume()
	w.Run("ls").OK(t)
}

func TestOfSimultaneousMountsOneWins(t *testing.T) {
	w := harness.New(t)
	t.Cleanup(func() {
		for syscall.Unmount(w.Dir, syscall.MNT_DETACH) == nil {
		}
	})
	script := fmt.Sprintf("for i in 1 2 3 4 5 6; do %s mount ws --state state$i >/dev/null 2>&1 && echo won & done; wait", harness.Binary())
	for range 5 {
		equal(t, "outcome", harness.Sh(t, w.Base, script).OK(t), "won\n")
		harness.Run(t, w.Base, "unmount", "ws").OK(t)
		equal(t, "mounted", mounted(w.Dir), false)
	}
}

func TestReadOnly(t *testing.T) {
	w := harness.Mount(t)
	w.Write("results/f", "kept")
	w.Args = []string{"--read-only"}
	w.Remount()
	equal(t, "content", w.Read("results/f"), "kept")
	fails(t, "a write", os.WriteFile(w.Path("results/f"), nil, 0o644), syscall.EROFS)
	w.Run("delete", "/results/f").Fails(t, 1, "read-only")
}

func TestTheConfigFile(t *testing.T) {
	w := harness.New(t, "-c", "conf/deepmount.toml", "-r", "/b=memory", "-r", "/c/=disk:from flag")
	check(t, os.Mkdir(filepath.Join(w.Base, "conf"), 0o755))
	text := "\ufefflog-level = 'debug'\n[[route]]\nmatch = '/a'\nspec = 'disk:from file'\n[[route]]\nmatch = '/b/'\nspec = 'bolt:b.db'\n"
	check(t, os.WriteFile(filepath.Join(w.Base, "conf/deepmount.toml"), []byte(strings.ReplaceAll(text, "\n", "\r\n")), 0o644))
	w.Start()
	var routes []string
	for _, r := range w.Status().Routes {
		routes = append(routes, r.Match+"="+strings.Replace(r.Spec, w.Base, "", 1))
	}
	equal(t, "routes", strings.Join(routes, ","), "/=memory,/a/=disk:/conf/from file,/b/=memory,/c/=disk:/from flag")
}

func TestALongStatePathStillGetsASocket(t *testing.T) {
	w := harness.New(t)
	w.State = filepath.Join(w.Base, strings.Repeat("long", 40))
	w.Start()
	equal(t, "state", w.Status().State, w.State)
}

func TestASecondUser(t *testing.T) {
	const asOther = "setpriv --reuid 4242 --regid 4242 --clear-groups "
	w := harness.Mount(t, harness.LocalRoutes...)
	harness.Sh(t, "/", asOther+"ls "+w.Dir).Fails(t, 2, "Permission denied")
	w.Args = append(w.Args, "--allow-other")
	w.Remount()
	for _, name := range harness.LocalNames {
		dir := w.Path(name)
		harness.Sh(t, dir, `echo public > public; (umask 77; echo private > private); cat private; mkdir -m 1777 drop; touch drop/ours`).OK(t)
		equal(t, "what the modes give", harness.Sh(t, dir, asOther+`sh -c 'cat public; touch drop/theirs; stat -c %u drop/theirs'`).OK(t), "public\n4242\n")
		for _, denied := range []string{"cat private", "touch new", "rm -f drop/ours", "truncate -s0 public", "chmod 777 public"} {
			harness.Sh(t, dir, asOther+denied).Fails(t, 1)
		}
	}
	harness.Sh(t, "/", asOther+"ls "+w.State).Fails(t, 2, "Permission denied")
	// Even a socket that has been opened up answers its owner alone.
	check(t, os.Chmod(w.State, 0o755))
	check(t, os.Chmod(w.Socket, 0o666))
	call := "curl -sS --unix-socket " + w.Socket + " http://deepmount/v1/status"
	harness.Sh(t, "/", call).Fails(t, 0, "mountpoint")
	if result := harness.Sh(t, "/", asOther+call); result.Status == 0 || result.Stdout != "" {
		t.Errorf("another user got %q", result.Stdout)
	}
}

func TestHelpAndCompletions(t *testing.T) {
	harness.Run(t, "/", "--version").Fails(t, 0, "deepmount 0.")
	harness.Run(t, "/", "--help").Fails(t, 0, "mount", "Example")
	harness.Run(t, "/", "help", "mount").Fails(t, 0, "--route MATCH=SPEC", "Examples")
	harness.Run(t, "/").Fails(t, 2, "Usage")
	equal(t, "bash", harness.Sh(t, "/", `
		source <("$DEEPMOUNT" completion bash)
		COMP_WORDS=(deepmount unm) COMP_CWORD=1; _deepmount; echo "${COMPREPLY[@]}"
		COMP_WORDS=(deepmount mount --fore) COMP_CWORD=2; _deepmount; echo "${COMPREPLY[@]}"
		"$DEEPMOUNT" completion zsh | zsh -n
		fish --no-config -c '$DEEPMOUNT completion fish | source; complete -C "deepmount unmount --fo"' | cut -f1`).OK(t), "unmount\n--foreground\n--force\n")
	manual := harness.Sh(t, "/", `"$DEEPMOUNT" man | groff -man -Tascii -P-cbou -ww`)
	manual.Fails(t, 0, "deepmount unmount DIR", "--allow-other")
	equal(t, "groff's warnings", manual.Stderr, "")
}

func TestAWorkspaceWhoseSocketIsOutOfSightStaysListed(t *testing.T) {
	w := harness.Mount(t)
	harness.Sh(t, w.Base, fmt.Sprintf("unshare -m sh -c 'mount -t tmpfs none state && ! %s status ws'", harness.Binary())).OK(t)
	w.Run("status").OK(t)
}
