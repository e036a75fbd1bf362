package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree/review"
	"github.com/deepmount/deepmount/mount"
)

func overlayCommands() []command { return []command{applyCommand()} }

func applyCommand() command {
	return command{
		name: "apply", args: "[PATH...]", maxArgs: -1,
		summary: "Write an overlay's pending changes to its directory",
		about: `PATH is an overlay route's PREFIX, or a file or a directory in one. In the
project of a run, no PATH means all that is staged.

A file that has changed in the directory too is merged by lines, and a git
repository by refs. If that leaves a conflict, it names it and changes nothing.
What would later run with your rights, such as a git hook, is applied only if
PATH names it. If it is cut short, run it again to do the rest.
` + "`deepmount diff PATH` shows what is pending.",
		examples: "deepmount apply /repo/\ndeepmount apply src/ README.md\ndeepmount apply --discard /repo/notes.txt",
		setup: func(flags *pflag.FlagSet) runFunc {
			var opts mount.ApplyOptions
			flags.BoolVar(&opts.Discard, "discard", false, "drop the changes, and leave the directory as it is; undo brings them back")
			flags.BoolVar(&opts.Force, "force", false, "settle each conflict by overwriting what has changed in the directory")
			flags.BoolVar(&opts.DryRun, "dry-run", false, "only list the changes")
			find, asJSON := addWorkspaceFlag(flags), addJSONFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				if opts.Discard && opts.Force {
					return usagef("--discard overwrites nothing, so it takes no --force")
				}
				c, err := find()
				if err != nil {
					return err
				}
				paths, err := pathsToApply(ctx, c, args)
				if err == nil && len(args) > 0 && !opts.DryRun {
					err = checkPending(ctx, c, paths)
				}
				if err != nil {
					return err
				}
				result, err := apply(ctx, c, api.ApplyRequest{Paths: paths, ApplyOptions: opts})
				if err != nil {
					return err
				}
				if *asJSON {
					err = printJSON(e.stdout, result)
				} else {
					applyReport{e.stdout, pathShower(c), opts, c.IsRun, c.RunFork}.print(result, paths)
				}
				if result.Refused {
					return fmt.Errorf("not applied, since the above changed in %s meanwhile.\n"+
						"Make each the same on both sides, or overwrite it with --force PATH, or keep yours with --discard PATH", result.Dir)
				}
				return err
			}
		},
	}
}

func pathsToApply(ctx context.Context, c *api.Client, args []string) ([]string, error) {
	switch staged := stagedRoutes(ctx, c); {
	case c.IsRun && staged == nil && !slices.ContainsFunc(args, func(arg string) bool { return isOverlay(ctx, c, arg) }):
		return nil, fmt.Errorf("the latest run in %s was --in-place, so its changes are there already: `deepmount undo` takes one back.\n"+
			"To return to the staged work of an earlier run, use `deepmount run true`", c.Mountpoint)
	case len(args) > 0:
		return pendingPaths(c, args)
	case staged != nil:
		return staged, nil
	}
	return nil, usagef("usage: deepmount apply PATH...: give an overlay route's PREFIX, or paths in it")
}

func apply(ctx context.Context, c *api.Client, request api.ApplyRequest) (api.ApplyResult, error) {
	var result api.ApplyResult
	err := c.Call(ctx, http.MethodPost, "/v1/overlay/apply", request, &result)
	if api.HasStatus(err, http.StatusInternalServerError) {
		err = fmt.Errorf("%s\nNothing is lost: put that right and run the command again", patch.Printable(err.Error()))
	}
	return result, err
}

type applyReport struct {
	io.Writer
	show       func(escaped string) string
	opts       mount.ApplyOptions
	sumIgnored bool
	fork       string // of a run
}

func (r applyReport) command(words string) string { return inFork(r.fork, words) }

