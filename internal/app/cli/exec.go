package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/tools"
)

func execCommand() command {
	return command{
		name: "exec", args: "[--] [COMMAND...]", maxArgs: -1,
		summary: "Run a command, or a shell, with the agent's own view",
		about: `One argument is a shell command; several are a program and its arguments. The exit
status is the command's, or 124 after a timeout. The workspace needs --exec.`,
		examples: "deepmount exec -- python3 /results/run.py\ndeepmount exec 'ls /results | wc -l'\ndeepmount exec",
		setup: func(flags *pflag.FlagSet) runFunc {
			flags.SetInterspersed(false)
			var timeout mount.Duration
			textFlag(flags, &timeout, "timeout", "end the command after `DURATION`, or 0 for never (default 2m, and never at a terminal)")
			cwd := flags.String("cwd", "", "start in `DIR` of the workspace (default: where you are in the mount, else the top)")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if len(args) == 1 && strings.TrimSpace(args[0]) == "" || len(args) == 0 && *asJSON {
					return usagef("the command is empty: give one after --")
				}
				c, err := find()
				if err != nil {
					return err
				}
				if err := needsAgent(ctx, c); err != nil {
					return err
				}
				if here, inMount := workspacePath(c, "."); *cwd == "" && inMount && here != "/" {
					*cwd = "."
				}
				call := tools.ExecuteArgs{Command: shellCommand(args), Cwd: toolPath(c, *cwd)}
				if flags.Changed("timeout") {
					call.Timeout = new(timeout.Seconds())
				}
				if *asJSON {
					return executeAsTool(ctx, e, c, call)
				}
				return executeStreaming(ctx, e, c, call)
			}
		},
	}
}

func shellCommand(args []string) string {
	if len(args) == 1 {
		return args[0]
	}
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = format.ShellWord(arg)
	}
	return strings.Join(words, " ")
}

func executeAsTool(ctx context.Context, e *env, c *api.Client, call tools.ExecuteArgs) error {
	var result tools.ExecuteResult
	err := c.CallTool(ctx, "execute", call, &result)
	if _, answered := errors.AsType[*tools.Error](err); err != nil && !answered {
		return err
	}
	if err != nil {
		result.ExitCode = cmp.Or(result.ExitCode, exitFailed) // a refused call has none
	}
	if _, err := e.stdout.Write(api.EncodeResult(result, err)); err != nil {
		return err
	}
	return exitStatus(result.ExitCode)
}

func executeStreaming(ctx context.Context, e *env, c *api.Client, call tools.ExecuteArgs) error {
	start := api.ExecRequest{Command: format.EscapePath(call.Command), Cwd: call.Cwd, Timeout: call.Timeout}
	streams := api.Streams{Stdin: e.stdin, Stdout: e.stdout, Stderr: e.stderr}
	restore := func() {}
	tty, typed := asTerminal(e.stdin)
	_, shownOut := asTerminal(e.stdout)
	_, shownErr := asTerminal(e.stderr)
	if typed && (call.Command == "" || shownOut && shownErr) {
		// The terminal has to be restored, however this process is ended.
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		var err error
		restore, err = attachTerminal(ctx, tty, &start, &streams)
		if err != nil {
			return err
		}
	} else {
		// In a pipeline, what is typed belongs to the pager.
		start.Stdin = !typed && (call.Command == "" || !isNull(e.stdin))
	}
	code, err := c.Exec(ctx, start, streams)
	restore()
	if err != nil {
		fmt.Fprintln(e.stderr, "deepmount:", err)
	}
	return exitStatus(code)
}

func asTerminal(stream any) (fd int, ok bool) {
	f, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(f.Fd()), term.IsTerminal(int(f.Fd()))
}

func isNull(stream any) bool {
	f, ok := stream.(*os.File)
	if !ok {
		return stream == nil
	}
	info, err := f.Stat()
	null, nullErr := os.Stat(os.DevNull)
	return err != nil || nullErr == nil && os.SameFile(info, null)
}

// attachTerminal hands every key, and each change of size, to the command's terminal.
func attachTerminal(ctx context.Context, fd int, start *api.ExecRequest, streams *api.Streams) (restore func(), err error) {
	size := func() api.TerminalSize {
		columns, rows, _ := term.GetSize(fd) // programs take zero for unknown
		return api.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
	}
	changed, resizes := make(chan os.Signal, 1), make(chan api.TerminalSize)
	signal.Notify(changed, syscall.SIGWINCH)
	go func() {
		for range changed {
			select {
			case resizes <- size():
			case <-ctx.Done():
				return
			}
		}
	}()
	start.Terminal, streams.Resizes = new(size()), resizes
	if name := os.Getenv("TERM"); name != "" {
		start.Env = []string{"TERM=" + name}
	}
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("cannot take over the terminal: %w", err)
	}
	return func() { _ = term.Restore(fd, before) }, nil
}
