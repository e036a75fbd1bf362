package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
)

func forkCommand() command {
	return command{
		name: "fork", args: "[NAME]", maxArgs: 1,
		summary: "Make a separate copy of the workspace, at once",
		about: `A fork has every route at the same paths, the same rules, and its own history and
sandbox. It is at DIR/.deepmount/forks/NAME, which -C takes. Nothing that it does
reaches the workspace before a merge. Without NAME, the forks are listed. In the
project of a run, it lists and deletes those that run --fork has started.`,
		examples: `deepmount fork try-a
deepmount exec -C workspace/.deepmount/forks/try-a -- make test
deepmount fork old --at before-refactor
deepmount fork try-a --delete`,
		setup: func(flags *pflag.FlagSet) runFunc {
			at := flags.String("at", "", "start from an earlier `POINT`: a checkpoint, or a step's number")
			remove := flags.BoolP("delete", "d", false, "delete the fork")
			force := flags.Bool("force", false, "delete it even if it has work that is not merged")
			where := addPlaceFlags(flags)
			where.addForkFlag(flags)
			asJSON := addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				switch {
				case *remove && (len(args) == 0 || flags.Changed("at")), *force && !*remove:
					return usagef("usage: deepmount fork NAME --delete [--force]")
				case flags.Changed("at") && (len(args) == 0 || *at == ""):
					return usagef("usage: deepmount fork NAME --at POINT")
				case len(args) > 0 && args[0] == "":
					return usagef("the fork's NAME is empty")
				}
				if p, ok := findProject(where.dir); ok && len(args) == 0 {
					return listRunForks(ctx, e, p, *asJSON)
				} else if ok {
					return forkInProject(ctx, e, p, args[0], *remove, *force)
				}
				c, err := where.workspace()
				switch {
				case err != nil:
					return err
				case len(args) == 0:
					return listForks(ctx, e, c, *asJSON)
				case *remove:
					return c.Call(ctx, http.MethodDelete, fmt.Sprint(api.ForkPath(args[0]), "?force=", *force), nil, nil)
				}
				return makeFork(ctx, e, c, mount.ForkOptions{Name: args[0], At: *at}, *asJSON)
			}
		},
	}
}

func makeFork(ctx context.Context, e *env, c *api.Client, opts mount.ForkOptions, asJSON bool) error {
	var made mount.Fork
	switch err := c.Call(ctx, http.MethodPost, "/v1/forks", opts, &made); {
	case err != nil:
		return err
	case asJSON:
		return printSafeJSON(e.stdout, made)
	}
	fmt.Fprintf(e.stdout, "Fork %s is at %s\n", made.Name, made.Path)
	if len(made.Uncovered) > 0 {
		fmt.Fprintf(e.stderr, "warning: it lacks:%s\n", listProblems(made.Uncovered))
	}
	return nil
}

func listForks(ctx context.Context, e *env, c *api.Client, asJSON bool) error {
	var list api.ForkList
	switch err := c.Call(ctx, http.MethodGet, "/v1/forks", nil, &list); {
	case err != nil:
		return err
	case asJSON:
		return printSafeJSON(e.stdout, list)
	case len(list.Forks) == 0:
		fmt.Fprintln(e.stderr, "No forks: `deepmount fork NAME` makes one.")
	}
	table := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	for _, f := range list.Forks {
		state := counted(f.Changes, "change", "changes") + " to merge"
		if f.Error != "" {
			state = "failing: " + oneLine(f.Error)
		}
		fmt.Fprintf(table, "%s\t%s old\t%s\t%s\n", f.Name, time.Since(f.Created).Round(time.Second), spec.FormatSize(int64(f.Bytes)), state)
	}
	return table.Flush()
}

// forkDiffRequests returns what stands in for [diffRequests] with --against, and the
// client to send that to, which is the fork's parent.
func forkDiffRequests(fork *api.Client, against string) (*api.Client, func(context.Context, *api.Client, []string, uint64) (string, []url.Values, error)) {
	parent, name := fork.Parent()
	return parent, func(_ context.Context, _ *api.Client, args []string, step uint64) (string, []url.Values, error) {
		if fork.IsRun {
			return "", nil, usagef("a run's work is compared only with the project's directory: drop --against")
		}
		if name == "" || against == "" || step != 0 || len(args) > 1 {
			return "", nil, usagef("usage: deepmount diff --fork NAME --against start|parent|FORK [PATH]")
		}
		path, err := optionalPath(fork, args)
		return api.ForkPath(name) + "/diff", []url.Values{{"against": {against}, "path": {path}}}, err
	}
}
