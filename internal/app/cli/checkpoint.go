package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/mount"
)

const checkpointsRoute = "/v1/history/checkpoints"

func checkpointCommand() command {
	return command{
		name: "checkpoint", args: "[NAME]", maxArgs: 1,
		summary: "Name the present, to compare with or go back to",
		about: `A checkpoint copies nothing, and outlives the history's limits on size and age.
Without NAME, the checkpoints are listed.`,
		examples: "deepmount checkpoint before-refactor\ndiff -r workspace/.deepmount/at/before-refactor workspace\ndeepmount checkpoint --delete before-refactor",
		setup: func(flags *pflag.FlagSet) runFunc {
			remove := flags.BoolP("delete", "d", false, "forget the checkpoint")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if *remove && len(args) == 0 {
					return usagef("usage: deepmount checkpoint --delete NAME")
				}
				c, err := find()
				switch {
				case err != nil:
					return err
				case len(args) == 0:
					return listCheckpoints(ctx, e, c, *asJSON)
				case *remove:
					return c.Call(ctx, http.MethodDelete, checkpointsRoute+"/"+url.PathEscape(args[0]), nil, nil)
				}
				var made history.Checkpoint
				if err := c.Call(ctx, http.MethodPost, checkpointsRoute, mount.CheckpointOptions{Name: args[0]}, &made); err != nil {
					return err
				} else if *asJSON {
					return printJSON(e.stdout, made)
				}
				fmt.Fprintf(e.stdout, "Checkpoint %s is step %d.\n", made.Name, made.Step)
				return nil
			}
		},
	}
}

func listCheckpoints(ctx context.Context, e *env, c *api.Client, asJSON bool) error {
	var list api.CheckpointList
	switch err := c.Call(ctx, http.MethodGet, checkpointsRoute, nil, &list); {
	case err != nil:
		return err
	case asJSON:
		return printJSON(e.stdout, list)
	case len(list.Checkpoints) == 0:
		fmt.Fprintln(e.stderr, "No checkpoints: `deepmount checkpoint NAME` makes one.")
	}
	table := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	for _, cp := range list.Checkpoints {
		fmt.Fprintf(table, "%s\tstep %d\t%s\n", cp.Name, cp.Step, cp.Time.Format(time.DateTime))
	}
	return table.Flush()
}
