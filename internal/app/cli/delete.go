package cli

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/tools"
)

func deleteCommand() command {
	return command{
		name: "delete", args: "PATH", minArgs: 1, maxArgs: 1,
		summary:  "Delete a file, or a directory with all in it",
		about:    "If any part of a directory has to stay, nothing is deleted.",
		examples: "deepmount delete /tmp/build",
		setup: func(flags *pflag.FlagSet) runFunc {
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				return callTool[tools.PathResult](ctx, r, "delete", tools.DeleteArgs{FilePath: r.path(0)}, nil)
			})
		},
	}
}
