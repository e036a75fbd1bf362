package cli

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/mount"
)

func mergeCommand() command {
	return command{
		name: "merge", args: "NAME [PATH...]", minArgs: 1, maxArgs: -1,
		summary: "Bring a fork's changes into the workspace",
		about: `Text that both sides changed is merged by lines, and git repositories by commits.
If there are conflicts, it names them and changes nothing. A merge is one step,
which undo takes back. The fork can go on, and the next merge brings what is new.`,
		examples: "deepmount merge try-a --dry-run\ndeepmount merge try-a /src\ndeepmount merge try-a /README.md --theirs\ndeepmount merge try-a --markers",
		setup: func(flags *pflag.FlagSet) runFunc {
			var request mount.MergeOptions
			flags.BoolVarP(&request.DryRun, "dry-run", "n", false, "say what would change, and change nothing")
			strategies := map[string]*bool{
				"ours":    flags.Bool("ours", false, "settle each conflict for the workspace"),
				"theirs":  flags.Bool("theirs", false, "settle each conflict for the fork"),
				"markers": flags.Bool("markers", false, "write both sides of a conflict in text between markers, as git does"),
			}
			where := addPlaceFlags(flags)
			where.addForkFlag(flags)
			asJSON := addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				for strategy, isGiven := range strategies {
					if *isGiven && request.Strategy != "" {
						return usagef("give only one of --ours, --theirs and --markers")
					} else if *isGiven {
						request.Strategy = strategy
					}
				}
				if _, ok := findProject(where.dir); ok {
					return usagef("this project's work is staged by `deepmount run`: take it with `%s`", inFork(args[0], "apply"))
				}
				c, err := where.workspace()
				switch {
				case err != nil:
					return err
				case args[0] == "":
					return usagef("the fork's NAME is empty")
				}
				for i := range args[1:] {
					path, err := optionalPath(c, args[1+i:])
					if err != nil {
						return err
					}
					request.Paths = append(request.Paths, path)
				}
				var merged mount.Merged
				if err := c.Call(ctx, http.MethodPost, api.ForkPath(args[0])+"/merge", request, &merged); err != nil {
					return err
				}
				return reportMerge(e, &merged, args[0], *asJSON)
			}
		},
	}
}

func reportMerge(e *env, merged *mount.Merged, name string, asJSON bool) error {
	switch {
	case asJSON:
		if err := printSafeJSON(e.stdout, merged); err != nil || len(merged.Conflicts)+len(merged.Skipped) == 0 {
			return err
		}
		return exitStatus(exitFailed)
	case len(merged.Conflicts) > 0:
		return fmt.Errorf("cannot merge %s, so nothing was changed:%s\nSettle these with --ours or --theirs, or in text with --markers; a PATH takes only a part",
			name, listProblems(merged.Conflicts))
	}
	made := merged.Outcome
	made.Changes, made.Skipped = api.WithoutGitObjects(made.Changes), nil
	if err := reportOutcome(e, &made, "merge "+name, false); err != nil {
		return err
	}
	if len(merged.Settled) > 0 {
		fmt.Fprintf(e.stdout, "Settled as you asked:%s\n", listProblems(merged.Settled))
	}
	for _, b := range merged.Branches {
		fmt.Fprintf(e.stdout, "In %s, %s keeps its commit, and the fork's is %s\n", showPath(b.Repository), oneLine(b.Ref), oneLine(b.SavedAs))
	}
	if len(merged.Skipped) > 0 {
		return fmt.Errorf("%s could not be merged:%s\nMerging again does the rest", counted(len(merged.Skipped), "path", "paths"), listProblems(merged.Skipped))
	}
	return nil
}
