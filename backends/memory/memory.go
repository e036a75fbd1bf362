// Package memory is a backend that keeps everything in RAM.
package memory

import (
	"context"
	"maps"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/sparse"
	"github.com/deepmount/deepmount/internal/host/trim"
	"github.com/deepmount/deepmount/internal/tree"
)

// Options configure a memory backend.
type Options struct {
	// MaxSize is the most that may be stored, in bytes; beyond it, calls fail
	// with ENOSPC. Zero means half of the machine's RAM.
	MaxSize int64
}

// nodeCost is what a node is charged besides its content, so that empty files
// cannot exhaust the RAM either.
const nodeCost = 384

type store struct {
	space   tree.Quota
	version atomic.Uint64

	// mu guards nodes, lastID, and each node's tree fields. It ranks above the
	// nodes' own locks, of which only one is held at a time.
	mu     sync.RWMutex
	nodes  map[backends.ID]*node
	lastID backends.ID
}

type node struct {
	id     backends.ID
	typ    backends.Mode
	rdev   uint32
	target string
	refs   atomic.Int64

	// The tree fields, of directories only.
	entries map[string]*node
	parent  *node

	mu                  sync.RWMutex // guards the rest
	perm                backends.Mode
	nlink               uint32 // changed only under store.mu too
	uid, gid            uint32
	atime, mtime, ctime time.Time
	version             uint64
	data                sparse.Buffer
	xattrs              map[string]string
}

var (
	_ backends.Backend = (*store)(nil)
	_ backends.Sparse  = (*store)(nil)
)

// New returns an empty backend.
func New(opts Options) backends.Backend {
	s := &store{space: tree.Quota{Limit: opts.MaxSize}, lastID: backends.Root}
	if s.space.Limit <= 0 {
		s.space.Limit = totalRAM() / 2
	}
	// A version read before a remount must not match a file written after it.
	s.version.Store(rand.Uint64() >> 1)
	root := s.newNode(backends.Node{Mode: backends.TypeDir | 0o755, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())})
	root.id = backends.Root
	s.nodes = map[backends.ID]*node{backends.Root: root}
	return s
}

func (s *store) newNode(spec backends.Node) *node {
	now := now()
	n := &node{
		typ: spec.Mode.Type(), perm: spec.Mode.Perm(), nlink: 1, uid: spec.UID, gid: spec.GID, rdev: spec.Rdev,
		atime: now, mtime: now, ctime: now, version: s.version.Add(1),
	}
	switch n.typ {
	case backends.TypeDir:
		n.entries, n.nlink = map[string]*node{}, 2
	case backends.TypeSymlink:
		n.target = spec.Target
	}
	return n
}

// now has no monotonic reading, so that times compare as they print.
func now() time.Time { return time.Now().Round(0) }

func (s *store) Info() backends.Info { return backends.Info{Kind: "memory"} }

// charge takes n bytes of the limit, or gives them back if n is negative.
func (s *store) charge(n int64) error {
	taken := s.space.Take(n)
	if !taken {
		return syscall.ENOSPC
	}
	return nil
}

// ChargeTo implements [tree.Charged].
func (s *store) ChargeTo(q *tree.Quota) { s.space.Parent = q }

func (s *store) refund(n int64) {
	s.space.Take(-n)
	trim.Freed(n)
}

func (s *store) node(id backends.ID) (*node, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if n := s.nodes[id]; n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

func (s *store) Forget(id backends.ID, count uint64) {
	s.mu.RLock()
	n := s.nodes[id]
	dead := n != nil && id != backends.Root && n.refs.Add(-int64(count)) == 0 && n.nlink == 0
	s.mu.RUnlock()
	if dead {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reap(n)
	}
}

// reap frees a node that has neither names nor references. s.mu is held.
func (s *store) reap(n *node) {
	if n.nlink > 0 || n.refs.Load() > 0 || s.nodes[n.id] == nil {
		return
	}
	delete(s.nodes, n.id)
	n.mu.RLock()
	defer n.mu.RUnlock()
	s.refund(n.cost())
}

func (n *node) cost() int64 {
	cost := nodeCost + int64(len(n.target)) + n.data.Used()
	for name, value := range n.xattrs {
		cost += int64(len(name) + len(value))
	}
	return cost
}

func (n *node) stat() backends.Attr {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.attr()
}

// attr is stat with n.mu held.
func (n *node) attr() backends.Attr {
	return backends.Attr{
		ID: n.id, Ino: uint64(n.id), Mode: n.typ | n.perm, Nlink: n.nlink, UID: n.uid, GID: n.gid, Rdev: n.rdev,
		Size: n.data.Size() + int64(len(n.target)), Used: n.data.Used(),
		Atime: n.atime, Mtime: n.mtime, Ctime: n.ctime, Version: n.version,
	}
}

func (s *store) Stat(_ context.Context, id backends.ID) (backends.Attr, error) {
	n, err := s.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	return n.stat(), nil
}

func (s *store) SetAttr(_ context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	n, err := s.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if u.Size != nil {
		if err := tree.CheckFile(n.typ); err != nil {
			return backends.Attr{}, err
		}
		if err := tree.CheckRange(*u.Size, 0); err != nil {
			return backends.Attr{}, err
		}
		s.shrink(n, func() { n.data.Truncate(*u.Size) })
	}
	if u.Perm != nil {
		n.perm = u.Perm.Perm()
	}
	set(&n.uid, u.UID)
	set(&n.gid, u.GID)
	set(&n.atime, u.Atime)
	set(&n.mtime, u.Mtime)
	n.ctime = now()
	return n.attr(), nil
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func (s *store) Readlink(_ context.Context, id backends.ID) (string, error) {
	n, err := s.node(id)
	if err != nil {
		return "", err
	}
	if !n.typ.IsSymlink() {
		return "", syscall.EINVAL
	}
	return n.target, nil
}

func (s *store) Xattrs(_ context.Context, id backends.ID) (map[string]string, error) {
	n, err := s.node(id)
	if err != nil {
		return nil, err
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	return maps.Clone(n.xattrs), nil
}

func (s *store) SetXattr(_ context.Context, id backends.ID, name string, value []byte) error {
	n, err := s.node(id)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	growth := 0
	if old, ok := n.xattrs[name]; ok {
		growth -= len(name) + len(old)
	} else if value == nil {
		return backends.ErrNoXattr
	}
	if value != nil {
		growth += len(name) + len(value)
	}
	if err := s.charge(int64(growth)); err != nil {
		return err
	}
	switch {
	case value == nil:
		delete(n.xattrs, name)
	case n.xattrs == nil:
		n.xattrs = map[string]string{name: string(value)}
	default:
		n.xattrs[name] = string(value)
	}
	n.ctime = now()
	return nil
}

func (s *store) Sync(context.Context, backends.ID) error { return nil }

func (s *store) Usage(context.Context, backends.ID) (backends.Usage, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	used, free := s.space.Used(), uint64(max(0, s.space.Free()))
	return backends.Usage{Used: uint64(used), Free: free, Nodes: uint64(len(s.nodes)), FreeNodes: free / nodeCost}, nil
}

func (s *store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes = nil
	s.refund(s.space.Used())
	return nil
}
