package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/tools"
)

func lsCommand() command {
	return command{
		name: "ls", args: "[PATH]", maxArgs: 1,
		summary:  "List a directory, as the agent sees it",
		examples: "deepmount ls /results\ndeepmount ls -l",
		setup: func(flags *pflag.FlagSet) runFunc {
			long := flags.BoolP("long", "l", false, "show sizes and times")
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				return callTool(ctx, r, "ls", tools.LsArgs{Path: r.path(0)}, func(result tools.LsResult) error {
					return r.print(fileLines(result.Entries, *long))
				})
			})
		},
	}
}

func fileLines(files []tools.FileInfo, long bool) string {
	var out strings.Builder
	for _, f := range files {
		if long {
			size, modified := "-", "-"
			if !f.IsDir {
				size = spec.FormatSize(f.Size)
			}
			if at, err := time.Parse(time.RFC3339, f.ModifiedAt); err == nil {
				modified = at.Local().Format("2006-01-02 15:04")
			}
			fmt.Fprintf(&out, "%10s  %16s  ", size, modified)
		}
		out.WriteString(f.Path + "\n")
	}
	return out.String()
}
