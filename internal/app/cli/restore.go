package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/mount"
)

func restoreCommand() command {
	return command{
		name: "restore", args: "POINT [PATH]", minArgs: 1, maxArgs: 2,
		summary: "Make the workspace, or one path, what it was",
		about: aboutPoints + `
Content, modes, links and directories come back, and what was made since goes.
If that would overwrite what was changed behind the mount, or a path cannot come
back, it names those and changes nothing. A restore is a step itself, so it can
be undone. Once begun, it goes on even if this command is interrupted.`,
		examples: "deepmount restore before-refactor --dry-run\ndeepmount restore '12^' /src/main.py\ndeepmount restore before-refactor --leave /memories --force",
		setup: func(flags *pflag.FlagSet) runFunc {
			var request mount.RestoreOptions
			addRestoreFlags(flags, &request.DryRun, &request.Force)
			listFlag(flags, &request.Leave, "leave", "leave `PATH` as it is now (repeatable)")
			flags.BoolVar(&request.OwnRoutes, "own-routes", false, "leave alone the routes that other threads share, as is always so without PATH")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				c, err := find()
				if err != nil {
					return err
				}
				request.To = args[0]
				request.Path, err = optionalPath(c, args[1:])
				if err != nil {
					return err
				}
				for i, path := range request.Leave {
					request.Leave[i], _ = workspacePath(c, path)
				}
				out, err := requestRestore(ctx, c, "restore", request)
				if err != nil {
					return err
				}
				return reportOutcome(e, &out, "restore "+args[0], *asJSON)
			}
		},
	}
}

func addRestoreFlags(flags *pflag.FlagSet, dryRun, force *bool) {
	flags.BoolVarP(dryRun, "dry-run", "n", false, "say what would change, and change nothing")
	flags.BoolVar(force, "force", false, "go ahead despite conflicts; the history keeps what is overwritten, if it can")
}

// optionalPath returns the workspace path of the one argument, if there is one. An
// empty one is refused: an unset shell variable must not stand for everything.
func optionalPath(c *api.Client, args []string) (string, error) {
	if len(args) == 0 {
		return "", nil
	}
	if args[0] == "" {
		return "", usagef("PATH is empty: give a path, or leave it out")
	}
	path, _ := workspacePath(c, args[0])
	return path, nil
}

// requestRestore asks for an undo or a restore, which the daemon finishes whether
// or not this process waits.
func requestRestore(ctx context.Context, c *api.Client, route string, request any) (out history.Outcome, err error) {
	ctx, stop := untilInterrupt(ctx)
	defer stop()
	err = c.Call(ctx, http.MethodPost, "/v1/history/"+route, request, &out)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("interrupted. If the %s had begun, it goes on to its end: see `deepmount log`", route)
	}
	return out, err
}

// reportOutcome prints what an undo or a restore did, and fails if that was not all.
func reportOutcome(e *env, out *history.Outcome, action string, asJSON bool) error {
	if asJSON {
		if err := printSafeJSON(e.stdout, out); err != nil || len(out.Conflicts)+len(out.Skipped) == 0 {
			return err
		}
		return exitStatus(exitFailed)
	}
	if len(out.Conflicts) > 0 {
		return fmt.Errorf("cannot %s, so nothing was changed:%s\nGive a PATH to take only a part, or go ahead with --force", action, listProblems(out.Conflicts))
	}
	for _, c := range out.Changes {
		fmt.Fprintln(e.stdout, formatChange(c))
	}
	switch count := counted(len(out.Changes), "change", "changes"); {
	case out.DryRun:
		fmt.Fprintf(e.stdout, "It would take %s to %s. Nothing was changed.\n", count, action)
	case out.Step == 0:
		fmt.Fprintln(e.stdout, "Nothing was changed.")
	default:
		fmt.Fprintf(e.stdout, "Step %d made %s to %s.\n", out.Step, count, action)
	}
	for _, warning := range out.Warnings {
		fmt.Fprintln(e.stderr, "warning:", oneLine(warning))
	}
	if len(out.Skipped) > 0 {
		problems := listProblems(out.Skipped)
		if out.Undoes != 0 {
			problems += "\nTo undo an earlier step, give its number from `deepmount log`."
		}
		return fmt.Errorf("%s cannot be restored:%s", counted(len(out.Skipped), "path", "paths"), problems)
	}
	return nil
}

func listProblems(problems []history.Problem) string {
	var list strings.Builder
	for _, p := range problems {
		fmt.Fprintf(&list, "\n  %s: %s", showPath(p.Path), oneLine(p.Reason))
	}
	return list.String()
}
