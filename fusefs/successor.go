//go:build linux

package fusefs

import (
	"context"
	"errors"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// An editor saves by renaming a new file over the old. Until the feed has said
// so, the kernel opens the old node without asking, and a store that had no
// descriptor of it has lost that file: its calls fail with ESTALE. The process
// is due the file that has the name now, the successor, so the node stands for
// that from then on. One that is half way through the old content is not, and
// keeps the error.

// The permission bits that others need on a successor. The kernel has checked
// only those of the lost file.
const (
	othersRead  backends.Mode = 0o004
	othersWrite backends.Mode = 0o002
)

// onFile runs call on a file, or if that is lost, on its successor. The node is
// given a successor only if mayAdopt is set.
func (fs *filesystem) onFile(ctx context.Context, id backends.ID, need backends.Mode, mayAdopt bool, call func(backends.ID) error) error {
	err := call(id)
	if !errors.Is(err, syscall.ESTALE) {
		return err
	}
	next, found := fs.successorOf(ctx, id, need)
	if !found {
		return err
	}
	fs.mu.Lock()
	spare := fs.lost[id]
	adopted := spare == next.ID
	if !adopted && !mayAdopt {
		fs.mu.Unlock()
		fs.backend.Forget(next.ID, 1)
		return err
	}
	fs.lost[id] = next.ID
	fs.mu.Unlock()
	if spare != 0 {
		fs.backend.Forget(spare, 1)
	}
	// A smaller size needs no telling: the kernel learns it from a short read.
	fs.dev.extend(fs.nodeOf(id), next.Size)
	return call(next.ID)
}

// hasSuccessor reports whether a node stands for another file, so that news of its own is out of date.
func (fs *filesystem) hasSuccessor(id backends.ID) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.lost[id] != 0
}

// successorOf references the file that has the last name of a lost one.
func (fs *filesystem) successorOf(ctx context.Context, id backends.ID, need backends.Mode) (backends.Attr, bool) {
	paths := fs.place(id).Paths
	if in, _ := fs.inode(id); !in.mode.IsFile() || len(paths) == 0 {
		return backends.Attr{}, false
	}
	next, err := tree.Resolve(ctx, fs.backend, paths[0])
	if err != nil {
		return backends.Attr{}, false
	}
	caller, _ := backends.CallerOf(ctx)
	if caller.UID == next.UID {
		need <<= 6
	}
	if next.ID == id || !next.Mode.IsFile() || caller.UID != 0 && next.Mode&need != need {
		fs.backend.Forget(next.ID, 1)
		return backends.Attr{}, false
	}
	return next, true
}

// statSuccessor returns the attributes for a lost file's node. They do not fit
// the old content, so the kernel drops that first.
func (fs *filesystem) statSuccessor(ctx context.Context, id backends.ID) (backends.Attr, bool) {
	next, found := fs.successorOf(ctx, id, 0)
	if !found {
		return backends.Attr{}, false
	}
	fs.backend.Forget(next.ID, 1)
	fs.mu.Lock()
	adopted := fs.lost[id] == next.ID
	fs.mu.Unlock()
	if !adopted {
		fs.dropPages(id, 0)
	}
	return next, true
}

// dropPages drops a file's cached content from an offset on. A request may call
// it, unless it is about those pages.
func (fs *filesystem) dropPages(id backends.ID, from int64) {
	fs.loop.ensureReader()
	fs.dev.forgetNode(fs.nodeOf(id), from)
}
