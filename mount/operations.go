package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/review"
)

// ErrNoHistory is the error of the operations on the past, if the history is off.
var ErrNoHistory = backends.Errorf(syscall.ENOENT, "history is off in this workspace: mount it without --no-history")

// withHistory runs an operation on the past, if the workspace keeps one.
func withHistory[T any](w *Workspace, operation func(*history.History) (T, error)) (T, error) {
	if w.History() == nil {
		var none T
		return none, ErrNoHistory
	}
	return operation(w.History())
}

// UndoOptions say what to take back.
type UndoOptions struct {
	// Step is the step's number. Zero is the latest step that changed some content
	// and has not been undone.
	Step uint64 `json:"step,omitempty"`
	// Path is a file or a directory, to take back only that part of the step.
	Path string `json:"path,omitempty"`
	// Force goes ahead in spite of conflicts. What it overwrites is kept.
	Force bool `json:"force,omitempty"`
	// DryRun only tells what would change.
	DryRun bool `json:"dry_run,omitempty"`
}

// Undo takes back one step, under the policy. If anything that the step changed
// has changed again, or cannot be brought back, it changes nothing, and the outcome
// names the conflicts. Once it has begun, it goes on whatever becomes of ctx.
// When it returns, its changes are durable and show in the mount.
func (w *Workspace) Undo(ctx context.Context, opts UndoOptions) (history.Outcome, error) {
	return withHistory(w, func(h *history.History) (history.Outcome, error) {
		return w.revert(ctx, h, history.Revert{Step: opts.Step, Path: opts.Path, Force: opts.Force, DryRun: opts.DryRun})
	})
}

// RestoreOptions say what to bring back.
type RestoreOptions struct {
	// To is a point: a checkpoint's name, a step's number for the workspace as
	// that step left it, or a number and "^" for the workspace as it found it.
	To string `json:"to"`
	// Path is a file or a directory. Empty is the whole workspace, but for the
	// routes that a thread shares with others.
	Path string `json:"path,omitempty"`
	// Leave holds paths to leave alone with all below them, and the MATCHes of routes to leave alone.
	Leave []string `json:"leave,omitempty"`
	// OwnRoutes leaves the routes that other threads share alone, even within Path.
	OwnRoutes bool `json:"own_routes,omitempty"`
	// Force goes ahead in spite of conflicts. What it overwrites is kept.
	Force bool `json:"force,omitempty"`
	// DryRun only tells what would change.
	DryRun bool `json:"dry_run,omitempty"`
}

// Restore makes the workspace, or a part of it, what it was at a point, under the
// policy. What someone has changed behind the mount is a conflict. Otherwise it
// is like [Workspace.Undo].
func (w *Workspace) Restore(ctx context.Context, opts RestoreOptions) (history.Outcome, error) {
	return withHistory(w, func(h *history.History) (history.Outcome, error) {
		if opts.To == "" {
			return history.Outcome{}, backends.Errorf(syscall.EINVAL, `"to" is missing: give a checkpoint's name or a step's number`)
		}
		r := history.Revert{To: opts.To, Path: opts.Path, Leave: opts.Leave, Force: opts.Force, DryRun: opts.DryRun}
		if opts.OwnRoutes || opts.Path == "" {
			r.Leave = slices.Concat(r.Leave, w.sharedMatches())
		}
		return w.revert(ctx, h, r)
	})
}

func (w *Workspace) revert(ctx context.Context, h *history.History, r history.Revert) (history.Outcome, error) {
	out, err := h.Revert(ctx, w.backend, r)
	if out.Step != 0 {
		out.Warnings = append(out.Warnings, w.forks.noteTakenBack()...)
	}
	return out, err
}

// sharedMatches returns the MATCHes of the routes that other threads have too.
func (w *Workspace) sharedMatches() []string {
	var matches []string
	for _, r := range w.routes {
		if match, err := spec.ParseMatch(r.match); err == nil && r.shared {
			matches = append(matches, match.String())
		}
	}
	return matches
}

