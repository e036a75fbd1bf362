package remote_test

import (
	"testing"

	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestToolsAndShellShareTheRoute(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		w := prepare(t, s, "?cache=1h", "--exec", "/box/")
		w.Start()
		tool(t, w, "write_file", map[string]any{"file_path": "/box/run.sh", "content": "echo needle >out; cat /box/in; exit 3"})
		w.Sh("printf 'from an editor' >box/in; echo old >box/out; cat box/out; ls box")

		holds(t, tool(t, w, "execute", map[string]any{"command": "sh /box/run.sh"}), "from an editor", `"exit_code":3`)
		equal(t, "the mount, right after", w.Read("box/out"), "needle\n")
		holds(t, tool(t, w, "grep", map[string]any{"pattern": "needle", "path": "/box"}), "/box/out", "/box/run.sh")
		holds(t, tool(t, w, "glob", map[string]any{"pattern": "**/*.sh", "path": "/"}), "/box/run.sh")
		holds(t, tool(t, w, "execute", map[string]any{"command": "echo so far; sleep 600", "timeout": 3}), "so far", `"exit_code":124`)
		holds(t, tool(t, w, "execute", map[string]any{"command": "seq 100000"}), `"truncated":true`)

		result := w.Run("exec", "--", "sh", "-c", `printf '\0\377\r\n'; exit 5`)
		equal(t, "deepmount exec", result.Stdout, "\x00\xff\r\n")
		equal(t, "its status", result.Status, 5)
	})
}

func TestAnIdlePipeIsNoInput(t *testing.T) {
	t.Parallel()
	w := prepare(t, standin.Start(t, "e2b", standin.Options{}), "", "--exec", "/box/")
	w.Start()
	equal(t, "an empty pipe", w.Sh(`true | "$DEEPMOUNT" exec -- 'cat; echo ran'`), "ran\n")
	holds(t, w.Sh(`mkfifo ../idle; "$DEEPMOUNT" exec -- 'cat; echo ran' <>../idle 2>&1`), "runs without", "ran\n")
	harness.Sh(t, w.Dir, `"$DEEPMOUNT" exec -- cat <<<data`).Fails(t, 1, "put it in a file")
}

func TestMistakenCopies(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "e2b", standin.Options{})
	prepare(t, s, "", "--exec", "/box/", "--exec-copy", "/box/src").TryStart().Fails(t, 1, "in the sandbox already")
	prepare(t, s, "", "--exec", "/").TryStart().Fails(t, 1, "not a remote sandbox")
	equal(t, "sandboxes left", len(s.Boxes()), 0)

	w := prepare(t, s, "", "--exec", "/box/", "--exec-copy", "/misspelt/")
	w.Start()
	holds(t, w.Run("status").OK(t), "/misspelt/")
}

func TestSkillRunsRemotelyUnderThePolicy(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "daytona", standin.Options{Unprivileged: true, Sudo: true})
	w := prepare(t, s, "", "-r", "/memories/=disk:memories", "--exec", "/box/", "--exec-copy", "/memories/", "--deny", "read:/memories/*.key")
	harness.Sh(t, w.Base, "mkdir memories; echo secret >memories/api.key").OK(t)
	w.Start()
	w.Write("memories/skill/run.sh", "echo skilled")
	holds(t, tool(t, w, "execute", map[string]any{"command": "sh /memories/skill/run.sh"}), "skilled")
	equal(t, "what was copied", s.Boxes()[0].Shell("find /memories -type f"), "/memories/skill/run.sh\n")
}
