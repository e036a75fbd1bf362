package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/tools"
)

func editCommand() command {
	return command{
		name: "edit", args: "PATH OLD NEW", minArgs: 3, maxArgs: 3,
		summary:  "Replace an exact text in a file",
		about:    "OLD has to occur once, unless --replace-all is given. Every other byte stays as it is.",
		examples: "deepmount edit /app.py 'retries = 3' 'retries = 5'\ndeepmount edit --replace-all -- /todo.md '- [ ]' '- [x]'",
		setup: func(flags *pflag.FlagSet) runFunc {
			all, version := flags.BoolP("replace-all", "a", false, "replace every occurrence"), addVersionFlag(flags)
			encoding := addEncodingFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				if err := needText(r.args[1:]...); err != nil {
					return err
				}
				args := tools.EditArgs{FilePath: r.path(0), OldString: r.args[1], NewString: r.args[2], ReplaceAll: *all, Version: *version, Encoding: *encoding}
				return callTool(ctx, r, "edit_file", args, func(result tools.EditResult) error {
					if result.Occurrences == 0 {
						return nil
					}
					return r.print("replaced " + counted(result.Occurrences, "occurrence", "occurrences") + "\n")
				})
			})
		},
	}
}
