package history

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

// recorder is the backend that writes history. A call that destroys content
// is recorded before it is made, and one that only adds a name afterwards, so
// that no record left by a crash can make a restore delete what was there.
type recorder struct {
	backends.Backend
	*core

	// mu is never held during a call to the backend. It ranks above the journal's locks.
	mu       sync.Mutex
	threads  map[uint32]*step // by thread id
	bursts   map[uint32]*step // by pid
	commands map[uint32]*step // by the pid from which a command's processes descend
	remote   []*step          // the commands that run behind the mount
	records  map[backends.ID]*openRecord
	expiry   *time.Timer
	stopped  bool

	lastToChange *step
	memoryRoutes map[string]bool // that have been changed
	// settled is nil unless there is a checkpoint since Open. It holds paths on
	// memory routes of which no checkpoint needs anything more to be saved.
	settled map[string]bool
}

func newRecorder(c *core) *recorder {
	r := &recorder{
		Backend: c.inner, core: c,
		threads: map[uint32]*step{}, bursts: map[uint32]*step{}, commands: map[uint32]*step{},
		records: map[backends.ID]*openRecord{}, memoryRoutes: map[string]bool{},
	}
	r.expiry = time.AfterFunc(time.Hour, r.expire)
	r.expiry.Stop()
	return r
}

func (r *recorder) Unwrap() backends.Backend { return r.inner }

func (r *recorder) Forget(id backends.ID, n uint64) {
	r.mu.Lock()
	delete(r.records, id) // the ID may come to name another node
	r.mu.Unlock()
	r.inner.Forget(id, n)
}

func (r *recorder) Sync(ctx context.Context, id backends.ID) error {
	r.journal.Flush()
	return r.inner.Sync(ctx, id)
}

func (r *recorder) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	r.noteRead(ctx, id)
	return r.inner.ReadAt(ctx, id, p, off)
}

func (r *recorder) Readlink(ctx context.Context, id backends.ID) (string, error) {
	r.noteRead(ctx, id)
	return r.inner.Readlink(ctx, id)
}

// noteRead remembers from what kind of route a tool call has read. For a node
// that the router does not know, it assumes memory.
func (r *recorder) noteRead(ctx context.Context, id backends.ID) {
	if r.opts.Allows == nil && r.opts.AllPersistent {
		return
	}
	if s, ok := ctx.Value(stepKey{}).(*step); ok {
		persistent := r.locator.Locate(id).Info.Persistent
		r.mu.Lock()
		defer r.mu.Unlock()
		s.inRAM, s.onDisk = s.inRAM || !persistent, s.onDisk || persistent
	}
}

func (r *recorder) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	e, err := r.edit(ctx, id, damage{from: off, to: off + int64(len(p)), writes: true})
	if err != nil {
		return 0, err
	}
	n, err := r.inner.WriteAt(ctx, id, p, off)
	e.finish(n > 0)
	return n, err
}

func (r *recorder) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	e, err := r.edit(ctx, id, damage{writes: true})
	if err != nil {
		return 0, err
	}
	defer e.finish(true) // a failed one may have written a part
	return r.inner.Append(ctx, id, p)
}

func (r *recorder) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	var d damage
	if mode&backends.AllocateZero != 0 {
		d = damage{from: off, to: off + length}
	}
	e, err := r.edit(ctx, id, d)
	if err != nil {
		return err
	}
	err = r.inner.Allocate(ctx, id, mode, off, length)
	e.finish(err == nil)
	return err
}

func (r *recorder) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	if u.Size == nil && u.Perm == nil && u.UID == nil && u.GID == nil {
		return r.inner.SetAttr(ctx, id, u)
	}
	var d damage
	if u.Size != nil {
		d = truncation(*u.Size)
	}
	e, err := r.edit(ctx, id, d)
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := r.inner.SetAttr(ctx, id, u)
	e.finish(err == nil)
	return attr, err
}

func (r *recorder) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	content, release, err := tree.Receive(ctx, r.inner, id, "", content)
	if err != nil {
		return backends.Attr{}, err
	}
	defer release()
	e, err := r.edit(ctx, id, truncation(0))
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := r.inner.Replace(ctx, id, content, version)
	e.finish(err == nil)
	return attr, err
}

// add needs r.mu held.
func (r *recorder) add(s *step, c *journal.Change) {
	c.Step = s.ID
	if c.Op != journal.Gap && (len(c.Path) > journal.MaxPath || len(c.Dest) > journal.MaxPath) {
		*c = journal.GapChange(s.ID, "a change to a path longer than 16 KiB was not recorded")
	}
	r.journal.Add(c)
	s.changed, r.lastToChange = true, s
	if !s.isBurst() && !s.Secret {
		s.Secret = !r.readable(c.Path) || c.IsMove() && !r.readable(c.Dest)
	}
}

// describe returns the record of a change to a node, with nothing saved yet. It needs r.mu held.
func (r *recorder) describe(s *step, op journal.Op, path string, n *node) journal.Change {
	c := journal.Change{
		Op: op, Path: path, Mode: n.Mode, UID: n.UID, GID: n.GID, Rdev: n.Rdev, Ino: n.Ino, Mtime: n.Mtime.UnixNano(),
	}
	if op != journal.Create && !n.Mode.IsDir() {
		c.Size, c.Keep = n.Size, n.Size
	}
	if !n.Mode.IsDir() && (n.Nlink > 1 || n.place.Unlinked) {
		c.Flags |= journal.Shared
	}
	if !r.noteRoute(s, n.place) {
		c.Flags |= journal.Volatile
	}
	return c
}

// noteRoute remembers that a step changed a route, and reports whether that is
// persistent. It needs r.mu held.
func (r *recorder) noteRoute(s *step, place backends.Place) bool {
	if place.Info.Persistent {
		s.onDisk = true
	} else {
		s.inRAM, r.memoryRoutes[place.Route] = true, true
	}
	return place.Info.Persistent
}

// node is a referenced node and its place.
type node struct {
	backends.Attr
	place backends.Place
}

func (r *recorder) located(attr backends.Attr) *node {
	return &node{attr, r.locator.Locate(attr.ID)}
}
