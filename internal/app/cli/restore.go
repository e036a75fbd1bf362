package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
)

func restoreCommand() command {
	return command{
		name: "restore", args: "POINT [PATH]", minArgs: 1, maxArgs: 2,
		summary: "Make the workspace, or one path, what it was",
		about: aboutPoints + `
Content, modes, links and directories come back, and what was made since goes.
A path that cannot be restored is named, and the exit status is then 1. A
restore is a step itself, so it can be undone.`,
		examples: "deepmount restore before-refactor --dry-run\ndeepmount restore '12^' /src/main.py",
		setup: func(flags *pflag.FlagSet) runFunc {
			dryRun, find, asJSON := addDryRunFlag(flags), addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				c, err := find()
				if err != nil {
					return err
				}
				request := mount.RestoreOptions{To: args[0], DryRun: *dryRun}
				if len(args) > 1 {
					request.Path, _ = workspacePath(c, args[1])
				}
				var out history.Outcome
				if err := c.Call(ctx, http.MethodPost, "/v1/history/restore", request, &out); err != nil {
					return err
				}
				return reportOutcome(e, &out, "restore "+args[0], *asJSON)
			}
		},
	}
}

func addDryRunFlag(flags *pflag.FlagSet) *bool {
	return flags.BoolP("dry-run", "n", false, "say what would change, and change nothing")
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
		return fmt.Errorf("cannot %s, since its files have changed again:%s\nUndo those steps first, or drop their work on a file with `deepmount restore '%d^' PATH`",
			action, listProblems(out.Conflicts), out.Undoes)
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
