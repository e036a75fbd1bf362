package router

import (
	"context"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// A file moves to another route as a copy. After any crash, one of the two names
// must hold a whole copy, and the new name must never hold a part. So the copy is
// made under a hidden name, synced, renamed and synced again, and only then is the
// source removed.

// draft is a synced copy of a file, under a hidden name in another route.
type draft struct {
	dir  layer
	name string
	id   backends.ID // zero once the draft is published or discarded

	// The original, as it was when the copy began.
	original layer
	stamp    tree.Stamp
	version  uint64
}

// newDraft copies a file to a route's layer of dir. The file is in use.
func (r *router) newDraft(ctx context.Context, file layer, dir *node, rt *route) (*draft, error) {
	attr, err := file.backend.Stat(ctx, file.id)
	switch {
	case err != nil:
		return nil, err
	case file.info.ReadOnly:
		return nil, syscall.EROFS
	case attr.Nlink > 1:
		return nil, backends.Errorf(syscall.EXDEV, "a file with hard links cannot leave route %s", file.route)
	}
	d := &draft{name: tree.TempName(), original: file, stamp: tree.StampOf(attr), version: attr.Version}
	d.dir, err = r.layerIn(ctx, dir, rt, true)
	if err != nil {
		return nil, err
	}
	copied, err := tree.CopyExact(ctx, file.backend, file.id, rt.backend, d.dir.id, d.name)
	if err != nil {
		return nil, err
	}
	d.id = copied.ID
	if err := rt.backend.Sync(ctx, d.id); err != nil {
		d.discard(ctx)
		return nil, err
	}
	return d, nil
}

// isCurrent reports whether d, which may be nil, is a copy of a file as it is now.
func (d *draft) isCurrent(ctx context.Context, file layer) bool {
	if d == nil || d.original != file {
		return false
	}
	attr, err := file.backend.Stat(ctx, file.id)
	return err == nil && attr.Version == d.version && tree.StampOf(attr) == d.stamp
}

// discard removes d, unless it is nil or has been published.
func (d *draft) discard(ctx context.Context) {
	if d != nil && d.id != 0 {
		d.dir.removeTemp(context.WithoutCancel(ctx), d.name, 0)
		d.dir.backend.Forget(d.id, 1)
		d.id = 0
	}
}

// move takes a file to another route, and the node along with it. The caller
// holds both directories' locks, and may have made a draft before it took them.
func (r *router) move(ctx context.Context, n *node, from link, rt *route, to link, mode backends.RenameMode, d *draft) error {
	if err := n.lockWhenIdle(ctx); err != nil {
		return err
	}
	defer n.lock.Unlock()
	dir, err := r.layerIn(ctx, from.parent, n.route, false)
	if err != nil {
		return err
	}
	if !d.isCurrent(ctx, n.layer) || d.dir.route != rt {
		d.discard(ctx)
		d, err = r.newDraft(ctx, n.layer, to.parent, rt)
		if err != nil {
			return err
		}
		defer d.discard(ctx)
		if !d.isCurrent(ctx, n.layer) {
			return backends.Errorf(syscall.EBUSY, "the file is being written behind the mount; move it once its writer has finished")
		}
	}
	ctx = context.WithoutCancel(ctx)
	if err := rt.backend.Rename(ctx, d.dir.id, d.name, d.dir.id, to.name, mode); err != nil {
		return err
	}
	copied := layer{rt, d.id}
	d.id = 0
	err = rt.backend.Sync(ctx, d.dir.id)
	if err == nil {
		err = dir.unlinkOriginal(ctx, from.name, n.id)
	}
	if err != nil {
		rt.backend.Forget(copied.id, 1)
		// The kernel takes a failed rename to have changed nothing.
		r.announce(context.Background(), backends.Created, nil, to)
		return backends.Errorf(backends.Errno(err), "the file was copied to %s, but the original had to stay: %w", rt, err)
	}
	r.edit(func() {
		r.drop(n, n.layer)
		n.layer = copied
		rt.nodes.Put(copied.id, n)
	})
	return nil
}

// unlinkOriginal removes a name only if it still leads to the file that was
// copied. Two routes may show one directory, and then it leads to the copy.
func (l layer) unlinkOriginal(ctx context.Context, name string, original backends.ID) error {
	attr, err := l.backend.Lookup(ctx, l.id, name)
	if err != nil {
		return err
	}
	defer l.backend.Forget(attr.ID, 1)
	if attr.ID != original {
		return nil
	}
	return l.backend.Unlink(ctx, l.id, name)
}

// lockWhenIdle takes a file's lock once no call is using it. It does not queue, so
// that a call which is slow to end holds up no other.
func (n *node) lockWhenIdle(ctx context.Context) error {
	deadline := time.Now().Add(10 * time.Second)
	for {
		locked := n.lock.TryLock()
		switch {
		case locked:
			return nil
		case ctx.Err() != nil:
			return tree.Interrupted(ctx)
		case time.Now().After(deadline):
			return syscall.EBUSY
		}
		time.Sleep(50 * time.Microsecond)
	}
}
