package mount

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/shell"
)

// keepable is what [shell.NewSandbox] returns, and keptSandbox is what that makes of it.
type keepable interface {
	Keep(ports []int) (shell.Backend, error)
}

type keptSandbox interface {
	Jobs() []shell.Job
	StopJob(id int) error
	Busy() bool
}

var errNotKept = backends.Errorf(syscall.EINVAL, "this workspace keeps no jobs: mount it with --exec sandbox --exec-keep")

// Jobs returns what runs in the kept sandbox, and the last jobs to have ended, oldest
// first. It fails with EINVAL without [Exec.Keep].
func (w *Workspace) Jobs() ([]shell.Job, error) {
	kept, ok := w.exec.local.(keptSandbox)
	if !ok {
		return nil, errNotKept
	}
	return kept.Jobs(), nil
}

// StopJob kills a job's processes, and returns once they are gone. It fails with
// ENOENT for a job that [Workspace.Jobs] does not list.
func (w *Workspace) StopJob(id int) error {
	kept, ok := w.exec.local.(keptSandbox)
	if !ok {
		return errNotKept
	}
	return kept.StopJob(id)
}

// hasJobs reports whether anything runs in its kept sandbox, or in a child's.
func (w *Workspace) hasJobs() bool {
	if kept, ok := w.exec.local.(keptSandbox); ok && kept.Busy() {
		return true
	}
	return slices.ContainsFunc(w.children.all(), (*child).hasJobs)
}

func (c *child) hasJobs() bool {
	w := c.workspace.Load()
	return w != nil && w.hasJobs()
}

// endIdleSandbox ends a kept sandbox, which holds on to the workspace, unless it has jobs.
func (c *child) endIdleSandbox() error {
	w := c.workspace.Load()
	switch {
	case w == nil || !w.config.Exec.Keep:
	case w.hasJobs():
		return errReferenced
	default:
		w.stopCommands()
	}
	return nil
}

// keepSandbox makes the workspace's sandbox a kept one. A child publishes no port.
func (w *Workspace) keepSandbox() (shell.Backend, error) {
	ports := w.config.Exec.Publish
	if w.parent != nil {
		ports = nil
	}
	return w.exec.local.(keepable).Keep(ports)
}

func (w *Workspace) checkKeep() error {
	e := w.config.Exec
	for _, port := range e.Publish {
		if port < 1 || port > math.MaxUint16 {
			return fmt.Errorf("--exec-publish is %d: give a port from 1 to 65535", port)
		}
	}
	switch publishes := len(e.Publish) > 0; {
	case (e.Keep || publishes) && e.Project != nil:
		return errors.New("a run has one sandbox for as long as its command lasts: take keep and publish out of [exec]")
	case e.Keep && e.Mode != modeSandbox:
		return errors.New("--exec-keep is for the local sandbox: add --exec sandbox, or drop it")
	case publishes && !e.Keep:
		return errors.New("--exec-publish needs a sandbox that lasts: add --exec sandbox --exec-keep")
	case publishes && w.config.PerThread:
		return errors.New("a port leads to one sandbox, and with --per-thread each thread has its own: drop --exec-publish")
	case publishes && e.Network && len(e.AllowHosts) == 0:
		return errors.New("with --exec-network the sandbox's ports are the host's already: drop --exec-publish, or use --exec-allow-host for the network")
	case e.Keep && w.config.PerThread && e.Network && len(e.AllowHosts) == 0:
		return errors.New("with --exec-network every thread could reach the others' servers: use --exec-allow-host '*' instead, or drop --exec-keep")
	}
	return nil
}
