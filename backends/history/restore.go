package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree"
)

// Outcome is what an undo or a restore did, or in a dry run would do.
type Outcome struct {
	// Step is the step that it is itself. It is zero if nothing was changed.
	Step uint64 `json:"step,omitempty"`
	// Undoes is the step that an undo was about.
	Undoes  uint64   `json:"undoes,omitempty"`
	DryRun  bool     `json:"dry_run"`
	Changes []Change `json:"changes"`
	// Conflicts are why it was refused. If there are any, nothing was changed.
	// Force goes ahead in spite of them.
	Conflicts []Problem `json:"conflicts"`
	// Skipped are the paths that could not be restored.
	Skipped []Problem `json:"skipped"`
	// Warnings say where the history has gaps, and what cannot be undone in turn.
	Warnings []string `json:"warnings"`
}

// Problem is a path and what is wrong with it.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// ConflictError is a refusal as an error. It wraps EBUSY.
type ConflictError struct{ Conflicts []Problem }

func (e *ConflictError) Error() string {
	var text strings.Builder
	text.WriteString("nothing was changed, because of:")
	for _, p := range e.Conflicts {
		fmt.Fprintf(&text, "\n  %s: %s", format.EscapePath(p.Path), p.Reason)
	}
	return text.String()
}

func (e *ConflictError) Unwrap() error { return syscall.EBUSY }

// Err returns a [*ConflictError] if there are conflicts, and otherwise nil.
func (o Outcome) Err() error {
	if len(o.Conflicts) == 0 {
		return nil
	}
	return &ConflictError{o.Conflicts}
}

// Revert says what to take back. With To it is a restore, and otherwise an undo.
type Revert struct {
	// To is the point to return to.
	To string
	// Step is the step to undo. Zero is the latest that changed some content and
	// has not been undone, leaving out undos and changes behind the mount.
	Step uint64
	// Path limits it to a file or a directory.
	Path string
	// Leave holds paths to leave alone with all below them, and the MATCHes of routes to leave alone.
	Leave []string
	// Force goes ahead in spite of conflicts, and keeps what it overwrites.
	Force  bool
	DryRun bool
}

// Revert makes an undo or a restore, as a step. It writes through top, which is the
// history or a wrapper around it. Once it has begun to change files, it goes on
// whatever becomes of ctx. A mount.Workspace has Undo and Restore for this.
func (h *History) Revert(ctx context.Context, top backends.Backend, r Revert) (Outcome, error) {
	return h.runJob(ctx, top, r, func(ctx context.Context, j *job) error {
		if r.To != "" {
			return j.planRestore(ctx)
		}
		return j.planUndo(ctx)
	})
}

// Restore is [History.Revert] to a point.
//
// Deprecated: exported only for wiring. Use mount.Workspace.Restore.
func (h *History) Restore(ctx context.Context, top backends.Backend, point, path string, dryRun bool) (Outcome, error) {
	if point == "" {
		return Outcome{}, errNoCheckpoint(point)
	}
	return h.Revert(ctx, top, Revert{To: point, Path: path, DryRun: dryRun})
}

// Undo is [History.Revert] of a step.
//
// Deprecated: exported only for wiring. Use mount.Workspace.Undo.
func (h *History) Undo(ctx context.Context, top backends.Backend, step uint64, dryRun bool) (Outcome, error) {
	return h.Revert(ctx, top, Revert{Step: step, DryRun: dryRun})
}

// ApplyOptions describe changes that a caller has planned.
type ApplyOptions struct {
	// Name is what the log shows. It should be the command's words, such as "merge try-a".
	Name string
	// Plan has workspace paths, and Source holds what they are to be, at those paths.
	Plan   tree.Plan
	Source backends.Backend
	// Force goes ahead even if a path is no longer as the plan found it.
	Force  bool
	DryRun bool
}

