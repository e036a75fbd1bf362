package cli

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
)

func forgetCommand() command {
	return command{
		name: "forget", args: "[PATH | --all]", maxArgs: 1,
		summary: "Remove old content from the history for good, as after a leaked secret",
		about: `With PATH, its old content goes, and the arguments and output of the steps that
had to do with it; checkpoints stay, without that path. With --all, every step
and checkpoint goes. The present files stay, so delete a secret first. This
cannot be undone.`,
		examples: "deepmount delete /src/.env && deepmount forget /src/.env\ndeepmount forget --all",
		setup: func(flags *pflag.FlagSet) runFunc {
			var request mount.ForgetOptions
			flags.BoolVar(&request.All, "all", false, "forget the whole history, and its checkpoints")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if request.All == (len(args) > 0) {
					return usagef("usage: deepmount forget PATH, or deepmount forget --all")
				}
				c, err := find()
				if err != nil {
					return err
				}
				request.Path, err = optionalPath(c, args)
				if err != nil {
					return err
				}
				var gone history.Forgotten
				if err := c.Call(ctx, http.MethodPost, "/v1/history/forget", request, &gone); err != nil {
					return err
				}
				switch {
				case *asJSON:
					return printJSON(e.stdout, gone)
				case gone == history.Forgotten{}:
					fmt.Fprintln(e.stdout, "The history held nothing to forget.")
				default:
					fmt.Fprintf(e.stdout, "Forgot %s, in %s and %s.\n", counted(gone.Versions, "old version", "old versions"),
						counted(gone.Steps, "step", "steps"), counted(gone.Checkpoints, "checkpoint", "checkpoints"))
				}
				return nil
			}
		},
	}
}
