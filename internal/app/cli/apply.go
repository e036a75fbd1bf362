package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/mount"
)

func overlayCommands() []command { return []command{applyCommand()} }

func applyCommand() command {
	return command{
		name: "apply", args: "PREFIX", minArgs: 1, maxArgs: 1,
		summary: "Write an overlay's pending changes to its directory",
		about: `It changes nothing if one of the files has changed in the directory meanwhile,
and names those. If it is cut short, run it again to do the rest.
` + "`deepmount diff PREFIX` shows what is pending.",
		examples: "deepmount apply /repo/\ndeepmount apply --discard /repo/",
		setup: func(flags *pflag.FlagSet) runFunc {
			var opts mount.ApplyOptions
			flags.BoolVar(&opts.Discard, "discard", false, "drop the changes, and leave the directory as it is")
			flags.BoolVar(&opts.Force, "force", false, "also overwrite what has changed in the directory")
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
				prefix := args[0]
				if m, err := spec.ParseMatch(prefix); err != nil || !m.IsRule() {
					prefix, _ = workspacePath(c, prefix)
				}
				result, err := apply(ctx, c, api.ApplyRequest{Path: prefix, ApplyOptions: opts})
				if err != nil {
					return err
				}
				if *asJSON {
					err = printJSON(e.stdout, result)
				} else {
					printApplied(e.stdout, result, opts)
				}
				if result.Refused {
					return fmt.Errorf("not applied, since the above changed in %s meanwhile.\n"+
						"Make each the same on both sides, or overwrite them with --force, or drop all changes with --discard", result.Dir)
				}
				return err
			}
		},
	}
}

func apply(ctx context.Context, c *api.Client, request api.ApplyRequest) (api.ApplyResult, error) {
	var result api.ApplyResult
	err := c.Call(ctx, http.MethodPost, "/v1/overlay/apply", request, &result)
	if api.HasStatus(err, http.StatusInternalServerError) {
		err = fmt.Errorf("%s\nNothing is lost: put that right and run the command again", patch.Printable(err.Error()))
	}
	return result, err
}

func printApplied(w io.Writer, result api.ApplyResult, opts mount.ApplyOptions) {
	changes := result.Changes
	if result.Refused {
		changes = slices.DeleteFunc(changes, func(c mount.PendingChange) bool { return !c.Conflict })
	}
	for _, c := range changes {
		name, remark := c.Path, ""
		if c.IsDir && name != "/" {
			name += "/"
		}
		if c.Conflict && !opts.Discard {
			remark = "  (also changed in the directory)"
		}
		fmt.Fprintf(w, "%-9s %s%s\n", c.Kind, showPath(name), remark)
	}
	switch count := counted(len(changes), "change", "changes"); {
	case result.Refused:
	case len(changes) == 0:
		fmt.Fprintln(w, "Nothing is pending in", result.Match)
	case opts.DryRun:
		fmt.Fprintf(w, "%s pending for %s\n", count, result.Dir)
	case opts.Discard:
		fmt.Fprintf(w, "Discarded %s; %s is untouched\n", count, result.Dir)
	default:
		fmt.Fprintf(w, "Applied %s to %s\n", count, result.Dir)
	}
}