// Apply carries out a plan through top as one step, which can be undone. It
// checks first, and ends once begun, as [History.Revert] does.
func (h *History) Apply(ctx context.Context, top backends.Backend, opts ApplyOptions) (Outcome, error) {
	return h.runJob(ctx, top, Revert{Force: opts.Force, DryRun: opts.DryRun}, func(ctx context.Context, j *job) error {
		j.record, j.command = journal.Step{Kind: KindApply, Name: clip(opts.Name, maxBrief)}, opts.Name
		j.plan, j.source = opts.Plan, tree.Dir(opts.Source, backends.Root, "/")
		for _, c := range j.plan.Check(ctx, tree.Dir(j.inner, backends.Root, "/")) {
			j.conflict(c.Path, c.Err.Error())
		}
		for _, c := range j.plan.Changes {
			if !j.writable(c.Path) {
				return backends.Errorf(syscall.EACCES, "the policy denies changing %s, so nothing was changed", j.shownPath(c.Path))
			}
		}
		j.checkRoom()
		return nil
	})
}

// job is one undo, restore or apply.
type job struct {
	*core
	Revert
	top  backends.Backend
	left leftOut
	// allows is the policy for its caller, and may be nil.
	allows func(path string, write bool) bool
	// record is its step, and command the words that run it again.
	record  journal.Step
	command string
	// earlier holds the steps of its attempts that were cut short.
	earlier []uint64

	comparison *comparison // nil for an apply
	plan       tree.Plan
	source     tree.Node
	// alone holds the paths that must stay as they are, and patches the blocks in which a large file differs.
	alone   map[string]bool
	patches map[string][]int64
	// origins holds where the node that a path is to get is now, if it was renamed.
	origins map[string]string
	// unkept holds the paths whose present content there is no room for.
	unkept map[string]bool
	// revealed holds the paths that are in the way once their directories are back.
	revealed []string

	conflicts, skipped []Problem
	warnings           []string
}

