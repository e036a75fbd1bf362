package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// MoveArgs are the arguments of move and of copy.
type MoveArgs struct {
	Source      string `json:"source" jsonschema:"The file or directory to take."`
	Destination string `json:"destination" jsonschema:"Its full new path, not the directory to put it in. Missing directories are created."`
	Overwrite   bool   `json:"overwrite,omitzero" jsonschema:"Replace a file at the destination. A directory is never replaced."`
}

// Move renames a file, a symlink or a directory, also to another route. There a
// directory is copied and stored in full before the original is deleted.
func (t *Toolbox) Move(ctx context.Context, args MoveArgs) (PathResult, error) {
	in := invocation{tool: "move", args: args, paths: []string{args.Source, args.Destination}}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (PathResult, error) {
		from, err := t.findRemovable(ctx, paths[0])
		if err != nil {
			return PathResult{}, explain(err, args.Source)
		}
		defer from.release()
		to, err := t.resolve(ctx, paths[1], noFollow)
		if err != nil {
			return PathResult{}, explain(err, args.Destination)
		}
		defer to.release()
		if err := checkDestination(from.last(), to, args); err != nil {
			return PathResult{}, err
		}
		if from.last().Mode.IsSymlink() && to.exists() && t.leadsTo(ctx, paths[0], to.last()) {
			return PathResult{}, fail(CodeInvalidArgument, "%s is a symlink to %s, which the move would destroy: choose another destination, or delete the symlink", args.Source, args.Destination)
		}
		return pathResult(args.Destination, t.move(ctx, from, to))
	})
}

// leadsTo reports whether a path, with its symlinks followed, ends at n.
func (t *Toolbox) leadsTo(ctx context.Context, path string, n node) bool {
	tr, err := t.find(ctx, path, follow)
	if err != nil {
		return false
	}
	defer tr.release()
	return tr.last().path == n.path
}

func checkDestination(src node, to *trail, args MoveArgs) error {
	switch {
	case to.passes(src.ID):
		return fail(CodeInvalidArgument, "%s is %s itself, or inside it: choose another destination", args.Destination, args.Source)
	case to.exists() && to.last().Mode.IsDir():
		return failAs(syscall.EEXIST, "%s: already exists as a directory; give the full new path, such as %s", args.Destination, to.t.show(join(to.last().path, src.name())))
	case to.exists() && src.Mode.IsDir():
		return failAs(syscall.EEXIST, "%s: already exists, and a directory cannot replace it; delete it first", args.Destination)
	case to.exists() && !args.Overwrite:
		return failAs(syscall.EEXIST, "%s: already exists; set overwrite to replace it", args.Destination)
	case !src.Mode.IsDir():
		return checkFilePath(args.Destination)
	}
	return nil
}

func (t *Toolbox) move(ctx context.Context, from, to *trail) error {
	src, mode := from.last(), backends.RenameNoReplace
	if to.exists() {
		mode, to.missing = backends.RenameReplace, []string{to.last().name()}
		to.cut(len(to.nodes) - 1)
	}
	copied := false
	err := t.install(ctx, to, func(dir node, name string) error {
		err := t.b.Rename(ctx, from.parent().ID, src.name(), dir.ID, name, mode)
		if backends.Errno(err) != syscall.EXDEV {
			return err
		}
		if mode == backends.RenameReplace {
			return fail(CodeUnsupported, "%s: has other hard links, so it cannot replace a file on another route; delete %s first", t.show(src.path), t.show(join(dir.path, name)))
		}
		if err := t.checkTree(ctx, src, mayRead|mayWrite); err != nil {
			return explain(err, t.show(src.path)).reword("; nothing was moved")
		}
		before, err := t.survey(ctx, src)
		if err != nil {
			return err
		}
		copied = true
		return t.copyTree(ctx, src, dir, name, func() error {
			after, err := t.survey(ctx, src)
			if err == nil && after != before {
				return fail(CodeBusy, "%s: changed while it was being copied to the other route, so move it once its writers have finished", t.show(src.path))
			}
			return err
		})
	})
	switch {
	case err != nil:
		return err
	case !copied:
		return t.sync(ctx, from.parent())
	}
	if err := t.removeTree(ctx, from.parent(), src); err != nil {
		return explain(err, t.show(src.path)).reword("; the copy at the destination is complete")
	}
	return nil
}

