// Package cli is the deepmount command, with one file per subcommand.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/process"
)

// command is one subcommand.
type command struct {
	name string
	// args is the synopsis after the name, such as "PATTERN [PATH]".
	args string
	// minArgs and maxArgs bound the arguments; a maxArgs below 0 is no bound.
	minArgs, maxArgs int
	// summary is one line. about and examples go in the command's own help.
	summary, about, examples string
	// setup declares the flags, and returns what to run once they are parsed.
	setup func(*pflag.FlagSet) runFunc
}

// runFunc does a command's work. An interrupt ends the process, unless the
// command asks for the signal.
type runFunc func(ctx context.Context, e *env, args []string) error

// env is a command's surroundings.
type env struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// argv is the command line after the program's name.
	argv []string
}

type group struct {
	title    string
	commands []command
}

// groups is the table of all commands.
func groups() []group {
	return []group{
		{"Workspaces", []command{runCommand(), mountCommand(), serveCommand(), unmountCommand(), statusCommand(), threadsCommand(), forkCommand(), mergeCommand()}},
		{"The agent's tools", slices.Concat(toolCommands(), execCommands())},
		{"Debugging a run", slices.Concat(historyCommands(), overlayCommands(), []command{uiCommand()})},
		{"Upkeep", slices.Concat(doctorCommands(), storeCommands(), []command{completionCommand(), manCommand()})},
	}
}

func allCommands() []command {
	var all []command
	for _, g := range groups() {
		all = append(all, g.commands...)
	}
	return all
}

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitStatus ends the process with that status, and says nothing more.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Run runs a command line, and returns the exit status.
func Run(argv []string, stdin io.Reader, stdout, stderr io.Writer) int {
	err := dispatch(context.Background(), &env{stdin, stdout, stderr, argv})
	for _, end := range reviewDaemons {
		err = cmp.Or(err, end())
	}
	if err == nil {
		return exitDone
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintln(stderr, "deepmount:", err)
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	return exitFailed
}

func dispatch(ctx context.Context, e *env) error {
	e.argv = commandFirst(e.argv)
	if len(e.argv) == 0 {
		printHelp(e.stderr)
		return exitStatus(exitUsage)
	}
	name, rest := e.argv[0], e.argv[1:]
	switch name {
	case "--version", "-V", "version":
		fmt.Fprintln(e.stdout, "deepmount", process.Version)
		return nil
	case "--help", "-h", "help":
		if len(rest) == 0 || strings.HasPrefix(rest[0], "-") {
			printHelp(e.stdout)
			return nil
		}
		name, rest = rest[0], []string{"--help"}
	case "umount":
		name = "unmount"
	case daemonName:
		return runDaemon(ctx)
	case sweepName:
		return clearMounts(strings.Join(rest, ""))
	}
	var names []string
	for _, c := range allCommands() {
		if c.name == name {
			return c.run(ctx, e, rest)
		}
		names = append(names, c.name)
	}
	if _, err := spec.Clean(name); err != nil {
		return usagef("unknown command: %w", err)
	}
	return usagef("unknown command %q. %s", name, format.Hint(name, names))
}

// leadingFlags may come before the command, as -C does in git. Each takes a value.
var leadingFlags = []string{"-C", "--workspace", "--token-file", "--fork"}

// commandFirst moves those behind the command.
func commandFirst(argv []string) []string {
	at := 0
	for at+2 < len(argv) && slices.Contains(leadingFlags, argv[at]) {
		at += 2
	}
	if at == 0 {
		return argv
	}
	return slices.Concat(argv[at:at+1], argv[:at], argv[at+1:])
}

func newFlagSet(name string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	return flags
}

func (c command) flags() (*pflag.FlagSet, runFunc) {
	flags := newFlagSet(c.name)
	return flags, c.setup(flags)
}

// parse checks a command line, and returns what to run and its arguments.
func (c command) parse(argv []string) (runFunc, []string, error) {
	flags, run := c.flags()
	err := parseArgs(flags, argv)
	switch args := flags.Args(); {
	case errors.Is(err, pflag.ErrHelp):
		return c.help, nil, nil
	case err != nil:
		return nil, nil, usagef("%s.%s See `deepmount %s --help`.", spec.Redact(err.Error()), flagHint(flags, err), c.name)
	case len(args) < c.minArgs, c.maxArgs >= 0 && len(args) > c.maxArgs:
		return nil, nil, usagef("usage: deepmount %s\nSee `deepmount %s --help`.", c.synopsis(), c.name)
	default:
		return run, args, nil
	}
}

func (c command) help(_ context.Context, e *env, _ []string) error {
	c.printHelp(e.stdout)
	return nil
}

func (c command) run(ctx context.Context, e *env, argv []string) error {
	run, args, err := c.parse(argv)
	if err != nil {
		return err
	}
	return run(ctx, e, args)
}

func flagHint(flags *pflag.FlagSet, err error) string {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || len(unknown.GetSpecifiedName()) < 2 {
		return ""
	}
	var names []string
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	if nearest := format.Nearest(unknown.GetSpecifiedName(), names); nearest != "" {
		return " Did you mean --" + nearest + "?"
	}
	return ""
}
