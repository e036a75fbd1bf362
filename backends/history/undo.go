package history

import (
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// Undo takes back one step. Step zero is the latest that changed something and
// has not been undone, leaving out undos and changes behind the mount. If
// anything that the step changed has changed again, it changes nothing and names
// the conflicts. Otherwise it is like [History.Restore].
//
// Deprecated: exported only for wiring. Use mount.Workspace.Undo.
func (h *History) Undo(ctx context.Context, top backends.Backend, step uint64, dryRun bool) (Outcome, error) {
	if err := h.gate.enter(); err != nil {
		return Outcome{}, err
	}
	defer h.gate.leave()
	ctx, release := h.gate.bind(ctx)
	defer release()
	c := h.core
	h.restoring.Lock()
	defer h.restoring.Unlock()
	if !dryRun {
		h.rec.seal(func() {})
	}
	s, err := c.stepToUndo(step)
	if err != nil {
		return Outcome{}, err
	}
	u := undo{core: c, step: s}
	p, err := u.plan(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if len(u.conflicts) > 0 {
		return Outcome{Undoes: s.ID, DryRun: dryRun, Changes: []Change{}, Conflicts: u.conflicts, Skipped: []Problem{}, Warnings: []string{}}, nil
	}
	replan := func(moved []string) (*plan, error) { return u.replan(ctx, moved) }
	out, err := h.carryOut(ctx, top, journal.Step{Kind: KindUndo, Undoes: s.ID}, "/", p, replan, dryRun)
	if !dryRun && out.Step == 0 && len(out.Skipped) == 0 {
		// There was nothing to do, and the next undo must go on to the step before.
		_, recording := h.rec.begin(ctx, journal.Step{Kind: KindUndo, Undoes: s.ID}, Call{})
		recording.End(Result{})
	}
	return out, err
}

func (c *core) stepToUndo(id uint64) (s journal.Step, err error) {
	if id == 0 {
		if err := c.journal.View(func(v *journal.View) { id = lastToUndo(v) }); err != nil {
			return s, err
		} else if id == 0 {
			return s, backends.Errorf(syscall.ENOENT, "no step is left to undo")
		}
	}
	s, err = c.step(id)
	switch {
	case err != nil:
	case s.Changes == 0 || s.Kind == KindGap:
		err = backends.Errorf(syscall.EINVAL, "step %d changed nothing", id)
	case c.running(&s) && s.Kind == KindTool:
		err = backends.Errorf(syscall.EBUSY, "step %d is still running: wait for it to end", id)
	}
	return s, err
}

func lastToUndo(v *journal.View) uint64 {
	undone := map[uint64]bool{}
	for s := range v.StepsBefore(math.MaxUint64) {
		switch {
		case undone[s.ID]:
		case s.Kind == KindUndo:
			undone[s.Undoes] = undone[s.Undoes] || s.Done && !s.Failed
		case s.Changes > 0 && s.Kind != KindExternal && s.Kind != KindGap:
			return s.ID
		}
	}
	return 0
}

// undo plans to take back a step.
type undo struct {
	*core
	step      journal.Step
	conflicts []Problem
	// paths and shared are as in a comparison.
	paths  map[string]bool
	shared map[uint64]bool
}

// plan also finds the conflicts.
func (u *undo) plan(ctx context.Context) (*plan, error) {
	m, err := u.compare(ctx, u.step.First, u.step.End, "/", u.step.ID)
	if err != nil {
		return nil, err
	}
	p := u.newPlanner(m)
	u.shared, u.paths = m.shared, map[string]bool{}
	err = m.each(ctx, func(it *pair) error {
		left := it.b
		if it.err == nil {
			it.b, it.err = u.stateAt(ctx, it.path, present, nil)
		}
		if it.err == nil {
			// What the step left as it was matters only as a name to link to, and only if it still is so.
			if kept, _ := u.same(ctx, &it.a, &left); kept {
				if still, _ := u.same(ctx, &it.a, &it.b); !still {
					return nil
				}
			}
		}
		u.paths[it.path] = false
		if it.a.lost == lostUnrecorded {
			return u.conflict(it.path)
		}
		count := len(p.tasks)
		p.add(ctx, it)
		if len(p.tasks) > count && p.differs[p.tasks[count]] {
			return u.check(ctx, it.path, &left, &it.b, m.foreign[it.path])
		}
		return nil
	})
	result := p.finish()
	if err == nil {
		err = u.checkDirectories(ctx, result)
	}
	return result, err
}

// replan looks again at the paths of the plan, and at all that the undo has moved.
func (u *undo) replan(ctx context.Context, moved []string) (*plan, error) {
	for _, p := range moved {
		u.paths[p] = true
	}
	return u.planFrom(ctx, &comparison{core: u.core, a: u.step.First, b: present, paths: u.paths, shared: u.shared})
}

// check finds out whether a path is still as the step left it.
func (u *undo) check(ctx context.Context, path string, left, now *state, overlapping uint64) error {
	if overlapping != 0 {
		u.conflicts = append(u.conflicts, Problem{path, fmt.Sprintf("step %d changed it while step %d ran", overlapping, u.step.ID)})
		return nil
	}
	same, err := u.same(ctx, left, now)
	if err != nil || same && !u.changedUnseen(left, now) {
		return err
	}
	return u.conflict(path)
}

// changedUnseen reports a file that no record explains, and that is newer than
// the step: it was edited while the workspace was not mounted.
func (u *undo) changedUnseen(left, now *state) bool {
	return u.step.ID < u.journal.FirstStep && now.mode.IsFile() && !left.layered && writtenAfter(&u.step, min(now.mtime, now.ctime))
}

func (u *undo) conflict(path string) error {
	reason := lostUnrecorded
	err := u.journal.View(func(v *journal.View) {
		if change, at := nextChange(v, path, u.step.End); at != "" && change.Loss == journal.LossExternal {
			reason = fmt.Sprintf("it was changed behind the mount, in step %d", change.Step)
		} else if at != "" {
			reason = fmt.Sprintf("step %d changed it", change.Step)
		} else if u.step.ID >= u.journal.FirstStep {
			reason = "it has changed since"
		}
	})
	if !u.readable(path) {
		path = u.hiddenRoot(path)
	}
	u.conflicts = append(u.conflicts, Problem{path, reason})
	return err
}

// checkDirectories finds what later steps put into directories that are to go,
// and the directories that they took away.
func (u *undo) checkDirectories(ctx context.Context, p *plan) error {
	known := map[string]bool{"/": true}
	for _, t := range p.tasks {
		known[t.path] = true
	}
	for _, problem := range slices.Concat(p.skipped, p.spared) {
		known[problem.Path] = true
	}
	for _, t := range p.tasks {
		var strangers []string
		if dir := path.Dir(t.path); t.want.exists() && !known[dir] {
			s, err := u.stateAt(ctx, dir, present, nil)
			known[dir] = true
			if err == nil && !s.mode.IsDir() {
				strangers = append(strangers, dir)
			}
		}
		if t.have.mode.IsDir() && !t.want.mode.IsDir() {
			entries, _ := u.listLive(ctx, t.path) // a failure will show when it is removed
			for _, e := range entries {
				if child := tree.Join(t.path, e.Name); !known[child] && !u.excluded(child) {
					strangers = append(strangers, child)
				}
			}
		}
		for _, stranger := range strangers {
			if err := u.conflict(stranger); err != nil {
				return err
			}
		}
	}
	return nil
}
