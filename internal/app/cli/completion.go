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

// nameListers give, for the commands that take the name of a fork or a checkpoint,
// the command that prints one at the start of each line.
var nameListers = map[string]string{"merge": "fork", "fork": "fork", "restore": "checkpoint", "checkpoint": "checkpoint"}

// commandCases returns the commands' names, and the arms of a shell's case
// statement that set $flags and $lister for each.
func commandCases() (names, arms string) {
	for _, c := range allCommands() {
		words := "--help"
		flags, _ := c.flags()
		flags.VisitAll(func(f *pflag.Flag) { words += " --" + f.Name })
		names += " " + c.name
		arms += fmt.Sprintf("    %s) flags='%s' lister=%s ;;\n", c.name, words, nameListers[c.name])
	}
	return strings.TrimSpace(names), arms
}

func completeBash(w io.Writer) {
	names, arms := commandCases()
	fmt.Fprintf(w, `_deepmount() {
  local word=${COMP_WORDS[COMP_CWORD]} at=1 flags= lister= name
  COMPREPLY=()
  while ((at < COMP_CWORD)) && [[ ${COMP_WORDS[at]} =~ ^(%s)$ ]]; do ((at += 2)); done
  case ${COMP_WORDS[at]-} in
%s  esac
  if ((COMP_CWORD == at)); then
    mapfile -t COMPREPLY < <(compgen -W '%s' -- "$word")
  elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == -- && ${COMP_WORDS[at]-} =~ ^(run|exec)$ ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$word")
  elif [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$word")
  elif [[ $lister ]] && ((COMP_CWORD == at + 1)); then
    while read -r name _; do
      if [[ $name == "$word"* ]]; then COMPREPLY+=("$name"); fi
    done < <(deepmount "${COMP_WORDS[@]:1:at-1}" "$lister" 2>/dev/null)
  fi
}
complete -o default -F _deepmount deepmount
`, strings.Join(leadingFlags, "|"), arms, names)
}

func completeZsh(w io.Writer) {
	names, arms := commandCases()
	fmt.Fprintf(w, `#compdef deepmount
local at=2 flags= lister=
while ((at < CURRENT)) && [[ $words[at] == (%s) ]]; do ((at += 2)); done
case $words[at] in
%sesac
if ((CURRENT == at)); then
  compadd -- %s
elif [[ $words[CURRENT-1] == -- && $words[at] == (run|exec) ]]; then
  _command_names -e
elif [[ $PREFIX == -* ]]; then
  compadd -- ${=flags}
elif [[ -n $lister ]] && ((CURRENT == at + 1)); then
  compadd -- $(deepmount $words[2,at-1] $lister 2>/dev/null | cut -d' ' -f1)
else
  _files
fi
`, strings.Join(leadingFlags, "|"), arms, names)
}

func completeFish(w io.Writer) {
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	fmt.Fprintf(w, `function __deepmount_leading
  set -l words (commandline -opc)[2..]
  while set -q words[2]; and contains -- $words[1] %s
    printf '%%s\n' $words[1..2]
    set -e words[1..2]
  end
  not set -q words[1] # it succeeds if the command comes next
end
`, strings.Join(leadingFlags, " "))
	for _, c := range allCommands() {
		fmt.Fprintf(w, "complete -c deepmount -f -n '__deepmount_leading >/dev/null' -a %s -d '%s'\n", c.name, quote.Replace(c.summary))
		inCommand := "complete -c deepmount -n '__fish_seen_subcommand_from " + c.name + "'"
		if lister := nameListers[c.name]; lister != "" {
			fmt.Fprintf(w, "%s -a '(deepmount (__deepmount_leading) %s 2>/dev/null | string split -f1 \" \")'\n", inCommand, lister)
		}
		flags, _ := c.flags()
		flags.VisitAll(func(f *pflag.Flag) {
			_, usage := pflag.UnquoteUsage(f)
			fmt.Fprintf(w, "%s -l %s -d '%s'\n", inCommand, f.Name, quote.Replace(usage))
		})
	}
}
