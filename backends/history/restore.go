package history

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// Outcome is what an undo or a restore did, or in a dry run would do.
type Outcome struct {
	// Step is the step that it is itself. It is zero if nothing was changed.
	Step uint64 `json:"step,omitempty"`
	// Undoes is the step that an undo was about.
	Undoes  uint64   `json:"undoes,omitempty"`
	DryRun  bool     `json:"dry_run"`
	Changes []Change `json:"changes"`
	// Conflicts are why an undo was refused. If there are any, nothing was changed.
	Conflicts []Problem `json:"conflicts"`
	// Skipped are the paths that could not be restored.
	Skipped []Problem `json:"skipped"`
	// Warnings say where the history has gaps.
	Warnings []string `json:"warnings"`
}

// Problem is a path and what is wrong with it.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Restore makes a file or directory, or with an empty path the workspace, what
// it was at a point. It writes through top, which is the history or a wrapper
// around it. A path that fails is named in the outcome, and the others go on.
//
// Deprecated: exported only for wiring. Use mount.Workspace.Restore.
func (h *History) Restore(ctx context.Context, top backends.Backend, point, path string, dryRun bool) (Outcome, error) {
	if err := h.gate.enter(); err != nil {
		return Outcome{}, err
	}
	defer h.gate.leave()
	ctx, release := h.gate.bind(ctx)
	defer release()
	c := h.core
	scope, err := cleanPath(path)
	if err != nil {
		return Outcome{}, err
	} else if c.excluded(scope) {
		return Outcome{}, backends.Errorf(syscall.EINVAL, "%s is excluded from the history", scope)
	}
	h.restoring.Lock()
	defer h.restoring.Unlock()
	at, err := c.point(point)
	if err != nil {
		return Outcome{}, err
	}
	replan := func([]string) (*plan, error) { return c.planRestore(ctx, at, scope) }
	p, err := replan(nil)
	if err == nil && len(p.tasks)+len(p.skipped) == 0 {
		err = c.checkExisted(ctx, scope, point, at)
	}
	if err != nil {
		return Outcome{}, err
	}
	if c.opts.Exclude != nil {
		p.warnings = append(p.warnings, "the paths that history excludes are left as they are")
	}
	return h.carryOut(ctx, top, journal.Step{Kind: KindRestore, Name: point}, scope, p, replan, dryRun)
}

// checkExisted keeps a misspelt path from passing for one that is up to date.
func (c *core) checkExisted(ctx context.Context, path, name string, point uint64) error {
	s, err := c.stateAt(ctx, path, point, nil)
	if err == nil && !s.exists() && c.readable(path) {
		return backends.Errorf(syscall.ENOENT, "%s exists neither now nor at %s", path, name)
	}
	return err
}

func (h *History) carryOut(ctx context.Context, top backends.Backend, record journal.Step, scope string, p *plan, replan replanner, dryRun bool) (Outcome, error) {
	out := Outcome{Undoes: record.Undoes, DryRun: dryRun, Conflicts: []Problem{}, Warnings: append([]string{}, p.warnings...)}
	a := applier{core: h.core, top: top, spared: p.spared, needed: map[string]bool{}}
	out.Changes = p.changes()
	var err error
	if !dryRun && len(p.tasks) > 0 {
		h.rec.seal(func() {})
		var call Call
		if scope != "/" {
			call.Paths = []string{scope}
		}
		stepCtx, recording := h.rec.begin(ctx, record, call)
		err = a.run(stepCtx, p, replan)
		var result Result
		if err != nil {
			result.Error = err.Error()
		} else if len(a.failed) > 0 {
			result.Error = fmt.Sprintf("%d of its changes failed, first %s: %s", len(a.failed), a.failed[0].Path, a.failed[0].Reason)
		}
		recording.End(result)
		failed := map[string]bool{}
		for _, problem := range a.failed {
			failed[problem.Path] = true
		}
		out.Step, out.Changes = recording.step.ID, slices.DeleteFunc(out.Changes, func(c Change) bool { return failed[c.Path] })
	}
	out.Skipped = append([]Problem{}, slices.Concat(p.skipped, a.spared, a.failed)...)
	return out, err
}
