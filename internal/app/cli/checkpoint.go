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
		about: `A checkpoint outlives the history's limits on size and age. It keeps its own copy
of the routes that others can change, so the first one there takes a while. What
it cannot cover, it names. Without NAME, the checkpoints are listed.`,
		examples: "deepmount checkpoint before-refactor\ndiff -r workspace/.deepmount/at/before-refactor workspace\ndeepmount checkpoint --delete before-refactor",
		setup: func(flags *pflag.FlagSet) runFunc {
			remove := flags.BoolP("delete", "d", false, "forget the checkpoint")
			ownRoutes := flags.Bool("own-routes", false, "leave out the routes that other threads share")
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
				return makeCheckpoint(ctx, e, c, mount.CheckpointOptions{Name: args[0], OwnRoutes: *ownRoutes}, *asJSON)
			}
		},
	}
}

func makeCheckpoint(ctx context.Context, e *env, c *api.Client, opts mount.CheckpointOptions, asJSON bool) error {
	m := newMeter(e.stderr)
	opts.Progress = func(p history.Progress) {
		m.total = p.TotalFiles
		m.show(p.Files, p.Bytes)
	}
	made, err := c.Checkpoint(ctx, opts)
	m.clear()
	switch {
	case err != nil:
		return err
	case asJSON:
		return printSafeJSON(e.stdout, made)
	}
	fmt.Fprintf(e.stdout, "Checkpoint %s is step %d.\n", made.Name, made.Step)
	if len(made.Uncovered) > 0 {
		fmt.Fprintf(e.stderr, "warning: it does not cover:%s\n", listProblems(made.Uncovered))
	}
	return nil
}

func listCheckpoints(ctx context.Context, e *env, c *api.Client, asJSON bool) error {
	var list api.CheckpointList
	switch err := c.Call(ctx, http.MethodGet, checkpointsRoute, nil, &list); {
	case err != nil:
		return err
	case asJSON:
		return printSafeJSON(e.stdout, list)
	case len(list.Checkpoints) == 0:
		fmt.Fprintln(e.stderr, "No checkpoints: `deepmount checkpoint NAME` makes one.")
	}
	table := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	for _, cp := range list.Checkpoints {
		fmt.Fprintf(table, "%s\tstep %d\t%s\n", cp.Name, cp.Step, cp.Time.Format(time.DateTime))
	}
	return table.Flush()
}