func (h *History) runJob(ctx context.Context, top backends.Backend, r Revert, plan func(context.Context, *job) error) (Outcome, error) {
	ctx, leave, err := h.gate.enterWith(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer leave()
	j := &job{core: h.core, Revert: r, top: top, allows: h.core.opts.Allows}
	if tree.CallerOf(ctx).Approved && j.opts.AllowsApproved != nil {
		j.allows = j.opts.AllowsApproved
	}
	var pathErr, leftErr error
	j.Path, pathErr = cleanPath(r.Path)
	j.left, leftErr = j.parseLeftOut(r.Leave)
	if err := errors.Join(pathErr, leftErr); err != nil {
		return Outcome{}, err
	} else if j.excluded(j.Path) {
		return Outcome{}, backends.Errorf(syscall.EINVAL, "%s is excluded from the history", j.Path)
	}
	h.catchUpDirect(ctx)
	defer h.catchUpDirect(ctx) // so that what a running command changes next is not mixed up with this
	h.restoring.Lock()
	defer h.restoring.Unlock()
	defer j.journal.Hold()()
	j.rec.seal(func() {})
	if err := plan(ctx, j); err != nil {
		return Outcome{}, err
	}
	out := Outcome{Undoes: j.record.Undoes, DryRun: r.DryRun, Changes: []Change{}, Conflicts: []Problem{}, Skipped: []Problem{}, Warnings: []string{}}
	if len(j.conflicts) > 0 && !r.Force {
		out.Conflicts = sortProblems(j.conflicts)
		return out, nil
	}
	out.Changes, out.Warnings = listChanges(j.plan), append(out.Warnings, j.warnings...)
	if !r.DryRun {
		err = j.run(context.WithoutCancel(ctx), &out)
	}
	out.Skipped = append(out.Skipped, sortProblems(j.skipped)...)
	return out, err
}

func sortProblems(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(problems, func(a, b Problem) bool { return a.Path == b.Path })
}

// listChanges returns one change for each path, in order.
func listChanges(plan tree.Plan) []Change {
	byPath := map[string]Change{}
	for _, c := range plan.Changes {
		_, replaces := byPath[c.Path]
		switch {
		case c.New.Mode == 0:
			byPath[c.Path] = Change{Op: OpRemoved, Path: c.Path, Type: typeName(c.Old.Mode)}
		case c.Old.Mode == 0 && !replaces:
			byPath[c.Path] = Change{Op: OpCreated, Path: c.Path, Type: typeName(c.New.Mode)}
		default:
			byPath[c.Path] = Change{Op: OpModified, Path: c.Path, Type: typeName(c.New.Mode)}
		}
	}
	changes := make([]Change, 0, len(byPath))
	for _, c := range byPath {
		changes = append(changes, c)
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}

// run makes the job's step.
func (j *job) run(ctx context.Context, out *Outcome) error {
	var call Call
	if j.Path != "/" {
		call.Paths = []string{j.Path}
	}
	if len(j.plan.Changes) == 0 {
		if j.record.Kind == KindUndo && len(j.skipped) == 0 { // the next undo must go on to the step before
			_, recording := j.rec.begin(ctx, j.record, call)
			recording.End(Result{})
		}
		return j.attempts.end(j.journal, j.command)
	}
	ctx, recording := j.rec.begin(ctx, j.record, call)
	recording.step.restoring, recording.step.unkept = true, j.unkept
	out.Step = recording.step.ID
	defer j.attempts.pause()
	var failed []Problem
	err := j.attempts.begin(j.journal, j.command, j.Force, out.Step)
	if err == nil {
		failed, err = j.applyWithRevealed(ctx)
	}
	var result Result
	if err != nil {
		result.Error = err.Error()
	} else if len(failed) > 0 {
		result.Error = fmt.Sprintf("%d of its changes failed, first %s: %s", len(failed), failed[0].Path, failed[0].Reason)
	}
	recording.End(result)
	j.skipped = append(j.skipped, failed...)
	failures := map[string]bool{}
	for _, p := range failed {
		failures[p.Path] = true
	}
	out.Changes = slices.DeleteFunc(out.Changes, func(c Change) bool { return failures[c.Path] })
	if result.Error != "" {
		return err
	}
	return j.attempts.end(j.journal, j.command)
}

// describe names the job by the words of its command.
func (j *job) describe(record journal.Step, words ...string) {
	if j.Path != "/" {
		words = append(words, format.EscapePath(j.Path))
	}
	j.record, j.command, j.earlier = record, strings.Join(words, " "), nil
	if left, ok := j.attempts.unfinished(); ok && left.Words == j.command {
		j.earlier = left.Steps
	}
}

func (j *job) planRestore(ctx context.Context) error {
	at, err := j.point(j.To)
	if err != nil {
		return err
	}
	j.describe(journal.Step{Kind: KindRestore, Name: j.To}, "restore", j.To)
	m := j.newComparison(at, present, j.Path)
	m.left = j.left
	if err := m.findPaths(ctx); err != nil {
		return err
	}
	if err := j.makePlan(ctx, m, j.judgeRestore); err != nil {
		return err
	}
	if j.opts.Exclude != nil {
		j.warnings = append(j.warnings, "the paths that history excludes are left as they are")
	}
	for _, rt := range j.routes {
		if j.wasElsewhere(rt.dir(), j.layoutOfStep(cmp.Or(at.of, j.presentLayout().Step))) && tree.Within(rt.dir(), j.Path) {
			j.warnings = append(j.warnings, "route "+rt.Match+" had another store then, and is left as it is")
		}
	}
	if len(j.plan.Changes)+len(j.skipped)+len(j.conflicts) > 0 {
		return nil
	}
	// A misspelt path must not pass for one that is up to date.
	s, err := j.stateAt(ctx, j.Path, at, nil)
	if err == nil && !s.exists() && j.readable(j.Path) {
		return backends.Errorf(syscall.ENOENT, "%s exists neither now nor at %s", j.Path, j.To)
	}
	return err
}

// judgeRestore finds out whether a change would overwrite what someone did behind the mount.
func (j *job) judgeRestore(ctx context.Context, p *pair) error {
	switch {
	case !p.chosen && p.b.exists():
		j.conflict(p.b.path, "it is in the way of a directory that is needed")
	case p.chosen && p.b.route.shared:
		ours, err := j.isOurs(ctx, p.b, p.a)
		if err != nil || ours || j.wasLeftByAttempt(p.b.path) {
			return err
		}
		if j.isEquivalent(ctx, p.a, p.b) {
			return nil
		}
		j.conflict(p.b.path, lostExternally)
	}
	return nil
}
