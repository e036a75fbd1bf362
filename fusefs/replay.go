//go:build linux

package fusefs

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
)

// echo is a change that a helper process repeats on the mount. The kernel tells
// watchers only of system calls, so this is how they hear of the other doors.
// The helper's requests are acknowledged, and never applied.
type echo struct {
	backends.Change
	pid uint32
	// phantom is set once the helper has been given a node to remove.
	phantom atomic.Bool
}

// Phantoms stand in for removed nodes, in a range of IDs that no backend has.
const phantomBase backends.ID = 0xFC << 56

var phantoms atomic.Uint64

func isPhantom(id backends.ID) bool { return id>>56 == phantomBase>>56 }

// echoOf returns the echo that a request is part of, if any.
func (fs *filesystem) echoOf(h *fuse.InHeader) *echo {
	if fs.echoes.Load() == 0 {
		return nil
	}
	for _, l := range fs.allLanes() {
		if e := l.echo.Load(); e != nil && e.pid == h.Pid {
			return e
		}
	}
	return nil
}

func (e *echo) concerns(dir backends.ID, name string) bool {
	return e.Op != backends.Modified && e.Dir == dir && e.Name == name
}

// lookup shows the helper the name as it was before the change. The reply has
// no timeout, so any other process asks for itself.
func (e *echo) lookup(out *fuse.EntryOut) fuse.Status {
	if e.Op == backends.Created {
		return fuse.ENOENT
	}
	e.phantom.Store(true)
	out.NodeId = uint64(phantomBase) | phantoms.Add(1)
	out.Attr = fuse.Attr{Ino: out.NodeId, Mode: uint32(backends.TypeFile), Nlink: 1, Owner: fuse.Owner{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}}
	if e.IsDir {
		out.Mode = uint32(backends.TypeDir)
	}
	return fuse.OK
}

// remove acknowledges the removal of a phantom. Anything else is a real node
// that has taken the name since, and the kernel must not think it gone.
func (e *echo) remove() fuse.Status {
	if e.phantom.Load() {
		return fuse.OK
	}
	return fuse.EBUSY
}

// repeat raises the watchers' events for a change.
func (l *lane) repeat(c backends.Change) {
	if c.Path == "" || c.Name == "" || c.Op == backends.Unknown || c.Op == backends.Modified && c.IsDir {
		return
	}
	if c.Op == backends.Removed {
		// Another process may have cached the miss since, and then the helper
		// finds nothing to remove.
		for range 3 {
			l.fs.dev.expireEntry(c.Dir, c.Name)
			if l.run(c, call{Op: c.Op, Path: c.Path, Mode: dirOrFile(c.IsDir)}) {
				return
			}
		}
		return
	}
	attr, err := l.fs.backend.Lookup(context.Background(), c.Dir, c.Name)
	if err != nil {
		return // it is gone already, and watchers hear of that next
	}
	defer l.fs.backend.Forget(attr.ID, 1)
	if c.Op == backends.Created {
		l.run(c, call{Op: c.Op, Path: c.Path, Mode: attr.Mode})
	}
	if c.Op == backends.Modified || attr.Mode.IsFile() {
		c.Op = backends.Modified
		l.run(c, call{Op: c.Op, Path: c.Path, Mode: attr.Mode})
	}
}

func dirOrFile(isDir bool) backends.Mode {
	if isDir {
		return backends.TypeDir
	}
	return backends.TypeFile
}

// run has the helper make a call, and reports whether trying again is pointless.
func (l *lane) run(c backends.Change, what call) bool {
	if l.helper == nil {
		l.helper = startHelper(l.fs.dir, l.fs.log)
	}
	if l.helper.failed {
		return true
	}
	l.echo.Store(&echo{Change: c, pid: l.helper.pid()})
	l.fs.echoes.Add(1)
	defer l.fs.echoes.Add(-1)
	defer l.echo.Store(nil)
	final, alive := l.helper.do(what)
	if !alive {
		// It is reaped before its pid stops being special.
		l.helper.stop()
		l.helper = nil
	}
	return final
}
