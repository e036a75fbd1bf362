package mount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// MergeOptions say what to take from a fork.
type MergeOptions struct {
	// Paths, if there are any, limit the merge to those files and directories.
	Paths []string `json:"paths,omitempty"`
	// Strategy settles conflicts: "ours" for this workspace, "theirs" for the fork,
	// or "markers", which writes both sides' lines into a text and settles nothing else.
	Strategy string `json:"strategy,omitempty"`
	// Choices has other strategies for what is at and below some paths.
	Choices map[string]string `json:"choices,omitempty"`
	// DryRun only tells what would change.
	DryRun bool `json:"dry_run,omitempty"`
}

// Merged is what a merge did, or would do. If it has conflicts, nothing was changed.
type Merged struct {
	history.Outcome
	// Settled are the conflicts that a strategy decided.
	Settled  []history.Problem `json:"settled"`
	Branches []SavedBranch     `json:"branches"`
}

// SavedBranch is a git ref that both sides moved. It has kept its value, and the
// fork's is under another name.
type SavedBranch struct {
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	SavedAs    string `json:"saved_as"`
}

// keptMerges is how many merges can be undone before a fork's base falls back to its start.
const keptMerges = 8

// Merge brings a fork's changes since its start, or since its last merge, into the
// workspace, as one step under the policy. The fork can go on. After a failure or a
// crash, calling it again does the rest.
func (w *Workspace) Merge(ctx context.Context, name string, opts MergeOptions) (merged Merged, err error) {
	request, err := opts.request()
	if err != nil {
		return Merged{}, err
	}
	err = w.changeFork(name, func(f *fork) error {
		return f.with(ctx, func(theirs *Workspace) error {
			merged, err = f.merge(ctx, theirs, request, opts.DryRun)
			return err
		})
	})
	return merged, err
}

func (o MergeOptions) request() (merge.Request, error) {
	for _, strategy := range append(slices.Collect(maps.Values(o.Choices)), o.Strategy) {
		if !slices.Contains([]merge.Strategy{merge.Refuse, merge.Ours, merge.Theirs, merge.Markers}, merge.Strategy(strategy)) {
			return merge.Request{}, backends.Errorf(syscall.EINVAL, "%.80q is no strategy: give ours, theirs or markers", strategy)
		}
	}
	for _, given := range slices.AppendSeq(slices.Clone(o.Paths), maps.Keys(o.Choices)) {
		if given == "" || strings.Contains("/"+given+"/", "/../") {
			return merge.Request{}, backends.Errorf(syscall.EINVAL, `%.200q is not a workspace path: give one such as /src, with no ".."`, given)
		}
	}
	clean := func(given string) string { return path.Clean("/" + given) }
	r := merge.Request{Paths: mapped(o.Paths, clean), Strategy: merge.Strategy(o.Strategy), Choices: map[string]merge.Strategy{}}
	for given, strategy := range o.Choices {
		r.Choices[clean(given)] = merge.Strategy(strategy)
	}
	return r, nil
}

// merge works from a pin of the fork, which holds still while its agent goes on.
// The record makes that pin the base only once the parent has all of it.
func (f *fork) merge(ctx context.Context, w *Workspace, r merge.Request, dryRun bool) (Merged, error) {
	entry := state.ForkMerge{Number: f.record.Load().LastMerge() + 1, Paths: mapped(r.Paths, format.EscapePath)}
	pin := mergePin(entry.Number)
	if err := unpin(w.History(), pin); err != nil { // of an attempt that was cut short
		return Merged{}, err
	}
	if _, err := w.History().Pin(ctx, history.PinOptions{Name: pin, Hidden: true}); err != nil {
		return Merged{}, err
	}
	f.child.retained.notePin(pin)
	merged, err := f.mergePinned(ctx, w, pin, r, dryRun)
	if err != nil || dryRun || len(merged.Conflicts)+len(merged.Skipped) > 0 {
		return merged, errors.Join(err, unpin(w.History(), pin))
	}
	entry.Step = merged.Step
	return merged, f.noteMerge(w, entry)
}

