package project

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/process"
)

// CommandOf returns the process that an agent started, of which the last in a line
// of descent is a part. It returns 0 if that one is the agent itself. The line
// starts with the sandbox's first process.
func CommandOf(descent []uint32) uint32 {
	lines := make([]argv, len(descent))
	agent := 1
	for i := agent; i < len(descent); i++ {
		lines[i] = process.Args(descent[i])
		if lines[i].isKnownAgent() {
			agent = i
		}
	}
	for i := agent + 1; i < len(descent); i++ {
		if !lines[i].carriesOn(lines[i-1]) {
			return descent[i]
		}
	}
	return 0
}

// CommandLine returns what a process runs, as it could be typed.
func CommandLine(pid uint32) string {
	args := argv(process.Args(pid))
	if script, ok := args.script(); ok {
		return unwrap(script)
	}
	for i, arg := range args {
		args[i] = format.ShellWord(arg)
	}
	return strings.Join(args, " ")
}

// argv is a process's command line, which is empty once it has ended.
type argv []string

var (
	shells       = []string{"ash", "bash", "dash", "fish", "ksh", "sh", "zsh"}
	interpreters = regexp.MustCompile(`^(bun|node|python[\d.]*)$`)
	scriptFlag   = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
)

func isOperand(arg string) bool { return !strings.HasPrefix(arg, "-") }

// program returns the name of what runs, which may be an interpreter's script, and its arguments.
func (a argv) program() (name string, args []string) {
	if len(a) == 0 {
		return "", nil
	}
	at := 0
	if interpreters.MatchString(filepath.Base(a[0])) {
		at = 1 + slices.IndexFunc(a[1:], isOperand)
	}
	return strings.TrimSuffix(filepath.Base(a[at]), ".js"), a[at+1:]
}

func (a argv) isKnownAgent() bool {
	name, _ := a.program()
	_, known := agents[name]
	return known
}

func (a argv) isShell() bool {
	name, _ := a.program()
	return slices.Contains(shells, name)
}

// script returns that of `sh -c SCRIPT`, unless it is given arguments.
func (a argv) script() (string, bool) {
	if !a.isShell() || !slices.ContainsFunc(a, scriptFlag.MatchString) || slices.IndexFunc(a[1:], isOperand) != len(a)-2 {
		return "", false
	}
	return a[len(a)-1], true
}

// carriesOn reports whether a child does its parent's job: it is the program that a
// launcher has started with its own arguments, or a shell that waits for commands.
func (a argv) carriesOn(parent argv) bool {
	if parent.isShell() && slices.Equal(a, parent) {
		return false // a subshell, or a command that is about to start
	}
	name, args := a.program()
	parentName, parentArgs := parent.program()
	if a.isShell() {
		return !slices.ContainsFunc(args, isOperand)
	}
	return name != "" && slices.Equal(args, parentArgs) && (name == parentName || len(args) > 0)
}

// claudeScript matches the end of the script, kilobytes long, that Claude Code puts a command in.
var claudeScript = regexp.MustCompile(`&& eval '((?:[^']|'"'"'|'\\'')*)'(?: \\?< /dev/null)? && pwd -P >\| \S+$`)

// unwrap returns the command that the model asked for, if a script is only there to run it.
func unwrap(script string) string {
	if match := claudeScript.FindStringSubmatch(script); match != nil {
		return strings.NewReplacer(`'"'"'`, "'", `'\''`, "'").Replace(match[1])
	}
	return script
}
