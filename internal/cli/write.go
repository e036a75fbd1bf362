package cli

import (
	"context"

	"github.com/spf13/pflag"
)

func writeCommand() command {
	return command{
		name: "write", args: "PATH [TEXT]", minArgs: 1, maxArgs: 2,
		summary:  "Create or overwrite a file, atomically",
		about:    "Without TEXT, the content is standard input: any bytes, of any size.",
		examples: "deepmount write /notes.md 'first idea'\ndeepmount write /results/chart.png < chart.png",
		setup: func(flags *pflag.FlagSet) runFunc {
			version := addVersionFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				return r.finish(r.api.Upload(ctx, r.absolutePath(0), *version, r.content()))
			})
		},
	}
}
