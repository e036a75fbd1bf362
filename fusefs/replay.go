//go:build linux

package fusefs

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// replay is a change that a helper process repeats on the mount. The kernel tells
// watchers only of system calls, so this is how they hear of the other doors.
// The helper's requests are acknowledged, and never applied.
type replay struct {
	backends.Change
	pid uint32
	// stubbed is set once the helper has been given a node to remove.
	stubbed atomic.Bool
}

// stubs counts the nodes that were made up for a helper to remove.
var stubs atomic.Uint64

// replayOf returns the replay that a request is part of, if any.
func (fs *filesystem) replayOf(h *fuse.InHeader) *replay {
	if fs.replays.Load() == 0 {
		return nil
	}
	for _, n := range fs.allNotifiers() {
		if r := n.replay.Load(); r != nil && r.pid == h.Pid {
			return r
		}
	}
	return nil
}

func (r *replay) concerns(dir backends.ID, name string) bool {
	return r.Op != backends.Modified && r.Dir == dir && r.Name == name
}

// lookup shows the helper the name as it was before the change. The reply has
// no timeout, so any other process asks for itself.
func (r *replay) lookup(out *fuse.EntryOut) fuse.Status {
	if r.Op == backends.Created {
		return fuse.ENOENT
	}
	r.stubbed.Store(true)
	out.NodeId = uint64(tree.ReplayIDs.ID(stubs.Add(1)))
	out.Attr = fuse.Attr{Ino: out.NodeId, Mode: uint32(backends.TypeFile), Nlink: 1, Owner: fuse.Owner{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}}
	if r.IsDir {
		out.Mode = uint32(backends.TypeDir)
	}
	return fuse.OK
}

// remove acknowledges the removal of a stub. Anything else is a real node
// that has taken the name since, and the kernel must not think it gone.
func (r *replay) remove() fuse.Status {
	if r.stubbed.Load() {
		return fuse.OK
	}
	return fuse.EBUSY
}

// raiseEvents raises the watchers' events for a change.
func (n *notifier) raiseEvents(c backends.Change) {
	if c.Path == "" || c.Name == "" || c.Op == backends.Unknown || c.Op == backends.Modified && c.IsDir {
		return
	}
	if c.Op == backends.Removed {
		// Another process may have cached the miss since, and then the helper
		// finds nothing to remove.
		for range 3 {
			n.fs.dev.expireEntry(c.Dir, c.Name)
			if n.run(c, call{Op: c.Op, Path: c.Path, Mode: dirOrFile(c.IsDir)}) {
				return
			}
		}
		return
	}
	attr, err := n.fs.backend.Lookup(context.Background(), c.Dir, c.Name)
	if err != nil {
		return // it is gone already, and watchers hear of that next
	}
	defer n.fs.backend.Forget(attr.ID, 1)
	if c.Op == backends.Created {
		n.run(c, call{Op: c.Op, Path: c.Path, Mode: attr.Mode})
	}
	if c.Op == backends.Modified || attr.Mode.IsFile() {
		c.Op = backends.Modified
		n.run(c, call{Op: c.Op, Path: c.Path, Mode: attr.Mode})
	}
}

func dirOrFile(isDir bool) backends.Mode {
	if isDir {
		return backends.TypeDir
	}
	return backends.TypeFile
}

// run has the helper make a call, and reports whether trying again is pointless.
func (n *notifier) run(c backends.Change, what call) bool {
	if n.helper == nil {
		n.helper = startHelper(n.fs.dir, n.fs.log)
	}
	if n.helper.failed {
		return true
	}
	n.replay.Store(&replay{Change: c, pid: n.helper.pid()})
	n.fs.replays.Add(1)
	defer n.fs.replays.Add(-1)
	defer n.replay.Store(nil)
	final, alive := n.helper.do(what)
	if !alive {
		// It is reaped before its pid stops being special.
		n.helper.stop()
		n.helper = nil
	}
	return final
}
