package mount

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"path"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format/patch"
	"github.com/deepmount/deepmount/internal/tree"
)

// What a fork can be compared with, beside another.
const (
	againstStart  = "start"
	againstParent = "parent"
)

// ForkDiffOptions say what to compare a fork with.
type ForkDiffOptions struct {
	// Against is "start", if empty, or "parent", or another fork's name.
	Against string
	// Path limits the diff to a file or a directory.
	Path string
	// BriefBinary only says that binary files differ, which git cannot apply.
	BriefBinary bool
}

// DiffFork writes the patch that leads from what opts names to a fork as it is now.
// What the policy denies reading is left out.
func (w *Workspace) DiffFork(ctx context.Context, out io.Writer, name string, opts ForkDiffOptions) error {
	f, err := w.findFork(name)
	if err != nil {
		return err
	}
	fork, release, err := f.hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	d := forkDiff{forks: []*Workspace{fork}}
	switch against := cmp.Or(opts.Against, againstStart); against {
	case againstStart:
		d.before, err = f.start()
	case againstParent:
		d.before, d.starts = w.files(), []string{name}
	case name:
		return nil
	default:
		other, releaseOther, err := w.OpenFork(ctx, against)
		if err != nil {
			return err
		}
		defer releaseOther()
		d.before, d.starts, d.forks = other.files(), []string{name, against}, append(d.forks, other)
	}
	if err != nil {
		return err
	}
	return d.write(ctx, out, opts)
}

// forkDiff compares the first of its forks with another tree.
type forkDiff struct {
	before backends.Backend
	forks  []*Workspace
	// starts names the forks since whose start the parent's changes may make a difference.
	starts []string
}

// whileOpen keeps the parent and the forks from ending.
func (d forkDiff) whileOpen(work func() error) error {
	first, last := d.forks[0], d.forks[len(d.forks)-1]
	if first == last {
		return first.parent.whileOpen(func() error { return first.whileOpen(work) })
	}
	return first.parent.whileOpen(func() error { return first.whileOpen(func() error { return last.whileOpen(work) }) })
}

func (d forkDiff) paths(ctx context.Context) (paths []string, err error) {
	parent := d.forks[0].parent
	for _, fork := range d.forks {
		more, failure := fork.changedSinceStart(ctx)
		paths, err = append(paths, more...), errors.Join(err, failure)
	}
	for _, name := range d.starts {
		more, failure := parent.History().ChangedSince(ctx, startPin(name))
		paths, err = append(paths, more...), errors.Join(err, failure)
	}
	return parent.recorded(paths), err
}

// write holds nothing while it writes to out, which may be a pager.
func (d forkDiff) write(ctx context.Context, out io.Writer, opts ForkDiffOptions) error {
	fork, scope := d.forks[0], path.Clean("/"+opts.Path)
	var paths []string
	err := d.whileOpen(func() (err error) {
		paths, err = d.paths(ctx)
		return err
	})
	for i := 0; err == nil && i < len(paths); i++ {
		if !tree.Within(paths[i], scope) || !fork.policy.Allows(policy.Read, paths[i]) {
			continue
		}
		var text bytes.Buffer
		err = d.whileOpen(func() error {
			return ifDifferent(ctx, d.before, fork.files(), paths[i], func(before, after tree.Node) error {
				return writePatch(ctx, &text, before, after, patch.Options{BriefBinary: opts.BriefBinary})
			})
		})
		if err == nil && text.Len() > 0 {
			_, err = out.Write(text.Bytes())
		}
	}
	return err
}

func writePatch(ctx context.Context, out io.Writer, before, after tree.Node, opts patch.Options) error {
	if max(before.Size, after.Size) > patch.MaxSize {
		return patch.Note(out, after.Path, "changed, and is too large to show")
	}
	was, wasErr := before.Content(ctx, patch.MaxSize)
	is, isErr := after.Content(ctx, patch.MaxSize)
	if err := cmp.Or(wasErr, isErr); err != nil {
		return patch.Note(out, after.Path, "cannot be compared: "+err.Error())
	}
	return patch.Write(out, after.Path, patch.File{Mode: before.Mode, Data: was}, patch.File{Mode: after.Mode, Data: is}, opts)
}
