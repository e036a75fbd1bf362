//go:build linux

package run

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestStreamsArgumentsAndExitStatus(t *testing.T) {
	asPerson(t, func(p *person) {
		p.prints(`seq 100000 | "$DEEPMOUNT" run tail -1`, "100000")
		p.prints(`"$DEEPMOUNT" run -- printf '[%s]' '$HOME' "it's" '' --fork`, "[$HOME][it's][][--fork]")
		p.run("echo out; echo err >&2; exit 42").Fails(t, 42, "out\n", "err\n")
		p.run("sh", "-c", "kill -9 $$").Fails(t, 137)
		p.run("no-such-agent").Fails(t, 127, "not on your PATH")
		p.run().Fails(t, 2, "usage")
		p.in(".").run("true").Fails(t, 1, "holds your home")
	})
}

// atTerminal starts a command on a terminal. typeIn sends it keys, and waits for a text to show.
func atTerminal(t *testing.T, cmd *exec.Cmd) (terminal *os.File, typeIn func(keys, want string)) {
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	harness.Check(t, err)
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), terminal.Close() })
	screen := harness.NewScreen(terminal)
	return terminal, func(keys, want string) {
		t.Helper()
		_, err := terminal.WriteString(keys)
		harness.Check(t, err)
		screen.Await(t, want)
	}
}

func TestTerminal(t *testing.T) {
	asPerson(t, func(p *person) {
		p.env = append(p.env, "TERM=vt100")
		cmd := p.command("bash", "-c", `before=$(stty -g)
			"$DEEPMOUNT" run -- bash --norc; echo "status $?"; [ "$(stty -g)" = "$before" ] && echo restored
			"$DEEPMOUNT" run -- wc -c | sed 's/^/piped /'`)
		terminal, typeIn := atTerminal(t, cmd)
		typeIn("", "bash-")
		typeIn("echo $TERM $(stty size)\r", "vt100 30 100")
		typeIn("sh -c 'echo step $((40 + 2)); exec sleep 600'\r", "step 42")
		typeIn("\x03", "bash-")
		harness.Check(t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
		typeIn("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.01; done; exit 9\r", "status 9")
		typeIn("", "restored")
		typeIn("", "piped 0")
		harness.Check(t, cmd.Wait())
	})
}

func TestCtrlZReturnsToTheShell(t *testing.T) {
	asPerson(t, func(p *person) {
		const agent = `#!/bin/bash
trap 'echo continued' CONT
echo ready $(ls /proc/$$/fd | grep -cx 8)
while read -r line; do echo "heard $line $(stty size)"; done
exit 9`
		harness.Check(t, os.WriteFile(p.home+"/.local/bin/aider", []byte(agent), 0o755))
		p.env = append(p.env, "TERM=vt100", "PS1=mine>", "HISTFILE=")
		cmd := p.command("bash", "--norc", "-i")
		terminal, typeIn := atTerminal(t, cmd)
		typeIn("", "mine>")
		typeIn("$DEEPMOUNT run --exec-allow-host 127.0.0.1:9 aider\r", "ready 0")
		for _, rows := range []uint16{40, 50} {
			typeIn("\x1a", "Stopped")
			typeIn("echo back $((40 + 2))\r", "back 42")
			harness.Check(t, pty.Setsize(terminal, &pty.Winsize{Rows: rows, Cols: 100}))
			typeIn("fg\r", "continued")
			typeIn("hello\r", fmt.Sprint("heard hello ", rows, " 100"))
		}
		typeIn("\x04", "nothing has changed")
		typeIn("", "mine>")
		typeIn("echo status $?\r", "status 9")
	})
}

func TestSignalsReachTheAgent(t *testing.T) {
	asPerson(t, func(p *person) {
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
			a := p.start()
			a.do(`trap 'echo last words >> a; exit 7' TERM INT HUP; printf '\0%03d' 0; while :; do sleep 0.05; done`)
			harness.Check(t, a.cmd.Process.Signal(signal))
			a.wait().Fails(t, 7, "Changed:")
		}
		p.sees("grep -c words a", "3")
	})
}

func (p *person) daemonPID() int {
	var status mount.Status
	harness.Check(p.t, json.Unmarshal([]byte(p.sh("dm status --json")), &status))
	return status.PID
}

func TestNothingOutlivesAKill(t *testing.T) {
	for _, victims := range []string{"run", "daemon", "both"} {
		t.Run(victims, func(t *testing.T) {
			asPerson(t, func(p *person) {
				p.sh("mkdir -p ~/.cache/pip")
				a := p.start()
				a.do("echo work > c; sync c; setsid sleep 600 >/dev/null & true")
				daemon := p.daemonPID()
				if mounted, _ := p.left(); len(mounted) != 2 {
					t.Fatalf("mounted are %q", mounted)
				}
				if victims == "both" { // so that it has no chance to clear up
					harness.Check(t, a.cmd.Process.Signal(syscall.SIGSTOP))
				}
				if victims != "run" {
					harness.Check(t, syscall.Kill(daemon, syscall.SIGKILL))
				}
				if victims == "daemon" {
					a.wait().Fails(t, 1, "the daemon died")
				} else {
					harness.Check(t, a.cmd.Process.Kill())
					a.wait()
				}
				p.awaitNothingLeft()
				p.try("dm diff").Fails(t, 0, "+work")
				p.sees("cat c", "work")
			})
		})
	}
}

func TestReviewsShareADaemonThatEndsWithTheLast(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees("seq 200000 > c", "")
		p.prints(`for i in 1 2 3 4; do dm diff | tail -1 & done; wait`, "+200000 +200000 +200000 +200000")
		// The first starts the daemon, and is killed while the second is held up by its reader.
		p.prints(`mkfifo ~/first ~/second
			"$DEEPMOUNT" -C . diff > ~/first & first=$!; exec 3< ~/first; read -r -u 3
			dm diff > ~/second & exec 4< ~/second; read -r -u 4
			kill -9 $first; tail -1 <&4; wait`, "+200000")
		p.awaitNothingLeft()
		p.sh(`"$DEEPMOUNT" -C . diff > ~/first & exec 3< ~/first; read -r -u 3; kill -9 $!`)
	})
}
