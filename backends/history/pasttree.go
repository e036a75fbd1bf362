package history

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// pastTree is the past as a read-only backend: all points, as /.deepmount shows
// them, or one of them.
type pastTree struct {
	tree.MadeUp
	core *core
	// plain is true of a tree that the history itself works on. It gives the real
	// attributes, shows all that is known, and looks each path up only once.
	plain  bool
	states map[string]*state
	// guarded is true if the policy is to judge each read.
	guarded bool
	info    backends.Info
	// pin, if set, lets mkdir make a checkpoint.
	pin func(context.Context, PinOptions) (Pinned, error)

	mu     sync.Mutex
	byID   map[backends.ID]*pastNode
	byKey  map[pastKey]*pastNode
	lastID backends.ID
}

// pastKey includes the point, since a name may come to stand for another one.
type pastKey struct {
	path  string // in the tree
	point point
}

type pastNode struct {
	pastKey
	attr backends.Attr
	refs uint64 // guarded by pastTree.mu
	// state has no path above the points.
	state   *state
	content *content
}

var (
	_ backends.Locator = (*pastTree)(nil)
	_ backends.Sparse  = (*pastTree)(nil)
)

func (c *core) newTree() *pastTree {
	t := &pastTree{MadeUp: tree.NewMadeUp("history", errPast), core: c, byID: map[backends.ID]*pastNode{}, byKey: map[pastKey]*pastNode{}}
	t.info = t.MadeUp.Info()
	return t
}

// newPointsTree returns the tree of /.deepmount.
func (c *core) newPointsTree() *pastTree {
	t := c.newTree()
	t.guarded = true
	t.internFrame("/")
	return t
}

// newPlainTree returns a plain tree, whose top is to be found with [pastTree.open].
func (c *core) newPlainTree(at point) *pastTree {
	t := c.newTree()
	t.plain, t.states = true, map[string]*state{}
	t.intern("/", &state{path: "/", point: at, Attr: backends.Attr{Mode: backends.TypeDir}}, 0)
	return t
}

// open returns the top of a plain tree.
func (t *pastTree) open(ctx context.Context) (tree.Node, error) {
	s, err := t.stateAt(ctx, "/", t.byID[backends.Root].point)
	if err != nil {
		return tree.Node{}, err
	}
	return t.nodeOf(s), nil
}

// nodeOf references a state in a plain tree.
func (t *pastTree) nodeOf(s *state) tree.Node {
	if !s.exists() && s.lost == "" {
		return tree.Node{Backend: t, Path: s.path}
	}
	return tree.Node{Attr: t.intern(s.path, s, 0), Backend: t, Path: s.path}
}

func (t *pastTree) stateAt(ctx context.Context, path string, at point) (*state, error) {
	t.mu.Lock()
	known := t.states[path]
	t.mu.Unlock()
	if known != nil {
		return known, nil
	}
	s, err := t.core.stateAt(ctx, path, at, nil)
	if err == nil && t.plain {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.states[path] = &s
	}
	return &s, err
}

// known returns the state of a path that was looked up in a plain tree, or else that of no node.
func (t *pastTree) known(path string, at point) *state {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.states[path]; s != nil {
		return s
	}
	return &state{path: path, point: at, route: t.core.routeAt(path, false)}
}

func (t *pastTree) Info() backends.Info { return t.info }

func (k pastKey) ino() uint64 {
	seed := k.point.seq
	if k.point.pin != nil {
		seed = ^k.point.pin.Step
	}
	return max(2, xxh3.HashStringSeed(k.path, seed)>>(64-tree.InoBits))
}

