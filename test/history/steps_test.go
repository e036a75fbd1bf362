package history

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestACommandIsOneStepWithAllItsProcesses(t *testing.T) {
	for _, mode := range []string{"shell", "sandbox"} {
		t.Run(mode, func(t *testing.T) {
			w := harness.Mount(t, "--exec", mode)
			w.Write("old", "old\n")
			script := `mkdir d; (echo a > d/a) & wait; sh -c 'sed -i s/old/new/ old'; echo out; exit 3`
			status, _ := request(t, w, "POST", "tools/execute", fmt.Sprintf(`{"command": %q}`, script), "Deepmount-Thread-Id", "t1", "Deepmount-Call-Id", "call_9")
			equal(t, status, http.StatusOK)
			w.Write("outside", "")

			step := lastStep(t, w, "--thread", "t1", "--tool", "execute", "--since", "10m")
			shown := w.Run("log", "--step", step).OK(t)
			contains(t, shown, "execute "+script, "exit 3", "thread t1", "call_9", "created  /d/\n", "created  /d/a\n", "modified /old\n", "Output:\n  out\n")
			lacks(t, shown, "/outside")
			contains(t, w.Run("diff", "--step", step).OK(t), "-old\n+new\n", "+++ b/d/a")
			w.Run("undo", step).OK(t)
			equal(t, w.Sh("ls; cat old"), "old\noutside\nresults\ntmp\nold\n")
		})
	}
}

func TestTheLogSaysWhoChangedAFile(t *testing.T) {
	w := harness.Mount(t, slices.Concat(harness.LocalRoutes, []string{"--deny", "write:/disk/locked"})...)
	w.Sh(not + "echo one > disk/f; sed -i s/one/two/ disk/f; echo three >> disk/f; mv disk/f disk/g; not touch disk/locked")
	w.Run("read", "/disk/g").OK(t)
	w.Run("edit", "/disk/g", "absent", "x").Fails(t, 1)
	harness.Check(t, os.WriteFile(w.Base+"/disk/g", []byte("behind"), 0o644))
	harness.Eventually(t, "the external step", func() bool { return len(steps(t, w, "--kind", "external")) > 0 })

	var who []string
	for _, s := range steps(t, w, "/disk/g") {
		if name := s.Kind + ":" + s.Tool; s.Process != nil {
			who = append(who, s.Process.Name)
			equal(t, s.Process.UID, uint32(os.Getuid()))
		} else {
			who = append(who, name)
		}
	}
	equal(t, strings.Join(slices.Compact(who), " "), "bash sed bash mv tool:read_file tool:edit_file external:")
	contains(t, w.Run("log").OK(t), "process touch", "denied write /disk/locked", "moved    /disk/f -> /disk/g", "error: ", "behind the mount")
	w.Run("undo").Fails(t, 1, "cannot undo", "/disk/g", "behind the mount")
	w.Run("log", "--kind", "tools").Fails(t, 2, "one of tool, process")
}

func TestTerminalEscapesNeverComeOut(t *testing.T) {
	w := harness.Mount(t, "--exec", "shell")
	evil := "\x1b]0;title\a\u009b2J\r"
	request(t, w, "POST", "tools/execute", `{"command": "printf '\\033[2J\\302\\233' | tee 'x\u001b]0;title\u0007\u009b2J\r'"}`, "Deepmount-Thread-Id", "%1B%5B2J")
	step := lastStep(t, w)
	w.Write("x"+evil, evil)
	w.Write("bad\xff\x9b", "x")
	refusal := w.Run("undo", step)
	refusal.Fails(t, 1, `"/x\033]0;title\007\302\2332J\r"`)
	shown := refusal.Stderr
	for _, args := range [][]string{{"log"}, {"log", "--json"}, {"log", "--step", step}, {"log", "--step", step, "--json"}, {"restore", "-n", step + "^"}} {
		shown += w.Run(args...).OK(t)
	}
	lacks(t, shown, "\x1b", "\a", "\x9b", "\r")
	contains(t, shown, `"/bad\377\233"`)
	lacks(t, w.Run("diff", "--color", "always").OK(t), "\x1b]", "\a", "\x9b", "\r")
	equal(t, len(steps(t, w, "/bad\xff\x9b")), 1)
}

func TestFollowShowsStepsAsTheyHappenAndEndsWithTheWorkspace(t *testing.T) {
	w := harness.Mount(t)
	w.Run("write", "/before", "x").OK(t)
	follow := exec.CommandContext(t.Context(), harness.Binary(), "log", "--follow", "-C", w.Dir)
	out, err := follow.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, follow.Start())
	defer time.AfterFunc(harness.Patience, func() { _ = follow.Process.Kill() }).Stop()
	lines := bufio.NewScanner(out)
	await := func(text string) {
		for !strings.Contains(lines.Text(), text) {
			if !lines.Scan() {
				t.Fatalf("the log ended before %q", text)
			}
		}
	}
	await("created  /before")
	w.Sh("touch after")
	await("created  /after")
	w.Unmount()
	harness.Check(t, follow.Wait())
}

