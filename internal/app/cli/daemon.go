package cli

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/trim"
	"github.com/deepmount/deepmount/mount"
)

// daemonName is the unlisted command that a background daemon runs as.
const daemonName = "daemon"

// report is a daemon's word on how its start went.
type report struct {
	Status api.Status
	Error  string
}

// startDaemon runs the workspace in a process of its own, and waits until it is
// usable. The launch goes in on standard input, and the report comes back on
// descriptor 3.
func startDaemon(l launch) (api.Status, error) {
	program, err := os.Executable()
	if err != nil {
		return api.Status{}, fmt.Errorf("finding this program: %w", err)
	}
	reports, reporter, err := os.Pipe()
	if err != nil {
		return api.Status{}, err
	}
	defer reports.Close()
	// The daemon would hold the caller's locks and pipes for as long as it runs.
	_ = process.WithholdDescriptors()
	cmd := exec.Command(program, daemonName)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{reporter}, &syscall.SysProcAttr{Setsid: true}
	launches, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	_ = reporter.Close()
	if err != nil {
		return api.Status{}, fmt.Errorf("starting the daemon: %w", err)
	}
	var r report
	err = errors.Join(gob.NewEncoder(launches).Encode(l), launches.Close(), gob.NewDecoder(reports).Decode(&r))
	switch {
	case err != nil:
		return r.Status, fmt.Errorf("the daemon ended while starting (%w): run it with --foreground to see why", cmd.Wait())
	case r.Error != "":
		_ = cmd.Wait() // it has said what went wrong
		return r.Status, errors.New(r.Error)
	}
	return r.Status, nil
}

func runDaemon(ctx context.Context) error {
	var l launch
	if err := gob.NewDecoder(os.Stdin).Decode(&l); err != nil || len(l.Argv) == 0 {
		return usagef("this command is deepmount's own: use `deepmount mount`")
	}
	syscall.CloseOnExec(3)
	reporter := os.NewFile(3, "report")
	send := func(r report) error { return errors.Join(gob.NewEncoder(reporter).Encode(r), reporter.Close()) }
	s, err := l.settings()
	if err == nil {
		serve := runWorkspace
		if l.Argv[0] == runName {
			serve = serveRun
		}
		// If nobody is left to hear that it started, the workspace ends again.
		err = serve(ctx, l, s, func(status api.Status) error { return send(report{Status: status}) })
	}
	if err != nil {
		_ = send(report{Error: err.Error()}) // after the start, the log has it
	}
	return err
}

// runWorkspace serves until the workspace is unmounted, a signal comes or the
// parent ends.
func runWorkspace(ctx context.Context, l launch, s *settings, started func(api.Status) error) error {
	endings := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, endings...)
	defer stop()
	// Whoever started us may stop reading our output.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	var orphaned <-chan struct{}
	if s.Parent != 0 {
		var err error
		orphaned, err = processEnd(s.Parent)
		if err != nil {
			return fmt.Errorf("--parent %d: %w", s.Parent, err)
		}
	}
	if l.UsersFile != "" {
		orphaned = project.UsersGone(l.UsersFile)
	}
	trim.Pace()
	// The directory that we started in is not ours to keep busy.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	var port *api.Port
	if s.Listen.Address != "" {
		var err error
		port, err = api.Bind(s.Listen, s.PerThread)
		if err != nil {
			return err
		}
		defer port.Close()
	}
	var server *api.Server
	w, err := start(ctx, s.Config, l.Argv[0] != "serve", func(d api.Daemon) (err error) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		server, err = api.Listen(d, port)
		if err != nil {
			return err
		}
		status := server.Status()
		logCrashes(status.State)
		return started(status)
	})
	if server != nil {
		defer server.Close()
	}
	if err != nil {
		return err
	}
	trim.Program()
	select {
	case <-w.Done():
	case <-ctx.Done():
	case <-orphaned:
	}
	return w.Close()
}

// start starts one workspace, or a host with one for each thread. ready is its last step.
func start(ctx context.Context, c mount.Config, mounted bool, ready func(api.Daemon) error) (api.Daemon, error) {
	startOne, startHost := mount.Serve, mount.ServeHost
	if mounted {
		startOne, startHost = mount.Mount, mount.MountHost
	}
	if c.PerThread {
		c.HostReady = func(h *mount.Host) error { return ready(h) }
		return startHost(ctx, c)
	}
	c.Ready = func(w *mount.Workspace) error { return ready(w) }
	return startOne(ctx, c)
}

// logCrashes keeps the trace of a crash, which a daemon has no terminal for.
func logCrashes(stateDir string) {
	if file, err := os.OpenFile(filepath.Join(stateDir, "log"), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_ = debug.SetCrashOutput(file, debug.CrashOptions{})
		_ = file.Close()
	}
}
