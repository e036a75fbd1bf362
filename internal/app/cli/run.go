package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	runName      = "run"
	exitNotFound = 127
)

func runCommand() command {
	return command{
		name: runName, args: "[--] COMMAND...", maxArgs: -1,
		summary: "Let a coding agent work on this project, with review and undo",
		about: `The command sees the project at its own path, your toolchains read-only, and
nothing else of yours. Its changes are staged: review them with diff, and take them
with apply. The next run continues them. Paths in flags such as --deny start at the
top of the project.`,
		examples: `deepmount run -- claude
deepmount run --in-place -- codex
deepmount run --direct -- npm install
deepmount run --fork try-b --deny read:/.env -- bash
deepmount run --fork try-b --delete`,
		setup: func(flags *pflag.FlagSet) runFunc {
			given := new(settings)
			given.addRunFlags(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if given.deleteRun != (len(args) == 0) {
					return usagef("usage: deepmount run [--] COMMAND..., or deepmount run --delete\nSee `deepmount run --help`.")
				}
				l, err := newLaunch(e, given.configFile)
				if err != nil {
					return err
				}
				l.Argv = hideSecrets(l.Argv)
				return runAgent(ctx, e, l)
			}
		},
	}
}

func runAgent(ctx context.Context, e *env, l launch) error {
	s, err := l.settings()
	if err != nil {
		return err
	}
	if s.deleteRun {
		return deleteRun(ctx, e, s.run)
	}
	if _, err := exec.LookPath(s.command[0]); err != nil && !strings.ContainsAny(s.command[0], "/ ") {
		fmt.Fprintf(e.stderr, "deepmount: %s is not on your PATH\n", s.command[0])
		return exitStatus(exitNotFound)
	}
	users, err := makeWayFor(ctx, s.run)
	if err != nil {
		return err
	}
	status, err := startDaemon(l)
	users.Leave()
	if err != nil {
		return err
	}
	c := runClient(s.run, state.Running{Mountpoint: status.Mountpoint, Socket: status.Socket})
	announceRun(e.stderr, s)
	for i := range status.Routes {
		status.Routes[i].PendingFiles = 0 // a fresh snapshot of git, which is about to be stored
	}
	printProblems(e.stderr, status)
	cwd, _ := tree.FromHost(s.run.Dir, s.runDir)
	code, runErr := attend(ctx, e, c, api.ExecRequest{Command: format.EscapePath(agentScript(s.command)), Cwd: nameText(cwd), Timeout: new(s.Exec.Timeout.Seconds())})
	if runErr != nil {
		fmt.Fprintln(e.stderr, "deepmount:", runErr)
	}
	reportRun(ctx, e.stderr, c, s.run, status.Started)
	if err := endRun(ctx, c, status); err != nil {
		return err
	}
	return exitStatus(code)
}

func deleteRun(ctx context.Context, e *env, run project.Run) error {
	if !run.Begun() {
		return fmt.Errorf("%s has no such run to delete; its forks are: %s", run.Dir, cmp.Or(strings.Join(run.Forks(), ", "), "none"))
	}
	users, err := makeWayFor(ctx, run)
	if err != nil {
		return err
	}
	defer users.Leave()
	if err := clearMounts(run.Mountpoint()); err != nil {
		return err
	}
	if err := run.Delete(); err != nil {
		return err
	}
	fmt.Fprintf(e.stdout, "Deleted the run's staged work, history and caches; %s is untouched\n", showPath(run.Dir))
	return nil
}

// agentScript has the agent take the shell's place, so that it gets the signals.
func agentScript(command []string) string {
	if len(command) == 1 && strings.Contains(command[0], " ") {
		return command[0]
	}
	words := []string{"exec"}
	for _, word := range command {
		words = append(words, format.ShellWord(word))
	}
	return strings.Join(words, " ")
}

// needsAgent refuses to join a run at which no agent is at work.
func needsAgent(ctx context.Context, c *api.Client) error {
	if !c.IsRun {
		return nil
	}
	status, err := fetchStatus(ctx, c)
	if err == nil && !status.Mounted {
		return fmt.Errorf("no agent is at work on %s: run a command on its work with `%s -- COMMAND`", c.Name, inFork(c.RunFork, runName))
	}
	return err
}

// makeWayFor ends a daemon that only serves a review of the run. No other starts
// until the caller leaves.
func makeWayFor(ctx context.Context, run project.Run) (*project.Users, error) {
	users, err := run.Join()
	if err != nil {
		return nil, err
	}
	for _, running := range runningAt(run) {
		c := runClient(run, running)
		status, err := fetchStatus(ctx, c)
		if err == nil && status.Mounted {
			err = fmt.Errorf("an agent is at work on %s already: join it with `deepmount exec`, or start separate work with --fork NAME", run.Dir)
		}
		if err == nil {
			err = endRun(ctx, c, status)
		}
		if err != nil {
			users.Leave()
			return nil, err
		}
	}
	return users, nil
}

// endRun returns once all is stored, the daemon has ended and nothing is mounted.
func endRun(ctx context.Context, c *api.Client, status api.Status) error {
	ended, goneErr := processEnd(status.PID)
	err := c.Call(ctx, http.MethodPost, "/v1/unmount", api.UnmountRequest{Force: true}, nil)
	if _, answered := errors.AsType[*api.Error](err); goneErr == nil && (err == nil || answered) {
		<-ended
		return err
	}
	return errors.Join(fmt.Errorf("the daemon died; what it had stored is kept, and %s/log may say why", status.State), clearMounts(status.Mountpoint))
}
