//go:build linux

package fusefs

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// tmpfile is a file made with O_TMPFILE. A backend can neither make a file without
// a name nor name one that has none. So the file is created and unlinked, and
// linkat creates a copy, which takes its place. That works on every store, and
// to the rules and the history it is the making of any other file.
//
// The kernel knows both by one node id, which is not a backend's ID.
type tmpfile struct {
	node uint64
	// inUse is shared by the requests on the node, and owned while it is copied.
	inUse sync.RWMutex
	// id and named change under both inUse and filesystem.mu.
	id    backends.ID
	named bool
	// unbacked counts the kernel's references that were to the nameless file, and
	// have none of the backend's behind them. It is guarded by filesystem.mu.
	unbacked uint64
}

var (
	// tmpfilePrefix starts the names that these files have for a moment.
	tmpfilePrefix = ".tmpfile-" + rand.Text()
	tmpfileCount  atomic.Uint64
)

func (fs *filesystem) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	ctx, dir := fs.begin(&in.InHeader)
	number := tmpfileCount.Add(1)
	name := tmpfilePrefix + strconv.FormatUint(number, 10)
	attr, err := fs.backend.Create(ctx, dir, name, backends.Node{Mode: backends.TypeFile | backends.Mode(in.Mode).Perm(), UID: in.Uid, GID: in.Gid})
	if err != nil {
		return fs.status(dir, err)
	}
	if err := fs.backend.Unlink(context.WithoutCancel(ctx), dir, name); err != nil {
		fs.backend.Forget(attr.ID, 1)
		return fs.status(dir, err)
	}
	t := &tmpfile{node: uint64(tree.TmpfileIDs.ID(number)), id: attr.ID}
	fs.mu.Lock()
	fs.tmpfiles[backends.ID(t.node)], fs.tmpfiles[t.id] = t, t
	fs.mu.Unlock()
	attr.Nlink = 0
	out.OpenFlags = fs.openFlags(attr.ID)
	return fs.replyEntry(ctx, dir, &attr, nil, fs.changes.Load(), &out.EntryOut)
}

// tmpfileAt returns the tmpfile that the kernel knows by a node id, or nil.
func (fs *filesystem) tmpfileAt(node uint64) *tmpfile {
	if !tree.TmpfileIDs.Has(backends.ID(node)) {
		return nil
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.tmpfiles[backends.ID(node)]
}

// idOf returns the backend's ID for a node id of the kernel. fs.mu is held.
func (fs *filesystem) idOf(node uint64) backends.ID {
	if t := fs.tmpfiles[backends.ID(node)]; t != nil {
		return t.id
	}
	return backends.ID(node)
}

// nodeOf undoes idOf.
func (fs *filesystem) nodeOf(id backends.ID) uint64 {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if t := fs.tmpfiles[id]; t != nil {
		return t.node
	}
	return uint64(id)
}

func (fs *filesystem) linkTmpfile(ctx context.Context, t *tmpfile, dir backends.ID, name string, out *fuse.EntryOut) fuse.Status {
	fs.loop.ensureReader()
	t.inUse.Lock()
	if id := t.id; t.named {
		t.inUse.Unlock() // the reply may wait for a hold, and that for a write
		return fs.link(ctx, id, dir, name, out)
	}
	defer t.inUse.Unlock()
	since := fs.changes.Load()
	attr, err := fs.createCopy(ctx, t.id, dir, name)
	fs.outdateListing(dir)
	if err != nil {
		return fs.status(dir, err)
	}
	nameless := t.id
	fs.mu.Lock()
	in := fs.inodes.Get(nameless)
	if in == nil || fs.inodes.Get(attr.ID) != nil {
		// The caller was killed, and the kernel has forgotten the file. Or another
		// door has moved the copy, and the kernel has met it there.
		fs.mu.Unlock()
		return fs.replyEntry(ctx, dir, &attr, nil, since, out)
	}
	fs.inodes.Remove(nameless, in)
	fs.inodes.Put(attr.ID, in)
	delete(fs.tmpfiles, nameless)
	fs.tmpfiles[attr.ID] = t
	t.id, t.named, t.unbacked = attr.ID, true, in.lookups
	in.written = true
	fs.mu.Unlock()
	fs.backend.Forget(nameless, 1)
	return fs.replyEntry(ctx, dir, &attr, nil, since, out)
}

// createCopy makes a file that appears with all of another's content.
func (fs *filesystem) createCopy(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	b := fs.backend
	file, err := b.Stat(ctx, id)
	if err != nil {
		return backends.Attr{}, err
	}
	xattrs, err := b.Xattrs(ctx, id)
	if err != nil && !errors.Is(err, syscall.ENOTSUP) {
		return backends.Attr{}, err
	}
	made, err := b.Create(ctx, dir, name, backends.Node{Mode: file.Mode | 0o200, UID: file.UID, GID: file.GID, Content: tree.ContentOf(ctx, b, file)})
	if err != nil {
		return backends.Attr{}, err
	}
	ctx = context.WithoutCancel(ctx)
	for key, value := range xattrs {
		err = errors.Join(err, b.SetXattr(ctx, made.ID, key, []byte(value)))
	}
	var attr backends.Attr
	if err == nil {
		attr, err = b.SetAttr(ctx, made.ID, backends.Update{Perm: new(file.Mode.Perm()), Atime: &file.Atime, Mtime: &file.Mtime})
	}
	if err != nil {
		err = errors.Join(err, b.Unlink(ctx, dir, name))
		b.Forget(made.ID, 1)
	}
	return attr, err
}
