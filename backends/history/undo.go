package history

import (
	"context"
	"fmt"
	"math"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

func (j *job) planUndo(ctx context.Context) error {
	s, err := j.stepToUndo(ctx)
	switch {
	case err != nil:
		return err
	case s.Changes == 0 || s.Kind == KindGap:
		return backends.Errorf(syscall.EINVAL, "step %d changed nothing", s.ID)
	case j.running(&s) && s.Kind == KindTool:
		return backends.Errorf(syscall.EBUSY, "step %d is still running: wait for it to end", s.ID)
	}
	j.describe(journal.Step{Kind: KindUndo, Undoes: s.ID}, "undo", fmt.Sprint(s.ID))
	if s.Shared != "" {
		j.conflict(j.Path, fmt.Sprintf("step %d may have others' changes too: %s", s.ID, s.Shared))
	}
	m := j.newComparison(j.startOf(&s), present, j.Path)
	m.left = j.left
	if err := m.findPathsOf(ctx, &s); err != nil {
		return err
	}
	if len(m.paths) == 0 && j.Path != "/" {
		return backends.Errorf(syscall.ENOENT, "step %d did not change %s: `deepmount log --step %[1]d` lists what it did", s.ID, j.Path)
	}
	u := undo{job: j, step: &s, left: j.newPlainTree(j.endOf(&s))}
	return j.makePlan(ctx, m, u.judge)
}

func (j *job) stepToUndo(ctx context.Context) (journal.Step, error) {
	if j.Step != 0 {
		return j.step(j.Step)
	}
	for before := uint64(math.MaxUint64); ; {
		var last journal.Step
		err := j.journal.View(func(v *journal.View) {
			for s := range v.StepsBefore(before) {
				if s.Changes > 0 && s.UndoneBy == 0 && s.Kind != KindUndo && s.Kind != KindExternal && s.Kind != KindGap {
					last = *s
					break
				}
			}
		})
		if err != nil {
			return last, err
		} else if last.ID == 0 {
			return last, backends.Errorf(syscall.ENOENT, "no step is left to undo")
		}
		changed, err := j.changedContent(ctx, &last)
		if changed || err != nil {
			return last, err
		}
		before = last.ID
	}
}

// changedContent reports whether a step left anything within the job's reach other than it found it.
func (j *job) changedContent(ctx context.Context, s *journal.Step) (bool, error) {
	m := j.newComparison(j.startOf(s), j.endOf(s), j.Path)
	m.left = j.left
	if err := m.findPathsOf(ctx, s); err != nil {
		return false, err
	}
	plan, err := m.plan(ctx)
	for _, c := range plan.Changes {
		if p := m.pairs[c.Path]; !j.isEquivalent(ctx, p.a, p.b) {
			return true, err
		}
	}
	return len(m.unknown) > 0 || j.running(s) || j.hasRelinked(m), err
}

// hasRelinked reports whether a comparison found the same content in another file that has several names.
func (j *job) hasRelinked(m *comparison) bool {
	for _, p := range m.pairs {
		if p.chosen && p.a.Mode.IsFile() && p.a.Ino != p.b.Ino && (m.shared[p.a.Ino] || p.b.now.Nlink > 1) {
			return true
		}
	}
	return false
}

// undo judges the plan that takes back a step.
type undo struct {
	*job
	step *journal.Step
	// left is the workspace as the step left it.
	left *pastTree
}

// judge finds out whether a path is still as the step left it.
func (u *undo) judge(ctx context.Context, p *pair) error {
	path := p.b.path
	if !p.chosen {
		return u.changedSince(path)
	} else if u.wasLeftByAttempt(path) {
		return nil
	}
	left, err := u.left.stateAt(ctx, path, u.endOf(u.step))
	if err != nil {
		return err
	}
	unchanged, err := u.same(ctx, p.a, left)
	if err != nil {
		return err
	}
	if unchanged && p.a.Ino == left.Ino || !p.a.exists() && !u.isInStep(path) {
		// Someone else has changed it, which matters only if its directory is to go.
		if u.isDoomed(path) {
			return u.changedSince(path)
		}
		u.alone[path] = true
		return nil
	}
	if other := u.comparison.foreign[path]; other != 0 {
		u.conflict(path, fmt.Sprintf("step %d changed it while step %d ran", other, u.step.ID))
		return nil
	}
	if still, _ := u.same(ctx, left, p.b); !still && !u.isEquivalent(ctx, left, p.b) {
		return u.changedSince(path)
	}
	if !left.route.shared || u.step.Kind == KindExternal || p.a.copied != nil {
		return nil
	}
	ours, err := u.isOurs(ctx, left, p.a)
	if err == nil && !ours {
		u.conflict(path, lostExternally)
	}
	return err
}

// isInStep reports whether the step changed a path, or moved a directory above it.
func (u *undo) isInStep(path string) bool {
	if _, listed := u.comparison.paths[path]; listed {
		return true
	}
	left := u.left.known(path, u.endOf(u.step))
	return left.exists() && left.lost == "" && u.comparison.isBelowMove(path)
}

func (m *comparison) isBelowMove(path string) bool {
	for dir := range tree.Above(path) {
		if m.paths[dir] {
			return true
		}
	}
	return false
}

// isDoomed reports whether the directory of a path is to go.
func (u *undo) isDoomed(path string) bool {
	dir, _ := tree.Split(path)
	return !u.comparison.pairs[dir].a.Mode.IsDir() && !u.alone[dir]
}

// changedSince adds the conflict over a path that has changed since the step.
func (u *undo) changedSince(path string) error {
	reason := lostExternally
	err := u.journal.View(func(v *journal.View) {
		change, at := u.nextChange(v, path, u.step.End)
		for at != "" && change.Op == journal.Touch {
			change, at = u.nextChange(v, path, change.Seq+1)
		}
		if at != "" && (change.IsExternal() || change.Is(journal.Foreign)) {
			reason = fmt.Sprintf("it was changed behind the mount, in step %d", change.Step)
		} else if at != "" {
			reason = fmt.Sprintf("step %d changed it", change.Step)
		}
	})
	u.conflict(path, reason)
	return err
}
