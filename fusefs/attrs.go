//go:build linux

package fusefs

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// ioSize is the st_blksize of files. Programs size their buffers by it, and each
// write is a round trip.
const ioSize = 64 << 10

func fillAttr(out *fuse.Attr, attr *backends.Attr) {
	*out = fuse.Attr{
		Ino: attr.Ino, Size: uint64(attr.Size), Blocks: uint64(attr.Used+511) / 512,
		Atime: uint64(attr.Atime.Unix()), Atimensec: uint32(attr.Atime.Nanosecond()),
		Mtime: uint64(attr.Mtime.Unix()), Mtimensec: uint32(attr.Mtime.Nanosecond()),
		Ctime: uint64(attr.Ctime.Unix()), Ctimensec: uint32(attr.Ctime.Nanosecond()),
		Mode: uint32(attr.Mode), Nlink: attr.Nlink, Owner: fuse.Owner{Uid: attr.UID, Gid: attr.GID},
		Rdev: attr.Rdev, Blksize: 4096,
	}
	if attr.Mode.IsFile() {
		out.Blksize = ioSize
	}
}

func (fs *filesystem) replyAttr(id backends.ID, attr *backends.Attr, err error, out *fuse.AttrOut) fuse.Status {
	if err != nil {
		return fs.status(id, err)
	}
	remote := fs.isRemote(id)
	fs.mu.Lock()
	if in := fs.inodes.Get(id); in != nil {
		fs.note(in, attr, remote)
	}
	fs.mu.Unlock()
	fillAttr(&out.Attr, attr)
	out.SetTimeout(timeout(attr.TTL))
	return fuse.OK
}

func (fs *filesystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	ctx, id := fs.begin(&in.InHeader)
	if tree.ReplayIDs.Has(id) {
		return fuse.ENOENT
	}
	attr, err := fs.backend.Stat(ctx, id)
	if errors.Is(err, syscall.ESTALE) {
		if next, found := fs.statSuccessor(ctx, id); found {
			fillAttr(&out.Attr, &next) // with no timeout, since no change will name this node
			return fuse.OK
		}
	}
	return fs.replyAttr(id, &attr, err, out)
}

func (fs *filesystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	ctx, id := fs.begin(&in.InHeader)
	if fs.helpers.replayOf(in.Pid) != nil {
		attr, err := fs.backend.Stat(ctx, id)
		return fs.replyAttr(id, &attr, err, out)
	}
	u := update(in)
	// The kernel asks for the setuid bits to go by a flag, or by a bare request.
	if u.Perm == nil && (in.Valid&fuse.FATTR_KILL_SUIDGID != 0 || u == backends.Update{}) {
		if known, _ := fs.inode(id); unprivileged(known.mode) != known.mode {
			u.Perm = new(unprivileged(known.mode).Perm())
		}
	}
	if u.Size != nil {
		fs.cached(id, true)
	}
	attr, err := fs.backend.SetAttr(ctx, id, u)
	return fs.replyAttr(id, &attr, err, out)
}

func update(in *fuse.SetAttrIn) backends.Update {
	var u backends.Update
	if mode, ok := in.GetMode(); ok {
		u.Perm = new(backends.Mode(mode))
	}
	if uid, ok := in.GetUID(); ok {
		u.UID = new(uid)
	}
	if gid, ok := in.GetGID(); ok {
		u.GID = new(gid)
	}
	if size, ok := in.GetSize(); ok {
		u.Size = new(int64(size))
	}
	now := time.Now().Round(0)
	pick := func(given time.Time, nowFlag uint32) *time.Time {
		if in.Valid&nowFlag != 0 {
			return new(now)
		}
		return new(given)
	}
	if t, ok := in.GetATime(); ok {
		u.Atime = pick(t, fuse.FATTR_ATIME_NOW)
	}
	if t, ok := in.GetMTime(); ok {
		u.Mtime = pick(t, fuse.FATTR_MTIME_NOW)
	}
	return u
}

// unprivileged is a file's mode after a write or a change of owner.
func unprivileged(mode backends.Mode) backends.Mode {
	switch {
	case mode.IsDir():
		return mode
	case mode&syscall.S_IXGRP != 0:
		return mode &^ (syscall.S_ISUID | syscall.S_ISGID)
	}
	return mode &^ syscall.S_ISUID
}

// dropPrivileges clears a file's setuid bits ahead of a write.
func (fs *filesystem) dropPrivileges(ctx context.Context, id backends.ID, mode backends.Mode) error {
	if unprivileged(mode) == mode {
		return nil
	}
	attr, err := fs.backend.SetAttr(ctx, id, backends.Update{Perm: new(unprivileged(mode).Perm())})
	fs.replyAttr(id, &attr, err, new(fuse.AttrOut))
	fs.forgetAttrs(id, false) // takes no lock that a request holds
	return err
}
