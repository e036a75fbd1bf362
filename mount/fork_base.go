package mount

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
)

// A path's merge base is the fork as it was at the last merge of that path which
// the parent has not taken back, or else the fork's start. In doubt it is the
// earlier one: that only offers old work again, where a later one would hide it.

// mergeBases are the trees that a fork's paths have in common with its parent's.
type mergeBases struct {
	start  backends.Backend
	merges []mergeBase // newest first
	// changed has every path at which the fork may differ from its base.
	changed []string
	// excluded has the tops of its changes that the history excludes, and so no merge takes.
	excluded []string
}

// mergeBase is the base of what lies within its paths, but not within takenBack.
type mergeBase struct {
	tree             backends.Backend
	paths, takenBack []string
}

func withinAny(path string, tops []string) bool {
	return slices.ContainsFunc(tops, func(top string) bool { return tree.Within(path, top) })
}

func (b *mergeBases) of(path string) backends.Backend {
	for _, m := range b.merges {
		if withinAny(path, m.paths) && !withinAny(path, m.takenBack) {
			return m.tree
		}
	}
	return b.start
}

// mergePin names what a merge took, in the fork's history.
func mergePin(number int) string { return fmt.Sprint("merge ", number) }

// bases takes the fork's open workspace.
func (f *fork) bases(ctx context.Context, w *Workspace) (*mergeBases, error) {
	start, err := f.start()
	if err != nil {
		return nil, err
	}
	changed, err := w.changedSinceStart(ctx)
	if err != nil {
		return nil, err
	}
	b := &mergeBases{start: start}
	for _, m := range slices.Backward(f.record.Load().Merges) {
		base := mergeBase{paths: []string{"/"}}
		if len(m.Paths) > 0 {
			base.paths = mapped(m.Paths, format.UnescapePath)
		}
		base.takenBack, err = f.takenBack(m)
		if err != nil {
			return nil, err
		} else if slices.Contains(base.takenBack, "/") {
			continue
		}
		base.tree, err = f.pinnedTree(w.History(), mergePin(m.Number))
		if err != nil {
			return nil, err
		}
		// What has gone back to how it started is known to the history alone.
		since, err := w.History().ChangedSince(ctx, mergePin(m.Number))
		if err != nil {
			return nil, err
		}
		b.merges, changed = append(b.merges, base), append(changed, since...)
		if len(m.Paths)+len(base.takenBack) == 0 {
			break
		}
	}
	b.changed, b.excluded = w.recorded(changed), w.excludedAmong(changed)
	return b, nil
}

func mapped(texts []string, f func(string) string) []string {
	var results []string
	for _, text := range texts {
		results = append(results, f(text))
	}
	return results
}

// takenBack returns the paths at which the parent has since gone back to before a
// merge, or has undone an earlier one, on whose work this one's pin would rest.
func (f *fork) takenBack(m state.ForkMerge) ([]string, error) {
	h := f.parent.History()
	var paths []string
	if _, err := h.Step(m.Step, 0, 1); err != nil { // It has been dropped, and so may its undo have been.
		paths = mapped(m.TakenBack, format.UnescapePath)
	}
	for _, kind := range []string{history.KindUndo, history.KindRestore} {
		steps, _, err := h.Steps(history.Query{After: m.Step, Kind: kind, Limit: math.MaxInt})
		if err != nil {
			return nil, err
		}
		for _, step := range steps {
			if step.UndoneBy != 0 || !f.goesBackPast(step, m.Step) {
				continue
			}
			paths = append(paths, step.Paths...)
			if len(step.Paths) == 0 {
				paths = append(paths, "/")
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

// noteTakenBack follows an undo or a restore, whose step the history will not keep
// for ever. It returns a warning for each fork whose record it could not change.
func (fs *forks) noteTakenBack() (warnings []string) {
	fs.merging.Lock()
	defer fs.merging.Unlock()
	for _, f := range fs.all() {
		if err := f.noteTakenBack(); err != nil {
			warnings = append(warnings, fmt.Sprintf("the record of the fork %s cannot be changed, so merge it soon if this took back its work: %v", f.name, err))
		}
	}
	return warnings
}

func (f *fork) noteTakenBack() error {
	record, differs := *f.record.Load(), false
	record.Merges = slices.Clone(record.Merges)
	for i, m := range record.Merges {
		paths, err := f.takenBack(m)
		if err != nil {
			return err
		}
		record.Merges[i].TakenBack = mapped(paths, format.EscapePath)
		differs = differs || !slices.Equal(m.TakenBack, record.Merges[i].TakenBack)
	}
	if !differs {
		return nil
	}
	return f.save(record)
}

// goesBackPast reports whether an undo or a restore may take back what the fork had brought by a step.
func (f *fork) goesBackPast(revert history.Step, step uint64) bool {
	h := f.parent.History()
	if revert.Kind == history.KindUndo {
		undone, err := h.Step(revert.Undoes, 0, 1)
		isMerge := undone.Kind == history.KindApply && strings.HasPrefix(undone.Name+" ", "merge "+f.name+" ")
		return revert.Undoes <= step && (isMerge || err != nil)
	}
	number, isStart := strings.CutSuffix(revert.Name, "^")
	if to, err := strconv.ParseUint(number, 10, 64); err == nil {
		return to < step || to == step && isStart
	}
	checkpoints, _ := h.Checkpoints() // one that is not known may have been earlier
	return !slices.ContainsFunc(checkpoints, func(c history.Checkpoint) bool {
		return c.Name == revert.Name && step <= c.Step && c.Step < revert.ID
	})
}

// countUnmerged counts the paths at which the fork differs both from its base and
// from its parent. A git directory counts once, and not for its index, which git status rewrites.
func (f *fork) countUnmerged(ctx context.Context, w *Workspace, bases *mergeBases) (int, error) {
	unmerged := map[string]bool{}
	for _, path := range bases.changed {
		if strings.HasSuffix(path, "/.git/index") {
			continue
		}
		counted := cmp.Or(review.GitDir(path), path)
		note := func(tree.Node, tree.Node) error { unmerged[counted] = true; return nil }
		err := ifDifferent(ctx, bases.of(path), w.files(), path, func(tree.Node, tree.Node) error {
			return ifDifferent(ctx, f.parent.files(), w.files(), path, note)
		})
		if err != nil {
			return 0, err
		}
	}
	return len(unmerged), nil
}

// ifDifferent calls f with what two trees have at a path, unless that is the same.
func ifDifferent(ctx context.Context, before, after backends.Backend, path string, f func(before, after tree.Node) error) error {
	a, err := tree.Open(ctx, before, path)
	if err != nil {
		return err
	}
	defer a.Release()
	b, err := tree.Open(ctx, after, path)
	if err != nil {
		return err
	}
	defer b.Release()
	if same, _ := tree.Same(ctx, a, b, 0); same { // what cannot be read may differ
		return nil
	}
	return f(a, b)
}
