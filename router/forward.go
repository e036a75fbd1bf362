package router

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The calls in this file concern one node, and go to the route that holds it.

// read runs f on a node's main layer. For a parent of nested routes, which has
// none, the answer is fallback.
func read[T any](r *router, id backends.ID, fallback error, f func(layer) (T, error)) (result T, err error) {
	n, err := r.node(id)
	if err != nil {
		return result, err
	}
	defer n.use().done()
	if n.route == nil {
		return result, fallback
	}
	return f(n.layer)
}

// write runs f on a node's main layer and announces the change. A parent of
// nested routes is first made real.
func write[T any](ctx context.Context, r *router, id backends.ID, f func(*node, layer) (T, error)) (result T, err error) {
	n, err := r.node(id)
	if err != nil {
		return result, err
	}
	defer n.use().done()
	l := n.layer
	if l.route == nil {
		l, err = r.layerIn(ctx, n, n.dir.home, true)
		if err != nil {
			return result, err
		}
	}
	result, err = f(n, l)
	if err == nil {
		r.announce(ctx, backends.Modified, n, link{})
	}
	return result, err
}

func (r *router) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	n, err := r.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	defer n.use().done()
	return r.stat(ctx, n)
}

func (r *router) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	return write(ctx, r, id, func(n *node, l layer) (backends.Attr, error) {
		attr, err := l.backend.SetAttr(ctx, l.id, u)
		if err == nil && n.route == nil {
			return r.stat(ctx, n)
		}
		return r.mapAttr(n, l.route, attr), err
	})
}

func (r *router) Readlink(ctx context.Context, id backends.ID) (string, error) {
	return read(r, id, syscall.EINVAL, func(l layer) (string, error) { return l.backend.Readlink(ctx, l.id) })
}

func (r *router) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return read(r, id, syscall.EISDIR, func(l layer) (int, error) { return l.backend.ReadAt(ctx, l.id, p, off) })
}

func (r *router) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	start, err = read(r, id, syscall.EISDIR, func(l layer) (start int64, err error) {
		start, end, err = tree.NextData(ctx, l.backend, l.id, off)
		return start, err
	})
	return start, end, err
}

func (r *router) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return write(ctx, r, id, func(_ *node, l layer) (int, error) { return l.backend.WriteAt(ctx, l.id, p, off) })
}

func (r *router) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	return write(ctx, r, id, func(_ *node, l layer) (int64, error) { return l.backend.Append(ctx, l.id, p) })
}

func (r *router) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	file, err := r.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	if file.dir != nil {
		return backends.Attr{}, syscall.EISDIR
	}
	origin := r.layersOf(file)[0]
	content, release, err := tree.Receive(ctx, r, id, "", content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	return write(ctx, r, id, func(n *node, l layer) (backends.Attr, error) {
		if l != origin && version != backends.AnyVersion {
			return backends.Attr{}, backends.ErrChanged // it has moved, and the version is another store's
		}
		attr, err := l.backend.Replace(ctx, l.id, content, version)
		return r.mapAttr(n, l.route, attr), err
	})
}

func (r *router) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	_, err := write(ctx, r, id, func(_ *node, l layer) (struct{}, error) {
		return struct{}{}, l.backend.Allocate(ctx, l.id, mode, off, length)
	})
	return err
}

func (r *router) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	n, err := r.node(id)
	if err != nil {
		return nil, err
	}
	defer n.use().done()
	l := n.layer
	if l.route == nil {
		l, err = r.layerIn(ctx, n, n.dir.home, false)
		if err != nil {
			return map[string]string{}, nil //nolint:nilerr // a synthetic directory has none
		}
	}
	return l.backend.Xattrs(ctx, l.id)
}

func (r *router) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	_, err := write(ctx, r, id, func(_ *node, l layer) (struct{}, error) {
		return struct{}{}, l.backend.SetXattr(ctx, l.id, name, value)
	})
	return err
}

func (r *router) Usage(ctx context.Context, id backends.ID) (backends.Usage, error) {
	n, err := r.node(id)
	if err != nil {
		return backends.Usage{}, err
	}
	defer n.use().done()
	if n.route == nil {
		return n.dir.home.backend.Usage(ctx, backends.Root)
	}
	return n.backend.Usage(ctx, n.id)
}
