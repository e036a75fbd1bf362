//go:build linux

package fusefs

import (
	"context"
	"path"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// invalidate drops what the kernel has cached and a change has made untrue.
func (fs *filesystem) invalidate(c backends.Change) {
	switch c.Op {
	case backends.Modified:
		fs.refresh(c.ID, true)
		return
	case backends.Unknown:
		fs.invalidateTree(c.Path)
		return
	case backends.Created:
		fs.dev.expireEntry(c.Dir, c.Name)
	case backends.Removed:
		if fs.isDeleted(c.ID) {
			fs.deleteEntry(c.Dir, c.Name, c.ID)
		} else {
			fs.dev.dropEntry(c.Dir, c.Name)
		}
	}
	// After the entry, which waits for a listing that may have missed the change.
	fs.refresh(c.Dir, true)
	// A store cannot tell what was written by a name that has gone since.
	fs.refresh(c.ID, c.External && c.Op == backends.Removed && !c.IsDir)
}

// isDeleted reports whether a node that the kernel holds has lost its last name.
// No directory counts: the kernel would not let one come back that had only been
// moved out of a store's sight.
func (fs *filesystem) isDeleted(id backends.ID) bool {
	if in, held := fs.inode(id); !held || in.mode.IsDir() || !fs.place(id).Unlinked {
		return false
	}
	attr, err := fs.backend.Stat(context.Background(), id)
	return err == nil && attr.Nlink == 0 || backends.Errno(err) == syscall.ESTALE
}

// deleteEntry is dropEntry for a node's last name. It also raises the event that
// a watcher of the node itself is due, which the helper's stub cannot.
func (fs *filesystem) deleteEntry(dir backends.ID, name string, id backends.ID) {
	message := fuse.NotifyInvalDeleteOut{Parent: uint64(dir), Child: uint64(id), NameLen: uint32(len(name))}
	// If the name leads to another node by now, it is dropped all the same.
	_ = fs.dev.notify(fuse.NOTIFY_DELETE, bytesOf(&message), []byte(name+"\x00"))
}

// refresh invalidates a node that the kernel may hold. If we count it as held
// and the kernel does not, a reply or a FORGET is on its way: a reply may carry
// old attributes, so we wait to see which.
func (fs *filesystem) refresh(id backends.ID, content bool) {
	for pause := 20 * time.Microsecond; pause < time.Second; pause *= 2 {
		if _, held := fs.inode(id); !held || fs.dev.forgetAttrs(id, content) {
			return
		}
		time.Sleep(pause)
	}
}

func (fs *filesystem) heldNodes() map[backends.ID]backends.Mode {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	held := map[backends.ID]backends.Mode{}
	for id, in := range fs.inodes.All() {
		held[id] = in.mode
	}
	return held
}

// invalidateTree has the kernel check everything that it holds below a path.
func (fs *filesystem) invalidateTree(top string) {
	dirs, names := map[string]backends.ID{}, []string{}
	for id, mode := range fs.heldNodes() {
		paths := fs.place(id).Paths
		if len(paths) > 0 && !tree.Within(paths[0], top) {
			continue
		}
		names = append(names, paths...)
		if mode.IsDir() {
			if len(paths) > 0 {
				dirs[paths[0]] = id
			}
			// Any name there now may be cached as missing.
			fs.outdateListing(id)
			entries, _ := fs.backend.List(context.Background(), id)
			for _, e := range entries {
				fs.dev.expireEntry(id, e.Name)
			}
		}
		fs.refresh(id, true)
	}
	for _, name := range names {
		if dir, ok := dirs[path.Dir(name)]; ok && name != "/" {
			fs.dev.expireEntry(dir, path.Base(name))
		}
	}
}

// dropNames removes all of a node's names from the kernel's cache.
func (fs *filesystem) dropNames(ctx context.Context, id backends.ID) {
	for _, name := range fs.place(id).Paths {
		if dir, err := tree.Resolve(ctx, fs.backend, path.Dir(name)); err == nil {
			fs.dev.dropEntry(dir.ID, path.Base(name))
			fs.backend.Forget(dir.ID, 1)
		}
	}
}

// writeBackMappings has the kernel send the changed pages of shared mappings,
// which it does before it drops them.
func (fs *filesystem) writeBackMappings() {
	for id, mode := range fs.heldNodes() {
		if mode.IsFile() {
			fs.dev.forgetAttrs(id, true)
		}
	}
}
