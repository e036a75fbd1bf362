package cli

import (
	"context"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/tools"
)

func grepCommand() command {
	return command{
		name: "grep", args: "PATTERN [PATH]", minArgs: 1, maxArgs: 2,
		summary:  "Find lines in files, on all routes",
		about:    "PATTERN is literal, unless --regex is given. Finding nothing is not a failure.",
		examples: "deepmount grep 'timeout ='\ndeepmount grep -iE 'error|warning' /tmp --glob '*.log' --context 2",
		setup: func(flags *pflag.FlagSet) runFunc {
			args := tools.GrepArgs{MaxCount: addMaxCountFlag(flags)}
			flags.StringVarP(&args.Glob, "glob", "g", "", "search only the files that `GLOB` matches")
			flags.BoolVar(&args.Hidden, "hidden", false, "let the glob's wildcards match names that start with a dot")
			flags.BoolVarP(&args.Regex, "regex", "E", false, "take PATTERN as a regular expression, in RE2 syntax")
			flags.BoolVarP(&args.IgnoreCase, "ignore-case", "i", false, "match upper and lower case alike")
			flags.IntVar(&args.ContextLines, "context", 0, "print `N` lines before and after each match")
			encoding := addEncodingFlag(flags)
			return withTools(flags, func(ctx context.Context, r toolRun) error {
				if err := needText(r.args[0]); err != nil {
					return err
				}
				args.Pattern, args.Path, args.Glob = r.args[0], r.path(1), nameText(args.Glob)
				args.Encoding = *encoding
				return callTool(ctx, r, "grep", args, func(result tools.GrepResult) error {
					defer r.note(api.TruncationNote(result.TruncationReason))
					var out strings.Builder
					for line := range api.GrepLines(result.Matches) {
						out.WriteString(line + "\n")
					}
					return r.print(out.String())
				})
			})
		},
	}
}
