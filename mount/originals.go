package mount

import (
	"context"
	"path"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/overlay"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// OverlayOriginal returns a file's bytes, or a symlink's target, as an overlay's
// directory has them. The file must have a pending change, since the directory may
// hold others that the workspace does not show. Beyond 32 MiB it fails with EFBIG.
func (w *Workspace) OverlayOriginal(ctx context.Context, at string) (data []byte, err error) {
	views, err := w.overlaysAt([]string{at})
	if err != nil {
		return nil, err
	}
	v := views[len(views)-1] // a worktree's repository, if the path is in that
	if err := w.checkReadable(path.Join(v.top, v.paths[0])); err != nil {
		return nil, err
	}
	err = w.whileOpen(func() error {
		changes, err := v.layer.ApplyChoice(ctx, overlay.Choice{Paths: v.paths, DryRun: true, TypesOnly: true})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(changes, func(c overlay.Change) bool { return c.Path == v.paths[0] && hasContent(c.Old) })
		if i < 0 {
			return backends.Errorf(syscall.ENOENT, "no change is pending to a file at %s", at)
		}
		data, err = v.layer.Original(ctx, changes[i])
		return err
	})
	return data, err
}

// ForkOriginal returns a file's bytes, or a symlink's target, as they were at a
// fork's start. Beyond 32 MiB it fails with EFBIG.
func (w *Workspace) ForkOriginal(ctx context.Context, name, at string) (data []byte, err error) {
	at = path.Clean("/" + at)
	f, err := w.findFork(name)
	if err == nil {
		err = w.checkReadable(at)
	}
	if err != nil {
		return nil, err
	}
	err = w.whileOpen(func() error {
		start, err := f.start()
		if err != nil {
			return err
		}
		n, err := tree.Open(ctx, start, at)
		if err != nil {
			return err
		}
		defer n.Release()
		if !hasContent(n.Mode) {
			return backends.Errorf(syscall.ENOENT, "the fork %s started with no file at %s", name, at)
		}
		data, err = n.Content(ctx, patch.MaxSize)
		return err
	})
	return data, err
}

func hasContent(mode backends.Mode) bool { return mode.IsFile() || mode.IsSymlink() }

func (w *Workspace) checkReadable(at string) error {
	if !w.policy.Allows(policy.Read, at) {
		return backends.Errorf(syscall.EACCES, "the policy denies reading %s", at)
	}
	return nil
}
