package lazy

import (
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Tree is a backend that is open only while it is used, held or referenced. Its
// root is always there: a Stat of it opens nothing, so a directory of thousands
// of trees can be listed.
type Tree struct {
	pool     *Pool
	source   Source
	listener atomic.Pointer[func(backends.Change)]
	// refs counts the references to nodes. Their IDs would mean other nodes
	// after the next Open.
	refs  atomic.Int64
	peeks sync.WaitGroup

	// The rest is guarded by the pool's lock.
	state     state
	backend   backends.Backend
	uses      int
	used      time.Time
	refused   time.Time // when it last could not be closed
	stopDrain context.CancelFunc
}

var (
	_ backends.Backend = (*Tree)(nil)
	_ backends.Locator = (*Tree)(nil)
	_ backends.Watcher = (*Tree)(nil)
	_ backends.Sparse  = (*Tree)(nil)
	_ backends.Guard   = (*Tree)(nil)
	_ tree.MultiStore  = (*Tree)(nil)
)

// rootIno stays the same whether the tree is open or not, or find and rm would
// think that the directory was swapped under them.
var rootIno = tree.ThreadIDs.Ino(1)

// New returns a closed tree that was last used at the given time. What its
// source opens must be a [backends.Locator].
func (p *Pool) New(source Source, used time.Time) *Tree {
	return &Tree{pool: p, source: source, used: used}
}

// Info says nothing of what the tree holds; Locate does.
func (t *Tree) Info() backends.Info { return backends.Info{Kind: "workspace"} }

// Close is End.
func (t *Tree) Close() error { return t.End() }

// Watch sets the one listener, which outlasts each opening.
func (t *Tree) Watch(listener func(backends.Change)) { t.listener.Store(&listener) }

func (t *Tree) follow(b backends.Backend) {
	if feed, ok := backends.As[backends.Watcher](b); ok {
		feed.Watch(t.announce)
	}
}

func (t *Tree) announce(c backends.Change) {
	if listener := t.listener.Load(); listener != nil {
		(*listener)(c)
	}
}

// call runs f on the open backend.
func call[T any](ctx context.Context, t *Tree, f func(backends.Backend) (T, error)) (T, error) {
	b, err := t.use(ctx, true)
	if err != nil {
		var none T
		return none, err
	}
	defer t.done()
	return f(b)
}

// do is call for a method with no result.
func (t *Tree) do(ctx context.Context, f func(backends.Backend) error) error {
	_, err := call(ctx, t, func(b backends.Backend) (struct{}, error) { return struct{}{}, f(b) })
	return err
}

func (t *Tree) reference(attr backends.Attr, err error) (backends.Attr, error) {
	if err == nil {
		t.refs.Add(1)
	}
	return attr, err
}

func withRootIno(attr backends.Attr, err error) (backends.Attr, error) {
	if attr.ID == backends.Root {
		attr.Ino = rootIno
	}
	return attr, err
}

// Forget implements [backends.Backend].
func (t *Tree) Forget(id backends.ID, n uint64) {
	b := t.peek()
	if b == nil {
		return
	}
	defer t.unpeek()
	if id != backends.Root {
		b.Forget(id, n)
		t.refs.Add(-int64(n))
	}
}

// Stat makes up the root's attributes while the tree is closed.
func (t *Tree) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	if id != backends.Root {
		return call(ctx, t, func(b backends.Backend) (backends.Attr, error) { return b.Stat(ctx, id) })
	}
	if b := t.peek(); b != nil {
		defer t.unpeek()
		return withRootIno(b.Stat(ctx, id))
	}
	used, _ := t.Used()
	return backends.Attr{
		ID: id, Ino: rootIno, Mode: backends.TypeDir | 0o755, Nlink: 1, UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		Atime: used, Mtime: used, Ctime: used,
	}, nil
}

// Locate implements [backends.Locator].
func (t *Tree) Locate(id backends.ID) backends.Place {
	b := t.peek()
	if b == nil {
		return backends.Place{Paths: []string{"/"}, Route: "/", Info: t.Info()}
	}
	defer t.unpeek()
	locator, _ := backends.As[backends.Locator](b)
	return locator.Locate(id)
}

// StoreFor implements [tree.MultiStore].
func (t *Tree) StoreFor(id backends.ID, name string) backends.Backend {
	b := t.peek()
	if b == nil {
		return t
	}
	defer t.unpeek()
	return tree.StoreFor(b, id, name)
}

