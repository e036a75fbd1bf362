package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/format"
)

func completionCommand() command {
	return command{
		name: "completion", args: "bash|zsh|fish", minArgs: 1, maxArgs: 1,
		summary: "Print a shell's completion script",
		examples: `source <(deepmount completion bash)
deepmount completion zsh > ~/.zfunc/_deepmount
deepmount completion fish > ~/.config/fish/completions/deepmount.fish`,
		setup: func(*pflag.FlagSet) runFunc {
			return func(_ context.Context, e *env, args []string) error {
				printer := map[string]func(io.Writer){"bash": completeBash, "zsh": completeZsh, "fish": completeFish}[args[0]]
				if printer == nil {
					return usagef("unknown shell %q. %s", args[0], format.Hint(args[0], []string{"bash", "zsh", "fish"}))
				}
				printer(e.stdout)
				return nil
			}
		},
	}
}

// flagCases returns the commands' names, and the arms of a shell's case
// statement that set $flags for each.
func flagCases() (names, arms string) {
	for _, c := range allCommands() {
		words := "--help"
		flags, _ := c.flags()
		flags.VisitAll(func(f *pflag.Flag) { words += " --" + f.Name })
		names += " " + c.name
		arms += fmt.Sprintf("    %s) flags='%s' ;;\n", c.name, words)
	}
	return strings.TrimSpace(names), arms
}

func completeBash(w io.Writer) {
	names, arms := flagCases()
	fmt.Fprintf(w, `_deepmount() {
  local word=${COMP_WORDS[COMP_CWORD]} flags=
  case ${COMP_WORDS[1]} in
%s  esac
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '%s' -- "$word")
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$word")
  fi
}
complete -o default -F _deepmount deepmount
`, arms, names)
}

func completeZsh(w io.Writer) {
	names, arms := flagCases()
	fmt.Fprintf(w, `#compdef deepmount
local flags=
case $words[2] in
%sesac
if ((CURRENT == 2)); then
  compadd -- %s
elif [[ $PREFIX == -* ]]; then
  compadd -- ${=flags}
else
  _files
fi
`, arms, names)
}

func completeFish(w io.Writer) {
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	for _, c := range allCommands() {
		fmt.Fprintf(w, "complete -c deepmount -f -n __fish_use_subcommand -a %s -d '%s'\n", c.name, quote.Replace(c.summary))
		flags, _ := c.flags()
		flags.VisitAll(func(f *pflag.Flag) {
			_, usage := pflag.UnquoteUsage(f)
			fmt.Fprintf(w, "complete -c deepmount -n '__fish_seen_subcommand_from %s' -l %s -d '%s'\n", c.name, f.Name, quote.Replace(usage))
		})
	}
}
