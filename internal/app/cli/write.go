package cli

import (
	"bytes"
	"context"
	"io"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/tools"
)

// maxText is the most that goes to write_file. More is streamed, as an upload.
const maxText = 1 << 20

func writeCommand() command {
	return command{
		name: "write", args: "PATH [TEXT]", minArgs: 1, maxArgs: 2,
		summary:  "Create or overwrite a file, atomically",
		about:    "Without TEXT, the content is standard input: any bytes, of any size.",
		examples: "deepmount write /notes.md 'first idea'\ndeepmount write /results/chart.png < chart.png",
		setup: func(flags *pflag.FlagSet) runFunc {
			version := addVersionFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				path, content := r.absolutePath(0), r.content()
				head, err := io.ReadAll(io.LimitReader(content, maxText+1))
				switch {
				case err != nil:
					return err
				case len(head) > maxText:
					return r.finish(r.client.Upload(ctx, path, *version, io.MultiReader(bytes.NewReader(head), content)))
				case !utf8.Valid(head):
					return r.finish(r.client.Upload(ctx, path, *version, bytes.NewReader(head)))
				}
				return callTool[tools.WriteResult](ctx, r, "write_file", tools.WriteArgs{FilePath: path, Content: string(head), Version: *version}, nil)
			})
		},
	}
}
