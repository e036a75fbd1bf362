package mount

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/backends/shell"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/tools"
)

// Exec says what grants the execute tool.
type Exec struct {
	// Mode is "shell", which isolates nothing, "sandbox", or the prefix of a
	// route that runs commands. If it is empty, there is no execute tool.
	Mode string `toml:"mode"`
	// Timeout and MaxOutput are the tool's defaults; zero is 2 minutes and 100,000 bytes.
	Timeout   Duration `toml:"timeout"`
	MaxOutput Size     `toml:"max-output"`
	// Shell is the absolute path of the shell that runs commands. By default it is
	// bash where there is one, or else sh.
	Shell string `toml:"shell"`
	// Env adds to a command's environment: NAME=VALUE, or NAME for this process's value.
	Env []string `toml:"env"`

	// Paths are host paths that the sandbox shows read-only.
	Paths []string `toml:"paths"`
	// Network gives the sandbox the host's network.
	Network bool `toml:"network"`
	// AllowHosts gives the sandbox those hosts and no others, whatever Network says.
	// See [shell.SandboxOptions.AllowHosts].
	AllowHosts []string `toml:"allow-hosts"`
	// MaxMemory and MaxProcesses limit each command in the sandbox; zero is no limit.
	MaxMemory    Size `toml:"max-memory"`
	MaxProcesses int  `toml:"max-processes"`

	// Keep runs all commands in one sandbox, where what they leave running lives on
	// until the end. See [Workspace.Jobs].
	Keep bool `toml:"keep"`
	// Publish holds ports of the host's loopback that lead to the same ones in the kept sandbox.
	Publish []int `toml:"publish"`

	// Copy holds the prefixes that are copied into a route that runs commands.
	Copy []string `toml:"copy"`

	// Project has the sandbox show the workspace at a project's own path.
	//
	// Deprecated: exported only for wiring. It is set by `deepmount run`.
	Project *project.View `toml:"-"`
}

const (
	modeShell   = "shell"
	modeSandbox = "sandbox"
)

type execState struct {
	executor backends.Executor
	local    shell.Backend // the same, if commands run on this machine
}

// resolve makes relative paths relative to base.
func (e *Exec) resolve(base string) {
	e.Paths = slices.Clone(e.Paths)
	for i, path := range e.Paths {
		e.Paths[i] = state.Resolve(base, path)
	}
}

func (e *Exec) isLocal() bool { return e.Mode == modeShell || e.Mode == modeSandbox }

func (e *Exec) environment() []string {
	var env []string
	for _, entry := range e.Env {
		if strings.Contains(entry, "=") {
			env = append(env, entry)
		} else if value, ok := os.LookupEnv(entry); ok {
			env = append(env, entry+"="+value)
		}
	}
	return env
}

// checkExec refuses bad settings before anything is opened.
func (w *Workspace) checkExec() error {
	if err := w.checkKeep(); err != nil {
		return err
	}
	e := &w.config.Exec
	switch {
	case e.Mode != "" && !e.isLocal() && !strings.HasPrefix(e.Mode, "/"):
		return fmt.Errorf("--exec is %q: use sandbox, shell, or the prefix of a remote sandbox's route", e.Mode)
	case e.Timeout.Duration < 0 || e.MaxOutput < 0 || e.MaxMemory < 0 || e.MaxProcesses < 0:
		return errors.New("a limit for commands is negative: use 0 for the default")
	case e.Mode != modeSandbox && (len(e.Paths) > 0 || e.Network || len(e.AllowHosts) > 0 || e.MaxMemory > 0 || e.MaxProcesses > 0):
		return errors.New("host paths, the network switch, allowed hosts and the limits on memory and processes are the sandbox's: add --exec sandbox, or drop them")
	case len(e.Copy) > 0 && (e.Mode == "" || e.isLocal()):
		return errors.New("only a remote sandbox needs routes copied in: give its prefix to --exec, or drop --exec-copy")
	case e.isLocal() && !w.mounted:
		return fmt.Errorf("--exec %s runs commands in the mount, and serve has none: use deepmount mount, or a remote sandbox's prefix", e.Mode)
	case e.Shell != "" && !filepath.IsAbs(e.Shell):
		return fmt.Errorf("--exec-shell is %q: give an absolute path, such as /bin/sh", e.Shell)
	case e.Shell != "" && e.isLocal():
		_, err := exec.LookPath(e.Shell)
		if err != nil {
			return fmt.Errorf("--exec-shell is %q, which is no program on this machine: %w", e.Shell, errors.Unwrap(err))
		}
		return nil
	case e.Mode == "" || e.isLocal():
		return nil
	}
	m, err := spec.ParseMatch(e.Mode)
	if err != nil || m.IsRule() || !slices.ContainsFunc(w.config.Routes, func(r Route) bool { return r.Match == m.String() }) {
		return fmt.Errorf("--exec is %q, and no route has that prefix: route a remote sandbox there with --route", e.Mode)
	}
	e.Mode = m.String()
	if w.policy != nil {
		w.warnings = append(w.warnings, "commands run inside the remote sandbox, where the permission rules do not bind them: keep what they protect out of "+e.Mode)
	}
	return nil
}