// Sync has nothing to do while the tree is closed.
func (t *Tree) Sync(ctx context.Context, id backends.ID) error {
	b := t.peek()
	if b == nil {
		return nil
	}
	defer t.unpeek()
	return b.Sync(ctx, id)
}

// Xattrs finds none on the root of a closed tree, of which ls -l asks for them.
func (t *Tree) Xattrs(ctx context.Context, id backends.ID) (map[string]string, error) {
	b := t.peek()
	if b == nil {
		return map[string]string{}, nil
	}
	defer t.unpeek()
	return b.Xattrs(ctx, id)
}

// Access implements [backends.Guard].
func (t *Tree) Access(ctx context.Context, id backends.ID, read, write bool) error {
	return t.do(ctx, func(b backends.Backend) error {
		if guard, ok := backends.As[backends.Guard](b); ok {
			return guard.Access(ctx, id, read, write)
		}
		return nil
	})
}

// AccessBelow implements [tree.SubtreeGuard].
func (t *Tree) AccessBelow(ctx context.Context, dir backends.ID) error {
	return t.do(ctx, func(b backends.Backend) error { return tree.AccessBelow(ctx, b, dir) })
}

// NextData implements [backends.Sparse].
func (t *Tree) NextData(ctx context.Context, id backends.ID, off int64) (start, end int64, err error) {
	b := t.peek()
	if b == nil {
		return 0, 0, syscall.ESTALE
	}
	defer t.unpeek()
	return tree.NextData(ctx, b, id, off)
}

// Lookup implements [backends.Backend].
func (t *Tree) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	return call(ctx, t, func(b backends.Backend) (backends.Attr, error) { return t.reference(b.Lookup(ctx, dir, name)) })
}

// Create implements [backends.Backend].
func (t *Tree) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	return call(ctx, t, func(b backends.Backend) (backends.Attr, error) { return t.reference(b.Create(ctx, dir, name, n)) })
}

// Link implements [backends.Backend].
func (t *Tree) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	return call(ctx, t, func(b backends.Backend) (backends.Attr, error) { return t.reference(b.Link(ctx, id, dir, name)) })
}

// SetAttr implements [backends.Backend].
func (t *Tree) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	return call(ctx, t, func(b backends.Backend) (backends.Attr, error) { return withRootIno(b.SetAttr(ctx, id, u)) })
}

// List implements [backends.Backend].
func (t *Tree) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	return call(ctx, t, func(b backends.Backend) ([]backends.Entry, error) { return b.List(ctx, dir) })
}

// Unlink implements [backends.Backend].
func (t *Tree) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return t.do(ctx, func(b backends.Backend) error { return b.Unlink(ctx, dir, name) })
}

// Rmdir implements [backends.Backend].
func (t *Tree) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return t.do(ctx, func(b backends.Backend) error { return b.Rmdir(ctx, dir, name) })
}

// Rename implements [backends.Backend].
func (t *Tree) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	return t.do(ctx, func(b backends.Backend) error { return b.Rename(ctx, dir, name, newDir, newName, mode) })
}

// Readlink implements [backends.Backend].
func (t *Tree) Readlink(ctx context.Context, id backends.ID) (string, error) {
	return call(ctx, t, func(b backends.Backend) (string, error) { return b.Readlink(ctx, id) })
}

// ReadAt implements [backends.Backend].
func (t *Tree) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return call(ctx, t, func(b backends.Backend) (int, error) { return b.ReadAt(ctx, id, p, off) })
}

// WriteAt implements [backends.Backend].
func (t *Tree) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return call(ctx, t, func(b backends.Backend) (int, error) { return b.WriteAt(ctx, id, p, off) })
}

// Append implements [backends.Backend].
func (t *Tree) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	return call(ctx, t, func(b backends.Backend) (int64, error) { return b.Append(ctx, id, p) })
}

// Replace implements [backends.Backend].
func (t *Tree) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	return call(ctx, t, func(b backends.Backend) (backends.Attr, error) { return b.Replace(ctx, id, content, version) })
}

// Allocate implements [backends.Backend].
func (t *Tree) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	return t.do(ctx, func(b backends.Backend) error { return b.Allocate(ctx, id, mode, off, length) })
}

// SetXattr implements [backends.Backend].
func (t *Tree) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	return t.do(ctx, func(b backends.Backend) error { return b.SetXattr(ctx, id, name, value) })
}

// Usage implements [backends.Backend].
func (t *Tree) Usage(ctx context.Context, id backends.ID) (backends.Usage, error) {
	return call(ctx, t, func(b backends.Backend) (backends.Usage, error) { return b.Usage(ctx, id) })
}
