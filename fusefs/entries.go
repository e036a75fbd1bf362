//go:build linux

package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

func (fs *filesystem) Lookup(_ <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	ctx, dir := fs.begin(h)
	if r := fs.helpers.replayOf(h.Pid); r != nil {
		status, concerned := fs.lookupBefore(ctx, r, entry{dir, name}, out)
		if concerned {
			return status
		}
	}
	since := fs.changes.Load()
	attr, err := fs.backend.Lookup(ctx, dir, name)
	if errors.Is(err, syscall.ENOENT) {
		// An entry with no node is a miss that the kernel may cache.
		parent, _ := fs.inode(dir)
		out.SetEntryTimeout(timeout(parent.ttl))
		return fuse.OK
	}
	return fs.replyEntry(ctx, dir, &attr, err, since, out)
}

// replyEntry grants a node to the kernel, after any hold on it.
func (fs *filesystem) replyEntry(ctx context.Context, dir backends.ID, attr *backends.Attr, err error, since uint64, out *fuse.EntryOut) fuse.Status {
	for err == nil {
		released := fs.grant(dir, attr, since, out)
		if released == nil {
			return fuse.OK
		}
		fs.loop.ensureReader()
		<-released
		id := attr.ID
		since = fs.changes.Load()
		*attr, err = fs.backend.Stat(context.WithoutCancel(ctx), id)
		if err != nil {
			fs.backend.Forget(id, 1)
		}
	}
	return fs.status(dir, err)
}

func (fs *filesystem) create(h *fuse.InHeader, name string, node backends.Node, out *fuse.EntryOut) fuse.Status {
	ctx, dir := fs.begin(h)
	since := fs.changes.Load()
	if fs.helpers.replayOf(h.Pid) != nil {
		attr, err := fs.backend.Lookup(ctx, dir, name)
		return fs.replyEntry(ctx, dir, &attr, err, since, out)
	}
	node.UID, node.GID = h.Uid, h.Gid
	attr, err := fs.backend.Create(ctx, dir, name, node)
	fs.outdateListing(dir)
	return fs.replyEntry(ctx, dir, &attr, err, since, out)
}

func (fs *filesystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.create(&in.InHeader, name, backends.Node{Mode: backends.TypeDir | backends.Mode(in.Mode).Perm()}, out)
}

func (fs *filesystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.create(&in.InHeader, name, backends.Node{Mode: backends.Mode(in.Mode), Rdev: in.Rdev}, out)
}

func (fs *filesystem) Symlink(_ <-chan struct{}, h *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return fs.create(h, name, backends.Node{Mode: backends.TypeSymlink | 0o777, Target: target}, out)
}

func (fs *filesystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := fs.create(&in.InHeader, name, backends.Node{Mode: backends.TypeFile | backends.Mode(in.Mode).Perm()}, &out.EntryOut)
	if status == fuse.Status(syscall.EEXIST) && in.Flags&syscall.O_EXCL == 0 {
		// Someone else has just made the file. This has the kernel look again,
		// and open it with all the checks due.
		return fuse.Status(syscall.ESTALE)
	}
	if status.Ok() {
		out.OpenFlags = fs.openFlags(backends.ID(out.NodeId))
		if fs.info.SyncOnClose {
			fs.cached(backends.ID(out.NodeId), true)
		}
	}
	return status
}

func (fs *filesystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	ctx, dir := fs.begin(&in.InHeader)
	if t := fs.tmpfileAt(in.Oldnodeid); t != nil {
		return fs.linkTmpfile(ctx, t, dir, name, out)
	}
	return fs.link(ctx, backends.ID(in.Oldnodeid), dir, name, out)
}

func (fs *filesystem) link(ctx context.Context, id, dir backends.ID, name string, out *fuse.EntryOut) fuse.Status {
	since := fs.changes.Load()
	attr, err := fs.backend.Link(ctx, id, dir, name)
	if errors.Is(err, syscall.ENOTSUP) {
		err = syscall.EPERM // what link(2) says on a filesystem without hard links
	}
	fs.outdateListing(dir)
	return fs.replyEntry(ctx, dir, &attr, err, since, out)
}

func (fs *filesystem) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return fs.remove(h, name, fs.backend.Unlink)
}

func (fs *filesystem) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return fs.remove(h, name, fs.backend.Rmdir)
}

func (fs *filesystem) remove(h *fuse.InHeader, name string, remove func(context.Context, backends.ID, string) error) fuse.Status {
	ctx, dir := fs.begin(h)
	if r := fs.helpers.replayOf(h.Pid); r != nil {
		return r.acknowledge()
	}
	return fs.status(dir, remove(ctx, dir, name))
}

func (fs *filesystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	if r := fs.helpers.replayOf(in.Pid); r != nil {
		return r.acknowledge()
	}
	var mode backends.RenameMode
	switch in.Flags {
	case 0:
	case unix.RENAME_NOREPLACE:
		mode = backends.RenameNoReplace
	case unix.RENAME_EXCHANGE:
		mode = backends.RenameExchange
	default:
		return fuse.EINVAL
	}
	ctx, dir := fs.begin(&in.InHeader)
	err := fs.backend.Rename(ctx, dir, name, backends.ID(in.Newdir), newName, mode)
	if errors.Is(err, syscall.ENOTSUP) && mode != backends.RenameReplace {
		err = syscall.EINVAL // what renameat2(2) says of a flag that is not supported
	}
	fs.outdateListing(backends.ID(in.Newdir))
	return fs.status(dir, err)
}

func (fs *filesystem) Readlink(_ <-chan struct{}, h *fuse.InHeader) ([]byte, fuse.Status) {
	ctx, id := fs.begin(h)
	fs.cached(id, false)
	target, err := fs.backend.Readlink(ctx, id)
	return []byte(target), fs.status(id, err)
}
