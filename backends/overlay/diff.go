package overlay

import (
	"context"
	"errors"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// Diff writes a pending change as a patch that git apply takes, calling the file
// name. With brief, binary content is only said to differ.
func (b *Backend) Diff(ctx context.Context, w io.Writer, c Change, name string, brief bool) error {
	before, beforeErr := load(ctx, b.lower, c.Path, c.Old)
	after, afterErr := load(ctx, b, c.Path, c.New)
	if c.merged != nil {
		after, afterErr = *c.merged, nil
	}
	switch err := errors.Join(beforeErr, afterErr); {
	case errors.Is(err, syscall.EFBIG):
		return patch.Note(w, name, "too large to compare")
	case errors.Is(err, syscall.EACCES):
		return patch.Note(w, name, "cannot be read")
	case err != nil:
		return err
	}
	return patch.Write(w, name, before, after, patch.Options{BriefBinary: brief})
}

// Original returns what a pending change would replace: a file's bytes, or a symlink's target.
func (b *Backend) Original(ctx context.Context, c Change) ([]byte, error) {
	file, err := load(ctx, b.lower, c.Path, c.Old)
	return file.Data, err
}

func load(ctx context.Context, store backends.Backend, at string, mode backends.Mode) (patch.File, error) {
	if !mode.IsFile() && !mode.IsSymlink() {
		return patch.File{Mode: mode}, nil
	}
	n, err := tree.Open(ctx, store, at)
	if err != nil {
		return patch.File{}, err
	}
	defer n.Release()
	data, err := n.Content(ctx, patch.MaxSize)
	return patch.File{Mode: n.Mode, Data: data}, err
}
