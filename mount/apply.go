package mount

import (
	"context"
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
	"github.com/deepmount/deepmount/tools"
)

// ApplyOptions say what to do with an overlay route's pending changes.
type ApplyOptions struct {
	// Discard drops the changes, and leaves the directory as it is. It is a step
	// in the history, and can be undone.
	Discard bool `json:"discard"`
	// Force also overwrites what has changed in the directory meanwhile.
	Force bool `json:"force"`
	// DryRun only lists the changes.
	DryRun bool `json:"dry_run"`
}

// Applied is what [Workspace.Apply] did, or would do.
type Applied struct {
	// Match is the route of the first path, and Dir the directory under it.
	Match   string          `json:"match"`
	Dir     string          `json:"dir"`
	Changes []PendingChange `json:"changes"`
}

// PendingChange is one difference between an overlay route and its directory.
type PendingChange struct {
	// Path is a workspace path.
	Path string `json:"path"`
	// Kind is "added", "modified" or "deleted".
	Kind  string `json:"kind"`
	IsDir bool   `json:"is_dir"`
	// Conflict is true if the entry has changed in the directory meanwhile, in a way
	// that cannot be merged. Merged is true if it can.
	Conflict bool `json:"conflict"`
	Merged   bool `json:"merged"`
	// Ignored is true if git ignores it.
	Ignored bool `json:"ignored"`
	// Held, unless it is empty, says why the change stays pending.
	Held string `json:"held"`
	// SetAside is for a new git ref. It names the one that has moved on both sides,
	// and keeps its value in the directory, while this one gets the overlay's.
	SetAside string `json:"set_aside"`
	// Replaced is for a new git ref too. It names a branch that the overlay has rewritten
	// or deleted, whose value in the directory this one keeps.
	Replaced string `json:"replaced"`
}

// Apply writes an overlay route's pending changes at and below a path to its
// directory, merging them with what has changed there. If some have conflicts it
// makes none, and returns them all with an error that wraps [overlay.ErrConflict].
// After another failure, or a crash, calling it again does the rest.
//
// It holds back what the policy denies writing and, unless the path names it, what
// would later run with the user's rights, such as a git hook, and each place that git
// ignores if it has a conflict.
func (w *Workspace) Apply(ctx context.Context, prefix string, opts ApplyOptions) (Applied, error) {
	return w.ApplyPaths(ctx, []string{prefix}, opts)
}

// ApplyPaths is [Workspace.Apply] for several paths, which may be in several routes.
func (w *Workspace) ApplyPaths(ctx context.Context, paths []string, opts ApplyOptions) (Applied, error) {
	views, err := w.overlaysAt(paths)
	if err != nil {
		return Applied{}, err
	}
	if opts.Discard && opts.Force {
		return Applied{}, backends.Errorf(syscall.EINVAL, "discarding overwrites nothing, so it cannot be forced")
	}
	for _, v := range views {
		if v.store.Info().ReadOnly && !opts.DryRun {
			return Applied{}, backends.Errorf(syscall.EROFS, "route %s is read-only: mount it for writing first", v.match)
		}
	}
	result := Applied{Match: views[0].match, Dir: views[0].layer.Dir()}
	err = w.whileOpen(func() (err error) {
		if len(views) > 1 && opts == (ApplyOptions{}) { // a conflict in one route stops them all
			result.Changes, err = w.applyViews(ctx, views, ApplyOptions{DryRun: true})
			if err == nil && slices.ContainsFunc(result.Changes, func(c PendingChange) bool { return c.Conflict && c.Held == "" }) {
				err = overlay.ErrConflict
			}
		}
		if err == nil {
			result.Changes, err = w.applyViews(ctx, views, opts)
		}
		if w.fuse != nil && !opts.DryRun {
			w.fuse.Settle(ctx)
		}
		return err
	})
	if err == nil && !opts.DryRun {
		w.log.Info("took changes from an overlay", "route", result.Match, "changes", len(result.Changes), "discarded", opts.Discard)
	}
	return result, err
}

