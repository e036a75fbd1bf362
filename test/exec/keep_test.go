//go:build linux

package exec

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/shell"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func mountKept(t *testing.T, args ...string) *workspace {
	return mount(t, append([]string{"--exec", "sandbox", "--exec-keep"}, args...)...)
}

func (w *workspace) jobs() []shell.Job {
	var list api.JobList
	harness.Check(w.t, json.Unmarshal([]byte(w.Run("jobs", "--json").OK(w.t)), &list))
	return list.Jobs
}

// awaitJob waits until a job is in a state, with some text in its output.
func (w *workspace) awaitJob(id int, state, output string) (found shell.Job) {
	w.t.Helper()
	harness.Eventually(w.t, fmt.Sprintf("job %d to be %s with %q", id, state, output), func() bool {
		for _, job := range w.jobs() {
			if job.ID == id {
				found = job
			}
		}
		return found.State == state && strings.Contains(found.Output, output)
	})
	return found
}

// named returns the daemon's descendants that have an argument.
func (w *workspace) named(argument string) []int {
	pids, _ := process.Descendants(w.PID())
	return slices.DeleteFunc(pids, func(pid int) bool {
		args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return !slices.Contains(strings.Split(string(args), "\x00"), argument)
	})
}

func freePort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func get(url string) (string, error) {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

const (
	startServer = "/usr/bin/python3 -m http.server -b 127.0.0.1 "
	patientCurl = "curl -fs --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:"
	// awaitGo holds a job up until the test lets it go on.
	awaitGo = "until [ -e /go ]; do sleep 0.05; done; "
)

func TestAServerAnswersTheNextCommandAndThePerson(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		port := freePort(t)
		url := "http://127.0.0.1:" + port + "/f"
		w := mountKept(t, "--exec-publish", port)
		if body, err := get(url); err == nil {
			t.Errorf("with no server, got %q", body)
		}
		w.prints("echo served >f; "+startServer+port+" & echo started", "started\n")
		w.prints(patientCurl+port+"/f", "served\n")
		if body, err := get(url); body != "served\n" {
			t.Errorf("the published port gave %q, %v", body, err)
		}
		w.awaitJob(1, "background", "GET /f")
		if list := w.Run("jobs").OK(t); !strings.Contains(list, "http.server") || !strings.Contains(list, "GET /f") || strings.Contains(list, "curl") {
			t.Errorf("jobs printed:\n%s", list)
		}
		w.Run("jobs", "--stop", "1").OK(t)
		if left := w.named("http.server"); len(left) > 0 {
			t.Errorf("the stop left %v", left)
		}
		if output := w.Run("jobs", "--output", "1").OK(t); !strings.HasPrefix(output, "started\n") {
			t.Errorf("the stopped job's output is %q", output)
		}
		w.Run("jobs", "--stop", "99").Fails(t, 1, "no job 99")
	})
}

func TestEachKeptCommandIsItsOwn(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mountKept(t)
		w.prints("cd /tmp; export SET=1; setsid sleep 601 & echo $! >/dev/shm/pid", "<no output>")
		w.prints(`echo "$PWD,$SET"; ls /proc/self/fd; readlink /proc/self/fd/0`, "/,\n0\n1\n2\n3\n/dev/null\n")
		w.fails("readlink /proc/1/exe || readlink -v /proc/$PPID/fd/3", "Permission denied")
		w.Run("exec", "exit 7").Fails(t, 7)
		w.Run("exec", "--cwd", "/missing", "true").Fails(t, 1, "/missing")

		result, err := w.try(tools.ExecuteArgs{Command: "setsid sleep 602 & sleep 602", Timeout: new(0.5)})
		if err != nil || result.ExitCode != 124 || len(w.named("602")) > 0 {
			t.Errorf("a timeout gave %+v, %v, and left %v", result, err, w.named("602"))
		}
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_ = w.api().CallTool(ctx, "execute", tools.ExecuteArgs{Command: "setsid sleep 603 & wait"}, new(struct{}))
		}()
		harness.Eventually(t, "the command to start", func() bool { return len(w.named("603")) > 0 })
		cancel()
		harness.Eventually(t, "the cancelled command to end", func() bool { return len(w.named("603")) == 0 })

		w.awaitJob(1, "background", "")
		w.prints("kill $(cat /dev/shm/pid)", "<no output>")
		w.awaitJob(1, "ended", "")
	})
}

