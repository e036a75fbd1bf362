package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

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
	Direct   bool     `toml:"direct"`
	Fork     string   `toml:"fork"`
	Writable []string `toml:"writable"`
}

// addRunFlags declares run's own flags, and those of mount that it does not decide itself.
func (s *settings) addRunFlags(flags *pflag.FlagSet) {
	flags.SetInterspersed(false)
	flags.BoolVar(&s.Run.InPlace, "in-place", s.Run.InPlace, "write changes straight through; they can still be undone")
	flags.BoolVar(&s.Run.Direct, "direct", s.Run.Direct, "--in-place at native speed; a step is then a burst of changes, whoever made them")
	flags.StringVar(&s.Run.Fork, "fork", s.Run.Fork, "start or continue the separate staged work called `NAME`")
	listFlag(flags, &s.Run.Writable, "writable", "let the command change the host's `PATH` for good (repeatable)")
	flags.BoolVar(&s.deleteRun, "delete", false, "run nothing, and delete for good the run's staged work, history, home and caches")
	flags.StringVarP(&s.runDir, "workspace", "C", "", "start in `DIR`, and work on the project around it")
	all := newFlagSet(runName)
	s.addFlags(all)
	all.Lookup("exec-timeout").Usage = "end the command after `DURATION` (default: never)"
	all.Lookup("exec-network").Usage = "give the command the host's network; it is on unless this is =false"
	all.VisitAll(func(f *pflag.Flag) {
		decided := []string{"state", "foreground", "allow-other", "exec", "exec-max-output", "exec-copy", "exec-keep", "exec-publish", "parent", "json", "per-thread", "listen", "token-file"}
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
	dir, err := state.Canonical(state.Resolve(cwd, cmp.Or(s.runDir, ".")))
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return usagef("-C %s is not a directory", s.runDir)
	}
	s.runDir = dir
	p, err := project.Find(dir)
	if err != nil {
		return err
	}
	s.run, err = p.Run(s.Run.Fork, s.Run.InPlace || s.Run.Direct)
	if err != nil {
		return usageError{err}
	}
	s.run.Direct = s.Run.Direct
	if s.PerThread || s.Listen.Address != "" {
		return usagef("run works for one person: take per-thread and [listen] out of the config file")
	}
	s.command, s.Dir, s.State, s.Exec.Mode = command, s.run.Mountpoint(), s.run.State(), "sandbox"
	s.Routes = append(projectRoutes(s.run), s.Routes...)
	for i, rule := range s.Policy.Rules {
		// The agent sees the project at its own path, so that is how people name its files.
		s.Policy.Rules[i] = strings.Replace(rule, ":"+p.Dir+"/", ":/", 1)
	}
	return nil
}

func projectRoutes(run project.Run) []mount.Route {
	kind, options := "overlay", map[string]string{"touch": ""}
	if run.InPlace {
		kind, options = "disk", nil
	}
	if run.Direct {
		options = map[string]string{"direct": ""}
	}
	routes := []mount.Route{{Match: "/", Spec: spec.Spec{Kind: kind, Target: run.Dir, Options: options}.Text()}}
	if run.GitDir != "" {
		routes = append(routes, mount.Route{Match: project.GitRoute + "/", Spec: spec.Spec{Kind: kind, Target: run.GitDir}.Text()})
	}
	return routes
}

// runRecord is what a review must know of a run's settings: other limits would
// prune its history, and other rules or routes would withhold its commands.
type runRecord struct {
	Version int           `toml:"version,omitempty"`
	Routes  []mount.Route `toml:"route"`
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

// record leaves out the remote routes, whose SPECs hold passwords.
func (s *settings) record() ([]byte, error) {
	local := slices.DeleteFunc(slices.Clone(s.Routes), func(r mount.Route) bool {
		parsed, _ := spec.Parse(r.Spec) // the route has been opened
		return !slices.Contains([]string{"memory", "disk", "bolt", "overlay"}, parsed.Kind)
	})
	return toml.Marshal(runRecord{runRecordVersion, local, s.Policy, s.History})
}

// serveRun is the daemon of a run. The caches are a second workspace, which
// starts beside the project's.
func serveRun(ctx context.Context, l launch, s *settings, started func(api.Status) error) error {
	if _, err := readRunRecord(s.run); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	dismiss, err := startSweeper(s.Dir)
	if err != nil {
		return err
	}
	defer dismiss()
	program, err := exec.LookPath(s.command[0])
	if err != nil {
		program = s.command[0] // a script, or a program that is only staged
	}
	view, err := s.run.View(state.Resolve(s.runDir, program), s.Run.Writable)
	if err != nil {
		return err
	}
	s.Parent, s.Exec.Project, s.Exec.Env = os.Getppid(), view, slices.Concat(view.Env, s.Exec.Env)
	caches := sync.OnceValues(func() (*mount.Workspace, error) { return mountCaches(ctx, view) })
	go caches() //nolint:errcheck // The later calls have the result.
	defer func() {
		if w, _ := caches(); w != nil {
			_ = w.Close() // it holds only caches
		}
	}()
	return runWorkspace(ctx, l, s, func(status api.Status) error {
		if _, err := caches(); err != nil {
			return fmt.Errorf("showing your caches: %w", err)
		}
		// Only now are the settings known to be good ones.
		record, err := s.record()
		if err == nil {
			err = s.run.Begin(record)
		}
		if err != nil {
			return fmt.Errorf("noting the run's settings: %w", err)
		}
		return started(status)
	})
}

// mountCaches returns nil if the user has none.
func mountCaches(ctx context.Context, view *project.View) (*mount.Workspace, error) {
	if len(view.Caches) == 0 {
		return nil, nil //nolint:nilnil // See above.
	}
	c := mount.Config{Dir: project.CacheMountpoint(view.Mountpoint()), State: view.CacheState(), History: mount.History{Off: true}}
	for i, dir := range view.Caches {
		c.Routes = append(c.Routes, mount.Route{Match: project.CacheRoute(i), Spec: spec.Spec{Kind: "overlay", Target: dir}.Text()})
	}
	return mount.Mount(ctx, c)
}

func runningAt(run project.Run) []state.Running {
	return state.List(func(mountpoint string) bool { return mountpoint == run.Mountpoint() })
}

// runClient takes paths in the project for paths in the run's workspace.
func runClient(run project.Run, running state.Running) *api.Client {
	c := api.NewClient(running)
	c.Mountpoint, c.Name, c.IsRun, c.RunFork = run.Dir, run.Dir, true, run.Fork
	return c
}

// reviewDaemons are called at this process's end. Each ends a daemon that serves only this command.
var reviewDaemons []func() error

// findProject returns the project around dir, if that has had a run and dir is in no
// workspace. What is no such project is left to the search for a workspace.
func findProject(dir string) (project.Project, bool) {
	path, err := state.Canonical(dir)
	if isURL(dir) || err != nil || len(state.List(func(mountpoint string) bool { return tree.Within(path, mountpoint) })) > 0 {
		return project.Project{}, false
	}
	p, err := project.Find(path)
	return p, err == nil && p.HasRuns()
}

// findRun returns the workspace of a project's run.
func findRun(p project.Project, fork string) (*api.Client, error) {
	run, found := p.Latest(fork)
	switch forks := strings.Join(p.Forks(), ", "); {
	case found:
	case fork == "":
		return nil, usagef("all the work on %s is in forks: give --fork with one of %s", p.Dir, forks)
	case forks == "":
		return nil, fmt.Errorf("%s has no fork %q: start one with `deepmount run --fork NAME`", p.Dir, fork)
	default:
		return nil, fmt.Errorf("%s has no fork %q, but has: %s", p.Dir, fork, forks)
	}
	c, leave, err := joinReview(run)
	if err == nil {
		reviewDaemons = append(reviewDaemons, leave)
	}
	return c, err
}

// joinReview returns a run's workspace. Between runs, the commands share a daemon that
// ends when the last one leaves.
func joinReview(run project.Run) (c *api.Client, leave func() error, err error) {
	users, err := run.Join()
	if err != nil {
		return nil, nil, err
	}
	defer users.Started()
	c, err = reviewClient(run)
	return c, func() error {
		defer users.Leave()
		if !users.Alone() {
			return nil
		}
		// A run may have taken the socket over, or have ended.
		status, err := fetchStatus(context.Background(), c)
		if err != nil || status.Mounted {
			return nil //nolint:nilerr // nothing is left to end
		}
		return endRun(context.Background(), c, status)
	}, err
}

// reviewClient returns the run's daemon, and starts one if there is none.
func reviewClient(run project.Run) (*api.Client, error) {
	if running := runningAt(run); len(running) > 0 {
		return runClient(run, running[0]), nil
	}
	config, err := readRunRecord(run)
	if err := errors.Join(err, clearMounts(run.Mountpoint())); err != nil {
		return nil, err
	}
	argv := []string{"serve", run.Mountpoint(), "--state", run.State(), "--config", "-"}
	status, err := startDaemon(launch{Argv: argv, Cwd: "/", ConfigText: config, UsersFile: run.UsersFile()})
	if err != nil {
		return nil, err
	}
	return runClient(run, state.Running{Mountpoint: status.Mountpoint, Socket: status.Socket}), nil
}
