package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/tools"
)

func toolCommands() []command {
	return []command{
		lsCommand(), readCommand(), writeCommand(), editCommand(), globCommand(), grepCommand(), deleteCommand(),
		moveCommand(), copyCommand(), appendCommand(), downloadCommand(), mcpCommand(),
	}
}

// toolRun is one run of a command that calls a tool.
type toolRun struct {
	*env
	client *api.Client
	args   []string
	asJSON bool
}

// withTools declares the flags that such commands share, and finds the workspace.
func withTools(flags *pflag.FlagSet, run func(context.Context, toolRun) error) runFunc {
	find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
	return func(ctx context.Context, e *env, args []string) error {
		c, err := find()
		if err != nil {
			return err
		}
		return run(ctx, toolRun{e, c, args, *asJSON})
	}
}

// path returns argument i as the tools take it. The default is the current
// directory if that is in the mount, and otherwise the top.
func (r toolRun) path(i int) string {
	p := "."
	if i < len(r.args) {
		p = r.args[i]
	}
	return toolPath(r.client, p)
}

// absolutePath is path for a transfer, which takes no relative one.
func (r toolRun) absolutePath(i int) string {
	if p := r.path(i); p == "" || filepath.IsAbs(p) {
		return p
	}
	return "/" + r.path(i)
}

// needText refuses arguments that JSON would alter.
func needText(args ...string) error {
	for _, arg := range args {
		if !utf8.ValidString(arg) {
			return usagef("%q is not valid UTF-8, as the text for this command has to be", arg)
		}
	}
	return nil
}

// content returns the argument after the path, or else standard input.
func (r toolRun) content() io.Reader {
	if len(r.args) > 1 {
		return strings.NewReader(r.args[1])
	}
	if r.onTerminal(r.stdin) {
		fmt.Fprintln(r.stderr, "deepmount: reading the content from the terminal; end it with Ctrl-D")
	}
	return r.stdin
}

// callTool calls a tool and prints its answer: as JSON, or by show, which may
// be nil. show is given partial results too.
func callTool[R any](ctx context.Context, r toolRun, name string, args any, show func(R) error) error {
	var result R
	err := r.client.CallTool(ctx, name, args, &result)
	if !r.asJSON && show != nil {
		err = errors.Join(err, show(result))
	}
	return r.finish(result, err)
}

// finish prints the JSON, if that was asked for and the workspace has answered.
func (r toolRun) finish(result any, err error) error {
	failure, failed := errors.AsType[*tools.Error](err)
	if r.asJSON && (err == nil || failed) {
		if _, err := r.stdout.Write(api.EncodeResult(result, err)); err != nil {
			return err
		}
	}
	if failed {
		return errors.New(patch.Printable(failure.Message))
	}
	return err
}

// print writes what came from the workspace, disarmed if it goes to a terminal.
func (r toolRun) print(text string) error {
	if r.onTerminal(r.stdout) {
		text = patch.Printable(text)
	}
	_, err := io.WriteString(r.stdout, text)
	return err
}

// note says something beside the output, if there is anything to say.
func (r toolRun) note(text string) {
	if text != "" {
		fmt.Fprintln(r.stderr, "deepmount:", text)
	}
}

func (toolRun) onTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func addVersionFlag(flags *pflag.FlagSet) *string {
	return flags.String("if-version", "", "fail unless the file is still at `VERSION`, which read --json prints")
}

func addMaxCountFlag(flags *pflag.FlagSet) *int {
	return flags.IntP("max-count", "m", 100_000, "stop after `N` matches")
}

func addEncodingFlag(flags *pflag.FlagSet) *string {
	return flags.String("encoding", "", "the file is in the encoding `NAME`, such as latin-1, gbk or shift_jis (default: its route's, or utf-8)")
}