func (t *pastTree) node(id backends.ID) (*pastNode, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// intern references the node of a state.
func (t *pastTree) intern(path string, s *state, ttl time.Duration) backends.Attr {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := pastKey{path, s.point}
	n := t.byKey[key]
	if n == nil || t.plain {
		t.lastID++
		n = &pastNode{pastKey: key, state: s, content: t.core.contentOf(s), attr: t.attrOf(key, s)}
		n.attr.ID, n.attr.TTL = t.lastID, ttl
		t.byID[t.lastID], t.byKey[key] = n, n
	}
	n.refs++
	return n.attr
}

func (t *pastTree) attrOf(key pastKey, s *state) backends.Attr {
	attr := s.Attr
	attr.Used = s.used()
	if !s.exists() {
		attr.Mode = backends.TypeFile
	}
	if t.plain {
		return attr
	}
	attr.Ino, attr.Nlink, attr.Version, attr.Atime, attr.Ctime = key.ino(), 1, 1, attr.Mtime, attr.Mtime
	if attr.Mode.IsDir() {
		attr.Size = 0
	} else if s.lost != "" {
		// The kernel does not read an empty file, and so would not see the error.
		attr.Size, attr.Mode = max(attr.Size, 1), attr.Mode|0o444
	}
	return attr
}

// internFrame references one of the two directories above the points. Points
// come and go, so these are never cached.
func (t *pastTree) internFrame(path string) backends.Attr {
	frame := backends.Attr{Mode: backends.TypeDir | 0o555, UID: self.UID, GID: self.GID, Mtime: time.Now()}
	if t.pin != nil && isPoints(path) {
		frame.Mode |= 0o200
	}
	return t.intern(path, &state{Attr: frame}, time.Nanosecond)
}

func (t *pastTree) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	parent, err := t.directory(dir)
	if err == nil {
		err = tree.CheckName(name)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	path, was, at := tree.Join(parent.path, name), tree.Join(parent.state.path, name), parent.point
	switch {
	case parent.state.path != "":
	case isPoints(path):
		return t.internFrame(path), nil
	case parent.path == "/" || name == Now:
		return backends.Attr{}, syscall.ENOENT
	default:
		was = "/"
		at, err = t.core.point(name)
		if err != nil {
			return backends.Attr{}, err
		}
	}
	s, err := t.stateAt(ctx, was, at)
	if err == nil && !s.exists() && (!t.plain || s.lost == "") {
		err = syscall.ENOENT
	}
	if err != nil {
		return backends.Attr{}, err
	}
	var ttl time.Duration
	if t.guarded {
		ttl = time.Minute
	}
	return t.intern(path, s, ttl), nil
}

func (t *pastTree) directory(id backends.ID) (*pastNode, error) {
	n, err := t.node(id)
	if err == nil && !n.attr.Mode.IsDir() {
		err = syscall.ENOTDIR
	}
	return n, err
}

func (t *pastTree) Forget(id backends.ID, count uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == backends.Root {
		return
	}
	n.refs -= min(count, n.refs)
	if n.refs == 0 {
		delete(t.byID, id)
		delete(t.byKey, n.pastKey)
	}
}

func (t *pastTree) Stat(_ context.Context, id backends.ID) (backends.Attr, error) {
	n, err := t.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	return n.attr, nil
}

func (t *pastTree) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	n, err := t.directory(dir)
	if err != nil {
		return nil, err
	}
	var entries []backends.Entry
	add := func(name string, at point, mode backends.Mode) {
		entries = append(entries, backends.Entry{Name: name, Ino: pastKey{tree.Join(n.path, name), at}.ino(), Type: mode.Type()})
	}
	var states []state
	switch {
	case t.plain:
		states, err = t.core.knownEntriesOf(ctx, n.state)
	case n.state.path != "":
		states, err = t.listAfresh(ctx, n.state)
	case n.path == "/":
		add(strings.TrimPrefix(pointsDir, topPath+"/"), point{}, backends.TypeDir)
	default:
		for _, pin := range t.core.pins.listed() {
			add(pin.Name, pointOfPin(pin), backends.TypeDir)
		}
	}
	for i := range states {
		add(states[i].name(), n.point, states[i].Mode)
	}
	return entries, err
}

// listAfresh does not go by the directory's state, whose proof is as old as its node.
func (t *pastTree) listAfresh(ctx context.Context, dir *state) ([]state, error) {
	fresh, err := t.core.stateAt(ctx, dir.path, dir.point, nil)
	if err != nil {
		return nil, err
	} else if !fresh.Mode.IsDir() {
		return nil, lostError(dir.path, lostExternally)
	}
	return t.core.entriesOf(ctx, &fresh)
}

// readableNode refuses by itself too, in case no policy above knows these paths.
func (t *pastTree) readableNode(ctx context.Context, id backends.ID) (*pastNode, error) {
	n, err := t.node(id)
	if err != nil || !t.guarded {
		return n, err
	}
	t.core.rec.noteRead(ctx, 0)
	if path := n.state.path; path != "" && !t.core.readable(path) {
		return nil, errUnreadable(path)
	}
	return n, nil
}

func (t *pastTree) Readlink(ctx context.Context, id backends.ID) (string, error) {
	switch n, err := t.readableNode(ctx, id); {
	case err != nil:
		return "", err
	case !n.attr.Mode.IsSymlink():
		return "", syscall.EINVAL
	case n.state.lost != "":
		return "", lostError(n.state.path, n.state.lost)
	default:
		return n.state.target, nil
	}
}

func (t *pastTree) file(ctx context.Context, id backends.ID, off int64) (*content, error) {
	n, err := t.readableNode(ctx, id)
	if err != nil {
		return nil, err
	}
	return n.content, errors.Join(tree.CheckFile(n.attr.Mode), tree.CheckRange(off, 0))
}

func (t *pastTree) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	f, err := t.file(ctx, id, off)
	if err != nil {
		return 0, err
	}
	return f.readAt(ctx, p, off)
}

func (t *pastTree) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	f, err := t.file(ctx, id, off)
	if err != nil {
		return 0, 0, err
	}
	if s := f.state(); s.lost != "" {
		return 0, 0, lostError(s.path, s.lost)
	}
	return f.nextData(ctx, off)
}

func (t *pastTree) Locate(id backends.ID) backends.Place {
	n, err := t.node(id)
	if err != nil {
		return backends.Place{Unlinked: true}
	}
	return backends.Place{Paths: []string{n.path}, Info: t.info}
}
