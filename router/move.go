package router

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/nodes"
)

// move takes a file to another route, and the node along with it. The caller
// holds both directories' locks.
//
// After any crash, one of the two names must hold a whole copy, and the new
// name must never hold a part. So the copy is made under a hidden name, synced,
// renamed and synced again, and only then is the source removed.
func (r *router) move(ctx context.Context, n *node, from link, rt *route, to link, mode backends.RenameMode) error {
	if !n.seize() {
		return syscall.EBUSY
	}
	defer n.lock.Unlock()
	attr, err := n.backend.Stat(ctx, n.id)
	switch {
	case err != nil:
		return err
	case n.info.ReadOnly:
		return syscall.EROFS
	case attr.Nlink > 1:
		return backends.Errorf(syscall.EXDEV, "a file with hard links cannot leave route %s", n.route)
	}
	dir, err := r.layerIn(ctx, from.parent, n.route, false)
	if err != nil {
		return err
	}
	newDir, err := r.layerIn(ctx, to.parent, rt, true)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	copied, err := publishCopy(ctx, n.layer, newDir, to.name, mode)
	if err != nil {
		return err
	}
	if err := dir.backend.Unlink(ctx, dir.id, from.name); err != nil {
		rt.backend.Forget(copied.id, 1)
		// The kernel takes a failed rename to have changed nothing.
		r.announce(context.Background(), backends.Created, nil, to)
		return backends.Errorf(backends.Errno(err), "the file was copied to %s, but the original could not be removed: %w", rt, err)
	}
	r.edit(func() {
		r.drop(n, n.layer)
		n.layer, rt.nodes[copied.id] = copied, n
	})
	return nil
}

// seize takes a file's lock once no call is using it. It does not queue: a call
// that reads the file it is replacing takes the shared lock twice.
func (n *node) seize() bool {
	for deadline := time.Now().Add(10 * time.Second); !n.lock.TryLock(); time.Sleep(50 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// publishCopy makes a durable copy of a file that appears whole at name.
func publishCopy(ctx context.Context, file, dir layer, name string, mode backends.RenameMode) (layer, error) {
	b, temp := dir.backend, nodes.TempName()
	attr, err := nodes.Copy(ctx, file.backend, file.id, b, dir.id, temp)
	if err != nil {
		return layer{}, err
	}
	if err = b.Sync(ctx, attr.ID); err == nil {
		err = b.Rename(ctx, dir.id, temp, dir.id, name, mode)
	}
	if err != nil {
		dir.sweep(ctx, temp, 0)
	} else {
		err = b.Sync(ctx, dir.id)
	}
	if err != nil {
		b.Forget(attr.ID, 1)
		return layer{}, err
	}
	return layer{dir.route, attr.ID}, nil
}

// resettle follows a directory's rename. A rule that is tied to a place may no
// longer take the entries that it kept, and they must not stay in, say, memory
// when their new path promises a disk. One that cannot be moved stays where it
// is, and is still found there.
func (r *router) resettle(ctx context.Context, dir *node) {
	for _, rule := range r.rules {
		if !rule.Floating() {
			r.resettleRule(ctx, dir, rule)
		}
	}
}

func (r *router) resettleRule(ctx context.Context, dir *node, rule *route) {
	l, err := r.layerIn(ctx, dir, rule, false)
	if err != nil {
		return
	}
	entries, _ := r.listLayer(ctx, l)
	for _, e := range entries {
		if rt := r.routeFor(dir, e.Name, e.Type.IsDir()); rt != rule {
			if child, err := r.resettleEntry(ctx, link{dir, e.Name}, rule, rt); err == nil {
				if child.dir != nil {
					r.resettleRule(ctx, child, rule)
				}
				r.put(child)
			}
		}
	}
}

// resettleEntry puts one entry into rt, and returns it referenced.
func (r *router) resettleEntry(ctx context.Context, at link, rule, rt *route) (*node, error) {
	at.parent.lock.Lock()
	defer at.parent.lock.Unlock()
	n, _, err := r.find(ctx, at.parent, at.name)
	if err != nil {
		return nil, err
	}
	if n.dir != nil {
		_, err = r.layerIn(ctx, n, rt, true)
	} else if r.layersOf(n)[0].route == rule {
		err = r.move(ctx, n, at, rt, at, backends.RenameNoReplace)
	}
	if err != nil && !errors.Is(err, syscall.EXDEV) {
		r.put(n)
		return nil, err
	}
	return n, nil
}
