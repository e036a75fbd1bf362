package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/host/process"
)

func manCommand() command {
	return command{
		name: "man", summary: "Print the manual page",
		examples: "deepmount man | man -l -",
		setup: func(*pflag.FlagSet) runFunc {
			return func(_ context.Context, e *env, _ []string) error {
				printManual(e.stdout)
				return nil
			}
		},
	}
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "\n.", "\n\\&.")

func roff(text string) string { return `\&` + roffEscapes.Replace(strings.Trim(text, "\n")) }

func printManual(w io.Writer) {
	verbatim := func(text string) { fmt.Fprintf(w, ".PP\n.nf\n%s\n.fi\n", roff(text)) }
	fmt.Fprintf(w, ".TH DEEPMOUNT 1 \"\" \"deepmount %s\" \"User Commands\"\n", process.Version)
	fmt.Fprintf(w, ".SH NAME\ndeepmount \\- %s\n.SH SYNOPSIS\n.B deepmount\n.I COMMAND\n[ARGUMENTS] [FLAGS]\n.SH EXAMPLES\n", tagline)
	verbatim(firstExample)
	for _, g := range groups() {
		fmt.Fprintf(w, ".SH %s\n", strings.ToUpper(g.title))
		for _, c := range g.commands {
			fmt.Fprintf(w, ".SS %s\n%s.\n", roff("deepmount "+c.synopsis()), roff(c.summary))
			if c.about != "" {
				verbatim(c.about)
			}
			flags, _ := c.flags()
			flags.VisitAll(func(f *pflag.Flag) {
				synopsis, usage := describeFlag(f)
				fmt.Fprintf(w, ".TP\n.B %s\n%s\n", roff(synopsis), roff(usage))
			})
			if c.examples != "" {
				verbatim(c.examples)
			}
		}
	}
	fmt.Fprint(w, ".SH EXIT STATUS\n0 done, 1 failed, 2 wrong usage.\n.B exec\nand\n.B run\npass on the status of their command.\n"+
		".SH FILES\n.TP\n.I $XDG_STATE_HOME/deepmount/\nOne directory per workspace, with its socket, log, history and default store.\n"+
		".SH SEE ALSO\n.BR fusermount3 (1),\n.BR bwrap (1)\n")
}