// wrapExec is the top of the stack. The mount does not exist yet.
func (w *Workspace) wrapExec(ctx context.Context, b backends.Backend) (_ backends.Backend, err error) {
	e := w.config.Exec
	opts := shell.Options{Mountpoint: w.config.Dir, Env: e.environment()}
	switch {
	case e.Mode == "":
		return b, nil
	case e.Mode == modeShell:
		w.exec.local, err = shell.NewHost(b, opts)
	case e.Mode == modeSandbox && w.parent != nil:
		w.exec.local, err = w.parent.exec.local.(sandboxLender).Another(b, w.config.Dir)
	case e.Mode == modeSandbox:
		w.exec.local, err = shell.NewSandbox(b, shell.SandboxOptions{
			Options: opts, Scratch: filepath.Join(w.config.State, "sandbox"), Network: e.Network, Paths: e.Paths, Hide: w.secretPlaces(), Project: e.Project,
			NoTmp: !w.policy.Allows(policy.Read|policy.Write, "/tmp/file"), MaxMemory: int64(e.MaxMemory), MaxProcesses: e.MaxProcesses,
			AllowHosts: e.AllowHosts, Log: w.log, Denied: w.hostDenials(),
		})
	default:
		remote, err := w.remoteExecutor(ctx, e.Mode, e.Copy)
		w.exec.executor = routeExecutor{remote, opts.Env}
		return b, err
	}
	if err == nil && e.Keep {
		w.exec.local, err = w.keepSandbox()
	}
	w.exec.executor = w.exec.local
	if err == nil {
		err = w.showDirect()
	}
	return w.exec.local, err
}

// hostDenials has a run's refused hosts go into the history, from which its report is made.
func (w *Workspace) hostDenials() func(ctx context.Context, op, target string) {
	if w.config.Exec.Project == nil || w.config.History.Off {
		return nil
	}
	return w.recordDenied
}

// sandboxLender is what [shell.NewSandbox] returns.
type sandboxLender interface {
	Another(inner backends.Backend, mountpoint string) (shell.Backend, error)
}

// secretPlaces returns what lists the host paths that no sandbox may see.
func (w *Workspace) secretPlaces() func() []string {
	places := append([]string{w.config.State, state.Spare()}, w.config.Secrets...)
	if home := state.Home(); home != "" {
		places = append(places, home)
	}
	// The files behind a route would be a way around the rules, or into other threads.
	for _, route := range w.config.Routes {
		if k, s, err := parseSpec(route.Spec, "/"); err == nil && (w.policy != nil || w.config.PerThread) {
			for _, path := range k.paths(s) {
				places = append(places, spec.FixedPart(path))
			}
		}
	}
	for i, place := range places {
		if real, err := state.Canonical(place); err == nil {
			places[i] = real
		}
	}
	return func() []string {
		all := slices.Clone(places)
		for _, socket := range state.Sockets() {
			all = append(all, filepath.Dir(socket))
		}
		return all
	}
}

// routeExecutor runs commands in a route, with the configured environment.
type routeExecutor struct {
	backends.Executor
	env []string
}

func (r routeExecutor) Execute(ctx context.Context, c backends.Command) (int, error) {
	c.Env = slices.Concat(r.env, c.Env)
	// A person's terminal is offered with every command, and few need it.
	if _, terminal := c.Stdin.(*os.File); terminal && c.Script != "" {
		c.Stdin = nil
	}
	return r.Executor.Execute(ctx, c)
}

// grantExecute gives the tools their executor, once the workspace is mounted.
func (w *Workspace) grantExecute(opts *tools.Options) {
	opts.Executor, opts.Shell = w.exec.executor, w.config.Exec.Shell
	opts.ExecuteTimeout, opts.MaxOutputBytes = w.config.Exec.Timeout.Duration, int(w.config.Exec.MaxOutput)
}

// unmountWithCommands ends the running commands and the mount. An unmount that
// other processes will have refused leaves the commands running.
func (w *Workspace) unmountWithCommands(force bool) error {
	if !w.config.Exec.isLocal() {
		return w.fuse.Unmount(force)
	}
	heldByOthers := func() bool { return slices.ContainsFunc(mounts.Holders(w.config.Dir), isOutsider) }
	if !force && heldByOthers() {
		// This gives them a moment to leave.
		if err := w.fuse.Unmount(false); err != nil && heldByOthers() {
			return err
		}
	}
	w.stopCommands()
	return w.fuse.Unmount(force)
}

// stopCommands ends the commands on this machine, those of the children too.
func (w *Workspace) stopCommands() {
	w.children.eachOpen((*Workspace).stopCommands)
	if w.exec.local != nil {
		w.exec.local.Stop()
	}
}

func isOutsider(h mounts.Holder) bool {
	return !slices.Contains(process.Read(uint32(h.PID)).Lineage(), uint32(os.Getpid()))
}

// execMode names what grants execute, if anything does.
func (w *Workspace) execMode() string { return w.config.Exec.Mode }
