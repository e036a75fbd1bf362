package backends

import (
	"context"
	"io"
	"time"
)

// Executor is a backend that grants the execute tool.
type Executor interface {
	// Execute runs a command to its end and returns its exit status, which is
	// 128+n after signal n. The error is for a command that could not be started
	// or followed, and is [context.DeadlineExceeded] after a timeout. A timeout
	// or a cancelled context ends every process that the command started, and
	// the output up to then has been written. No write follows the return.
	Execute(ctx context.Context, c Command) (int, error)
}

// Command is a shell command to run.
type Command struct {
	// Script is given to the shell's -c. If it is empty, the shell reads from Stdin.
	Script string
	// Shell is that shell's path. By default it is bash where there is one, or else sh.
	Shell string
	// Dir is the workspace path to start in; empty is the executor's default.
	Dir string
	// Env holds NAME=VALUE pairs to add to the executor's environment.
	Env []string
	// Timeout limits the run; zero is no limit.
	Timeout time.Duration
	// Stdin is closed if nil. An executor that has no input fails with ENOTSUP.
	Stdin io.Reader
	// Stdout and Stderr may be written to at the same time. Nil discards.
	Stdout, Stderr io.Writer
	// Started, if set, is called by a local executor before the script runs,
	// with the host pid of a process from which all of the command's descend.
	Started func(pid int)
}
