package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/pflag"
)

const (
	tagline = "mount an AI agent's workspace as a real directory"

	firstExample = `deepmount mount workspace
echo hi > workspace/results/a.txt
deepmount unmount workspace

deepmount run -- claude
deepmount diff --stat
deepmount apply`
)

func indent(text string) string {
	return "  " + strings.NewReplacer("\n\n", "\n\n  ", "\n", "\n  ").Replace(strings.Trim(text, "\n")) + "\n"
}

func printHelp(w io.Writer) {
	fmt.Fprintf(w, "deepmount: %s\n\nUsage: deepmount COMMAND [ARGUMENTS] [FLAGS]\n", tagline)
	for _, g := range groups() {
		fmt.Fprintf(w, "\n%s:\n", g.title)
		for _, c := range g.commands {
			fmt.Fprintf(w, "  %-11s %s\n", c.name, c.summary)
		}
	}
	fmt.Fprintf(w, "\nExamples:\n%s\n`deepmount COMMAND --help` explains a command, and `deepmount --version` prints the version.\n", indent(firstExample))
}

func (c command) synopsis() string { return strings.TrimSpace(c.name + " " + c.args) }

func (c command) printHelp(w io.Writer) {
	fmt.Fprintf(w, "%s\n\nUsage: deepmount %s\n", c.summary, c.synopsis())
	if c.about != "" {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(c.about))
	}
	if flags, _ := c.flags(); flags.HasFlags() {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprint(table, "\nFlags:\n")
		flags.VisitAll(func(f *pflag.Flag) {
			synopsis, usage := describeFlag(f)
			if f.Shorthand == "" {
				synopsis = "    " + synopsis
			}
			fmt.Fprintf(table, "  %s\t%s\n", synopsis, usage)
		})
		_ = table.Flush()
	}
	if c.examples != "" {
		fmt.Fprintf(w, "\nExamples:\n%s", indent(c.examples))
	}
}

// describeFlag returns a flag as it is typed, and what it does.
func describeFlag(f *pflag.Flag) (synopsis, usage string) {
	value, usage := pflag.UnquoteUsage(f)
	synopsis = "--" + f.Name
	if f.Shorthand != "" {
		synopsis = "-" + f.Shorthand + ", " + synopsis
	}
	if f.NoOptDefVal == "" {
		synopsis += " " + value
	}
	if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
		usage += " (default: " + f.DefValue + ")"
	}
	return synopsis, usage
}