func TestAJobIsRecordedAndBound(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		listed, other := serveText(t, "listed"), serveText(t, canary)
		w := mountKept(t, "--deny", "write:/locked", "--exec-allow-host", "127.0.0.1:"+listed)
		w.prints("echo >/first; ("+awaitGo+"curl -fs 127.0.0.1:"+listed+" >/later; echo >/locked; curl -fs 127.0.0.1:"+other+") &", "<no output>")
		w.prints("echo >/second", "<no output>")
		w.Write("go", "")
		if job := w.awaitJob(1, "ended", "Permission denied"); strings.Contains(job.Output, canary) || w.Read("later") != "listed" {
			t.Errorf("the job fetched %q, and printed %q", w.Read("later"), job.Output)
		}
		w.fails("false", "--exec-allow-host 127.0.0.1:"+other)
		w.prints("true", "<no output>")
		for path, kind := range map[string]string{"/first": history.KindTool, "/second": history.KindTool, "/later": history.KindProcess} {
			log := w.Run("log", "--json", path).OK(t)
			if !strings.Contains(log, fmt.Sprintf(`"kind":%q`, kind)) || path == "/second" && strings.Contains(log, "/first") {
				t.Errorf("the log of %s has no step of its own of kind %s:\n%s", path, kind, log)
			}
		}
	})
}

func TestLimitsHoldForEachJob(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mountKept(t, "--exec-max-processes", "6", "--exec-max-memory", "64MiB")
		for range 3 {
			w.prints("sleep 600 & sleep 600 & sleep 600 &", "<no output>")
		}
		w.fails("/usr/bin/python3 -c 'bytearray(200 << 20)'", "MemoryError")
		w.prints("("+awaitGo+"for i in 1 2 3 4 5 6 7 8; do sleep 600 & done) &", "<no output>")
		w.Write("go", "")
		if job := w.awaitJob(5, "ended", ""); !strings.Contains(job.Killed, "over 6 processes") {
			t.Errorf("got %+v", job)
		}
		if left := w.named("600"); len(left) != 9 {
			t.Errorf("the other jobs have %d processes, not 9", len(left))
		}
	})
}

func TestJobsAndTheirOutputAreBounded(t *testing.T) {
	w := mountKept(t)
	w.prints("("+awaitGo+"seq 200000; exec sleep 600) &", "<no output>")
	w.Write("go", "")
	if job := w.awaitJob(1, "background", "\n200000\n"); len(job.Output) != 64<<10 || !job.Truncated {
		t.Errorf("%d bytes are kept, and truncated is %v", len(job.Output), job.Truncated)
	}
	for range 31 {
		w.prints("sleep 600 &", "<no output>")
	}
	if r := w.execute("sleep 601 &"); !strings.Contains(r.Output, "32 jobs already") || len(w.jobs()) != 32 {
		t.Errorf("one job too many gave %+v, and there are %d", r, len(w.jobs()))
	}
}

func TestAJobOutlivesItsTerminal(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mountKept(t)
		cmd := exec.Command(harness.Binary(), "-C", w.Dir, "exec", "("+awaitGo+`echo still here; exec sleep 600) & echo ready $((6 * 7)) >/dev/tty; read -r line; exit "$line"`)
		terminal, err := pty.Start(cmd)
		harness.Check(t, err)
		defer terminal.Close()
		defer func() { _ = cmd.Process.Kill() }()
		harness.NewScreen(terminal).Await(t, "ready 42")
		_, err = terminal.WriteString("9\r")
		harness.Check(t, err)
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 9 {
			t.Errorf("the command ended with %v", err)
		}
		w.Write("go", "")
		w.awaitJob(1, "background", "still here")
	})
}

func TestAKeptSandboxOutlastsKills(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mountKept(t)
		w.prints("echo kept >/dev/shm/note; sleep 601 &", "<no output>")
		w.fails("sleep 602 & kill 1; kill -9 $PPID; wait", "the command was killed")
		harness.Eventually(t, "what lost its supervisor to end", func() bool { return len(w.named("602")) == 0 })
		w.prints("cat /dev/shm/note", "kept\n")
		w.awaitJob(1, "background", "")

		for _, keeper := range w.named("deepmount-keeper") {
			harness.Check(t, syscall.Kill(keeper, syscall.SIGKILL))
		}
		w.prints("ls /dev/shm; echo again", "again\n")
		w.awaitJob(1, "ended", "")
	})
}

