package router

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

var errReserved = backends.Errorf(syscall.EINVAL, "names that start with %q are reserved", backends.TempPrefix)

// vacant checks that no layer of dir has a name. Without rules there is one
// layer, which checks for itself.
func (r *router) vacant(ctx context.Context, dir *node, name string) error {
	switch {
	case dir.dir.fixed[name] != nil:
		return syscall.EEXIST
	case tree.IsTemp(name):
		return errReserved
	case len(r.rules) == 0:
		return tree.CheckName(name)
	}
	n, _, err := r.find(ctx, dir, name)
	r.put(n)
	switch {
	case err == nil:
		return syscall.EEXIST
	case errors.Is(err, syscall.ENOENT):
		return nil
	}
	return err
}

func (r *router) Create(ctx context.Context, id backends.ID, name string, spec backends.Node) (backends.Attr, error) {
	dir, err := r.directory(id)
	if err != nil {
		return backends.Attr{}, err
	}
	content, release, err := tree.Receive(ctx, r, id, name, spec.Content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	spec.Content = content
	// Content may take long to store, and must not hold up the directory.
	if spec.Content == nil {
		dir.lock.RLock()
		defer dir.lock.RUnlock()
	}
	if err := r.vacant(ctx, dir, name); err != nil {
		return backends.Attr{}, err
	}
	parent, err := r.stat(ctx, dir)
	if err != nil {
		return backends.Attr{}, err
	}
	if parent.Mode&syscall.S_ISGID != 0 {
		spec.GID = parent.GID
		if spec.Mode.IsDir() {
			spec.Mode |= syscall.S_ISGID
		}
	}
	l, err := r.layerIn(ctx, dir, r.routeFor(dir, name, spec.Mode.IsDir()), true)
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := l.backend.Create(ctx, l.id, name, spec)
	if err != nil {
		return backends.Attr{}, err
	}
	return r.added(ctx, l.route, attr, link{dir, name}), nil
}

func (r *router) added(ctx context.Context, rt *route, attr backends.Attr, at link) backends.Attr {
	n, _ := r.intern(rt, attr, at)
	r.updateMtime(ctx, at.parent, rt)
	r.announce(ctx, backends.Created, n, at)
	return r.mapAttr(n, rt, attr)
}

func (r *router) Link(ctx context.Context, id, dirID backends.ID, name string) (backends.Attr, error) {
	dir, err := r.directory(dirID)
	if err != nil {
		return backends.Attr{}, err
	}
	n, err := r.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	dir.lock.RLock()
	defer dir.lock.RUnlock()
	if err := r.vacant(ctx, dir, name); err != nil {
		return backends.Attr{}, err
	}
	defer n.use().done()
	if n.dir != nil {
		return backends.Attr{}, syscall.EPERM
	}
	if n.route != r.routeFor(dir, name, false) {
		return backends.Attr{}, syscall.EXDEV
	}
	l, err := r.layerIn(ctx, dir, n.route, true)
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := l.backend.Link(ctx, n.id, l.id, name)
	if err != nil {
		return backends.Attr{}, err
	}
	return r.added(ctx, l.route, attr, link{dir, name}), nil
}

func (r *router) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return r.remove(ctx, dir, name, backends.TypeFile)
}

func (r *router) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return r.remove(ctx, dir, name, backends.TypeDir)
}

func (r *router) remove(ctx context.Context, id backends.ID, name string, as backends.Mode) error {
	dir, err := r.directory(id)
	if err != nil {
		return err
	}
	if dir.dir.fixed[name] != nil {
		if as.IsDir() {
			return syscall.EBUSY
		}
		return syscall.EISDIR
	}
	if err := r.storeFallback(ctx, link{dir, name}); err != nil {
		return err
	}
	dir.lock.Lock()
	defer dir.lock.Unlock()
	n, attr, err := r.find(ctx, dir, name)
	if err != nil {
		return err
	}
	defer r.put(n)
	if err := tree.CheckReplace(as, attr.Mode); err != nil {
		return err
	}
	at := link{dir, name}
	if n.dir != nil {
		err = r.removeDir(ctx, n, at)
	} else {
		err = r.removeFile(ctx, n, at)
	}
	if err != nil {
		return err
	}
	r.edit(func() { r.unname(n, at) })
	r.announce(ctx, backends.Removed, n, at)
	return nil
}

func (r *router) removeFile(ctx context.Context, n *node, at link) error {
	defer n.use().done()
	l, err := r.layerIn(ctx, at.parent, n.route, false)
	if err == nil {
		err = l.backend.Unlink(ctx, l.id, at.name)
	}
	if err == nil {
		r.updateMtime(ctx, at.parent, l.route)
	}
	return err
}

// removeDir removes all layers of an empty directory, its main one last.
func (r *router) removeDir(ctx context.Context, n *node, at link) error {
	layers, err := r.emptyLayers(ctx, n)
	if err != nil {
		return err
	}
	for _, l := range layers {
		if err := r.removeLayer(ctx, n, l, at); err != nil {
			return err
		}
	}
	r.updateMtime(ctx, at.parent, n.route)
	return nil
}

// orderedLayers returns every layer of a directory, its main one last.
func (r *router) orderedLayers(ctx context.Context, n *node) ([]layer, error) {
	layers, err := r.allLayers(ctx, n)
	layers = slices.DeleteFunc(layers, func(l layer) bool { return l == n.layer })
	return append(layers, n.layer), err
}

// emptyLayers is orderedLayers for a directory that is about to go. One with a
// single layer is left for its route to judge.
func (r *router) emptyLayers(ctx context.Context, n *node) ([]layer, error) {
	layers, err := r.orderedLayers(ctx, n)
	if err != nil || len(layers) == 1 {
		return layers, err
	}
	entries, err := r.merge(ctx, n)
	if len(entries) > 0 {
		err = syscall.ENOTEMPTY
	}
	return layers, err
}

func (r *router) removeLayer(ctx context.Context, n *node, l layer, at link) error {
	parent, err := r.layerIn(ctx, at.parent, l.route, false)
	if err != nil {
		return err
	}
	err = l.backend.Rmdir(ctx, parent.id, at.name)
	if errors.Is(err, syscall.ENOTEMPTY) && l.removeTemps(ctx) {
		err = l.backend.Rmdir(ctx, parent.id, at.name)
	}
	if err == nil {
		r.edit(func() { r.dropLayer(n, l.route) })
	}
	return err
}

// removeTemps clears a directory that looks empty but for half-made files, and
// reports whether it was one.
func (l layer) removeTemps(ctx context.Context) bool {
	entries, err := l.backend.List(ctx, l.id)
	if err != nil || slices.ContainsFunc(entries, func(e backends.Entry) bool { return !tree.IsTemp(e.Name) }) {
		return false
	}
	for _, e := range entries {
		l.removeTemp(ctx, e.Name, 0)
	}
	return true
}
