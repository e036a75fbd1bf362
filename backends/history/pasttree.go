package history

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// pastTree is the read-only backend of /.deepmount.
type pastTree struct {
	tree.MadeUp
	rec *recorder

	mu     sync.Mutex
	byID   map[backends.ID]*pastNode
	byKey  map[pastKey]*pastNode
	lastID backends.ID
}

// pastKey includes the point, since a name may come to stand for another one.
type pastKey struct {
	path  string
	point uint64
}

type pastNode struct {
	pastKey
	attr backends.Attr
	refs uint64 // guarded by pastTree.mu
	// was is the workspace path that it shows, and is empty above the points.
	was     string
	target  string
	content *content
}

func newPointsTree(rec *recorder) *pastTree {
	t := &pastTree{MadeUp: tree.NewMadeUp("history", errPast), rec: rec, byID: map[backends.ID]*pastNode{}, byKey: map[pastKey]*pastNode{}}
	t.internFrame("/")
	return t
}

func (k pastKey) ino() uint64 { return tree.PastIDs.Ino(xxh3.HashStringSeed(k.path, k.point)) }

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
	if n == nil {
		t.lastID++
		size, mtime := s.size, time.Unix(0, s.mtime)
		mode := s.mode
		if s.lost != "" && !mode.IsDir() {
			// The kernel does not read an empty file, and so would not see the error.
			size, mode = max(size, 1), mode|0o444
		}
		n = &pastNode{pastKey: key, was: s.path, target: s.target, content: t.rec.contentOf(s), attr: backends.Attr{
			ID: t.lastID, Ino: key.ino(), Mode: mode, Nlink: 1, UID: s.uid, GID: s.gid, Rdev: s.rdev,
			Size: size, Used: size, Atime: mtime, Mtime: mtime, Ctime: mtime, Version: 1, TTL: ttl,
		}}
		t.byID[t.lastID], t.byKey[key] = n, n
	}
	n.refs++
	return n.attr
}

// internFrame references one of the two directories above the points. Points
// come and go, so these are never cached.
func (t *pastTree) internFrame(path string) backends.Attr {
	return t.intern(path, &state{mode: backends.TypeDir | 0o555, uid: self.UID, gid: self.GID, mtime: time.Now().UnixNano()}, time.Nanosecond)
}

func (t *pastTree) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	parent, err := t.directory(dir)
	if err == nil {
		err = tree.CheckName(name)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	path, was, point := tree.Join(parent.path, name), tree.Join(parent.was, name), parent.point
	switch {
	case path == "/at":
		return t.internFrame(path), nil
	case parent.path == "/", parent.path == "/at" && name == Now, parent.was != "" && t.rec.excluded(was):
		return backends.Attr{}, syscall.ENOENT
	case parent.path == "/at":
		point, err = t.rec.point(name)
		if err != nil {
			return backends.Attr{}, err
		}
		was = "/"
	}
	s, err := t.rec.stateAt(ctx, was, point, nil)
	if err == nil && !s.exists() {
		err = syscall.ENOENT
	}
	if err != nil {
		return backends.Attr{}, err
	}
	return t.intern(path, &s, time.Minute), nil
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
	add := func(name string, point uint64, mode backends.Mode) {
		entries = append(entries, backends.Entry{Name: name, Ino: pastKey{tree.Join(n.path, name), point}.ino(), Type: mode.Type()})
	}
	switch n.path {
	case "/":
		add("at", 0, backends.TypeDir)
	case "/at":
		err = t.rec.journal.View(func(v *journal.View) {
			for _, cp := range v.Checkpoints() {
				add(cp.Name, cp.Seq, backends.TypeDir)
			}
		})
	default:
		var states []state
		states, err = t.rec.entriesAt(ctx, n.was, n.point)
		for i := range states {
			add(states[i].name(), n.point, states[i].mode)
		}
	}
	return entries, err
}

// readableNode refuses by itself too, in case no policy above knows these paths.
func (t *pastTree) readableNode(ctx context.Context, id backends.ID) (*pastNode, error) {
	t.rec.noteRead(ctx, 0)
	n, err := t.node(id)
	if err == nil && n.was != "" && !t.rec.readable(n.was) {
		err = errUnreadable(n.was)
	}
	return n, err
}

func (t *pastTree) Readlink(ctx context.Context, id backends.ID) (string, error) {
	switch n, err := t.readableNode(ctx, id); {
	case err != nil:
		return "", err
	case !n.attr.Mode.IsSymlink():
		return "", syscall.EINVAL
	case n.target == "":
		return "", backends.Errorf(syscall.EIO, "the old target of %s is not known", n.was)
	default:
		return n.target, nil
	}
}

func (t *pastTree) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	n, err := t.readableNode(ctx, id)
	if err == nil {
		err = errors.Join(tree.CheckFile(n.attr.Mode), tree.CheckRange(off, 0))
	}
	if err != nil {
		return 0, err
	}
	return n.content.readAt(ctx, p, off)
}

func (t *pastTree) Locate(id backends.ID) backends.Place {
	n, err := t.node(id)
	if err != nil {
		return backends.Place{Unlinked: true}
	}
	return backends.Place{Paths: []string{n.path}, Info: t.Info()}
}
