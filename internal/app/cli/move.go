package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/tools"
)

func moveCommand() command {
	return relocation("move", "Move or rename a file or a directory, also to another route")
}

func copyCommand() command { return relocation("copy", "Copy a file or a directory") }

// relocation is move or copy, which take the same arguments.
func relocation(name, summary string) command {
	return command{
		name: name, args: "FROM TO", minArgs: 2, maxArgs: 2,
		summary:  summary,
		about:    "TO is the full new path. Its missing directories are created.",
		examples: "deepmount " + name + " /tmp/draft.md /results/report.md",
		setup: func(flags *pflag.FlagSet) runFunc {
			overwrite := flags.Bool("overwrite", false, "replace a file at TO")
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				args := tools.MoveArgs{Source: r.path(0), Destination: r.path(1), Overwrite: *overwrite}
				return callTool[tools.PathResult](ctx, r, name, args, nil)
			})
		},
	}
}
