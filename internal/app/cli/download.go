package cli

import (
	"context"

	"github.com/spf13/pflag"
)

func downloadCommand() command {
	return command{
		name: "download", args: "PATH", minArgs: 1, maxArgs: 1,
		summary:  "Print a file's exact bytes",
		examples: "deepmount download /results/chart.png > chart.png",
		setup: func(flags *pflag.FlagSet) runFunc {
			find := addWorkspaceFlag(flags)
			return func(ctx context.Context, e *env, args []string) error {
				c, err := find()
				if err != nil {
					return err
				}
				r := toolRun{env: e, client: c, args: args}
				return r.finish(nil, r.client.Download(ctx, r.absolutePath(0), e.stdout))
			}
		},
	}
}
