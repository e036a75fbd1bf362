package tools

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestExecuteByAPIAndMCP(t *testing.T) {
	w := harness.Mount(t, "--exec", "shell")
	a := connect(t, w)
	a.write("/results/run.sh", "pwd; echo made >out; echo oops >&2; exit 3")
	result := call[tools.ExecuteResult](a, "execute", tools.ExecuteArgs{Command: "sh run.sh", Cwd: "/results"})
	equal(t, result, tools.ExecuteResult{Output: w.Path("results") + "\n\n[stderr] oops\n\nExit code: 3", ExitCode: 3, Changed: result.Changed})
	pwd, _, _ := strings.Cut(result.Output, "\n")
	equal(t, a.read(pwd+"/out").FileData.Content, "made\n")
	equal(t, call[tools.ExecuteResult](a, "execute", tools.ExecuteArgs{Command: "sleep 600", Timeout: new(0.1)}).ExitCode, 124)
	equal(t, call[tools.ExecuteResult](a, "execute", tools.ExecuteArgs{Command: "yes é | head -c 9000000", MaxOutputBytes: 4}),
		tools.ExecuteResult{Output: "é\n\n... Output truncated at 4 bytes. Its end follows.\n\n\n", Truncated: true})

	session := connectMCP(t, w)
	equal(t, strings.Contains(hints(t, session), " execute! "), true)
	callMCP(t, session, "execute", object{"command": "cat results/out"}, "made\n")
}

func TestExecuteSaysHowToTurnItOn(t *testing.T) {
	fails(t, connect(t, harness.Mount(t)).try("execute", tools.ExecuteArgs{Command: "true"}), tools.CodeUnsupported, "--exec")
}

func TestRulesBindTheToolsOnEachRoute(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	for _, name := range []string{"disk", "bolt"} {
		w.Write(name+"/d/secrets/.env", "canary")
		w.Write(name+"/d/open", "canary")
	}
	w.Args = append(slices.Clone(w.Args), "--deny", "read,write:/*/d/secrets/**")
	w.Remount()
	equal(t, w.Run("grep", "canary").OK(t), "/bolt/d/open:1:canary\n/disk/d/open:1:canary\n")
	for _, name := range harness.LocalNames {
		w.Run("write", name+"/d/secrets/new", "x").Fails(t, 1, "permission denied", "/*/d/secrets/**")
	}
	w.Run("delete", "/bolt/d").Fails(t, 1, "nothing was deleted")
	w.Run("move", "/bolt/d", "/memory/d").Fails(t, 1, "permission denied")
	equal(t, w.Run("glob", "**", "--hidden").OK(t), "/bolt/d/open\n/disk/d/open\n")
}

func TestExecuteListsWhatItChanged(t *testing.T) {
	w := harness.Mount(t, "--exec", "sandbox", "--deny", "read:/results/hidden")
	run := func(command string) *tools.ChangedFiles {
		return call[tools.ExecuteResult](connect(t, w), "execute", tools.ExecuteArgs{Command: command, Cwd: "/results"}).Changed
	}
	w.Sh("cd results; echo 1 >a; echo 1 >b; echo 1 >c")
	equal(t, run("cat a"), nil)
	equal(t, fmt.Sprint(run("echo 2 >>a; rm b; mv c d; echo 1 >e; echo 1 >gone; rm gone; echo 1 >hidden").Files),
		"[{/results/a modified } {/results/b removed } {/results/c moved /results/d} {/results/e created }]")
	many := run("touch f{1..150}")
	equal(t, [2]int{len(many.Files), many.Total}, [2]int{100, 150})
	callMCP(t, connectMCP(t, w), "execute", object{"command": "rm /results/e"}, "[removed /results/e]")
}
