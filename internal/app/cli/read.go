package cli

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/tools"
)

func readCommand() command {
	return command{
		name: "read", args: "PATH", minArgs: 1, maxArgs: 1,
		summary:  "Print a page of a file's lines",
		about:    "Text is printed as the agent gets it: UTF-8, with LF ending each line. A binary file is\nprinted as base64. `deepmount download` prints the exact bytes.",
		examples: "deepmount read /results/report.md\ndeepmount read /tmp/build.log --offset 2000 --limit 100\ndeepmount read /legacy/main.c --encoding shift_jis",
		setup: func(flags *pflag.FlagSet) runFunc {
			offset := flags.Int("offset", 0, "skip `N` lines")
			limit := flags.Int("limit", 2000, "print at most `N` lines")
			maxBytes := flags.Int("max-bytes", 0, "print at most `N` bytes of text (default 16 MiB)")
			byteOffset := flags.Int("byte-offset", 0, "skip `N` bytes of the first line")
			encoding := addEncodingFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				args := tools.ReadArgs{FilePath: r.path(0), Offset: *offset, Limit: limit, MaxBytes: *maxBytes, ByteOffset: *byteOffset, Encoding: *encoding}
				return callTool(ctx, r, "read_file", args, func(result tools.ReadResult) error {
					if result.FileData.Encoding == "base64" {
						defer r.note(fmt.Sprintf("%q is not text, so that is base64; `deepmount download` prints its bytes", r.args[0]))
						return r.print(result.FileData.Content + "\n")
					}
					defer r.note(api.PageNote(&result))
					return r.print(result.FileData.Content)
				})
			})
		},
	}
}
