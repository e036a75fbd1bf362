package shell

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// A command is in the process group of its session's leader, and there the kernel drops
// SIGTSTP. An agent that takes Ctrl-Z by sending itself that would wait for ever to be
// continued. So this program first gives it a group of its own, as a shell does for a job.

const (
	foregroundFD      = 8 // after the gateway's descriptors
	foregroundProgram = "/proc/self/fd/8"
	foregroundName    = "deepmount-foreground"
	foregroundScript  = "set -- " + foregroundProgram + " " + foregroundName + ` "$@"; `
)

func init() {
	if len(os.Args) > 2 && os.Args[0] == foregroundProgram && os.Args[1] == foregroundName {
		fmt.Fprintln(os.Stderr, "deepmount: cannot start the command:", execInForeground(os.Args[2:]))
		unix.Exit(1)
	}
}

// execInForeground runs in init, and so on one thread.
func execInForeground(args []string) error {
	program, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	syscall.CloseOnExec(foregroundFD)
	// A group that takes the terminal from the background is stopped, unless it blocks SIGTTOU.
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	err = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	if err == nil {
		err = unix.Setpgid(0, 0)
	}
	if err == nil {
		err = unix.IoctlSetPointerInt(0, unix.TIOCSPGRP, os.Getpid())
	}
	if err == nil {
		err = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	}
	if err != nil {
		return err
	}
	return syscall.Exec(program, args, os.Environ())
}

// firstProcess returns the script of a sandbox's process 1, and its descriptors from 6 on.
// Only a run's first command is a job, as only `deepmount run` continues one that has stopped.
func (s *sandbox) firstProcess(c backends.Command, g *gateway) (script string, files []*os.File) {
	isFirst := !s.hasRun.Swap(true)
	if p := s.opts.Project; !isFirst || p == nil || !p.KnownAgent || terminal(c) == nil {
		return g.script + initScript, g.files
	}
	program, err := sealedProgram()
	if err != nil { // it can still run
		return g.script + initScript, g.files
	}
	files = []*os.File{nil, nil, program}
	copy(files, g.files)
	return g.script + foregroundScript + initScript, files
}
