//go:build linux

package fusefs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// forever is the timeout of what only the change feed outdates.
const forever = 365 * 24 * time.Hour

// inode is what we keep about a node that the kernel holds.
type inode struct {
	lookups uint64
	ttl     time.Duration
	mode    backends.Mode
	remote  bool
	// used is set once the kernel may have some of the content.
	used bool
	// expiring is set while a timer is due to drop the cached content.
	expiring bool
	// written is set once the kernel has changed the content.
	written bool
	// keptOpen is set once the node has stayed open through a whole hold.
	keptOpen bool
}

func (fs *filesystem) inode(id backends.ID) (inode, bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if in := fs.inodes.Get(id); in != nil {
		return *in, true
	}
	return inode{}, false
}

func timeout(ttl time.Duration) time.Duration {
	if ttl == 0 {
		return forever
	}
	return ttl
}

// note keeps what later requests need to know of attr. fs.mu is held.
func (fs *filesystem) note(in *inode, attr *backends.Attr, remote bool) {
	in.ttl, in.mode, in.remote = attr.TTL, attr.Mode, remote
}

// grant passes one reference to the kernel, with the node's attributes. since is
// fs.changes from before they were read. If the node is on hold, it grants
// nothing and returns a channel to wait on.
func (fs *filesystem) grant(dir backends.ID, attr *backends.Attr, since uint64, out *fuse.EntryOut) <-chan struct{} {
	remote := fs.isRemote(attr.ID)
	fs.mu.Lock()
	if h := fs.holds[attr.ID]; h != nil {
		if h.closed {
			fs.mu.Unlock()
			return h.released
		}
		h.passed = true
	}
	in := fs.inodes.Get(attr.ID)
	if in == nil {
		in = new(inode)
		fs.inodes.Put(attr.ID, in)
	}
	in.lookups++
	fs.note(in, attr, remote)
	var entryTTL time.Duration
	if parent := fs.inodes.Get(dir); parent != nil {
		entryTTL = parent.ttl
	}
	*out = fuse.EntryOut{NodeId: uint64(attr.ID)}
	if t := fs.tmpfiles[attr.ID]; t != nil {
		out.NodeId = t.node
	}
	_, wasLost := fs.lost[attr.ID]
	fs.mu.Unlock()

	if wasLost {
		fs.outdate(attr.ID) // it has turned up under another name
	}
	fillAttr(&out.Attr, attr)
	out.SetEntryTimeout(timeout(entryTTL))
	// A change that came in between found no inode to invalidate.
	if fs.changes.Load() == since {
		out.SetAttrTimeout(timeout(attr.TTL))
	}
	return nil
}

func (fs *filesystem) Forget(node, count uint64) {
	if backends.ID(node) == backends.Root || tree.ReplayIDs.Has(backends.ID(node)) {
		return
	}
	fs.mu.Lock()
	id := fs.idOf(node)
	t := fs.tmpfiles[id]
	var successor backends.ID
	if in := fs.inodes.Get(id); in != nil {
		in.lookups -= count
		if in.lookups == 0 {
			successor = fs.lost[id]
			fs.evict(id, node)
		}
	}
	if t != nil {
		unbacked := min(count, t.unbacked)
		t.unbacked -= unbacked
		count -= unbacked
	}
	fs.mu.Unlock()
	if count > 0 {
		fs.backend.Forget(id, count)
	}
	if successor != 0 {
		fs.backend.Forget(successor, 1)
	}
}

// evict drops all that is kept about a node. fs.mu is held.
func (fs *filesystem) evict(id backends.ID, node uint64) {
	fs.inodes.Remove(id, fs.inodes.Get(id))
	delete(fs.listings, id)
	delete(fs.lost, id)
	delete(fs.tmpfiles, id)
	delete(fs.tmpfiles, backends.ID(node))
	if h := fs.holds[id]; h != nil {
		h.signal()
	}
}

// cached notes that the kernel is about to keep some of a node's content. The
// kernel has no timeout for content, so where there is a TTL, we keep the time.
func (fs *filesystem) cached(id backends.ID, written bool) (before inode) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	in := fs.inodes.Get(id)
	if in == nil {
		return inode{}
	}
	before = *in
	in.used, in.written = true, in.written || written
	if in.ttl > 0 && !in.expiring {
		in.expiring = true
		time.AfterFunc(in.ttl, func() {
			fs.mu.Lock()
			in.expiring = false
			fs.mu.Unlock()
			fs.outdate(id)
		})
	}
	return before
}
