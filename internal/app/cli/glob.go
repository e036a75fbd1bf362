package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/tools"
)

func globCommand() command {
	return command{
		name: "glob", args: "PATTERN [PATH]", minArgs: 1, maxArgs: 2,
		summary:  "Find files by name, on all routes",
		about:    "A PATTERN without a slash matches names at any depth; one with a slash, paths relative to PATH.",
		examples: "deepmount glob '*.py'\ndeepmount glob 'results/**/*.{md,csv}'",
		setup: func(flags *pflag.FlagSet) runFunc {
			args := tools.GlobArgs{MaxCount: addMaxCountFlag(flags)}
			flags.BoolVar(&args.Hidden, "hidden", false, "let wildcards match names that start with a dot")
			flags.BoolVar(&args.IncludeDirs, "include-dirs", false, "print directories too")
			long := flags.BoolP("long", "l", false, "show sizes and times")
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				args.Pattern, args.Path = nameText(r.args[0]), r.path(1)
				return callTool(ctx, r, "glob", args, func(result tools.GlobResult) error {
					defer r.note(api.TruncationNote(result.TruncationReason))
					return r.print(fileLines(result.Matches, *long))
				})
			})
		},
	}
}
