package router

import (
	"context"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// move takes a file to another route, and the node along with it. The caller
// holds both directories' locks.
//
// After any crash, one of the two names must hold a whole copy, and the new
// name must never hold a part. So the copy is made under a hidden name, synced,
// renamed and synced again, and only then is the source removed.
func (r *router) move(ctx context.Context, n *node, from link, rt *route, to link, mode backends.RenameMode) error {
	if !n.lockWhenIdle() {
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
	err = rt.backend.Sync(ctx, newDir.id)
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
func (n *node) lockWhenIdle() bool {
	for deadline := time.Now().Add(10 * time.Second); !n.lock.TryLock(); time.Sleep(50 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// publishCopy makes a synced copy of a file that appears whole at name.
func publishCopy(ctx context.Context, file, dir layer, name string, mode backends.RenameMode) (layer, error) {
	b, temp := dir.backend, tree.TempName()
	attr, err := tree.Copy(ctx, file.backend, file.id, b, dir.id, temp)
	if err != nil {
		return layer{}, err
	}
	if err = b.Sync(ctx, attr.ID); err == nil {
		err = b.Rename(ctx, dir.id, temp, dir.id, name, mode)
	}
	if err != nil {
		dir.removeTemp(ctx, temp, 0)
		b.Forget(attr.ID, 1)
		return layer{}, err
	}
	return layer{dir.route, attr.ID}, nil
}
