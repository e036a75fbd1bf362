package tools

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// DeleteArgs are the arguments of delete.
type DeleteArgs struct {
	FilePath string `json:"file_path" jsonschema:"The file, symlink or directory to delete. A directory goes with all that it holds."`
}

// Delete removes a file, a symlink itself, or a directory and all in it. It
// first checks the whole tree, and deletes nothing if any part has to stay.
func (t *Toolbox) Delete(ctx context.Context, args DeleteArgs) (PathResult, error) {
	in := invocation{tool: "delete", args: args, paths: []string{args.FilePath}}
	return invoke(ctx, t, in, func(ctx context.Context, paths []string, _ Step) (PathResult, error) {
		tr, err := t.findRemovable(ctx, paths[0])
		if err != nil {
			return PathResult{}, err
		}
		defer tr.release()
		if err := t.checkTree(ctx, tr.last(), mayWrite); err != nil {
			return PathResult{}, explain(err, args.FilePath).reword("; nothing was deleted")
		}
		return pathResult(args.FilePath, t.removeTree(ctx, tr.parent(), tr.last()))
	})
}

// findRemovable finds an entry that its directory lets go.
func (t *Toolbox) findRemovable(ctx context.Context, path string) (*trail, error) {
	if path == "/" {
		return nil, failAs(syscall.EBUSY, "/ is the workspace itself, which stays; name the entries in it instead")
	}
	tr, err := t.find(ctx, path, noFollow)
	if err != nil {
		return nil, err
	}
	if err := t.checkMode(tr.parent(), mayWrite); err != nil {
		tr.release()
		return nil, err
	}
	return tr, nil
}

// each calls visit for the entries of a directory that are still there.
func (t *Toolbox) each(ctx context.Context, dir node, visit func(node) error) error {
	entries, err := t.b.List(ctx, dir.ID)
	if err != nil {
		return explain(err, t.show(dir.path))
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		child, err := t.lookup(ctx, dir, entry.Name)
		switch errno := backends.Errno(err); errno {
		case 0:
			err = visit(child)
			t.b.Forget(child.ID, 1)
		case syscall.ENOENT:
			continue
		case syscall.EACCES:
			return t.protected(dir)
		default:
		}
		if err != nil {
			return explain(err, t.show(child.path))
		}
	}
	return nil
}

// protected is the refusal for a directory with entries that may not be named.
func (t *Toolbox) protected(dir node) error {
	return failAs(syscall.EACCES, "%s: permission denied: it holds entries that the permission rules protect", t.show(dir.path))
}

// checkTree fails unless all of a tree may be removed (mayWrite) or copied (mayRead).
func (t *Toolbox) checkTree(ctx context.Context, n node, want backends.Mode) error {
	if guard, ok := backends.As[tree.SubtreeGuard](t.b); ok && n.Mode.IsDir() && want&mayWrite != 0 {
		if err := guard.AccessBelow(ctx, n.ID); err != nil {
			return err
		}
	}
	return t.checkBelow(ctx, n, want)
}

func (t *Toolbox) checkBelow(ctx context.Context, n node, want backends.Mode) error {
	if err := t.checkRules(ctx, n, want); err != nil {
		return err
	}
	if want&mayWrite != 0 {
		switch place := t.place(n.ID); {
		case n.Mode.IsDir() && strings.Trim(place.Route, "/") == n.path[1:]:
			return failAs(syscall.EBUSY, "%s: is a route's own directory, which stays; name the entries in it instead", t.show(n.path))
		case place.Info.ReadOnly:
			return syscall.EROFS
		}
	}
	if !n.Mode.IsDir() {
		return t.checkMode(n, want&mayRead)
	}
	return t.each(ctx, n, func(child node) error {
		if err := t.checkMode(n, want|mayRead|mayEnter); err != nil {
			return err
		}
		err := t.checkBelow(ctx, child, want)
		if err != nil && t.checkRules(ctx, child, mayRead) != nil {
			return t.protected(n)
		}
		return err
	})
}

// removeTree deletes n from dir. If that stops half way, the error says so.
func (t *Toolbox) removeTree(ctx context.Context, dir, n node) error {
	removed := 0
	err := t.remove(ctx, dir, n, &removed)
	switch {
	case err == nil:
		return t.sync(ctx, dir)
	case removed == 0:
		return err
	}
	return explain(err, t.show(n.path)).reword("; %d entries were deleted before that, and the rest of %s is still there", removed, t.show(n.path))
}

func (t *Toolbox) remove(ctx context.Context, dir, n node, removed *int) (err error) {
	if n.Mode.IsDir() {
		if err := t.each(ctx, n, func(child node) error { return t.remove(ctx, n, child, removed) }); err != nil {
			return errors.Join(err, t.sync(ctx, n))
		}
		err = t.b.Rmdir(ctx, dir.ID, n.name())
	} else {
		err = t.b.Unlink(ctx, dir.ID, n.name())
	}
	if err != nil && backends.Errno(err) != syscall.ENOENT {
		return err
	}
	*removed++
	return nil
}