// CheckpointOptions describe a new checkpoint.
type CheckpointOptions struct {
	// Name must not be taken, and is neither a plain number nor "now".
	Name string `json:"name"`
	// OwnRoutes leaves out the routes that other threads share.
	OwnRoutes bool `json:"own_routes,omitempty"`
	// Progress, if set, is called up to ten times a second.
	Progress func(history.Progress) `json:"-"`
}

// Checkpoint names the present, so that it can be compared and restored later,
// whoever changes the files meanwhile. It is durable when it returns, and the
// result names what it does not cover. One that does not fit fails with ENOSPC.
func (w *Workspace) Checkpoint(ctx context.Context, opts CheckpointOptions) (history.Pinned, error) {
	return withHistory(w, func(h *history.History) (history.Pinned, error) {
		pin := history.PinOptions{Name: opts.Name, Progress: opts.Progress}
		if opts.OwnRoutes {
			pin.Leave = w.sharedMatches()
		}
		return h.Pin(ctx, pin)
	})
}

// ForgetOptions say what to remove. Exactly one of the two is set.
type ForgetOptions struct {
	// Path is a file or a directory. The checkpoints stay, without it.
	Path string `json:"path,omitempty"`
	// All is every path. The checkpoints are deleted.
	All bool `json:"all,omitempty"`
}

// Forget removes old content for good, with the arguments and the output that may
// quote it, as after a leaked secret. It does not change the present.
func (w *Workspace) Forget(ctx context.Context, opts ForgetOptions) (history.Forgotten, error) {
	return withHistory(w, func(h *history.History) (history.Forgotten, error) {
		if opts.All != (opts.Path == "") || !opts.All && path.Clean("/"+opts.Path) == "/" {
			return history.Forgotten{}, backends.Errorf(syscall.EINVAL, `give either a path below the top or "all" to forget`)
		}
		forgotten, err := h.Erase(ctx, opts.Path)
		if err != nil {
			return forgotten, err
		}
		return forgotten, w.compactStores(ctx)
	})
}

// compactStores rewrites the stores that keep deleted content in their free space.
func (w *Workspace) compactStores(ctx context.Context) error {
	err := w.backend.Sync(ctx, backends.All)
	w.inUse.RLock()
	defer w.inUse.RUnlock()
	for _, r := range w.routes {
		store, ok := backends.As[tree.Compactor](r.store)
		if !ok || r.store.Info().ReadOnly || w.ended() {
			continue
		}
		if _, _, failure := store.Compact(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("the history has forgotten, but the free space of route %s may still hold old content: %w; close the files there and run this again", r.match, failure))
		}
	}
	return err
}

// Checkpoints returns them all, oldest first.
func (w *Workspace) Checkpoints() ([]history.Checkpoint, error) {
	return withHistory(w, (*history.History).Checkpoints)
}

// DeleteCheckpoint forgets a name, and lets go of what was kept only for it.
func (w *Workspace) DeleteCheckpoint(name string) error {
	if w.History() == nil {
		return ErrNoHistory
	}
	return w.History().DeleteCheckpoint(name)
}

// Log returns a page of the steps that q selects, and whether more follow.
func (w *Workspace) Log(q history.Query) (steps []history.Step, more bool, err error) {
	if w.History() == nil {
		return nil, false, ErrNoHistory
	}
	return w.History().Steps(q)
}

// Diff writes what changed between two points, or in one step, as a patch that
// git apply takes. The zero query compares the latest checkpoint with the present.
func (w *Workspace) Diff(ctx context.Context, out io.Writer, q history.DiffQuery) error {
	if w.History() == nil {
		return ErrNoHistory
	}
	return review.Filtered(ctx, out, func(filter *review.Filter) error { return w.History().Diff(ctx, filter, q) })
}
