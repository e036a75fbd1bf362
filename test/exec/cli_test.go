//go:build linux

package exec

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestExecCommand(t *testing.T) {
	w := mount(t, "--exec", "sandbox")
	if r := w.Run("exec", "echo out; echo err >&2; exit 42"); r.Status != 42 || r.Stdout != "out\n" || r.Stderr != "err\n" {
		t.Errorf("got %+v", r)
	}
	w.Run("exec", "--timeout", "10ms", "sleep", "600").Fails(t, 124, "timed out")
	w.Run("exec", "--json", "echo hi; exit 2").Fails(t, 2, `"output":"hi\n\nExit code: 2"`)
	w.Run("exec", "--cwd", "/missing", "true").Fails(t, 1, "not found")
	w.Run("exec", "").Fails(t, 2, "empty")
	for script, want := range map[string]string{
		`$DEEPMOUNT exec -- printf '[%s]' 'a  b' '$HOME' "it's" '' $'\xff' -C`: "[a  b][$HOME][it's][][\xff][-C]",
		`cd results; $DEEPMOUNT exec pwd`:                                      "/results\n",
		`cd results; mkdir d; $DEEPMOUNT exec --cwd d pwd`:                     "/results/d\n",
		`seq 100000 | $DEEPMOUNT exec -- tail -1`:                              "100000\n",
		`echo 'echo $((6 * 7))' | $DEEPMOUNT exec`:                             "42\n",
		`$DEEPMOUNT exec -- head -c 5000000 /dev/zero | wc -c`:                 "5000000\n",
		`($DEEPMOUNT exec yes || true) | head -1`:                              "y\n",
	} {
		if got := w.Sh(script); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
	if log := w.Run("log", "--json").OK(t); !strings.Contains(log, "exit 42") {
		t.Errorf("the history lacks the commands:\n%s", log)
	}
	harness.Eventually(t, "yes has ended with its reader", func() bool { return w.processes() == 0 })
}

func TestStalledReaderDoesNotHoldUpUnmount(t *testing.T) {
	w := mount(t, "--exec", "sandbox")
	cmd := exec.Command(harness.Binary(), "-C", w.Dir, "exec", "yes")
	out, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	_, err = io.CopyN(io.Discard, out, 1<<20) // it streams, and is then left unread
	harness.Check(t, err)
	w.prints("sleep 0.3; echo meanwhile", "meanwhile\n")
	w.Unmount()
}

func TestInteractiveShell(t *testing.T) {
	eachMode(t, func(t *testing.T, mode string) {
		w := mount(t, "--exec", mode)
		cmd := exec.Command(harness.Binary(), "-C", w.Dir, "exec")
		cmd.Env = append(os.Environ(), "TERM=vt100")
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
		harness.Check(t, err)
		defer terminal.Close()
		defer func() { _ = cmd.Process.Kill() }()
		s := harness.NewScreen(terminal)
		const prompt = "deepmount:"
		for _, step := range [][2]string{
			{"", prompt},
			{"echo $TERM $(stty size) $(ls)\r", "vt100 30 100 results tmp"},
			{"sh -c 'echo step $((40 + 2)); exec sleep 600'\r", "step 42"}, {"\x1a", "Stopped"},
			{"kill -9 %1; sh -c 'echo step $((40 + 3)); exec sleep 600'\r", "step 43"}, {"\x03", prompt},
			{"echo status $?\r", "status 130"},
			{"until [ \"$(stty size)\" = '40 120' ]; do echo step $((40 + 4)); sleep 0.05; done; exit 9\r", "step 44"},
		} {
			_, err := terminal.WriteString(step[0])
			harness.Check(t, err)
			s.Await(t, step[1])
		}
		harness.Check(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 9 {
			t.Errorf("the shell ended with %v", cmd.ProcessState)
		}
	})
}
