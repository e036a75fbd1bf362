//go:build linux

package docs

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)

// completers print what a shell offers for the command line in $LINE, one a line.
// zsh has no way to ask, so its builtin is replaced.
var completers = map[string]string{
	"bash": `source <(deepmount completion bash)
		read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _deepmount; printf '%s\n' "${COMPREPLY[@]}"`,
	"zsh": `zsh -fc 'compadd() { shift; print -l -- ${(M)@:#$PREFIX*} }; _command_names() { compadd -- ${(k)commands} }
		words=(${=LINE}); CURRENT=$#words; PREFIX=$words[-1]; () { eval "$(deepmount completion zsh)" }'`,
	"fish": `fish --no-config -c 'deepmount completion fish | source; complete -C $LINE' | cut -f1`,
}

func TestCompletion(t *testing.T) {
	w := harness.Mount(t)
	w.Run("checkpoint", "before").OK(t)
	w.Run("fork", "try-a").OK(t)
	harness.Sh(t, w.Base, `mkdir bin; ln -s "$DEEPMOUNT" bin/deepmount`).OK(t)
	for shell, completer := range completers {
		cases := map[string]string{
			"mer": "merge", "-C ws thr": "threads", "--fork try-a log --fol": "--follow", "run --in-": "--in-place",
			"jobs --sto": "--stop", "-C ws merge tr": "try-a", "-C ws restore be": "before",
		}
		if shell != "fish" {
			cases["run -- fusermoun"] = "fusermount3"
		}
		for line, want := range cases {
			offered := harness.Sh(t, w.Base, `export PATH=$PWD/bin:$PATH LINE='deepmount `+line+`'; `+completer).OK(t)
			if !slices.Contains(strings.Fields(offered), want) {
				t.Errorf("for %q, %s offers %q, and not %s", line, shell, offered, want)
			}
		}
	}
}

func TestEveryCommandHasItsHelpAndItsPlaceInTheManPage(t *testing.T) {
	page := harness.Sh(t, "/", `"$DEEPMOUNT" man | groff -man -Tascii -P-cbou`).OK(t)
	commands := listedCommand.FindAllStringSubmatch(harness.Run(t, "/", "--help").OK(t), -1)
	if len(commands) == 0 {
		t.Fatal("the help lists no command")
	}
	for _, command := range commands {
		call := "deepmount " + command[1]
		harness.Run(t, "/", command[1], "--help").Fails(t, 0, "Usage: "+call, "Examples:")
		if !regexp.MustCompile(`(?m)^   ` + call + `\b`).MatchString(page) {
			t.Errorf("the man page has no section on %s", call)
		}
	}
}

func TestWithNothingRunningACommandNamesBothStarts(t *testing.T) {
	if reader := newReader(t); reader != nil {
		reader.Sh(`for place in '' '-C .'; do (deepmount $place diff 2>&1 || true) | grep 'deepmount mount.*deepmount run'; done`)
	}
}
