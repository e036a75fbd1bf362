package cli

import (
	"bytes"
	"context"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/tools"
)

// maxText is the most that goes to write_file. More is streamed, as an upload.
const maxText = 1 << 20

var errNotConvertible = errors.New("--encoding converts from UTF-8, and the content is not that: leave the flag out to store its bytes as they are")

func writeCommand() command {
	return command{
		name: "write", args: "PATH [TEXT]", minArgs: 1, maxArgs: 2,
		summary:  "Create or overwrite a file, atomically",
		about:    "Without TEXT, the content is standard input: any bytes, of any size, stored as they are.\nWith --encoding it is UTF-8 text, which is converted.",
		examples: "deepmount write /notes.md 'first idea'\ndeepmount write /results/chart.png < chart.png",
		setup: func(flags *pflag.FlagSet) runFunc {
			version, encoding := addVersionFlag(flags), addEncodingFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				path, content := r.absolutePath(0), r.content()
				if len(r.args) == 1 && *encoding == "" {
					*encoding = "utf-8" // and so no route converts it
				}
				limit := int64(maxText + 1)
				if *encoding != "utf-8" {
					limit = api.MaxRequest // any more, and the workspace refuses the request
				}
				head, err := io.ReadAll(io.LimitReader(content, limit))
				switch {
				case err != nil:
					return err
				case *encoding != "" && *encoding != "utf-8" && !utf8.Valid(head):
					return errNotConvertible
				case len(head) > maxText && *encoding == "utf-8":
					return r.finish(r.client.Upload(ctx, path, *version, io.MultiReader(bytes.NewReader(head), content)))
				case !utf8.Valid(head):
					return r.finish(r.client.Upload(ctx, path, *version, bytes.NewReader(head)))
				}
				return callTool[tools.WriteResult](ctx, r, "write_file", tools.WriteArgs{FilePath: path, Content: string(head), Version: *version, Encoding: *encoding}, nil)
			})
		},
	}
}
