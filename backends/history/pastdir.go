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
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	topName   = ".deepmount"
	topPath   = "/" + topName
	pointsDir = topPath + "/at"

	// The router leaves these ranges alone. Inode numbers stay below 2^53.
	pastIDs  backends.ID = 0xFF << 56
	inoBits              = 45
	pastInos             = 0xFF << inoBits
)

// pastDir is the backend that adds /.deepmount to the recorder. A real entry of
// that name takes precedence.
type pastDir struct {
	*recorder

	tableMu sync.Mutex
	byID    map[backends.ID]*pastNode
	byKey   map[pastKey]*pastNode
	lastID  backends.ID
}

// pastKey includes the point, since a name may come to stand for another one.
type pastKey struct {
	path  string
	point uint64
}

type pastNode struct {
	pastKey
	attr backends.Attr
	refs uint64 // guarded by pastDir.tableMu
	// was is the workspace path that it shows, and is empty above the points.
	was     string
	target  string
	content *content
}

var (
	_ backends.Locator = (*pastDir)(nil)
	_ backends.Sparse  = (*pastDir)(nil)
	_ backends.Finder  = (*pastDir)(nil)
)

func newPastDir(rec *recorder) *pastDir {
	return &pastDir{recorder: rec, byID: map[backends.ID]*pastNode{}, byKey: map[pastKey]*pastNode{}, lastID: pastIDs}
}

func isPast(id backends.ID) bool { return id >= pastIDs }

func (k pastKey) ino() uint64 { return pastInos | xxh3.HashStringSeed(k.path, k.point)>>(64-inoBits) }

func (d *pastDir) node(id backends.ID) (*pastNode, error) {
	d.tableMu.Lock()
	defer d.tableMu.Unlock()
	if n := d.byID[id]; n != nil {
		return n, nil
	}
	return nil, syscall.ESTALE
}

// intern references the node of a state.
func (d *pastDir) intern(path string, s *state, ttl time.Duration) backends.Attr {
	d.tableMu.Lock()
	defer d.tableMu.Unlock()
	key := pastKey{path, s.point}
	n := d.byKey[key]
	if n == nil {
		d.lastID++
		size, mtime := s.size, time.Unix(0, s.mtime)
		mode := s.mode
		if s.lost != "" && !mode.IsDir() {
			// The kernel does not read an empty file, and so would not see the error.
			size, mode = max(size, 1), mode|0o444
		}
		n = &pastNode{pastKey: key, was: s.path, target: s.target, content: d.contentOf(s), attr: backends.Attr{
			ID: d.lastID, Ino: key.ino(), Mode: mode, Nlink: 1, UID: s.uid, GID: s.gid, Rdev: s.rdev,
			Size: size, Used: size, Atime: mtime, Mtime: mtime, Ctime: mtime, Version: 1, TTL: ttl,
		}}
		d.byID[d.lastID], d.byKey[key] = n, n
	}
	n.refs++
	return n.attr
}

// internFrame references one of the two directories above the points. Points
// come and go, so these are never cached.
func (d *pastDir) internFrame(path string) backends.Attr {
	return d.intern(path, &state{mode: backends.TypeDir | 0o555, uid: self.UID, gid: self.GID, mtime: time.Now().UnixNano()}, time.Nanosecond)
}

func (d *pastDir) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	if !isPast(dir) {
		attr, err := d.inner.Lookup(ctx, dir, name)
		if dir == backends.Root && name == topName && errors.Is(err, syscall.ENOENT) {
			return d.internFrame(topPath), nil
		}
		return attr, err
	}
	parent, err := d.directory(dir)
	if err == nil {
		err = tree.CheckName(name)
	}
	if err != nil {
		return backends.Attr{}, err
	}
	path, was, point := journal.Join(parent.path, name), journal.Join(parent.was, name), parent.point
	switch {
	case path == pointsDir:
		return d.internFrame(path), nil
	case parent.path == topPath, parent.path == pointsDir && name == Now, parent.was != "" && d.excluded(was):
		return backends.Attr{}, syscall.ENOENT
	case parent.path == pointsDir:
		if point, err = d.point(name); err != nil {
			return backends.Attr{}, err
		}
		was = "/"
	}
	s, err := d.stateAt(ctx, was, point, nil)
	if err == nil && !s.exists() {
		err = syscall.ENOENT
	}
	if err != nil {
		return backends.Attr{}, err
	}
	return d.intern(path, &s, time.Minute), nil
}

func (d *pastDir) directory(id backends.ID) (*pastNode, error) {
	n, err := d.node(id)
	if err == nil && !n.attr.Mode.IsDir() {
		err = syscall.ENOTDIR
	}
	return n, err
}

