package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
)

const (
	exitTimeout = 124
	maxOutput   = 64 << 20
	maxChanged  = 100
	maxSettle   = 10 * time.Second
	maxTimeout  = 365 * 24 * time.Hour
)

// ExecuteArgs are the arguments of execute.
type ExecuteArgs struct {
	Command        string   `json:"command" jsonschema:"The shell command, for bash where there is one. Its standard input is closed."`
	Timeout        *float64 `json:"timeout,omitzero" jsonschema:"Seconds until the command and its children are ended; 120 unless configured otherwise, and 0 for no limit."`
	Cwd            string   `json:"cwd,omitzero" jsonschema:"The directory to start in; by default the top of the workspace."`
	MaxOutputBytes int      `json:"max_output_bytes,omitzero" jsonschema:"The most output to return; 100,000 unless configured otherwise, and at most 64 MiB."`
}

// ExecuteResult is the result of execute.
type ExecuteResult struct {
	Output    string        `json:"output" jsonschema:"Standard output, then each line of standard error after [stderr], then the exit code if it is not 0."`
	ExitCode  int           `json:"exit_code" jsonschema:"124 after a timeout, and 1 if the command could not be run."`
	Truncated bool          `json:"truncated" jsonschema:"The middle of the output was left out, to fit the limit."`
	Changed   *ChangedFiles `json:"changed,omitzero" jsonschema:"What the command changed in the workspace. Unset if nothing, or if no history is kept."`
}

// ChangedFiles lists what a command changed.
type ChangedFiles struct {
	Files []ChangedFile `json:"files" jsonschema:"The first 100."`
	Total int           `json:"total"`
}

// ChangedFile is one path that a command changed.
type ChangedFile struct {
	Path   string `json:"path"`
	Change string `json:"change" jsonschema:"created, modified, removed, moved or exchanged."`
	To     string `json:"to,omitzero" jsonschema:"The new path of what was moved."`
}

// changeLister is a [Step] that knows what its call has changed so far.
type changeLister interface {
	Changed(limit int) (files []ChangedFile, total int)
}

func (t *Toolbox) changedBy(step Step) *ChangedFiles {
	lister, ok := step.(changeLister)
	if !ok {
		return nil
	}
	files, total := lister.Changed(maxChanged)
	if total == 0 {
		return nil
	}
	for i := range files {
		files[i].Path, files[i].To = t.show(files[i].Path), t.show(files[i].To)
	}
	return &ChangedFiles{files, total}
}

// CanExecute reports whether the workspace grants execute.
func (t *Toolbox) CanExecute() bool { return t.opts.Executor != nil }

// ExecuteTimeout returns the time limit of a command that names none.
func (t *Toolbox) ExecuteTimeout() time.Duration { return t.opts.ExecuteTimeout }

// Execute runs a shell command and returns its output in Deep Agents' format.
// A command that fails or times out is a result, not an error.
func (t *Toolbox) Execute(ctx context.Context, args ExecuteArgs) (ExecuteResult, error) {
	result, err := invoke(ctx, t, execution(args), func(ctx context.Context, paths []string, step Step) (ExecuteResult, error) {
		c := backends.Command{Script: args.Command, Timeout: t.opts.ExecuteTimeout}
		switch {
		case strings.TrimSpace(args.Command) == "":
			return ExecuteResult{}, fail(CodeInvalidArgument, "command must be a non-empty string")
		case args.MaxOutputBytes < 0 || args.MaxOutputBytes > maxOutput:
			return ExecuteResult{}, fail(CodeInvalidArgument, "max_output_bytes is %d: use 1 to %d", args.MaxOutputBytes, maxOutput)
		case args.Timeout != nil && *args.Timeout < 0:
			return ExecuteResult{}, fail(CodeInvalidArgument, "timeout is %v: give a number of seconds, or 0 for no limit", *args.Timeout)
		case args.Timeout != nil:
			c.Timeout = time.Duration(math.Ceil(min(*args.Timeout, maxTimeout.Seconds()) * float64(time.Second)))
		}
		result, err := t.execute(ctx, c, paths, cmp.Or(args.MaxOutputBytes, t.opts.MaxOutputBytes), step)
		if errors.Is(err, errTimedOut) {
			err = nil
		}
		return result, err
	})
	if err != nil {
		// Deep Agents' result has no field for an error.
		result.Output, result.ExitCode = strings.TrimSpace(result.Output+"\n\nError: "+err.Error()), 1
	}
	return result, err
}