func (r applyReport) print(result api.ApplyResult, paths []string) {
	var taken, held []mount.PendingChange
	for _, c := range result.Changes {
		if c.Held != "" {
			held = append(held, c)
		} else if c.Conflict || !result.Refused {
			taken = append(taken, c)
		}
	}
	r.list(taken)
	switch count := counted(len(taken), "change", "changes"); {
	case result.Refused:
		return
	case len(result.Changes) == 0:
		for i, path := range paths {
			paths[i] = r.show(path)
		}
		fmt.Fprintln(r, "Nothing is pending in", strings.Join(paths, ", "))
	case r.opts.DryRun:
		fmt.Fprintf(r, "%s pending for %s\n", count, result.Dir)
	case r.opts.Discard:
		fmt.Fprintf(r, "Discarded %s; %s is untouched\n", count, result.Dir)
	default:
		fmt.Fprintf(r, "Applied %s to %s\n", count, result.Dir)
	}
	r.explain(taken, held)
}

// list gives a line to each change, but sums up the plain ones that diff does.
func (r applyReport) list(changes []mount.PendingChange) {
	gitFiles, ignored := map[string]int{}, 0
	var gitDirs []string
	for _, c := range changes {
		remark := ""
		switch dir := review.GitDir(c.Path); {
		case c.Conflict && !r.opts.Discard:
			remark = "  (also changed in the directory)"
		case c.Merged:
			remark = "  (merged with the change in the directory)"
		case dir != "":
			gitDirs = append(gitDirs, dir)
			gitFiles[dir]++
			continue
		case c.Ignored && r.sumIgnored:
			ignored++
			continue
		}
		if c.IsDir && c.Path != "/" {
			c.Path += "/"
		}
		fmt.Fprintf(r, "%-9s %s%s\n", c.Kind, r.show(c.Path), remark)
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(gitDirs))) {
		fmt.Fprintf(r, "# %s: %s of git's own\n", r.show(dir), counted(gitFiles[dir], "change", "changes"))
	}
	if ignored > 0 {
		fmt.Fprintf(r, "# %s that git ignores\n", counted(ignored, "change", "changes"))
	}
}

func (r applyReport) explain(taken, held []mount.PendingChange) {
	short := func(ref string) string { return patch.Quote(strings.TrimPrefix(ref, "refs/heads/")) }
	for _, c := range taken {
		saved := c.Path[strings.LastIndex(c.Path, "/refs/")+1:]
		if c.SetAside != "" {
			fmt.Fprintf(r, "Both sides have moved %s. Yours stays, and the agent's commits go to %s.\n", short(c.SetAside), short(saved))
		} else if c.Replaced != "" {
			fmt.Fprintf(r, "The agent has rewritten or deleted %s. What it was is kept as %s.\n", short(c.Replaced), short(saved))
		}
	}
	r.explainHeld(held)
}

func (r applyReport) explainHeld(held []mount.PendingChange) {
	var causes, places []string
	dependents := 0
	for _, c := range held {
		if place, ok := strings.CutPrefix(c.Held, review.BothChanged); ok {
			places = append(places, r.show(place)+": git ignores it, and both sides have changed it")
		} else if strings.HasPrefix(c.Held, "it goes with ") {
			dependents++
		} else {
			causes = append(causes, r.show(c.Path)+": "+c.Held)
		}
	}
	printSome(r, "Still pending:", slices.Concat(causes, slices.Compact(slices.Sorted(slices.Values(places)))))
	if dependents > 0 {
		fmt.Fprintf(r, "  and %s that cannot be made without these\n", counted(dependents, "change", "changes"))
	}
	if len(causes) > 0 && !r.opts.Discard {
		fmt.Fprintf(r, "What would run with your rights is applied only by name: read it with `%s PATH`, then `%s PATH`.\n", r.command("diff --all"), r.command("apply"))
	}
	if len(places) > 0 {
		fmt.Fprintf(r, "Keep yours with `%s PATH`, or take the agent's with `%s PATH`.\n", r.command("apply --discard"), r.command("apply --force"))
	}
}
