package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/mount"
)

func undoCommand() command {
	return command{
		name: "undo", args: "[STEP] [PATH]", maxArgs: 2,
		summary: "Take back one step, or its part at a path",
		about: `Without STEP it takes back the latest step that changed content, and each time
one more. If those files have changed again, it names them and changes nothing.
An undo is a step itself, so undoing it redoes the original. A PATH with no STEP
needs a slash, as in ./main.py.`,
		examples: "deepmount undo\ndeepmount undo 12 --dry-run\ndeepmount undo 12 /src/main.py --force",
		setup: func(flags *pflag.FlagSet) runFunc {
			var request mount.UndoOptions
			addRestoreFlags(flags, &request.DryRun, &request.Force)
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) (err error) {
				if len(args) == 2 || len(args) == 1 && !strings.Contains(args[0], "/") {
					request.Step, err = strconv.ParseUint(args[0], 10, 63)
					if err != nil || request.Step == 0 {
						return usagef("%q is not a step: give a number from `deepmount log` or a path with a slash, or go back to a checkpoint with `deepmount restore`", args[0])
					}
					args = args[1:]
				}
				c, err := find()
				if err != nil {
					return err
				}
				request.Path, err = optionalPath(c, args)
				if err != nil {
					return err
				}
				out, err := requestRestore(ctx, c, "undo", request)
				if err != nil {
					return err
				}
				return reportOutcome(e, &out, "undo step "+strconv.FormatUint(out.Undoes, 10), *asJSON)
			}
		},
	}
}
