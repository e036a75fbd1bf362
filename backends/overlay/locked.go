package overlay

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// locked is the overlay for a caller who holds mu, and only reads nodes that it
// has looked up.
type locked struct{ *Backend }

func (l locked) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	return l.lookup(ctx, dir, name)
}

func (l locked) Forget(id backends.ID, count uint64) { l.release(l.byID[id], count) }

func (l locked) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	return l.stat(ctx, l.byID[id])
}

func (l locked) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	return l.merged(ctx, l.byID[dir])
}

func (l locked) Readlink(ctx context.Context, id backends.ID) (string, error) {
	store, id := l.side(l.byID[id])
	return store.Readlink(ctx, id)
}

func (l locked) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	store, id := l.side(l.byID[id])
	return store.ReadAt(ctx, id, p, off)
}

func (l locked) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	store, id := l.side(l.byID[id])
	return tree.NextData(ctx, store, id, off)
}

func (l locked) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	store, id := l.side(l.byID[id])
	return store.Xattrs(ctx, id)
}
