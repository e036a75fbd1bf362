package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	// blockSize is the unit of reading. A smaller file is read in one atomic call.
	blockSize = 256 << 10
	// maxScan is the size up to which a read goes through the whole file, to
	// count its lines and to hash it.
	maxScan = 32 << 20
	// patience is how long a call waits for a file that others keep changing.
	patience = time.Minute
)

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// errRaced says that another writer came between, and the call can start over.
var errRaced = errors.New("the file was replaced meanwhile; try again")

// fileTable tracks the files that tools are rewriting or reading at length.
type fileTable struct {
	mu    sync.Mutex
	inUse map[backends.ID]*fileState
}

type fileState struct {
	users    int           // under fileTable.mu
	writer   chan struct{} // holds a token during a rewrite
	rewrites atomic.Int64  // counts those that have ended
}

func (ft *fileTable) use(id backends.ID) (state *fileState, release func()) {
	ft.mu.Lock()
	defer ft.mu.Unlock()
	state = ft.inUse[id]
	if state == nil {
		if ft.inUse == nil {
			ft.inUse = map[backends.ID]*fileState{}
		}
		state = &fileState{writer: make(chan struct{}, 1)}
		ft.inUse[id] = state
	}
	state.users++
	return state, func() {
		ft.mu.Lock()
		defer ft.mu.Unlock()
		state.users--
		if state.users == 0 {
			delete(ft.inUse, id)
		}
	}
}

// lock makes this toolbox's writers of a file take turns, and refreshes n.
// Against all other writers, Replace's version check stands guard.
func (t *Toolbox) lock(ctx context.Context, n *node) (unlock func(), err error) {
	state, release := t.files.use(n.ID)
	select {
	case state.writer <- struct{}{}:
	case <-ctx.Done():
		release()
		return nil, ctx.Err()
	}
	unlock = func() {
		state.rewrites.Add(1)
		<-state.writer
		release()
	}
	n.Attr, err = t.b.Stat(ctx, n.ID)
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// open returns a file's content, and refreshes n. If a tool rewrites the file
// meanwhile, the reader gives the old or the new or fails with errRaced, never a
// mixture. It stops at the size that n then has, so a growing log has an end.
func (t *Toolbox) open(ctx context.Context, n *node) (content io.Reader, done func(), err error) {
	if n.Size < blockSize {
		buf := blocks.Get().(*[blockSize]byte)
		size, err := t.b.ReadAt(ctx, n.ID, buf[:], 0)
		if err == nil && size < blockSize {
			n.Size = int64(size)
			return bytes.NewReader(buf[:size]), func() { blocks.Put(buf) }, nil
		}
		blocks.Put(buf)
		if err != nil {
			return nil, nil, err
		}
	}
	state, release := t.files.use(n.ID)
	r := &longReader{ctx: ctx, b: t.b, state: state, rewrites: state.rewrites.Load(), shared: t.place(n.ID).Info.Remote}
	r.attr, err = t.b.Stat(ctx, n.ID)
	if err != nil {
		release()
		return nil, nil, err
	}
	n.Attr, r.rest = r.attr, t.plain(ctx, r.attr)
	return r, release, nil
}

// plain reads a file with no regard for other writers.
func (t *Toolbox) plain(ctx context.Context, attr backends.Attr) io.Reader {
	return cancellable{ctx, io.LimitReader(tree.NewReader(ctx, t.b, attr.ID), attr.Size)}
}

// cancellable ends with its context, which a local store never looks at.
type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

// longReader reads a file that takes more than one call.
type longReader struct {
	ctx      context.Context
	b        backends.Backend
	attr     backends.Attr
	state    *fileState
	rewrites int64
	shared   bool // other machines may rewrite the file, unknown to state
	rest     io.Reader
}

func (r *longReader) Read(p []byte) (int, error) {
	n, err := r.rest.Read(p)
	if r.shared || len(r.state.writer) > 0 || r.state.rewrites.Load() != r.rewrites {
		now, err := r.b.Stat(r.ctx, r.attr.ID)
		if err != nil {
			return 0, err
		}
		if now.Version != r.attr.Version {
			return 0, errRaced
		}
	}
	return n, err
}

// view calls use with a file's content. If that races with a rewrite it does so
// once more, this time holding the writers off.
func (t *Toolbox) view(ctx context.Context, n *node, use func(io.Reader) error) error {
	try := func() error {
		content, done, err := t.open(ctx, n)
		if err != nil {
			return err
		}
		defer done()
		return use(content)
	}
	if err := try(); !errors.Is(err, errRaced) {
		return err
	}
	unlock, err := t.lock(ctx, n)
	if err != nil {
		return err
	}
	defer unlock()
	return use(t.plain(ctx, n.Attr))
}

// version names a file's content, given the hash of all of it. A hash stays the
// same across a chmod, a remount and another daemon, which a backend's version
// need not. Only a file too large to hash at each read goes by its attributes.
func version(attr backends.Attr, hash uint64) string {
	if attr.Size > maxScan {
		hash = xxh3.Hash(fmt.Append(nil, attr.Ino, attr.Version, attr.Size, attr.Mtime.UnixNano()))
	}
	return fmt.Sprintf("%016x", hash)
}

// checkVersion refuses a locked file that is not at the version named, if any.
func (t *Toolbox) checkVersion(ctx context.Context, n node, want string) error {
	if want == "" {
		return nil
	}
	hash := xxh3.New()
	if n.Size <= maxScan {
		if _, err := io.Copy(hash, t.plain(ctx, n.Attr)); err != nil {
			return err
		}
	}
	if version(n.Attr, hash.Sum64()) != want {
		return t.stale(n.Path)
	}
	return nil
}

func (t *Toolbox) stale(path string) error {
	return fail(CodeStaleVersion, "%s: the file has changed since that version was read, so nothing was written; read it again and redo the change", t.show(path))
}
