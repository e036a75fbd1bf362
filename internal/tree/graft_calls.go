package tree

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// The methods here send each call of the contract to the backend that has its node.

// forward makes a call on the branch that has a node.
func forward[T any](g *Graft, id backends.ID, call func(b *Branch, inner backends.ID) (T, error)) (T, error) {
	b, inner, err := g.begin(id)
	if err != nil {
		var none T
		return none, err
	}
	defer b.end()
	return call(b, inner)
}

// do is forward for a call with no result.
func (g *Graft) do(id backends.ID, call func(b *Branch, inner backends.ID) error) error {
	_, err := forward(g, id, func(b *Branch, inner backends.ID) (struct{}, error) { return struct{}{}, call(b, inner) })
	return err
}

func (g *Graft) reserved(ctx context.Context, dir backends.ID, name string, change NameChange) error {
	if g.Reserved == nil || g.ids.Has(dir) {
		return nil
	}
	return g.Reserved(ctx, dir, name, change)
}

// refusal returns the error of a branch that takes no change, or nil.
func (b *Branch) refusal() error {
	if r, ok := backends.As[interface{ refusal() error }](b.backend); ok {
		return r.refusal()
	}
	return nil
}

// Unwrap returns the trunk. An optional interface that is found there knows
// nothing of the branches.
func (g *Graft) Unwrap() backends.Backend { return g.trunk.backend }

// Info returns the trunk's.
func (g *Graft) Info() backends.Info { return g.trunk.backend.Info() }

// Close closes the trunk.
func (g *Graft) Close() error { return g.trunk.backend.Close() }

// Lookup implements [backends.Backend].
func (g *Graft) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	return forward(g, dir, func(b *Branch, dir backends.ID) (backends.Attr, error) {
		return b.reference(b.backend.Lookup(ctx, dir, name))
	})
}

// Stat implements [backends.Backend].
func (g *Graft) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	return forward(g, id, func(b *Branch, inner backends.ID) (backends.Attr, error) {
		attr, err := b.backend.Stat(ctx, inner)
		return b.present(attr, id), err
	})
}

// SetAttr implements [backends.Backend].
func (g *Graft) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	return forward(g, id, func(b *Branch, inner backends.ID) (backends.Attr, error) {
		attr, err := b.backend.SetAttr(ctx, inner, u)
		return b.present(attr, id), err
	})
}

// List implements [backends.Backend].
func (g *Graft) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	return forward(g, dir, func(b *Branch, dir backends.ID) ([]backends.Entry, error) {
		entries, err := b.backend.List(ctx, dir)
		for i := range entries {
			entries[i].Ino ^= b.inoMask
		}
		return entries, err
	})
}

// Create implements [backends.Backend].
func (g *Graft) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	change := AddName
	if n.Mode.IsDir() {
		change = AddDirName
	}
	if err := g.reserved(ctx, dir, name, change); err != nil {
		return backends.Attr{}, err
	}
	return forward(g, dir, func(b *Branch, dir backends.ID) (backends.Attr, error) {
		return b.reference(b.backend.Create(ctx, dir, name, n))
	})
}

// Link implements [backends.Backend].
func (g *Graft) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	if err := g.reserved(ctx, dir, name, AddName); err != nil {
		return backends.Attr{}, err
	}
	return forward(g, id, func(from *Branch, id backends.ID) (backends.Attr, error) {
		return forward(g, dir, func(to *Branch, dir backends.ID) (backends.Attr, error) {
			if from != to {
				return backends.Attr{}, cmp.Or[error](to.refusal(), syscall.EXDEV)
			}
			return to.reference(to.backend.Link(ctx, id, dir, name))
		})
	})
}

// Unlink implements [backends.Backend].
func (g *Graft) Unlink(ctx context.Context, dir backends.ID, name string) error {
	if err := g.reserved(ctx, dir, name, RemoveName); err != nil {
		return err
	}
	return g.do(dir, func(b *Branch, dir backends.ID) error { return b.backend.Unlink(ctx, dir, name) })
}

// Rmdir implements [backends.Backend].
func (g *Graft) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	if err := g.reserved(ctx, dir, name, RemoveName); err != nil {
		return err
	}
	return g.do(dir, func(b *Branch, dir backends.ID) error { return b.backend.Rmdir(ctx, dir, name) })
}

// Rename implements [backends.Backend].
func (g *Graft) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	change := MoveName
	if mode == backends.RenameExchange {
		change = AddName
	}
	if err := cmp.Or(g.reserved(ctx, dir, name, change), g.reserved(ctx, newDir, newName, AddName)); err != nil {
		return err
	}
	return g.do(dir, func(from *Branch, dir backends.ID) error {
		return g.do(newDir, func(to *Branch, newDir backends.ID) error {
			if from != to {
				return cmp.Or[error](from.refusal(), to.refusal(), syscall.EXDEV)
			}
			return to.backend.Rename(ctx, dir, name, newDir, newName, mode)
		})
	})
}