func (f *fork) mergePinned(ctx context.Context, w *Workspace, pin string, r merge.Request, dryRun bool) (Merged, error) {
	parent := f.parent
	bases, err := f.bases(ctx, w)
	if err != nil {
		return Merged{}, err
	}
	r.Theirs, err = f.pinnedTree(w.History(), pin)
	if err != nil {
		return Merged{}, err
	}
	r.Ours, r.Base, r.Changed, r.OurName, r.TheirName = parent.files(), bases.of, bases.changed, againstParent, f.name
	r.OursChanged = func() ([]string, error) { return parent.History().ChangedSince(ctx, startPin(f.name)) }
	r.EarlierTexts = map[string]bool{}
	for _, sum := range f.record.Load().Texts {
		r.EarlierTexts[sum] = true
	}
	if i := slices.IndexFunc(r.Paths, w.excludes); i >= 0 {
		return Merged{}, backends.Errorf(syscall.EINVAL, "%s cannot be merged, since the history excludes it: copy it from %s", format.EscapePath(r.Paths[i]), w.config.Dir)
	}
	if err := errors.Join(checkKnown(ctx, r), parent.catchUp(ctx)); err != nil {
		return Merged{}, err
	}
	planned, err := merge.Plan(ctx, r)
	if errors.Is(err, tree.ErrConflict) {
		return Merged{}, fmt.Errorf("%w, so nothing was changed: merge again", err)
	} else if err != nil {
		return Merged{}, err
	}
	defer planned.Release()
	merged := Merged{Settled: problemsOf(planned.Settled), Branches: []SavedBranch{}, Outcome: history.Outcome{
		DryRun: dryRun, Changes: []history.Change{}, Conflicts: problemsOf(planned.Conflicts), Skipped: []history.Problem{}, Warnings: []string{},
	}}
	if len(merged.Conflicts) > 0 {
		return merged, nil
	}
	for _, b := range planned.Branches {
		merged.Branches = append(merged.Branches, SavedBranch(b))
	}
	if !dryRun {
		if err := f.noteTexts(planned.Texts); err != nil {
			return Merged{}, err
		}
	}
	words := append([]string{"merge", f.name}, mapped(r.Paths, format.EscapePath)...)
	if r.Strategy != merge.Refuse {
		words = append(words, "--"+string(r.Strategy))
	}
	apply := history.ApplyOptions{Name: strings.Join(words, " "), Plan: planned.Plan, Source: planned.Source, DryRun: dryRun}
	merged.Outcome, err = parent.History().Apply(ctx, parent.backend, apply)
	for _, top := range bases.excluded {
		if len(r.Paths) == 0 || withinAny(top, r.Paths) {
			merged.Warnings = append(merged.Warnings, format.EscapePath(top)+" is not merged, since the history excludes it")
		}
	}
	// No strategy settles what stands in the way now, such as too little room to keep what is overwritten.
	return merged, cmp.Or(err, merged.Err())
}

// checkKnown keeps a misspelt path from passing for one that has nothing to merge.
func checkKnown(ctx context.Context, r merge.Request) error {
	for _, top := range r.Paths {
		n, err := tree.Open(ctx, r.Theirs, top)
		n.Release()
		if err == nil && !n.Exists() && !slices.Contains(r.Changed, top) {
			err = backends.Errorf(syscall.ENOENT, "fork %s neither has nor had %s", r.TheirName, format.EscapePath(top))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// catchUp has the remote stores show what other clients have written.
func (w *Workspace) catchUp(ctx context.Context) error {
	for _, r := range w.routes {
		if store, ok := backends.As[remote.Refresher](r.store); ok {
			if err := store.CatchUp(ctx); err != nil {
				return fmt.Errorf("route %s: %w", r.match, err)
			}
		}
	}
	return nil
}

func problemsOf(conflicts []merge.Conflict) []history.Problem {
	problems := []history.Problem{}
	for _, c := range conflicts {
		problems = append(problems, history.Problem(c))
	}
	return problems
}

// noteTexts comes before a merge writes them, so that after a crash the next one knows them.
func (f *fork) noteTexts(sums []string) error {
	if len(sums) == 0 {
		return nil
	}
	record := *f.record.Load()
	record.Texts = slices.Compact(slices.Sorted(slices.Values(slices.Concat(record.Texts, sums))))
	if err := f.save(record); err != nil {
		return fmt.Errorf("not merged, as the fork's record cannot be changed: %w", err)
	}
	return nil
}

// noteMerge adds a merge to the record. After a whole one, it lets go of the oldest.
func (f *fork) noteMerge(w *Workspace, entry state.ForkMerge) error {
	if entry.Step == 0 {
		latest, _, err := f.parent.Log(history.Query{Limit: 1})
		if err != nil {
			return err
		} else if len(latest) > 0 {
			entry.Step = latest[0].ID
		}
	}
	record := *f.record.Load()
	var dropped []state.ForkMerge
	record.Merges = append(slices.Clip(record.Merges), entry)
	if len(entry.Paths) == 0 {
		record.Texts = nil
	}
	if surplus := len(record.Merges) - keptMerges; surplus > 0 && len(entry.Paths) == 0 {
		dropped, record.Merges = record.Merges[:surplus], record.Merges[surplus:]
	}
	if err := f.save(record); err != nil {
		return fmt.Errorf("merged, but the fork's record cannot be changed, so merge again: %w", err)
	}
	for _, m := range dropped {
		if err := unpin(w.History(), mergePin(m.Number)); err != nil {
			return err
		}
	}
	return nil
}