func TestTheAPIServesThePastAndRefusesBadInput(t *testing.T) {
	w := harness.Mount(t)
	w.Run("write", "/results/f", "first").OK(t)
	w.Run("write", "/results/f", "second").OK(t)
	for _, c := range []struct {
		method, path, body string
		status             int
		answer             string
	}{
		{"GET", "content?path=/results/f&at=1", "", 200, "first"},
		{"GET", "content?path=/results/f", "", 200, "second"},
		{"GET", "tree?path=/&at=1%5E", "", 200, `"name":"results","type":"dir"`},
		{"GET", "tree?path=/results", "", 200, `"size":6,"route":"/results/"`},
		{"GET", "versions?path=/results/f&limit=1", "", 200, `"change":{"op":"modified","path":"/results/f","type":"file"}}],"more":true`},
		{"GET", "steps?after=1", "", 200, `{"steps":[{"id":2,`},
		{"GET", "steps?after=2", "", 200, `{"steps":[],"more":false}`},
		{"POST", "undo", `{"dry_run": true}`, 200, `"undoes":2,"dry_run":true`},
		{"POST", "checkpoints", `{"name": "c"}`, 200, `"name":"c"`},
		{"POST", "checkpoints", `{"name": "c"}`, 409, "exists"},
		{"DELETE", "checkpoints/c", "", 200, "{}"},
		{"DELETE", "checkpoints/c", "", 404, "no checkpoint"},
		{"GET", "content?path=/results/f&at=1%5E", "", 404, "there is no /results/f"},
		{"GET", "content?path=/results", "", 400, "not a file"},
		{"GET", "content?path=/a/../b", "", 400, ".."},
		{"GET", "content", "", 400, "path"},
		{"GET", "steps?limt=1", "", 400, "limit"},
		{"GET", "steps?before=-1", "", 400, "whole number"},
		{"GET", "steps?since=today", "", 400, "give a time"},
		{"GET", "steps/x", "", 400, "whole number"},
		{"GET", "steps/99", "", 404, "no step 99"},
		{"GET", "follow?path=%00", "", 400, "NUL"},
		{"GET", "diff?from=nope", "", 404, "no checkpoint"},
		{"POST", "restore", `{}`, 400, "to"},
		{"POST", "restore", `{"to": "1", "forced": true}`, 400, "forced"},
		{"POST", "undo", `{"step": "x"}`, 400, "step"},
	} {
		if status, answer := request(t, w, c.method, "history/"+c.path, c.body); status != c.status || !strings.Contains(answer, c.answer) {
			t.Errorf("%s %s gave %d %s, want %d with %s", c.method, c.path, status, answer, c.status, c.answer)
		}
	}
	equal(t, w.Read("results/f"), "second")
	w.Run("undo", "last").Fails(t, 2, "not a step")
	w.Run("diff", "nope").Fails(t, 1, "neither a checkpoint nor a path")
	w.Run("log", "--since", "soon").Fails(t, 2, "10m")
	w.Run("checkpoint", "a/b").Fails(t, 1, "cannot name a checkpoint")
}

func TestSettings(t *testing.T) {
	w := harness.New(t)
	for words, args := range map[string][]string{
		"at least 1MiB": {"--history-max-size", "10K"}, "not a size": {"--history-max-memory", "lots"},
		"not a length of time": {"--history-max-age", "old"}, "matches everything": {"--history-exclude", "**"},
	} {
		w.Args = args
		result := w.TryStart()
		equal(t, result.Status != 0, true)
		contains(t, result.Stderr, words)
	}
	harness.Check(t, os.WriteFile(w.Base+"/c.toml", []byte("[history]\nmax-size = \"8MiB\"\nmax-age = \"7d\"\nexclude = [\"*.log\"]\n"), 0o644))
	w.Args = []string{"-c", "c.toml", "--history-exclude", "node_modules"}
	w.Start()
	w.Run("checkpoint", "c").OK(t)
	w.Sh("mkdir -p results/node_modules/x; touch results/node_modules/x/y results/a.log results/kept")
	shown := w.Run("log").OK(t)
	contains(t, shown, "/results/kept")
	lacks(t, shown, "node_modules", "a.log")
	w.Run("restore", "c").OK(t)
	equal(t, w.Sh("ls results"), "a.log\nnode_modules\n")

	w.Args = []string{"--no-history"}
	w.Remount()
	w.Run("log").Fails(t, 1, "history is off")
	w.Sh(not + "not [ -e .deepmount ]")

	w.Args = nil
	for range 2 {
		w.Remount()
		equal(t, strings.Count(w.Run("log").OK(t), "gap: the workspace ran with the history off"), 1)
	}
}

func TestWriteIsLoggedAsTheToolThatItUsed(t *testing.T) {
	w := harness.Mount(t)
	w.Sh(fmt.Sprintf(`%s write /text é; printf '\377' | %[1]s write /bytes; seq 300000 | %[1]s write /long`, harness.Binary()))
	w.Sh(`[ "$(cat text)" = é ]; printf '\377' | cmp - bytes; seq 300000 | cmp - long`)
	contains(t, w.Run("log").OK(t), "write_file /text", "upload /bytes", "upload /long")
}
