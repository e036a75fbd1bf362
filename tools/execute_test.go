package tools_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/tools"
)

// scripted is an executor with a set outcome.
type scripted struct {
	stdout, stderr string
	code           int
	err            error
	got            backends.Command
	hang           chan struct{} // if set, it is closed, and the command runs until it is cancelled
}

func (s *scripted) Execute(ctx context.Context, c backends.Command) (int, error) {
	s.got = c
	c.Started(42)
	must(io.WriteString(c.Stdout, s.stdout))
	must(io.WriteString(c.Stderr, s.stderr))
	if s.hang != nil {
		close(s.hang)
		<-ctx.Done()
		return 0, ctx.Err()
	}
	return s.code, s.err
}

func TestExecuteFormat(t *testing.T) {
	const cut = "\n\n... Output truncated at 40 bytes. Its end follows.\n\n"
	for want, run := range map[tools.ExecuteResult]*scripted{
		{Output: "hi\n"}:        {stdout: "hi\n"},
		{Output: "<no output>"}: {},
		{Output: "<no output>\n\nExit code: 3", ExitCode: 3}:                 {code: 3},
		{Output: "o\n\n[stderr] a\n[stderr] b\n\nExit code: 1", ExitCode: 1}: {stdout: "o\n", stderr: "a\nb\n", code: 1},
		{Output: "a\uFFFDb"}:              {stdout: "a\xffb"},
		{Output: strings.Repeat("x", 40)}: {stdout: strings.Repeat("x", 40)},
		{Output: "x" + strings.Repeat("é", 6) + cut + strings.Repeat("é", 7) + "\n[stderr] e", Truncated: true}: {stdout: "x" + strings.Repeat("é", 99), stderr: "e"},
		{Output: "[stderr] " + strings.Repeat("é", 5) + cut + strings.Repeat("é", 10), Truncated: true}:         {stderr: strings.Repeat("é", 19)},
		{Output: "so far\n\nError: Command timed out after 120 seconds. For a long-running command, set a larger timeout.\n\nExit code: 124", ExitCode: 124}: {
			stdout: "so far\n", err: context.DeadlineExceeded,
		},
	} {
		box := tools.New(newMemory(), tools.Options{Executor: run, MaxOutputBytes: 40})
		equal(t, must(box.Execute(ctx, tools.ExecuteArgs{Command: "x"})), want)
	}
}

func TestExecuteArguments(t *testing.T) {
	run := &scripted{}
	f := setup(t, config{Options: tools.Options{Executor: run}})
	f.files("/d/a", "")
	for want, timeout := range map[time.Duration]*float64{120 * time.Second: nil, 0: new(0.0), 1500 * time.Millisecond: new(1.5)} {
		must(f.Execute(ctx, tools.ExecuteArgs{Command: "x", Cwd: mountpoint + "/d", Timeout: timeout}))
		equal(t, []any{run.got.Dir, run.got.Timeout, run.got.Stdin}, []any{"/d", want, nil})
	}
	fails(t, errorOf(f.Execute(ctx, tools.ExecuteArgs{Command: " "})), tools.CodeInvalidArgument, "non-empty")
	fails(t, errorOf(f.Execute(ctx, tools.ExecuteArgs{Command: "x", Timeout: new(-1.0)})), tools.CodeInvalidArgument, "timeout")
	fails(t, errorOf(f.Execute(ctx, tools.ExecuteArgs{Command: "x", Cwd: "/d/a"})), tools.CodeNotDirectory, "/d/a")
	run.err = errors.New("no bubblewrap")
	equal(t, func() tools.ExecuteResult { r, _ := f.Execute(ctx, tools.ExecuteArgs{Command: "x"}); return r }(),
		tools.ExecuteResult{Output: "Error: the command could not be run: no bubblewrap", ExitCode: 1})
	fails(t, errorOf(setup(t, config{}).Execute(ctx, tools.ExecuteArgs{Command: "x"})), tools.CodeUnsupported, "--exec sandbox")
}

func TestCloseEndsCalls(t *testing.T) {
	run := &scripted{hang: make(chan struct{})}
	f := setup(t, config{Options: tools.Options{Executor: run}})
	go func() { <-run.hang; f.Close() }()
	fails(t, errorOf(f.Execute(ctx, tools.ExecuteArgs{Command: "x"})), tools.CodeCancelled, "cancelled")
	fails(t, f.write("/a", ""), tools.CodeCancelled, "closed")
}

// diary is an observer that marks the contexts it gives out, and a backend that
// notes the mark.
type diary struct {
	backends.Backend
	lines []string
}

type markKey struct{}

func (d *diary) add(values ...any) {
	d.lines = append(d.lines, strings.TrimSpace(fmt.Sprintln(values...)))
}

func (d *diary) Begin(ctx context.Context, c tools.Call) (context.Context, tools.Step) {
	d.add(c.Tool, c.Paths, c.ReadOnly, c.Origin)
	return context.WithValue(ctx, markKey{}, c.Tool), d
}

func (d *diary) Started(pid int)           { d.add("pid", pid) }
func (d *diary) End(result any, err error) { d.add(result, err != nil) }

func (d *diary) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	d.add("created by", ctx.Value(markKey{}))
	return d.Backend.Create(ctx, dir, name, n)
}

func TestObserver(t *testing.T) {
	d := &diary{Backend: newMemory()}
	box := tools.New(d, tools.Options{Observer: d, Executor: &scripted{stdout: "out"}})
	must(box.Append(tools.WithOrigin(ctx, tools.Origin{ThreadID: "t", CallID: "c"}), tools.AppendArgs{FilePath: "a"}))
	fails(t, errorOf(box.Ls(ctx, tools.LsArgs{Path: ".."})), tools.CodeInvalidPath, "")
	var streamed strings.Builder
	must(box.Run(ctx, backends.Command{Script: "x", Stdout: &streamed}))
	equal(t, streamed.String(), "out")
	equal(t, d.lines, []string{
		"append [/a] false {t c}", "created by append", "{a} false",
		"ls [] true { }", "{[]} true",
		"execute [] false { }", "pid 42", "{out 0 false <nil>} false",
	})
}
