package cli

import (
	"context"
	"net/http"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
)

func undoCommand() command {
	return command{
		name: "undo", args: "[STEP]", maxArgs: 1,
		summary: "Take back one step",
		about: `Without STEP it takes back the latest change, and each time one more. If later
steps changed the same files, it names them and changes nothing. An undo is a
step itself, so undoing it redoes the original.`,
		examples: "deepmount undo\ndeepmount undo 12 --dry-run",
		setup: func(flags *pflag.FlagSet) runFunc {
			dryRun, find, asJSON := addDryRunFlag(flags), addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) (err error) {
				request := mount.UndoOptions{DryRun: *dryRun}
				if len(args) > 0 {
					request.Step, err = strconv.ParseUint(args[0], 10, 63)
					if err != nil || request.Step == 0 {
						return usagef("%q is not a step: give a number from `deepmount log`, or go back to a checkpoint with `deepmount restore`", args[0])
					}
				}
				c, err := find()
				if err != nil {
					return err
				}
				var out history.Outcome
				if err := c.Call(ctx, http.MethodPost, "/v1/history/undo", request, &out); err != nil {
					return err
				}
				return reportOutcome(e, &out, "undo step "+strconv.FormatUint(out.Undoes, 10), *asJSON)
			}
		},
	}
}
