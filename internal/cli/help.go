package cli

import (
	"fmt"
	"io"
	"strings"
)

const (
	tagline = "mount an AI agent's workspace as a real directory"

	firstExample = `deepmount mount workspace
echo hi > workspace/results/a.txt
deepmount unmount workspace`
)

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.Trim(text, "\n"), "\n", "\n  ") + "\n"
}

func printHelp(w io.Writer) {
	fmt.Fprintf(w, "deepmount: %s\n\nUsage: deepmount COMMAND [ARGUMENTS] [FLAGS]\n", tagline)
	for _, g := range groups() {
		fmt.Fprintf(w, "\n%s:\n", g.title)
		for _, c := range g.commands {
			fmt.Fprintf(w, "  %-11s %s\n", c.name, c.summary)
		}
	}
	fmt.Fprintf(w, "\nExample:\n%s\n`deepmount COMMAND --help` explains a command, and `deepmount --version` prints the version.\n", indent(firstExample))
}

func (c command) synopsis() string { return strings.TrimSpace(c.name + " " + c.args) }

func (c command) printHelp(w io.Writer) {
	fmt.Fprintf(w, "%s\n\nUsage: deepmount %s\n", c.summary, c.synopsis())
	if c.about != "" {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(c.about))
	}
	if flags, _ := c.flags(); flags.HasFlags() {
		fmt.Fprintf(w, "\nFlags:\n%s", flags.FlagUsagesWrapped(110))
	}
	if c.examples != "" {
		fmt.Fprintf(w, "\nExamples:\n%s", indent(c.examples))
	}
}
