package history

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	topName   = ".deepmount"
	topPath   = "/" + topName
	pointsDir = topPath + "/at"
)

var errPast = backends.Errorf(syscall.EROFS, "%s shows the past, and cannot be changed", topPath)

// pastDir adds /.deepmount to the recorder. A real entry of that name takes precedence.
type pastDir struct {
	*tree.Graft
	past *tree.Branch
}

func newPastDir(rec *recorder, points *pastTree) pastDir {
	g := tree.NewGraft(rec, tree.PastIDs)
	g.Reserved = func(_ context.Context, dir backends.ID, name string, change tree.NameChange) error {
		if dir == backends.Root && name == topName && (change == tree.AddName || change == tree.AddDirName) {
			return errPast
		}
		return nil
	}
	return pastDir{g, g.Attach(topPath, points)}
}

func (d pastDir) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	attr, err := d.Graft.Lookup(ctx, dir, name)
	if dir == backends.Root && name == topName && errors.Is(err, syscall.ENOENT) {
		return d.past.Enter(ctx)
	}
	return attr, err
}

// isPoints reports whether a path in the tree of /.deepmount is the directory of the points.
func isPoints(path string) bool { return topPath+path == pointsDir }

// Create makes a checkpoint of a new directory among the points, as ZFS makes a snapshot.
func (t *pastTree) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	parent, err := t.directory(dir)
	if err != nil || t.pin == nil || !isPoints(parent.path) || !n.Mode.IsDir() {
		return backends.Attr{}, errPast
	}
	if _, err := t.pin(ctx, PinOptions{Name: name}); err != nil {
		return backends.Attr{}, err
	}
	return t.Lookup(ctx, dir, name)
}

// Alias returns the workspace path that a path in /.deepmount shows, by which a
// policy must judge it. Other paths stand for themselves.
//
// Deprecated: exported only for wiring. Set mount.Config.Policy.
func Alias(path string) string {
	if !tree.Within(path, topPath) {
		return path
	}
	if rest, ok := strings.CutPrefix(path, pointsDir+"/"); ok {
		_, rest, _ = strings.Cut(rest, "/")
		return "/" + rest
	} else if path == topPath || path == pointsDir {
		return "/"
	}
	return path
}
