package lease

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/deepmount/deepmount/backends"
)

// lease is one workspace's use of a store. It counts its references, since the
// store outlives it, and announces its changes.
type lease struct {
	backends.Backend
	store *store

	mu        sync.Mutex
	refs      map[backends.ID]uint64
	listeners []func(backends.Change)
	closed    bool
}

var _ backends.Watcher = (*lease)(nil)

func (l *lease) Unwrap() backends.Backend { return l.Backend }

// Watch adds a listener for the life of the lease.
func (l *lease) Watch(listener func(backends.Change)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listeners = append(slices.Clip(l.listeners), listener)
}

func (l *lease) hear(c backends.Change) {
	l.mu.Lock()
	listeners := l.listeners
	l.mu.Unlock()
	for _, listener := range listeners {
		listener(c)
	}
}

// Close gives back the references that are left. What is pending in a store that
// stays open is stored as it would be otherwise.
func (l *lease) Close() error {
	l.mu.Lock()
	refs, again := l.refs, l.closed
	l.refs, l.listeners, l.closed = nil, nil, true
	l.mu.Unlock()
	if again {
		return nil
	}
	for id, n := range refs {
		l.Backend.Forget(id, n)
	}
	return l.store.leave(l)
}

func (l *lease) reference(attr backends.Attr, err error) (backends.Attr, error) {
	if err != nil {
		return attr, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refs == nil {
		l.refs = map[backends.ID]uint64{}
	}
	l.refs[attr.ID]++
	return attr, nil
}

// Forget never gives back another lease's references.
func (l *lease) Forget(id backends.ID, n uint64) {
	l.mu.Lock()
	held := l.refs[id]
	if n < held {
		l.refs[id] -= n
	} else {
		delete(l.refs, id)
	}
	l.mu.Unlock()
	if held > 0 {
		l.Backend.Forget(id, min(n, held))
	}
}

func (l *lease) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	return l.reference(l.Backend.Lookup(ctx, dir, name))
}

// announce tells the other leases of a change to a name.
func (l *lease) announce(op backends.ChangeOp, dir backends.ID, name string, node backends.Attr) {
	if l.store.shared {
		l.store.broadcast(l, backends.Change{Op: op, Dir: dir, Name: name, ID: node.ID, IsDir: node.Mode.IsDir()})
	}
}

// modified tells the other leases of a change to a node, if the call made one.
func (l *lease) modified(id backends.ID, changed bool) {
	if changed {
		l.announce(backends.Modified, 0, "", backends.Attr{ID: id})
	}
}

func (l *lease) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	attr, err := l.reference(l.Backend.Create(ctx, dir, name, n))
	if err == nil {
		l.announce(backends.Created, dir, name, attr)
	}
	return attr, err
}

func (l *lease) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	attr, err := l.reference(l.Backend.Link(ctx, id, dir, name))
	if err == nil {
		l.announce(backends.Created, dir, name, attr)
	}
	return attr, err
}

// at returns what a name leads to, or nothing, and holds it until release.
func (l *lease) at(ctx context.Context, dir backends.ID, name string) (node backends.Attr, release func()) {
	node, err := l.Backend.Lookup(ctx, dir, name)
	if err != nil {
		return backends.Attr{}, func() {} // the change itself reports what is wrong
	}
	return node, func() { l.Backend.Forget(node.ID, 1) }
}

func (l *lease) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return l.remove(ctx, dir, name, l.Backend.Unlink)
}

func (l *lease) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return l.remove(ctx, dir, name, l.Backend.Rmdir)
}

func (l *lease) remove(ctx context.Context, dir backends.ID, name string, remove func(context.Context, backends.ID, string) error) error {
	if !l.store.shared {
		return remove(ctx, dir, name)
	}
	l.store.naming.Lock()
	defer l.store.naming.Unlock()
	node, release := l.at(ctx, dir, name)
	defer release()
	if err := remove(ctx, dir, name); err != nil {
		return err
	}
	l.announce(backends.Removed, dir, name, node)
	return nil
}

func (l *lease) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	if !l.store.shared {
		return l.Backend.Rename(ctx, dir, name, newDir, newName, mode)
	}
	l.store.naming.Lock()
	defer l.store.naming.Unlock()
	source, releaseSource := l.at(ctx, dir, name)
	defer releaseSource()
	target, releaseTarget := l.at(ctx, newDir, newName)
	defer releaseTarget()
	if err := l.Backend.Rename(ctx, dir, name, newDir, newName, mode); err != nil {
		return err
	}
	if source.ID != 0 && source.ID == target.ID {
		return nil // two names of one file both stay
	}
	if target.ID != 0 {
		l.announce(backends.Removed, newDir, newName, target)
	}
	l.announce(backends.Removed, dir, name, source)
	l.announce(backends.Created, newDir, newName, source)
	if mode == backends.RenameExchange {
		l.announce(backends.Created, dir, name, target)
	}
	return nil
}

func (l *lease) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	attr, err := l.Backend.SetAttr(ctx, id, u)
	l.modified(id, err == nil)
	return attr, err
}

func (l *lease) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	n, err := l.Backend.WriteAt(ctx, id, p, off)
	l.modified(id, n > 0)
	return n, err
}

func (l *lease) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	off, err := l.Backend.Append(ctx, id, p)
	l.modified(id, err == nil)
	return off, err
}

func (l *lease) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	attr, err := l.Backend.Replace(ctx, id, content, version)
	l.modified(id, err == nil)
	return attr, err
}

func (l *lease) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	err := l.Backend.Allocate(ctx, id, mode, off, length)
	l.modified(id, err == nil)
	return err
}

func (l *lease) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	err := l.Backend.SetXattr(ctx, id, name, value)
	l.modified(id, err == nil)
	return err
}