func TestAKeptSandboxEndsWithTheDaemon(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		for name, end := range map[string]func(*workspace){"unmount": func(w *workspace) { w.Unmount() }, "kill": func(w *workspace) { w.Kill() }} {
			port := freePort(t)
			w := mountKept(t, "--exec-publish", port)
			w.prints("setsid nohup sleep 600 >/tmp/out 2>&1 &", "<no output>")
			pids, _ := process.Descendants(w.PID())
			if len(pids) < 4 {
				t.Fatalf("bubblewrap, the keeper, a supervisor and its job are %v", pids)
			}
			end(w)
			harness.Eventually(t, "everything to end at "+name, func() bool {
				return !slices.ContainsFunc(pids, func(pid int) bool {
					state := process.Read(uint32(pid)).State
					return state != 0 && state != process.Zombie
				})
			})
			w.AwaitExit()
			l, err := net.Listen("tcp", "127.0.0.1:"+port)
			harness.Check(t, err)
			harness.Check(t, l.Close())
		}
	})
}

func TestEachThreadKeepsItsOwnSandbox(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mountKept(t, "--per-thread", "--threads-idle", "200ms")
		in := func(thread string, args ...string) harness.Result {
			return harness.Run(t, "/", append([]string{"-C", w.Path(thread)}, args...)...)
		}
		awaitOpen := func(n int) {
			harness.Eventually(t, fmt.Sprint(n, " open threads"), func() bool { return w.Status().Threads.Open == n })
		}
		w.Run("threads", "--add", "a").OK(t)
		w.Run("threads", "--add", "b").OK(t)
		in("a", "exec", "echo own >f; "+startServer+"8000 & "+patientCurl+"8000/f").OK(t)
		in("b", "exec", "! grep -qs 'http[.]server' /proc/*/cmdline && curl -s 127.0.0.1:8000").Fails(t, 7)
		in("b", "jobs", "--stop", "1").Fails(t, 1, "no job 1")
		awaitOpen(1) // b, which was used after a, has been closed
		if got := in("a", "exec", "curl -fs 127.0.0.1:8000/f").OK(t); got != "own\n" {
			t.Errorf("the idle thread's server gave %q", got)
		}
		in("a", "jobs", "--stop", "1").OK(t)
		awaitOpen(0)
		in("a", "exec", "sleep 600 &").OK(t)
		w.Run("threads", "--delete", "a").OK(t)
		harness.Eventually(t, "the deleted thread's sandbox to end", func() bool { return len(w.named("deepmount-keeper")) == 0 })
	})
}

func TestAThreadWithAJobDoesNotExpire(t *testing.T) {
	w := mountKept(t, "--per-thread", "--threads-max-age", "3s")
	w.Run("threads", "--add", "busy").OK(t)
	harness.Run(t, "/", "-C", w.Path("busy"), "exec", "sleep 600 &").OK(t)
	w.Run("threads", "--add", "unused").OK(t)
	harness.Eventually(t, "the younger thread to expire", func() bool { return !strings.Contains(w.Run("threads").OK(t), "unused") })
	if list := w.Run("threads").OK(t); !strings.Contains(list, "busy") {
		t.Errorf("the threads are %q", list)
	}
}

func TestAKeptSandboxHidesALaterWorkspace(t *testing.T) {
	shown := harness.TempDir(t)
	w := mountKept(t, "--exec-path", shown)
	w.prints("true", "<no output>")
	later := harness.New(t)
	later.Dir = filepath.Join(shown, "later")
	later.Start()
	later.Write("secret", canary)
	if r := w.execute("cat " + later.Path("secret")); strings.Contains(r.Output, canary) || !strings.Contains(r.Output, "started again") {
		t.Errorf("got %+v", r)
	}
}

func TestBadSettingsForAKeptSandboxAreRefused(t *testing.T) {
	taken := serveText(t, "")
	for args, words := range map[string]string{
		"--exec shell --exec-keep":                                                        "add --exec sandbox",
		"--exec sandbox --exec-publish 8000":                                              "--exec-keep",
		"--exec sandbox --exec-keep --exec-publish 70000":                                 "1 to 65535",
		"--exec sandbox --exec-keep --exec-publish " + taken:                              "address already in use",
		"--exec sandbox --exec-keep --exec-publish 8000 --per-thread":                     "each thread has its own",
		"--exec sandbox --exec-keep --exec-publish 8000 --exec-network":                   "the host's already",
		"--exec sandbox --exec-keep --per-thread --exec-network":                          "the others' servers",
		"--exec sandbox --exec-keep --exec-publish 3128 --exec-allow-host listed.invalid": "its proxy there",
	} {
		prepare(t, strings.Fields(args)...).TryStart().Fails(t, 1, words)
	}
	prepare(t, "--exec-publish", "8000:80").TryStart().Fails(t, 2, "one port's number")
	mount(t, "--exec", "sandbox").Run("jobs").Fails(t, 1, "--exec-keep")
}