// Run is [Toolbox.Execute] with the caller's own streams, and no default time
// limit. After a timeout it returns 124 and an error that matches
// [context.DeadlineExceeded]. The observer sees the start of the output, unless
// that goes to an [*os.File], which the command is given as it is. Cancelling the
// call ends a blocked write to any other Stdout with a SetWriteDeadline method.
func (t *Toolbox) Run(ctx context.Context, c backends.Command) (int, error) {
	args := ExecuteArgs{Command: c.Script, Cwd: c.Dir, Timeout: new(c.Timeout.Seconds())}
	result, err := invoke(ctx, t, execution(args), func(ctx context.Context, paths []string, step Step) (ExecuteResult, error) {
		_, isFile := c.Stdout.(*os.File)
		if conn, ok := c.Stdout.(writeDeadliner); ok && !isFile {
			defer interrupt(ctx, conn.SetWriteDeadline)()
		}
		return t.execute(ctx, c, paths, t.opts.MaxOutputBytes, step)
	})
	return result.ExitCode, err
}

func execution(args ExecuteArgs) invocation {
	in := invocation{tool: "execute", args: args}
	if args.Cwd != "" {
		in.paths = []string{args.Cwd}
	}
	return in
}

var errTimedOut = &Error{Code: CodeCancelled, Message: "the command timed out", cause: context.DeadlineExceeded}

func (t *Toolbox) execute(ctx context.Context, c backends.Command, cwd []string, limit int, step Step) (_ ExecuteResult, err error) {
	switch {
	case !t.CanExecute():
		return ExecuteResult{}, fail(CodeUnsupported, "execute is turned off in this workspace: mount it with --exec sandbox, or with --exec shell to run commands on the host with no isolation")
	case strings.Contains(c.Script, "\x00"):
		return ExecuteResult{}, fail(CodeInvalidArgument, `a command cannot hold a NUL character: have printf '\0' write one`)
	case len(cwd) > 0:
		c.Dir, err = t.workingDir(ctx, cwd[0])
		if err != nil {
			return ExecuteResult{}, err
		}
	}
	stdout, stderr := &capture{limit: limit}, &capture{limit: limit}
	c.Stdout, c.Stderr = stdout.beside(c.Stdout), stderr.beside(c.Stderr)
	c.Shell = cmp.Or(c.Shell, t.opts.Shell)
	started := c.Started
	c.Started = func(pid int) {
		step.Started(pid)
		if started != nil {
			started(pid)
		}
	}
	code, err := t.opts.Executor.Execute(ctx, c)
	result := ExecuteResult{ExitCode: code}
	result.Output, result.Truncated = formatOutput(stdout, stderr, limit)
	if err := t.settle(ctx); err != nil {
		result.Output = addParagraph(result.Output, "Warning: the workspace's changes are not all safely stored yet: "+err.Error())
	}
	result.Changed = t.changedBy(step)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		result.ExitCode, err = exitTimeout, errTimedOut
		result.Output = addParagraph(result.Output, fmt.Sprintf("Error: Command timed out after %g seconds. For a long-running command, set a larger timeout.", c.Timeout.Seconds()))
	case ctx.Err() != nil && err != nil:
		return result, &Error{Code: CodeCancelled, Message: "the command was cancelled", cause: ctx.Err()}
	case err != nil:
		return result, &Error{Code: explain(err, "").Code, Message: "the command could not be run: " + err.Error(), cause: err}
	}
	result.Output = cmp.Or(result.Output, "<no output>")
	if result.ExitCode != 0 {
		result.Output = addParagraph(result.Output, fmt.Sprintf("Exit code: %d", result.ExitCode))
	}
	return result, err
}

// settle makes durable whatever a command wrote. That may be on any route, so it
// waits only so long for one that is slow, and perhaps no concern of the command's.
func (t *Toolbox) settle(ctx context.Context) error {
	done := make(chan error, 1)
	t.running.Go(func() { done <- t.b.Sync(context.WithoutCancel(ctx), backends.All) })
	select {
	case err := <-done:
		return err
	case <-time.After(maxSettle):
		return fmt.Errorf("a route is still busy after %v", maxSettle)
	}
}

// workingDir returns a directory's path without symlinks.
func (t *Toolbox) workingDir(ctx context.Context, path string) (string, error) {
	tr, err := t.trace(ctx, path, follow)
	if err != nil {
		return "", err
	}
	defer tr.release()
	if !tr.exists() {
		return "", syscall.ENOENT
	}
	if !tr.last().Mode.IsDir() {
		return "", syscall.ENOTDIR
	}
	return tr.last().Path, nil
}

func addParagraph(output, paragraph string) string {
	output = strings.TrimRight(output, " \t\r\n")
	if output == "" {
		return paragraph
	}
	return output + "\n\n" + paragraph
}
