package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/mount"
)

func statusCommand() command {
	return command{
		name: "status", args: "[DIR]", maxArgs: 1,
		summary:  "Show a workspace's routes, their use and their health",
		examples: "deepmount status\ndeepmount status workspace --json",
		setup: func(flags *pflag.FlagSet) runFunc {
			dir, asJSON := addWorkspaceDirFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if len(args) > 0 {
					*dir = args[0]
				}
				c, err := api.Find(*dir)
				if err == nil {
					return showStatus(ctx, e, c, *asJSON)
				}
				if *dir != "" || *asJSON {
					return err
				}
				for _, w := range state.List(func(string) bool { return true }) {
					err = showStatus(ctx, e, api.NewClient(w), false)
					if err != nil {
						break
					}
				}
				return err
			}
		},
	}
}

func showStatus(ctx context.Context, e *env, c *api.Client, asJSON bool) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var status mount.Status
	if err := c.Call(ctx, http.MethodGet, "/v1/status", nil, &status); err != nil {
		return err
	}
	if asJSON {
		return printJSON(e.stdout, status)
	}
	how := "mounted"
	if !status.Mounted {
		how = "served with no mount"
	}
	fmt.Fprintf(e.stdout, "%s: %s for %s, pid %d\n", status.Mountpoint, how, time.Since(status.Started).Round(time.Second), status.PID)
	printRoutes(e.stdout, status, true)
	fmt.Fprintf(e.stdout, "  state: %s\n", status.State)
	printProblems(e.stdout, status)
	return nil
}

func printRoutes(w io.Writer, status mount.Status, withUse bool) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, r := range status.Routes {
		fate := "vanishes at unmount"
		if r.Persistent {
			fate = "kept"
		}
		if r.ReadOnly {
			fate += ", read-only"
		}
		if withUse {
			fate += "\t" + describeUse(r)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s", r.Match, fate, r.Spec)
		for _, key := range slices.Sorted(maps.Keys(r.Details)) {
			fmt.Fprintf(table, " %s=%s", key, r.Details[key])
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
	if status.Exec != "" {
		fmt.Fprintf(w, "  execute: %s\n", status.Exec)
	}
}

func describeUse(r mount.RouteStatus) string {
	var total mount.Calls
	for _, calls := range r.Calls {
		total.Count += calls.Count
		total.Errors += calls.Errors
		total.Seconds += calls.Seconds
	}
	used := "-"
	if r.Usage != nil {
		used = spec.FormatSize(int64(r.Usage.UsedBytes)) + " used"
	}
	mean := time.Duration(total.Seconds / float64(max(1, total.Count)) * float64(time.Second)).Round(100 * time.Nanosecond)
	return strings.Join([]string{used, counted(total.Count, "call", "calls"), counted(total.Errors, "error", "errors"), "mean " + mean.String()}, "\t")
}

func printProblems(w io.Writer, status mount.Status) {
	for _, warning := range status.Warnings {
		fmt.Fprintln(w, "warning:", warning)
	}
	for _, r := range status.Routes {
		if r.Error != "" {
			fmt.Fprintf(w, "route %s is failing: %s\n", r.Match, r.Error)
		}
		if r.PendingFiles > 0 {
			fmt.Fprintf(w, "route %s has yet to store %s, %s\n", r.Match, counted(r.PendingFiles, "file", "files"), spec.FormatSize(r.PendingBytes))
		}
		for _, warning := range r.Warnings {
			fmt.Fprintf(w, "warning: route %s: %s\n", r.Match, warning)
		}
	}
}
