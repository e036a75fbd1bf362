package tree

import (
	"cmp"
	"context"
	"io/fs"

	"github.com/deepmount/deepmount/backends"
)

// Walker visits a node and all below it, depth first and by name, following no
// symlink. Any of its functions may be nil. A node is referenced from its Enter
// to its Leave.
//
// Others may change the tree meanwhile. An entry that vanishes before the walk
// reaches it is passed over, as if the listing had come a moment later, and a
// directory that vanishes after its Enter is empty. Neither is an error. One
// that was replaced is visited as it is now; one that appears may be missed.
type Walker struct {
	// Select says whether to look an entry of dir up, and visit it.
	Select func(dir Node, e backends.Entry) bool
	// Enter comes before a node's entries. [fs.SkipDir] passes over those, and
	// over its Leave.
	Enter func(Node) error
	// Leave comes after them.
	Leave func(Node) error
	// Failed is told once of each error, with the node at which it arose, which
	// after a failed lookup has only its path and type. If it returns nil, the
	// walk goes on with the next entry. By default an error ends the walk.
	Failed func(Node, error) error
	// Temps includes half-made files.
	Temps bool
}

// Walk visits top, if it exists, and all below it. It ends early with its context.
func (w Walker) Walk(ctx context.Context, top Node) error {
	if !top.Exists() {
		return nil
	}
	if w.Enter != nil {
		if err := w.Enter(top); err == fs.SkipDir { //nolint:errorlint // a signal, never wrapped
			return nil
		} else if err != nil {
			return w.fail(ctx, top, err)
		}
	}
	entries, err := top.Entries(ctx)
	if err != nil {
		return w.fail(ctx, top, err)
	}
	for _, e := range entries {
		if err := w.entry(ctx, top, e); err != nil {
			return err
		}
	}
	if w.Leave == nil {
		return nil
	}
	return w.fail(ctx, top, w.Leave(top))
}

func (w Walker) entry(ctx context.Context, dir Node, e backends.Entry) error {
	if ctx.Err() != nil || IsTemp(e.Name) && !w.Temps || w.Select != nil && !w.Select(dir, e) {
		return ctx.Err()
	}
	child, err := dir.Child(ctx, e.Name)
	if err != nil {
		child.Mode = e.Type
		return w.fail(ctx, child, err)
	}
	defer child.Release()
	return w.Walk(ctx, child)
}

func (w Walker) fail(ctx context.Context, n Node, err error) error {
	if err == nil || w.Failed == nil || ctx.Err() != nil {
		return err
	}
	return w.Failed(n, err)
}

// EachChild is a walk of one directory's entries, half-made files included.
func (n Node) EachChild(ctx context.Context, visit func(Node) error) error {
	return Walker{Temps: true, Enter: func(child Node) error {
		if child.Path == n.Path {
			return nil
		}
		return cmp.Or(visit(child), fs.SkipDir)
	}}.Walk(ctx, n)
}

// RemoveAll removes a name in dir, if it is there, and all below it.
func RemoveAll(ctx context.Context, b backends.Backend, dir backends.ID, name string) error {
	top, err := Dir(b, dir, "").Child(ctx, name)
	if err != nil {
		return err
	}
	defer top.Release()
	return Walker{Temps: true, Leave: func(n Node) error { return n.Remove(ctx) }}.Walk(ctx, top)
}

// Dir returns a directory to which the caller holds a reference, for a walk that
// needs none of its attributes.
func Dir(b backends.Backend, id backends.ID, path string) Node {
	return Node{Attr: backends.Attr{ID: id, Mode: backends.TypeDir}, Backend: b, Path: path}
}
