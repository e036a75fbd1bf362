package history

import (
	"context"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
)

// recorder is the backend that writes history.
type recorder struct {
	backends.Backend
	*core

	// mu is never held during a call to the backend. It ranks above the journal's locks.
	mu          sync.Mutex
	threads     map[uint32]*step // by thread id
	bursts      map[uint32]*step // by pid
	commands    map[uint32]*step // by the pid from which a command's processes descend
	remote      []*step          // the commands that run behind the mount
	records     map[backends.ID]*openRecord
	tracks      map[uint64]*track // by inode number
	watchedDirs map[string]bool   // by watchAbove
	expiry      *time.Timer
	stopped     bool

	lastToChange *step
	memoryRoutes map[string]bool // that have been changed
	// settled is nil unless there is a pin. It holds the inode numbers of nodes on
	// exclusive routes of which no pin needs anything more to be saved.
	settled map[uint64]bool
	sealed  uint64 // the point of the last seal
	// sharedChanges counts the changes to shared routes.
	sharedChanges uint64
}

func newRecorder(c *core) *recorder {
	r := &recorder{
		Backend: c.inner, core: c,
		threads: map[uint32]*step{}, bursts: map[uint32]*step{}, commands: map[uint32]*step{},
		memoryRoutes: map[string]bool{},
	}
	r.closeRecords()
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
	if s := r.callOf(ctx); s != nil {
		persistent := r.locator.Locate(id).Info.Persistent
		r.mu.Lock()
		defer r.mu.Unlock()
		s.inRAM, s.onDisk = s.inRAM || !persistent, s.onDisk || persistent
	}
}

// add needs r.mu held.
func (r *recorder) add(s *step, c *journal.Change) {
	c.Step = s.ID
	if c.Op != journal.Gap && (len(c.Path) > journal.MaxPath || len(c.Dest) > journal.MaxPath) {
		*c = journal.GapChange(s.ID, "a change to a path longer than 16 KiB was not recorded")
	}
	r.journal.Add(c)
	s.changed, r.lastToChange = true, s
	s.list(c)
	if c.Is(journal.Stamped) && !c.IsExternal() {
		r.sharedChanges++
	}
	if (s.lasts || !s.isBurst()) && !s.Secret {
		s.Secret = !r.readable(c.Path) || c.IsMove() && !r.readable(c.Dest)
	}
}

// cancel takes back one of a step's records. It needs r.mu held.
func (r *recorder) cancel(s *step, seq uint64) {
	r.journal.Cancel(seq)
	s.unlist(seq)
}

// writeAhead hands a restore's records to the kernel at once, so that after a
// crash it can tell its own changes from those of others.
func (r *recorder) writeAhead(s *step) {
	if s != nil && s.restoring {
		r.journal.Flush()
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
	if n.route.shared {
		c.Flags |= journal.Stamped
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
	route *route
}

func (r *recorder) located(attr backends.Attr) *node {
	place := r.locator.Locate(attr.ID)
	return &node{attr, place, r.routeOf(place)}
}