// Readlink implements [backends.Backend].
func (g *Graft) Readlink(ctx context.Context, id backends.ID) (string, error) {
	return forward(g, id, func(b *Branch, id backends.ID) (string, error) { return b.backend.Readlink(ctx, id) })
}

// ReadAt implements [backends.Backend].
func (g *Graft) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return forward(g, id, func(b *Branch, id backends.ID) (int, error) { return b.backend.ReadAt(ctx, id, p, off) })
}

// WriteAt implements [backends.Backend].
func (g *Graft) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return forward(g, id, func(b *Branch, id backends.ID) (int, error) { return b.backend.WriteAt(ctx, id, p, off) })
}

// Append implements [backends.Backend].
func (g *Graft) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	return forward(g, id, func(b *Branch, id backends.ID) (int64, error) { return b.backend.Append(ctx, id, p) })
}

// Replace implements [backends.Backend].
func (g *Graft) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	return forward(g, id, func(b *Branch, inner backends.ID) (backends.Attr, error) {
		attr, err := b.backend.Replace(ctx, inner, content, version)
		return b.present(attr, id), err
	})
}

// Allocate implements [backends.Backend].
func (g *Graft) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	return g.do(id, func(b *Branch, id backends.ID) error { return b.backend.Allocate(ctx, id, mode, off, length) })
}

// Xattrs implements [backends.Backend].
func (g *Graft) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	return forward(g, id, func(b *Branch, id backends.ID) (map[string]string, error) { return b.backend.Xattrs(ctx, id) })
}

// SetXattr implements [backends.Backend].
func (g *Graft) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	return g.do(id, func(b *Branch, id backends.ID) error { return b.backend.SetXattr(ctx, id, name, value) })
}

// Sync implements [backends.Backend].
func (g *Graft) Sync(ctx context.Context, id backends.ID) error {
	err := g.do(id, func(b *Branch, id backends.ID) error { return b.backend.Sync(ctx, id) })
	if id != backends.All {
		return err
	}
	g.mu.RLock()
	branches := slices.Collect(maps.Keys(g.branches))
	g.mu.RUnlock()
	for _, b := range branches {
		if b.begin() {
			err = errors.Join(err, b.backend.Sync(ctx, backends.All))
			b.end()
		}
	}
	return err
}

// Usage answers with the trunk's space for a branch that has none.
func (g *Graft) Usage(ctx context.Context, id backends.ID) (backends.Usage, error) {
	usage, err := forward(g, id, func(b *Branch, id backends.ID) (backends.Usage, error) { return b.backend.Usage(ctx, id) })
	if err == nil && usage == (backends.Usage{}) {
		return g.trunk.backend.Usage(ctx, backends.Root)
	}
	return usage, err
}

// NextData implements [backends.Sparse].
func (g *Graft) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	b, inner, err := g.begin(id)
	if err != nil {
		return 0, 0, err
	}
	defer b.end()
	return NextData(ctx, b.backend, inner, off)
}

// Find implements [backends.Finder]. A search of the trunk enters no branch.
func (g *Graft) Find(ctx context.Context, dir backends.ID, q backends.Query) ([]backends.Found, error) {
	return forward(g, dir, func(b *Branch, dir backends.ID) ([]backends.Found, error) {
		finder, ok := backends.As[backends.Finder](b.backend)
		if !ok {
			return nil, syscall.ENOTSUP
		}
		found, err := finder.Find(ctx, dir, q)
		for i := range found {
			found[i].Attr.Ino ^= b.inoMask
		}
		return found, err
	})
}

// StoreFor implements [MultiStore].
func (g *Graft) StoreFor(id backends.ID, name string) backends.Backend {
	b, inner, err := g.begin(id)
	if err != nil {
		return g.trunk.backend // the call that follows fails
	}
	defer b.end()
	return StoreFor(b.backend, inner, name)
}

// GuardedGraft is a graft whose branches may have rules. It is a type of its
// own because a mount pays for a [backends.Guard] with a request at each open.
type GuardedGraft struct{ *Graft }

// Access implements [backends.Guard].
func (g GuardedGraft) Access(ctx context.Context, id backends.ID, read, write bool) error {
	return g.do(id, func(b *Branch, id backends.ID) error {
		if guard, ok := backends.As[backends.Guard](b.backend); ok {
			return guard.Access(ctx, id, read, write)
		}
		return nil
	})
}

// AccessBelow implements [SubtreeGuard].
func (g GuardedGraft) AccessBelow(ctx context.Context, dir backends.ID) error {
	return g.do(dir, func(b *Branch, dir backends.ID) error { return AccessBelow(ctx, b.backend, dir) })
}
