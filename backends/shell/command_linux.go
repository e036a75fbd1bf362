package shell

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/deepmount/deepmount/backends"
)

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	maxArg    = 128<<10 - 1 // Linux's limit on one argument
	maxScript = 1 << 20     // half of the usual limit on all of them
)

func checkEnv(env []string) error {
	for _, pair := range env {
		if name, _, ok := strings.Cut(pair, "="); !ok || name == "" || strings.ContainsRune(pair, 0) {
			return backends.Errorf(syscall.EINVAL, "the environment entry %q is not NAME=VALUE without NUL", name)
		}
	}
	return nil
}

func checkCommand(c backends.Command) error {
	switch {
	case strings.ContainsRune(c.Script+c.Dir, 0):
		return backends.Errorf(syscall.EINVAL, `the command or its directory holds a NUL byte: write one with printf '\0'`)
	case len(c.Script) > maxScript:
		return backends.Errorf(syscall.E2BIG, "the command has %d bytes, and the limit is %d: write it to a file and run that", len(c.Script), maxScript)
	}
	return checkEnv(c.Env)
}

// terminal returns the command's terminal, if its input is one.
func terminal(c backends.Command) *os.File {
	f, ok := c.Stdin.(*os.File)
	if !ok {
		return nil
	}
	// Unlike Fd, this leaves the file's blocking mode alone.
	conn, err := f.SyscallConn()
	if err != nil {
		return nil
	}
	var isTerminal bool
	_ = conn.Control(func(fd uintptr) { isTerminal = term.IsTerminal(int(fd)) }) // a closed file is none
	if !isTerminal {
		return nil
	}
	return f
}

// shellArgs returns the program that runs a command, and its arguments.
func shellArgs(c backends.Command) []string {
	shell := c.Shell
	if shell == "" {
		shell = defaultShell()
	}
	args := []string{shell}
	if path.Base(shell) == "bash" {
		args = append(args, "--norc") // a person too wants the agent's view, and not their own profile
	}
	switch {
	case len(c.Script) > maxArg:
		args = append(args, "-c", `IFS=; eval "unset IFS; set --; $*"`, shell)
		for part := range slices.Chunk([]byte(c.Script), maxArg) {
			args = append(args, string(part))
		}
	case c.Script != "":
		args = append(args, "-c", "--", c.Script)
	}
	return args
}

// defaultShell prefers bash, which is what models write for.
func defaultShell() string {
	if _, err := os.Stat("/bin/bash"); err == nil {
		return "/bin/bash"
	}
	return "/bin/sh"
}

// environ returns a command's environment, in which a later entry wins.
func environ(c backends.Command, base []string) []string {
	env := []string{"LANG=C.UTF-8"}
	if c.Script == "" && terminal(c) != nil {
		env = append(env, "PS1=deepmount:$PWD$ ", "HISTFILE=")
	}
	return slices.Concat(env, base, c.Env)
}

const exitKilled = 128 + int(syscall.SIGKILL)

// note adds a line of ours to a command's output, which may be nil.
func note(to io.Writer, text string) {
	if to != nil {
		_, _ = fmt.Fprintf(to, "deepmount: %s\n", text) // the caller has left
	}
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