func (w *Workspace) applyViews(ctx context.Context, views []*overlayView, opts ApplyOptions) (all []PendingChange, err error) {
	if observer := w.observer(); opts.Discard && !opts.DryRun && observer != nil {
		var step tools.Step
		ctx, step = observer.Begin(ctx, tools.Call{Tool: "discard", Paths: views[0].workspacePaths()})
		defer func() { step.End(nil, err) }()
	}
	all = []PendingChange{}
	for _, v := range views {
		var changes []overlay.Change
		choice := overlay.Choice{Paths: v.paths, Hold: w.holder(ctx, v, opts.Discard), Force: opts.Force, DryRun: opts.DryRun}
		if opts.Discard {
			changes, err = w.discard(ctx, v, choice)
		} else {
			changes, err = w.applyView(ctx, v, choice)
		}
		all = append(all, v.describe(changes, review.NewIgnored(ctx, w.backend))...)
		if err != nil {
			break
		}
	}
	return all, err
}

// applyView holds back each place that git ignores and that has a conflict, such as a
// build directory that both sides have built in. So it stops nothing, and is not mixed.
func (w *Workspace) applyView(ctx context.Context, v *overlayView, choice overlay.Choice) ([]overlay.Change, error) {
	changes, err := v.layer.ApplyChoice(ctx, choice)
	if choice.Force || err != nil && !errors.Is(err, overlay.ErrConflict) {
		return changes, err
	}
	ignored, places := review.NewIgnored(ctx, w.backend), map[string]bool{}
	for _, c := range changes {
		if !c.Conflict || c.Held != "" {
			continue
		}
		place := ignored.From(v.name(c.Path), c.Old.IsDir() || c.New.IsDir())
		if place != "" && !slices.ContainsFunc(v.paths, func(given string) bool { return tree.Within(v.name(given), place) }) {
			places[place] = true
		}
	}
	if len(places) == 0 {
		return changes, err
	}
	hold := choice.Hold
	choice.Hold = func(shown backends.Backend, c overlay.Change) string {
		for at := v.name(c.Path); at != "/"; at = path.Dir(at) {
			if places[at] {
				return review.BothChanged + format.EscapePath(at)
			}
		}
		return hold(shown, c)
	}
	return v.layer.ApplyChoice(ctx, choice)
}

func (w *Workspace) discard(ctx context.Context, v *overlayView, choice overlay.Choice) ([]overlay.Change, error) {
	if w.History() != nil || w.policy != nil || choice.DryRun || !slices.Contains(v.paths, "") {
		return v.layer.Revert(ctx, choice, w.backend, v.top)
	}
	changes, _ := v.layer.Pending(ctx) // a layer too damaged to list can still be dropped
	return changes, v.layer.Discard(ctx)
}

// holder returns the [overlay.Choice.Hold] for a view.
func (w *Workspace) holder(ctx context.Context, v *overlayView, discarding bool) func(backends.Backend, overlay.Change) string {
	risks := project.NewRisks(v.layer.Dir())
	return func(shown backends.Backend, c overlay.Change) string {
		if !w.policy.Allows(policy.Write, path.Join(v.top, c.Path)) {
			return "the policy denies writing it"
		}
		if discarding {
			return ""
		}
		risk := risks.Of(ctx, shown, c.Path, c.Old, c.New)
		named := slices.ContainsFunc(v.paths, func(given string) bool { return tree.Within(given, risk.Path) && tree.Within(c.Path, given) })
		if named {
			return ""
		}
		return risk.Reason
	}
}

func (v *overlayView) describe(changes []overlay.Change, ignored *review.Ignored) (described []PendingChange) {
	for _, c := range changes {
		kind := tree.Change{Old: backends.Attr{Mode: c.Old}, New: backends.Attr{Mode: c.New}}.Kind()
		out := PendingChange{
			Path: v.name(c.Path), Kind: kind, IsDir: c.Old.IsDir() || c.New.IsDir(),
			Conflict: c.Conflict, Merged: c.Merged, Held: c.Held, SetAside: c.SetAside, Replaced: c.Replaced,
		}
		out.Ignored = ignored.From(out.Path, out.IsDir) != ""
		described = append(described, out)
	}
	return described
}
