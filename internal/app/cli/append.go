package cli

import (
	"context"
	"encoding/base64"
	"io"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/tools"
)

func appendCommand() command {
	return command{
		name: "append", args: "PATH [TEXT]", minArgs: 1, maxArgs: 2,
		summary:  "Add to the end of a file",
		about:    "Without TEXT, the content is standard input. No newline is added.",
		examples: "date | deepmount append /results/runs.log",
		setup: func(flags *pflag.FlagSet) runFunc {
			encoding := addEncodingFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				// Any more than this, and the workspace refuses the request.
				data, err := io.ReadAll(io.LimitReader(r.content(), api.MaxRequest))
				if err != nil {
					return err
				}
				args := tools.AppendArgs{FilePath: r.path(0), Content: string(data), Encoding: *encoding}
				if !utf8.Valid(data) {
					if *encoding != "" {
						return errNotConvertible
					}
					args.Content, args.Encoding = base64.StdEncoding.EncodeToString(data), "base64"
				}
				return callTool[tools.PathResult](ctx, r, "append", args, nil)
			})
		},
	}
}
