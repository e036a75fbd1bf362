package wholefile

import (
	"container/list"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// A node is guarded by FS.mu, which every function in this file needs.
type node struct {
	id     backends.ID
	ino    uint64
	refs   uint64
	parent *node // nil for the root, and once unlinked
	name   string

	unlinked bool
	vanished bool // unlinked by another writer

	mode                backends.Mode
	owner               Owner
	size                int64
	target              string
	rdev                uint32
	atime, mtime, ctime time.Time
	atimeSet            bool
	xattrs              map[string]string // replaced, never changed in place
	version             uint64

	// The store's side. The ancestors of a stored node are stored.
	stored      bool      // the store has it, or is being sent it
	base        string    // its version there
	storedMtime time.Time // the mtime last seen there
	implicit    bool
	storedPath  string // the path at which an unlinked node can still be read

	dirty    dirtyFlags
	inFlight bool // part of the commit under way
	changed  tick
	counted  int64 // its share of FS.dirtyBytes
	err      error // why its last Put failed
	failedAt time.Time
	fetching chan struct{}

	// A file's content. The first `sent` bytes are being read by the driver.
	data    []byte
	loaded  bool
	sent    int
	blocks  []block
	lru     *list.Element
	usedAt  time.Time
	charged int64 // its share of FS.cacheBytes

	// savingAt is the last step of a save: making or emptying the file, and then
	// writing each time at its end. It is zero after any other change.
	savingAt time.Time
	draft    *draft

	// A directory's entries, nil until they are listed.
	entries   map[string]*node
	localOnly bool // made here and not yet committed, so there is nothing to list
	listed    time.Time
	listedAt  tick // when its last listing began
	staleAt   tick
	settledAt tick // when a commit or a read last told of an entry
}

// dirtyFlags say what of a node waits to be committed.
type dirtyFlags uint8

const (
	dirtyAttrs dirtyFlags = 1 << iota
	dirtyWhole
)

// now is as precise as the stores are, so that a time comes back unchanged.
func now() time.Time { return time.Now().Truncate(time.Microsecond) }

// versionOf turns a driver's version into the contract's.
func versionOf(base string) uint64 {
	if base == "" {
		return newVersion()
	}
	return xxh3.HashString(base) | 1
}

func newVersion() uint64 { return rand.Uint64() | 1 }

// busy reports whether the node here is ahead of the store.
func (n *node) busy() bool { return n.dirty != 0 || n.inFlight }

func (n *node) path() string {
	if n.parent == nil {
		return "/"
	}
	return n.parent.join(n.name)
}

func (n *node) join(name string) string { return tree.Join(n.path(), name) }

// holds reports whether other is n or lies below it.
func (n *node) holds(other *node) bool {
	for ; other != nil; other = other.parent {
		if other == n {
			return true
		}
	}
	return false
}

// treeSize adds up the sizes of a node and of what is known to lie below it.
func (n *node) treeSize() int64 {
	size := n.size
	for _, child := range n.entries {
		size += child.treeSize()
	}
	return size
}

func (n *node) touch() {
	n.mtime = now()
	n.ctime = n.mtime
}

func (f *FS) node(id backends.ID) (*node, error) {
	if n := f.nodes[id]; n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// cached returns the node at a path, if it is in the cache.
func (f *FS) cached(p string) *node {
	if p == "/" {
		return f.root
	}
	dir, name := tree.Split(p)
	if parent := f.cached(dir); parent != nil {
		return parent.entries[name]
	}
	return nil
}

// describe returns a node, not yet in the tree, for what the store holds.
func (f *FS) describe(e Entry) *node {
	created := now()
	n := &node{
		ino: xxh3.HashString(e.Path)>>20 + 2, mode: e.Mode, stored: true,
		base: e.Version, version: versionOf(e.Version), size: e.Size, target: e.Target, rdev: e.Rdev, mtime: created,
	}
	f.setAttrs(n, e)
	n.ctime = n.mtime
	if !n.atimeSet {
		n.atime = n.mtime
	}
	return n
}

// setAttrs takes over what the store says of a node, besides its content.
func (f *FS) setAttrs(n *node, e Entry) {
	n.mode, n.xattrs, n.implicit, n.owner = e.Mode, e.Xattrs, e.Implicit, f.self
	if e.Owner != nil {
		n.owner = *e.Owner
	}
	// A directory's mtime moves here with its entries, in some stores never.
	if !e.Mtime.IsZero() && (!e.Mode.IsDir() || !e.Mtime.Equal(n.storedMtime)) {
		n.mtime, n.storedMtime = e.Mtime, e.Mtime
	}
	n.atimeSet = !e.Atime.IsZero()
	if n.atimeSet {
		n.atime = e.Atime
	}
}

// entry is what the store should say of a node.
func (f *FS) entry(n *node) Entry {
	e := Entry{Path: n.path(), Mode: n.mode, Size: n.size, Target: n.target, Rdev: n.rdev, Mtime: n.mtime, Xattrs: n.xattrs}
	if n.atimeSet {
		e.Atime = n.atime
	}
	if owner := n.owner; owner != f.self {
		e.Owner = &owner
	}
	return e
}

// register gives a node its ID. The inode number comes from the path at which
// it was first seen, so that it is the same after a remount.
func (f *FS) register(n *node) {
	f.lastID++
	n.id = f.lastID
	for {
		if _, taken := f.inos[n.ino]; !taken {
			break
		}
		n.ino = rand.Uint64()>>20 + 2
	}
	f.nodes[n.id], f.inos[n.ino] = n, struct{}{}
}

func (f *FS) unregister(n *node) {
	if f.nodes[n.id] == n {
		delete(f.nodes, n.id)
		delete(f.inos, n.ino)
		delete(f.recheck, n)
		f.dropContent(n)
	}
}

func (n *node) attach(dir *node, name string) {
	n.parent, n.name = dir, name
	dir.entries[name] = n
}

// detach takes a node's name away. It lives on while it is referenced.
func (f *FS) detach(n *node) {
	delete(n.parent.entries, n.name)
	n.parent, n.unlinked, n.ctime, n.err = nil, true, now(), nil
	f.markClean(n)
	if n.refs == 0 {
		f.unregister(n)
	}
}

// Forget implements [backends.Backend].
func (f *FS) Forget(id backends.ID, count uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.nodes[id]; n != nil {
		n.refs -= min(count, n.refs)
		if n.refs == 0 && n.unlinked {
			f.unregister(n)
		}
	}
}

func (f *FS) attr(n *node) backends.Attr {
	a := backends.Attr{
		ID: n.id, Ino: n.ino, Mode: n.mode, Nlink: 1, UID: n.owner.UID, GID: n.owner.GID, Rdev: n.rdev,
		Atime: n.atime, Mtime: n.mtime, Ctime: n.ctime, Version: n.version, TTL: f.opts.TTL,
	}
	switch {
	case n.mode.IsFile():
		a.Size, a.Used = n.size, n.size
	case n.mode.IsSymlink():
		a.Size = int64(len(n.target))
	}
	if n.unlinked {
		a.Nlink = 0
	}
	return a
}
