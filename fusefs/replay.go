//go:build linux

package fusefs

import (
	"context"
	"os"
	"path"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// replay is a change that a helper process repeats on the mount. The kernel tells
// watchers only of system calls, so this is how they hear of the other doors.
// The helper's requests are acknowledged, and never applied.
type replay struct {
	call
	// The helper is shown the names as they were before the change: old as
	// present, and added as missing. Either may be zero.
	old, added entry
	// found is set once the helper has been given a node for the old name.
	found atomic.Bool
}

// entry is a name in a directory.
type entry struct {
	dir  backends.ID
	name string
}

// replayTries is how often a call is made while other processes keep caching
// the names as they are now, so that the helper finds nothing to do.
const replayTries = 3

// stubs counts the nodes that were made up for a helper to remove.
var stubs atomic.Uint64

// lookupBefore answers a helper's lookup, if the change concerns the name. The
// entry has no timeout, so any other process asks for itself.
func (fs *filesystem) lookupBefore(ctx context.Context, r *replay, at entry, out *fuse.EntryOut) (status fuse.Status, concerned bool) {
	switch {
	case at == r.added:
		return fuse.ENOENT, true
	case at != r.old:
		return fuse.OK, false
	case r.Op == callRename:
		since := fs.changes.Load()
		attr, err := fs.backend.Lookup(ctx, r.added.dir, r.added.name)
		if err != nil {
			return fuse.EBUSY, true
		}
		onHold := fs.grant(at.dir, &attr, since, out)
		if onHold != nil {
			fs.backend.Forget(attr.ID, 1)
			return fuse.EBUSY, true
		}
		out.SetEntryTimeout(0)
	default:
		out.NodeId = uint64(tree.ReplayIDs.ID(stubs.Add(1)))
		out.Attr = fuse.Attr{Ino: out.NodeId, Mode: uint32(r.Mode), Nlink: 1, Owner: fuse.Owner{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}}
	}
	r.found.Store(true)
	return fuse.OK, true
}

// acknowledge answers the helper's removal or rename. Unless the helper was given
// the node, another has taken the name since, and the kernel must not think it gone.
func (r *replay) acknowledge() fuse.Status {
	if r.found.Load() {
		return fuse.OK
	}
	return fuse.EBUSY
}

// raiseEvents tells watchers of a change. For a rename, from is the old name.
func (fs *filesystem) raiseEvents(c backends.Change, from *backends.Change) {
	if from != nil {
		moved := fs.raiseMove(from.Path, c.Path)
		if moved {
			return
		}
		fs.raiseRemoval(*from)
	}
	if c.Op == backends.Removed {
		fs.raiseRemoval(c)
		return
	}
	attr, err := fs.backend.Lookup(context.Background(), c.Dir, c.Name)
	if err != nil {
		return // it is gone already, and watchers hear of that next
	}
	defer fs.backend.Forget(attr.ID, 1)
	if c.Op == backends.Created {
		fs.helpers.run(&replay{call: call{Op: callCreate, Path: c.Path, Mode: attr.Mode}, added: entry{c.Dir, c.Name}})
	}
	if c.Op == backends.Modified || attr.Mode.IsFile() {
		fs.helpers.run(&replay{call: call{Op: callModify, Path: c.Path, Mode: attr.Mode}})
	}
}

func (fs *filesystem) raiseRemoval(c backends.Change) {
	remove := call{Op: callRemove, Path: c.Path, Mode: backends.TypeFile}
	if c.IsDir {
		remove.Mode = backends.TypeDir
	}
	for range replayTries {
		fs.dev.expireEntry(c.Dir, c.Name)
		errno := fs.helpers.run(&replay{call: remove, old: entry{c.Dir, c.Name}})
		if errno != unix.ENOENT {
			return
		}
	}
}

// raiseMove reports whether watchers have heard of a rename as such.
func (fs *filesystem) raiseMove(from, to string) bool {
	var ends [2]entry
	for i, end := range [...]string{from, to} {
		dir, err := tree.Resolve(context.Background(), fs.backend, path.Dir(end))
		if err != nil {
			return false
		}
		defer fs.backend.Forget(dir.ID, 1)
		ends[i] = entry{dir.ID, path.Base(end)}
	}
	for range replayTries {
		for _, end := range ends {
			fs.dev.expireEntry(end.dir, end.name)
		}
		errno := fs.helpers.run(&replay{call: call{Op: callRename, Path: from, NewPath: to}, old: ends[0], added: ends[1]})
		if errno != unix.ENOENT && errno != unix.EEXIST {
			return errno == 0
		}
	}
	return false
}
