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
		return pathResult(args.FilePath, t.removeTree(ctx, tr.parent(), tr.last(), nil))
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

// walk runs w from top, and words its error. An entry that the rules keep secret
// is never named: the error is then its directory's.
func (t *Toolbox) walk(ctx context.Context, top node, w tree.Walker) error {
	w.Temps = true
	w.Failed = func(n node, err error) error {
		secret := backends.Errno(err) == syscall.EACCES
		if n.ID != 0 {
			secret = t.checkRules(ctx, n, mayRead) != nil
		}
		if secret && n.Path != top.Path && !errors.Is(err, tree.ErrNeedsApproval) {
			dir, _ := tree.Split(n.Path)
			return failAs(syscall.EACCES, "%s: permission denied: it holds entries that the permission rules protect", t.show(dir))
		}
		return explain(err, t.show(n.Path))
	}
	return w.Walk(ctx, top)
}

// checkTree fails unless all of a tree may be removed (mayWrite) or copied (mayRead).
func (t *Toolbox) checkTree(ctx context.Context, top node, want backends.Mode) error {
	if guard, ok := backends.As[tree.SubtreeGuard](t.b); ok && top.Mode.IsDir() && want&mayWrite != 0 {
		if err := guard.AccessBelow(ctx, top.ID); err != nil {
			return err
		}
	}
	return t.walk(ctx, top, tree.Walker{Enter: func(n node) error { return t.checkInTree(ctx, n, want) }})
}

func (t *Toolbox) checkInTree(ctx context.Context, n node, want backends.Mode) error {
	if err := t.checkRules(ctx, n, want); err != nil {
		return err
	}
	if want&mayWrite != 0 {
		switch place := t.place(n.ID); {
		case n.Mode.IsDir() && strings.Trim(place.Route, "/") == n.Path[1:]:
			return failAs(syscall.EBUSY, "%s: is a route's own directory, which stays; name the entries in it instead", t.show(n.Path))
		case place.Info.ReadOnly:
			return syscall.EROFS
		}
	}
	if !n.Mode.IsDir() {
		return t.checkMode(n, want&mayRead)
	}
	refusal := t.checkMode(n, want|mayRead|mayEnter)
	if refusal == nil {
		return nil
	}
	// An empty directory needs no rights of its own.
	entries, err := n.Entries(ctx)
	if len(entries) > 0 {
		return refusal
	}
	return err
}

// removeTree deletes top from dir, each node unless check refuses it. If that
// stops half way, the error says so.
func (t *Toolbox) removeTree(ctx context.Context, dir, top node, check func(node) error) error {
	removed := 0
	err := t.walk(ctx, top, tree.Walker{Enter: check, Leave: func(n node) error {
		err := n.Remove(ctx)
		if err == nil {
			removed++
		}
		return err
	}})
	switch {
	case err == nil:
		return t.sync(ctx, dir)
	case removed == 0:
		return err
	}
	_ = t.syncTree(context.WithoutCancel(ctx), top) // the first error is the one to tell
	return explain(err, t.show(top.Path)).reword("; %d entries were deleted before that, and the rest of %s is still there", removed, t.show(top.Path))
}

func (t *Toolbox) syncTree(ctx context.Context, top node) error {
	return t.walk(ctx, top, tree.Walker{Leave: func(n node) error {
		if !n.Mode.IsDir() && !n.Mode.IsFile() {
			return nil
		}
		return t.b.Sync(ctx, n.ID)
	}})
}
