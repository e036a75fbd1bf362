package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/doctor"
)

func doctorCommands() []command {
	return []command{{
		name: "doctor", args: "[DIR]", maxArgs: 1,
		summary: "Check that this machine can mount and sandbox, and say how to mend it",
		about: `Checks the kernel, FUSE, fusermount3, user_allow_other, user namespaces,
bubblewrap and stale mounts, as the user who runs it. It tries a mount on DIR,
or else in the current directory, since a security module may allow only some
places. The exit status is 1 if there is a problem.`,
		examples: "deepmount doctor\ndeepmount doctor /srv/agent",
		setup: func(flags *pflag.FlagSet) runFunc {
			asJSON := addJSONFlag(flags)
			return func(_ context.Context, e *env, args []string) error {
				var dir string
				if len(args) > 0 {
					dir = args[0]
				}
				report := doctor.Run(dir)
				if !*asJSON {
					printFindings(e.stdout, report.Checks)
				} else if err := printJSON(e.stdout, report); err != nil {
					return err
				}
				if !report.OK {
					return exitStatus(exitFailed)
				}
				return nil
			}
		},
	}}
}

func printFindings(w io.Writer, findings []doctor.Finding) {
	for _, f := range findings {
		fmt.Fprintf(w, "%-8s %-17s %s\n", f.Status, f.Check, f.Detail)
		if f.Fix != "" {
			fmt.Fprintf(w, "%26s %s\n", "fix:", f.Fix)
		}
	}
}