func (d *pastDir) Forget(id backends.ID, count uint64) {
	if !isPast(id) {
		d.recorder.Forget(id, count)
		return
	}
	d.tableMu.Lock()
	defer d.tableMu.Unlock()
	if n := d.byID[id]; n != nil {
		if n.refs -= min(count, n.refs); n.refs == 0 {
			delete(d.byID, id)
			delete(d.byKey, n.pastKey)
		}
	}
}

func (d *pastDir) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	if !isPast(id) {
		return d.inner.Stat(ctx, id)
	}
	n, err := d.node(id)
	if err != nil {
		return backends.Attr{}, err
	}
	return n.attr, nil
}

func (d *pastDir) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	if !isPast(dir) {
		return d.inner.List(ctx, dir)
	}
	n, err := d.directory(dir)
	if err != nil {
		return nil, err
	}
	var entries []backends.Entry
	add := func(name string, point uint64, mode backends.Mode) {
		entries = append(entries, backends.Entry{Name: name, Ino: pastKey{journal.Join(n.path, name), point}.ino(), Type: mode.Type()})
	}
	switch n.path {
	case topPath:
		add(strings.TrimPrefix(pointsDir, topPath+"/"), 0, backends.TypeDir)
	case pointsDir:
		err = d.journal.View(func(v *journal.View) {
			for _, cp := range v.Checkpoints() {
				add(cp.Name, cp.Seq, backends.TypeDir)
			}
		})
	default:
		var states []state
		states, err = d.entriesAt(ctx, n.was, n.point)
		for i := range states {
			add(states[i].name(), n.point, states[i].mode)
		}
	}
	return entries, err
}

// readableNode refuses by itself too, in case no policy above knows these paths.
func (d *pastDir) readableNode(ctx context.Context, id backends.ID) (*pastNode, error) {
	d.noteRead(ctx, id)
	n, err := d.node(id)
	if err == nil && n.was != "" && !d.readable(n.was) {
		err = errUnreadable(n.was)
	}
	return n, err
}

func (d *pastDir) Readlink(ctx context.Context, id backends.ID) (string, error) {
	if !isPast(id) {
		return d.recorder.Readlink(ctx, id)
	}
	switch n, err := d.readableNode(ctx, id); {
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

func (d *pastDir) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if !isPast(id) {
		return d.recorder.ReadAt(ctx, id, p, off)
	}
	n, err := d.readableNode(ctx, id)
	if err == nil {
		err = errors.Join(tree.CheckFile(n.attr.Mode), tree.CheckRange(off, 0))
	}
	if err != nil {
		return 0, err
	}
	return n.content.readAt(ctx, p, off)
}

func (d *pastDir) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	if isPast(id) {
		return map[string]string{}, nil
	}
	return d.inner.Xattrs(ctx, id)
}

func (d *pastDir) Sync(ctx context.Context, id backends.ID) error {
	if isPast(id) {
		return nil
	}
	return d.recorder.Sync(ctx, id)
}

func (d *pastDir) Usage(ctx context.Context, id backends.ID) (backends.Usage, error) {
	if isPast(id) {
		id = backends.Root
	}
	return d.inner.Usage(ctx, id)
}

func (d *pastDir) Locate(id backends.ID) backends.Place {
	if !isPast(id) {
		return d.locator.Locate(id)
	}
	n, err := d.node(id)
	if err != nil {
		return backends.Place{Unlinked: true}
	}
	return backends.Place{Paths: []string{n.path}, Route: topPath + "/", Info: backends.Info{Kind: "history", ReadOnly: true}}
}

func (d *pastDir) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	if !isPast(id) {
		return tree.NextData(ctx, d.inner, id, off)
	}
	attr, err := d.Stat(ctx, id)
	if err == nil && off >= attr.Size {
		err = syscall.ENXIO
	}
	return off, attr.Size, err
}

func (d *pastDir) Find(ctx context.Context, dir backends.ID, q backends.Query) ([]backends.Found, error) {
	if finder, ok := backends.As[backends.Finder](d.inner); ok && !isPast(dir) {
		return finder.Find(ctx, dir, q)
	}
	return nil, syscall.ENOTSUP
}

// Alias returns the workspace path that a path in /.deepmount shows, by which a
// policy must judge it. Other paths stand for themselves.
//
// Deprecated: exported only for wiring. Set mount.Config.Policy.
func Alias(path string) string {
	if !tree.Within(path, topPath) {
		return path
	}
	if rest, ok := strings.CutPrefix(path, pointsDir+"/"); ok {
		_, rest, _ = strings.Cut(rest, "/")
		return "/" + rest
	} else if path == topPath || path == pointsDir {
		return "/"
	}
	return path
}
