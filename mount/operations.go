package mount

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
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
	// Step is the step's number. Zero is the latest step that changed something
	// and has not been undone.
	Step uint64 `json:"step,omitempty"`
	// DryRun only tells what would change.
	DryRun bool `json:"dry_run,omitempty"`
}

// Undo takes back one step, under the policy. If anything that the step changed
// has changed again, it changes nothing, and the outcome names the conflicts.
// When it returns, its changes are durable and show in the mount.
func (w *Workspace) Undo(ctx context.Context, opts UndoOptions) (history.Outcome, error) {
	return withHistory(w, func(h *history.History) (history.Outcome, error) {
		return h.Undo(ctx, w.backend, opts.Step, opts.DryRun)
	})
}

// RestoreOptions say what to bring back.
type RestoreOptions struct {
	// To is a point: a checkpoint's name, a step's number for the workspace as
	// that step left it, or a number and "^" for the workspace as it found it.
	To string `json:"to"`
	// Path is a file or a directory. Empty is the whole workspace.
	Path string `json:"path,omitempty"`
	// DryRun only tells what would change.
	DryRun bool `json:"dry_run,omitempty"`
}

// Restore makes the workspace, or a part of it, what it was at a point, under the
// policy. The outcome names each path that failed. When it returns, its changes
// are durable and show in the mount.
func (w *Workspace) Restore(ctx context.Context, opts RestoreOptions) (history.Outcome, error) {
	return withHistory(w, func(h *history.History) (history.Outcome, error) {
		if opts.To == "" {
			return history.Outcome{}, backends.Errorf(syscall.EINVAL, `"to" is missing: give a checkpoint's name or a step's number`)
		}
		return h.Restore(ctx, w.backend, opts.To, opts.Path, opts.DryRun)
	})
}

// CheckpointOptions describe a new checkpoint.
type CheckpointOptions struct {
	// Name must not be taken, and is neither a plain number nor "now".
	Name string `json:"name"`
}

// Checkpoint names the present, so that it can be compared and restored later.
func (w *Workspace) Checkpoint(_ context.Context, opts CheckpointOptions) (history.Checkpoint, error) {
	return withHistory(w, func(h *history.History) (history.Checkpoint, error) { return h.Checkpoint(opts.Name) })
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
	return w.History().Diff(ctx, out, q)
}
