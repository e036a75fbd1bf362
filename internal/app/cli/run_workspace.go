package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/mount"
)

// runSettings is the table [run] of the config file.
type runSettings struct {
	InPlace  bool     `toml:"in-place"`
	Fork     string   `toml:"fork"`
	Writable []string `toml:"writable"`
}

// addRunFlags declares run's own flags, and those of mount that it does not decide itself.
func (s *settings) addRunFlags(flags *pflag.FlagSet) {
	flags.SetInterspersed(false)
	flags.BoolVar(&s.Run.InPlace, "in-place", s.Run.InPlace, "write changes straight through; they can still be undone")
	flags.StringVar(&s.Run.Fork, "fork", s.Run.Fork, "start or continue the separate staged work called `NAME`")
	listFlag(flags, &s.Run.Writable, "writable", "let the command change the host's `PATH` for good (repeatable)")
	all := newFlagSet(runName)
	s.addFlags(all)
	all.VisitAll(func(f *pflag.Flag) {
		decided := []string{"state", "foreground", "allow-other", "exec", "exec-max-output", "exec-copy", "exec-keep", "parent", "json", "per-thread", "listen", "token-file"}
		if !slices.Contains(decided, f.Name) && !slices.ContainsFunc([]string{"threads-", "listen-", "tls-"}, func(p string) bool { return strings.HasPrefix(f.Name, p) }) {
			flags.AddFlag(f)
		}
	})
}

// forRun makes s the workspace of a run in the project around cwd.
func (s *settings) forRun(cwd string, command []string) error {
	if err := s.clean(cwd); err != nil {
		return usageError{err}
	}
	p, err := project.Find(cwd)
	if err != nil {
		return err
	}
	s.run, err = p.Run(s.Run.Fork, s.Run.InPlace)
	if err != nil {
		return usageError{err}
	}
	if s.PerThread || s.Listen.Address != "" {
		return usagef("run works for one person: take per-thread and [listen] out of the config file")
	}
	s.command, s.Dir, s.State, s.Exec.Mode = command, s.run.Mountpoint(), s.run.State(), "sandbox"
	s.Routes = append(projectRoutes(s.run), s.Routes...)
	for i, path := range s.Run.Writable {
		s.Run.Writable[i] = filepath.Clean(state.Resolve(cwd, path))
	}
	return nil
}

func projectRoutes(run project.Run) []mount.Route {
	kind := "overlay"
	if run.InPlace {
		kind = "disk"
	}
	routes := []mount.Route{{Match: "/", Spec: spec.Spec{Kind: kind, Target: run.Dir}.Text()}}
	if run.GitDir != "" {
		routes = append(routes, mount.Route{Match: project.GitRoute + "/", Spec: spec.Spec{Kind: kind, Target: run.GitDir}.Text()})
	}
	return routes
}

// runRecord is what a review must know of a run's settings: other limits would
// prune its history, and other rules would withhold its commands.
type runRecord struct {
	Version int           `toml:"version,omitempty"`
	Policy  mount.Policy  `toml:"policy"`
	History mount.History `toml:"history"`
}

const runRecordVersion = 1

// readRunRecord returns a run's settings as a config file.
func readRunRecord(run project.Run) ([]byte, error) {
	text, err := os.ReadFile(run.Record())
	var record runRecord
	if err == nil {
		err = toml.Unmarshal(text, &record)
	}
	if record.Version > runRecordVersion {
		return nil, fmt.Errorf("%s has format %d, and this deepmount reads up to %d: upgrade it", run.Record(), record.Version, runRecordVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", run.Record(), err)
	}
	record.Version = 0
	return toml.Marshal(record)
}

// prepareRun is the daemon's first step in a run. It calls done after the workspace has ended.
func (s *settings) prepareRun(ctx context.Context) (done func(), err error) {
	if _, err := readRunRecord(s.run); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	program, err := exec.LookPath(s.command[0])
	if err != nil {
		program = s.command[0]
	}
	view, err := s.run.View(program, s.Run.Writable)
	if err != nil {
		return nil, err
	}
	record, err := toml.Marshal(runRecord{runRecordVersion, s.Policy, s.History})
	if err == nil {
		err = os.MkdirAll(s.State, 0o700)
	}
	if err == nil {
		err = state.WriteFile(s.run.Record(), record)
	}
	s.Parent, s.Exec.Project, s.Exec.Env = os.Getppid(), view, slices.Concat(view.Env, s.Exec.Env)
	if err != nil || len(view.Caches) == 0 {
		return func() {}, err
	}
	caches := mount.Config{Dir: project.CacheMountpoint(s.Dir), State: view.CacheState(), History: mount.History{Off: true}}
	for i, dir := range view.Caches {
		caches.Routes = append(caches.Routes, mount.Route{Match: project.CacheRoute(i), Spec: spec.Spec{Kind: "overlay", Target: dir}.Text()})
	}
	w, err := mount.Mount(ctx, caches)
	if err != nil {
		return nil, fmt.Errorf("showing your caches: %w", err)
	}
	return func() { _ = w.Close() }, nil // it holds only caches
}

func runningAt(run project.Run) []state.Running {
	return state.List(func(mountpoint string) bool { return mountpoint == run.Mountpoint() })
}

// runClient takes paths in the project for paths in the run's workspace.
func runClient(run project.Run, running state.Running) *api.Client {
	c := api.NewClient(running)
	c.Mountpoint, c.Name, c.IsRun = run.Dir, run.Dir, true
	return c
}

// reviewDaemons were started for this process's command, and end with it.
var reviewDaemons []func() error

// findRun returns the workspace of the run in the project around dir, or nil if
// there has been none. Between runs, it starts a daemon for this command alone.
func findRun(dir, fork string) (*api.Client, error) {
	path, err := state.Canonical(dir)
	if err != nil || len(state.List(func(mountpoint string) bool { return tree.Within(path, mountpoint) })) > 0 {
		return nil, nil //nolint:nilerr // the search for a workspace says what is wrong
	}
	p, err := project.Find(path)
	run, found := p.Latest(fork)
	switch {
	case err == nil && !found && fork != "" && len(p.Forks()) > 0:
		return nil, fmt.Errorf("%s has no fork %q, but has: %s", p.Dir, fork, strings.Join(p.Forks(), ", "))
	case err != nil, !found:
		return nil, nil //nolint:nilerr // what is no project may still be a workspace
	}
	if running := runningAt(run); len(running) > 0 {
		return runClient(run, running[0]), nil
	}
	l := launch{Argv: []string{"serve", run.Mountpoint(), "--state", run.State(), "--config", "-", "--parent", fmt.Sprint(os.Getpid())}, Cwd: "/"}
	for _, route := range projectRoutes(run) {
		l.Argv = append(l.Argv, "--route", route.Match+"="+route.Spec)
	}
	l.ConfigText, err = readRunRecord(run)
	if err := errors.Join(err, clearMounts(run.Mountpoint())); err != nil {
		return nil, err
	}
	status, err := startDaemon(l)
	if err != nil {
		return nil, err
	}
	c := runClient(run, state.Running{Mountpoint: status.Mountpoint, Socket: status.Socket})
	reviewDaemons = append(reviewDaemons, func() error {
		// A run may have taken the socket over.
		var now mount.Status
		if err := c.Call(context.Background(), http.MethodGet, "/v1/status", nil, &now); err != nil || now.PID != status.PID {
			return nil //nolint:nilerr // ours has ended already
		}
		return endRun(context.Background(), c, status)
	})
	return c, nil
}
