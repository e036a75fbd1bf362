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

// invalidate drops what the kernel has cached and a change on a route has made untrue.
func (fs *filesystem) invalidate(c backends.Change, route string) {
	var lost bool
	switch c.Op {
	case backends.Modified:
		if !c.External || !fs.hasSuccessor(c.ID) {
			fs.refresh(c.ID, true)
		}
		return
	case backends.Unknown:
		fs.invalidateTree(c.Path, route)
		return
	case backends.Created:
		fs.dev.expireEntry(c.Dir, c.Name)
	case backends.Removed:
		lost = fs.removeEntry(c)
	}
	// After the entry, which waits for a listing that may have missed the change.
	fs.refresh(c.Dir, true)
	// What the kernel has of a lost file is all that is left of it. Of any other,
	// a store cannot tell what was written by a name that has gone since.
	if !lost && !fs.hasSuccessor(c.ID) {
		fs.refresh(c.ID, c.External && c.Op == backends.Removed && !c.IsDir)
	}
}

// removeEntry takes a name from the kernel, and reports whether the store has
// lost the file that it led to. No directory counts as deleted: the kernel would
// not let one come back that had only been moved out of a store's sight.
func (fs *filesystem) removeEntry(c backends.Change) (lost bool) {
	deleted := false
	if in, held := fs.inode(c.ID); held && !in.mode.IsDir() && fs.place(c.ID).Unlinked {
		attr, err := fs.backend.Stat(context.Background(), c.ID)
		lost = backends.Errno(err) == syscall.ESTALE
		deleted = lost || err == nil && attr.Nlink == 0
	}
	fs.mu.Lock()
	if _, known := fs.lost[c.ID]; lost && !known && fs.inodes.Get(c.ID) != nil {
		fs.lost[c.ID] = 0
	}
	fs.mu.Unlock()
	if deleted {
		fs.deleteEntry(c.Dir, c.Name, c.ID)
	} else {
		fs.dev.dropEntry(c.Dir, c.Name)
	}
	return lost
}

// deleteEntry is dropEntry for a node's last name. It also raises the event that
// a watcher of the node itself is due, which the helper's stub cannot.
func (fs *filesystem) deleteEntry(dir backends.ID, name string, id backends.ID) {
	message := fuse.NotifyInvalDeleteOut{Parent: uint64(dir), Child: fs.nodeOf(id), NameLen: uint32(len(name))}
	// If the name leads to another node by now, it is dropped all the same.
	_ = fs.dev.notify(fuse.NOTIFY_DELETE, bytesOf(&message), []byte(name+"\x00"))
}

// refresh invalidates a node that the kernel may hold. If we count it as held
// and the kernel does not, a reply or a FORGET is on its way: a reply may carry
// old attributes, so we wait to see which.
func (fs *filesystem) refresh(id backends.ID, content bool) {
	for pause := 20 * time.Microsecond; pause < time.Second; pause *= 2 {
		if _, held := fs.inode(id); !held || fs.forgetAttrs(id, content) {
			return
		}
		time.Sleep(pause)
	}
}

// forgetAttrs makes the kernel ask for a node's attributes again, and with
// content set, for its data or listing too. It reports whether the kernel has
// the node.
func (fs *filesystem) forgetAttrs(id backends.ID, content bool) bool {
	if content {
		return fs.dev.forgetNode(fs.nodeOf(id), 0)
	}
	return fs.dev.forgetNode(fs.nodeOf(id), attrsOnly)
}

type heldNode struct {
	id    backends.ID
	mode  backends.Mode
	paths []string // once located
}

func (fs *filesystem) heldNodes() []heldNode {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var held []heldNode
	for id, in := range fs.inodes.All() {
		held = append(held, heldNode{id: id, mode: in.mode})
	}
	return held
}

// outdateAll has the kernel check everything that it holds, soon.
func (fs *filesystem) outdateAll() {
	fs.enqueue(backends.Change{Op: backends.Unknown, ID: backends.Root, Path: "/", External: true})
}

// invalidateTree has the kernel check everything that it holds below a path. It
// runs in the queue of a route, and leaves each other remote route, which may
// hang, to a queue of its own.
func (fs *filesystem) invalidateTree(top, route string) {
	byRoute := map[string][]heldNode{}
	ids := map[string]backends.ID{}
	for _, n := range fs.heldNodes() {
		place := fs.place(n.id)
		if len(place.Paths) > 0 && !tree.Within(place.Paths[0], top) {
			continue
		}
		n.paths = place.Paths
		for _, name := range n.paths {
			ids[name] = n.id
		}
		if !place.Info.Remote {
			place.Route = route
		}
		byRoute[place.Route] = append(byRoute[place.Route], n)
	}
	for other, nodes := range byRoute {
		if other != route {
			fs.notifier.push(queueKey{other, invalidations}, item{task: func() { fs.invalidateNodes(nodes, ids) }})
		}
	}
	fs.invalidateNodes(byRoute[route], ids)
}

// invalidateNodes has the kernel check nodes, their names and their entries. ids
// has the held nodes around them, by path.
func (fs *filesystem) invalidateNodes(nodes []heldNode, ids map[string]backends.ID) {
	for _, n := range nodes {
		if n.mode.IsDir() {
			// Any name there now may be cached as missing.
			fs.outdateListing(n.id)
			entries, _ := fs.backend.List(context.Background(), n.id)
			for _, e := range entries {
				if len(n.paths) == 0 || ids[tree.Join(n.paths[0], e.Name)] == 0 {
					fs.dev.expireEntry(n.id, e.Name)
				}
			}
		}
		fs.refresh(n.id, true)
		for _, name := range n.paths {
			if dir := ids[path.Dir(name)]; dir != 0 && name != "/" {
				fs.recheckEntry(dir, path.Base(name), n.id)
			}
		}
	}
}

// recheckEntry expires the name of a held node. An old kernel would drop it, and
// with it the mounts below and the path of a working directory, so there a name
// that is still right is left alone.
func (fs *filesystem) recheckEntry(dir backends.ID, name string, id backends.ID) {
	if fs.kernel&fuse.CAP_HAS_EXPIRE_ONLY == 0 {
		// As the kernel, which alone is shown the sandbox's mount points.
		attr, err := fs.backend.Lookup(backends.WithCaller(context.Background(), backends.Caller{}), dir, name)
		if err == nil {
			defer fs.backend.Forget(attr.ID, 1)
		}
		if err == nil && attr.ID == id {
			return
		}
	}
	fs.dev.expireEntry(dir, name)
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
	for _, n := range fs.heldNodes() {
		if n.mode.IsFile() {
			fs.forgetAttrs(n.id, true)
		}
	}
}