// survey returns a hash of the paths, sizes and times of all below a directory.
func (t *Toolbox) survey(ctx context.Context, dir node) (sum uint64, err error) {
	if !dir.Mode.IsDir() {
		return 0, nil
	}
	err = t.each(ctx, dir, func(child node) error {
		below, err := t.survey(ctx, child)
		if sum += below + xxh3.HashString(child.path); !child.Mode.IsDir() {
			sum += xxh3.Hash(fmt.Appendln(nil, child.path, child.Size, child.Mtime.UnixNano()))
		}
		return err
	})
	return sum, err
}

// Copy copies a file, atomically, or a directory with all in it. Symlinks within
// a directory are copied as symlinks. A copy that fails leaves nothing behind.
func (t *Toolbox) Copy(ctx context.Context, args MoveArgs) (PathResult, error) {
	in := invocation{tool: "copy", args: args, paths: []string{args.Source, args.Destination}}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (PathResult, error) {
		from, err := t.find(ctx, paths[0], follow)
		if err != nil {
			return PathResult{}, explain(err, args.Source)
		}
		defer from.release()
		src := from.last()
		if src.Mode.IsDir() {
			err = t.checkTree(ctx, src, mayRead)
		} else {
			err = t.checkFile(ctx, src, mayRead)
		}
		if err != nil {
			return PathResult{}, explain(err, args.Source).reword("; nothing was copied")
		}
		return pathResult(args.Destination, t.change(ctx, paths[1], func(to *trail) error {
			if err := checkDestination(src, to, args); err != nil {
				return err
			}
			if src.Mode.IsDir() {
				return t.install(ctx, to, func(dir node, name string) error { return t.copyTree(ctx, src, dir, name, nil) })
			}
			return t.copyFile(ctx, src, to)
		}))
	})
}

func (t *Toolbox) copyFile(ctx context.Context, src node, to *trail) error {
	content, done, err := t.open(ctx, &src)
	if err != nil {
		return err
	}
	defer done()
	watched := &watchedReader{Reader: content}
	_, err = t.put(ctx, to, "", "", backends.Node{Mode: backends.TypeFile | src.Mode&0o777, Content: watched})
	if err != nil && watched.raced {
		return errRaced
	}
	return err
}

// watchedReader remembers errRaced, which a store need not pass on as it is.
type watchedReader struct {
	io.Reader
	raced bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.raced = errors.Is(err, errRaced)
	return n, err
}

// copyTree makes name in dir a durable copy of src, or leaves nothing. confirm,
// unless it is nil, can still turn the finished copy down.
func (t *Toolbox) copyTree(ctx context.Context, src, dir node, name string, confirm func() error) error {
	attr, err := tree.Copy(ctx, t.b, src.ID, t.b, dir.ID, name)
	if err != nil {
		return err
	}
	defer t.b.Forget(attr.ID, 1)
	dst := node{attr, join(dir.path, name)}
	// Syncing comes last, so that a store can commit the whole tree at once.
	if err = t.copyEntries(ctx, src, dst); err == nil {
		err = t.syncTree(ctx, dst)
	}
	if err == nil && confirm != nil {
		err = confirm()
	}
	if err == nil {
		return nil
	}
	if undo := t.removeTree(context.WithoutCancel(ctx), dir, dst); undo != nil {
		return explain(err, t.show(src.path)).reword("; a partial copy remains at %s (%v)", t.show(dst.path), undo)
	}
	return explain(err, t.show(src.path)).reword("; nothing was changed")
}

func (t *Toolbox) copyEntries(ctx context.Context, src, dst node) error {
	if !src.Mode.IsDir() {
		return nil
	}
	err := t.each(ctx, src, func(child node) error {
		attr, err := tree.Copy(ctx, t.b, child.ID, t.b, dst.ID, child.name())
		if err != nil {
			return err
		}
		defer t.b.Forget(attr.ID, 1)
		return t.copyEntries(ctx, child, node{attr, join(dst.path, child.name())})
	})
	if err == nil {
		_, err = t.b.SetAttr(ctx, dst.ID, backends.Update{Mtime: &src.Mtime})
	}
	return err
}

func (t *Toolbox) syncTree(ctx context.Context, n node) error {
	if n.Mode.IsDir() {
		if err := t.each(ctx, n, func(child node) error { return t.syncTree(ctx, child) }); err != nil {
			return err
		}
	} else if !n.Mode.IsFile() {
		return nil
	}
	return t.b.Sync(ctx, n.ID)
}
