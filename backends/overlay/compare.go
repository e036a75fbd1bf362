package overlay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// file is a referenced node of some store.
type file struct {
	store backends.Backend
	id    backends.ID
	attr  backends.Attr
}

// sameContent compares the mode, and all that a node of its type holds but entries.
func sameContent(ctx context.Context, a, b file) (bool, error) {
	switch mode := a.attr.Mode; {
	case mode.IsSymlink() && b.attr.Mode.IsSymlink():
		first, firstErr := a.store.Readlink(ctx, a.id)
		second, secondErr := b.store.Readlink(ctx, b.id)
		return first == second, errors.Join(firstErr, secondErr)
	case mode != b.attr.Mode, a.attr.Rdev != b.attr.Rdev, mode.IsFile() && a.attr.Size != b.attr.Size:
		return false, nil
	case mode.IsFile():
		return sameBytes(ctx, a, b)
	}
	return true, nil
}

func sameBytes(ctx context.Context, a, b file) (bool, error) {
	size := a.attr.Size
	first, second := make([]byte, min(size, 256<<10)), make([]byte, min(size, 256<<10))
	for off := int64(0); off < size; off += int64(len(first)) {
		if off > 0 { // skip what is a hole in both
			if off = min(a.nextData(ctx, off), b.nextData(ctx, off)); off >= size {
				break
			}
		}
		n, firstErr := a.store.ReadAt(ctx, a.id, first, off)
		m, secondErr := b.store.ReadAt(ctx, b.id, second, off)
		if err := errors.Join(firstErr, secondErr); err != nil || !bytes.Equal(first[:n], second[:m]) {
			return false, err
		}
	}
	return true, nil
}

func (f file) nextData(ctx context.Context, off int64) int64 {
	start, _, err := tree.NextData(ctx, f.store, f.id, off)
	if errors.Is(err, syscall.ENXIO) {
		return f.attr.Size
	}
	return max(start, off)
}

// labels returns a node's xattrs, without those that the host gives to every file.
func (f file) labels(ctx context.Context) (map[string]string, error) {
	xattrs, err := f.store.Xattrs(ctx, f.id)
	maps.DeleteFunc(xattrs, func(name, _ string) bool { return strings.HasPrefix(name, "security.") })
	return xattrs, err
}

// sameLabels compares owners and xattrs.
func sameLabels(ctx context.Context, a, b file) (bool, error) {
	first, firstErr := a.labels(ctx)
	second, secondErr := b.labels(ctx)
	return a.attr.UID == b.attr.UID && a.attr.GID == b.attr.GID && maps.Equal(first, second), errors.Join(firstErr, secondErr)
}

// Diff writes a pending change as a patch that git apply takes, calling the file
// name. With brief, binary content is only said to differ.
func (b *Backend) Diff(ctx context.Context, w io.Writer, c Change, name string, brief bool) error {
	before, beforeErr := load(ctx, b.lower, c.Path, c.Old)
	after, afterErr := load(ctx, b, c.Path, c.New)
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

func load(ctx context.Context, store backends.Backend, at string, mode backends.Mode) (patch.File, error) {
	if !mode.IsFile() && !mode.IsSymlink() {
		return patch.File{Mode: mode}, nil
	}
	attr, err := present(tree.Resolve(ctx, store, at))
	defer forget(store, attr.ID)
	f := patch.File{Mode: attr.Mode}
	switch {
	case attr.Mode.IsSymlink():
		var target string
		target, err = store.Readlink(ctx, attr.ID)
		f.Data = []byte(target)
	case attr.Size > patch.MaxSize:
		err = syscall.EFBIG
	case attr.Mode.IsFile():
		f.Data, err = io.ReadAll(io.LimitReader(tree.NewReader(ctx, store, attr.ID), patch.MaxSize))
	}
	return f, err
}
