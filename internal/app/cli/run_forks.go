package cli

import (
	"context"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/mount"
)

// runFork is what `run --fork` has started: staged work of its own over the real
// directory. In the project, `deepmount fork` lists and deletes these.
type runFork struct {
	Name    string    `json:"name"`
	LastRun time.Time `json:"last_run"`
	Changes int       `json:"changes"`
	// Error says why it cannot be opened, if so.
	Error string `json:"error,omitempty"`
}

// forkInProject is `deepmount fork NAME` in a project that has had a run.
func forkInProject(ctx context.Context, e *env, p project.Project, name string, remove, force bool) error {
	run, err := p.Run(name, false)
	switch {
	case err != nil:
		return usageError{err}
	case !remove:
		return usagef("this project's work is staged by `deepmount run`: start separate work with `deepmount run --fork %s -- COMMAND`", name)
	case !force && run.Begun():
		changes, err := countStaged(ctx, run)
		if err != nil {
			return fmt.Errorf("%w\nTo delete it unread, add --force", err)
		}
		if changes > 0 {
			return fmt.Errorf("fork %s has %s to apply: take its work with `%s`, or lose it with --force", name, counted(changes, "change", "changes"), inFork(name, "apply"))
		}
	}
	return deleteRun(ctx, e, run)
}

func listRunForks(ctx context.Context, e *env, p project.Project, asJSON bool) error {
	forks := []runFork{}
	for _, name := range p.Forks() {
		run := project.Run{Project: p, Fork: name}
		changes, err := countStaged(ctx, run)
		fork := runFork{Name: name, LastRun: run.Started(), Changes: changes}
		if err != nil {
			fork.Error = err.Error()
		}
		forks = append(forks, fork)
	}
	if asJSON {
		return printSafeJSON(e.stdout, map[string][]runFork{"forks": forks})
	}
	if len(forks) == 0 {
		fmt.Fprintln(e.stderr, "No forks: `deepmount run --fork NAME -- COMMAND` starts one.")
	}
	table := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	for _, f := range forks {
		state := counted(f.Changes, "change", "changes") + " to apply"
		if f.Error != "" {
			state = "failing: " + oneLine(f.Error)
		}
		fmt.Fprintf(table, "%s\tlast run %s ago\t%s\n", f.Name, time.Since(f.LastRun).Round(time.Second), state)
	}
	return table.Flush()
}

func countStaged(ctx context.Context, run project.Run) (int, error) {
	c, leave, err := joinReview(run)
	if err != nil {
		return 0, err
	}
	pending, err := apply(ctx, c, api.ApplyRequest{Paths: stagedRoutes(ctx, c), ApplyOptions: mount.ApplyOptions{DryRun: true}})
	return len(pending.Changes), errors.Join(err, leave())
}
