package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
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
		examples: "deepmount status\ndeepmount status workspace --json\ndeepmount status workspace/t1    # one thread of a --per-thread mount",
		setup: func(flags *pflag.FlagSet) runFunc {
			where, asJSON := addPlaceFlags(flags), addJSONFlag(flags)
			where.addForkFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if len(args) > 0 {
					where.dir = args[0]
				}
				c, err := where.workspace()
				if err == nil {
					return showStatus(ctx, e, c, *asJSON)
				}
				if *where != (place{}) || *asJSON {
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

func fetchStatus(ctx context.Context, c *api.Client) (status api.Status, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = c.Call(ctx, http.MethodGet, "/v1/status", nil, &status)
	return status, err
}

func showStatus(ctx context.Context, e *env, c *api.Client, asJSON bool) error {
	status, err := fetchStatus(ctx, c)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(e.stdout, status)
	}
	how := "mounted"
	if !status.Mounted {
		how = "served with no mount"
	}
	fmt.Fprintf(e.stdout, "%s: %s for %s", status.Mountpoint, how, time.Since(status.Started).Round(time.Second))
	// A limited token is told of neither the process nor its state.
	if status.PID != 0 {
		fmt.Fprintf(e.stdout, ", pid %d", status.PID)
	}
	fmt.Fprintln(e.stdout)
	printRoutes(e.stdout, status, true)
	if status.State != "" {
		fmt.Fprintf(e.stdout, "  state: %s\n", status.State)
	}
	printProblems(e.stdout, status)
	return nil
}

func printRoutes(w io.Writer, status api.Status, withUse bool) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, r := range status.Routes {
		fate := "vanishes at unmount"
		if r.Persistent {
			fate = "kept"
		}
		if r.ReadOnly {
			fate += ", read-only"
		}
		if r.Shared {
			fate += ", shared"
		}
		if withUse {
			fate += "\t" + describeUse(r)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s", r.Match, fate, cmp.Or(r.Spec, r.Backend))
		for _, key := range slices.Sorted(maps.Keys(r.Details)) {
			fmt.Fprintf(table, " %s=%s", key, r.Details[key])
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
	if status.Exec != "" {
		fmt.Fprintf(w, "  execute: %s\n", status.Exec)
	}
	if status.Threads != nil {
		fmt.Fprintf(w, "  threads: %s\n", describeThreads(status.Threads))
	}
	if status.URL != "" {
		fmt.Fprintf(w, "  listening: %s\n", status.URL)
	}
}

func describeThreads(t *mount.ThreadsStatus) string {
	text := strconv.Itoa(t.Count)
	if t.Opens > 0 {
		text += fmt.Sprintf(" (%d open, %d failing), %s running, %s in memory", t.Open, t.Failing, counted(t.Commands, "command", "commands"), spec.FormatSize(t.MemoryBytes))
	}
	if len(t.Labels) > 0 {
		text += "; each needs the label " + strings.Join(t.Labels, " and ")
	}
	return text
}

func describeUse(r mount.RouteStatus) string {
	var total mount.Calls
	for _, calls := range r.Calls {
		total.Count += calls.Count
		total.Errors += calls.Errors
		total.Seconds += calls.Seconds
	}
	used := "-"
	switch {
	case r.Usage == nil:
	case r.Backend == "disk": // its use is that of the whole filesystem
		used = spec.FormatSize(int64(r.Usage.FreeBytes)) + " free"
	default:
		used = spec.FormatSize(int64(r.Usage.UsedBytes)) + " used"
	}
	mean := time.Duration(total.Seconds / float64(max(1, total.Count)) * float64(time.Second)).Round(100 * time.Nanosecond)
	return strings.Join([]string{used, counted(total.Count, "call", "calls"), counted(total.Errors, "error", "errors"), "mean " + mean.String()}, "\t")
}

func printProblems(w io.Writer, status api.Status) {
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
