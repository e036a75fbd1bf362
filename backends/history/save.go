package history

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	blockSize = journal.BlockSize
	// Forgetting an open record or a settled path only costs saving something again.
	maxOpenRecords = 1 << 14
	maxSettled     = 1 << 16
)

// openRecord says that a step has a record for a node, to which its further changes
// add only what they destroy of the original. recorder.mu guards it, and it
// changes only under a lock on the node.
type openRecord struct {
	step *step
	seq  uint64
	// keep is the record's Keep: from there on, nothing is left to save.
	keep  int64
	saved map[int64]bool
	// made is the path at which the step made the node, if it did, and vacant
	// is true if that path was free before.
	made   string
	vacant bool
	// reused is true once a second call relies on the record.
	reused bool
}

// damage is the range of a file that a call destroys.
type damage struct {
	from, to int64
	// writes is true if the range gets data, and false if it becomes a hole or is cut off.
	writes bool
}

func truncation(size int64) damage { return damage{from: size, to: math.MaxInt64} }

func (d damage) truncates() bool { return d.to == math.MaxInt64 }

// survives reports whether the record holds all that a damage destroys.
func (t *openRecord) survives(d damage) bool {
	to := min(d.to, t.keep)
	if d.from >= to || d.from < 0 {
		return true
	}
	for i := d.from / blockSize; i*blockSize < to; i++ {
		if !t.saved[i] {
			return false
		}
	}
	return !d.truncates()
}

// remember needs r.mu held.
func (r *recorder) remember(id backends.ID, t *openRecord) {
	if len(r.records) >= maxOpenRecords {
		clear(r.records)
	}
	r.records[id] = t
}

// recordOf needs r.mu held.
func (r *recorder) recordOf(s *step, id backends.ID) *openRecord {
	if t := r.records[id]; t != nil && t.step == s {
		return t
	}
	return nil
}

// edit is a change in place, between its record and its end. It may be zero.
type edit struct {
	rec   *recorder
	lock  *tree.PathLock
	id    backends.ID
	began *openRecord // if this call began the record
}

// edit records that a node is about to change in place.
func (r *recorder) edit(ctx context.Context, id backends.ID, d damage) (edit, error) {
	s := r.stepFor(ctx, id)
	r.mu.Lock()
	t := r.recordOf(s, id)
	covered := t != nil && t.survives(d)
	if covered {
		t.reused = true
	}
	rename := d.writes && s.Kind == KindProcess && !s.renamed
	s.renamed = s.renamed || rename
	r.mu.Unlock()
	if rename {
		r.rename(s)
	}
	if covered {
		return edit{}, nil
	}

	n := new(node)
	var path string
	lock, err := r.locks.Lock(ctx, func() (tree.Scope, error) {
		n.place, path = r.locator.Locate(id), ""
		i := slices.IndexFunc(n.place.Paths, func(p string) bool { return !r.excluded(p) })
		if i < 0 {
			return tree.Scope{Node: id}, nil
		}
		path = n.place.Paths[i]
		return tree.Scope{Paths: []string{path}, Node: id}, nil
	})
	if err != nil {
		return edit{}, err
	}
	e := edit{rec: r, id: id, lock: lock}
	if path == "" || n.place.Info.ReadOnly {
		r.noteUnrecorded(s, n.place)
		return e, nil
	}
	ctx = context.WithoutCancel(ctx)
	n.Attr, err = r.inner.Stat(ctx, id)
	if err != nil {
		n.Attr = backends.Attr{Mode: backends.TypeFile, Nlink: 1}
	} else if n.Nlink == 0 {
		return e, nil
	}
	r.mu.Lock()
	t = r.recordOf(s, id)
	if t == nil {
		c := r.describe(s, journal.Modify, path, n)
		if err != nil {
			c.Loss = journal.LossUnreadable
		} else if n.place.Unlinked {
			c.Flags |= journal.Nameless
		}
		r.add(s, &c)
		t = &openRecord{step: s, seq: c.Seq, keep: c.Keep}
		r.remember(id, t)
		e.began = t
	}
	r.mu.Unlock()
	r.save(ctx, t, path, n, d)
	return e, nil
}

// noteUnrecorded keeps a call that changed an excluded path on a memory route off the disk too.
func (r *recorder) noteUnrecorded(s *step, place backends.Place) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.inRAM = s.inRAM || !place.Info.Persistent
}

// finish takes back the record of a call that changed nothing.
func (e edit) finish(changed bool) {
	if e.rec == nil {
		return
	}
	defer e.lock.Unlock()
	if e.began == nil || changed {
		return
	}
	e.rec.mu.Lock()
	defer e.rec.mu.Unlock()
	if !e.began.reused {
		delete(e.rec.records, e.id)
		e.rec.journal.Cancel(e.began.seq)
	}
}

var blockPool = sync.Pool{New: func() any { return new([blockSize]byte) }}

// save adds to a record what a damage is about to destroy. A failure is noted
// in the record, and does not stand in the way of the user's call.
func (r *recorder) save(ctx context.Context, t *openRecord, path string, n *node, d damage) {
	if n.Mode.IsSymlink() {
		d = truncation(0)
	}
	r.mu.Lock()
	keep, needless := t.keep, t.survives(d)
	how := journal.Keeping{InRAM: !n.place.Info.Persistent}
	if how.InRAM {
		how.Pinned = r.settled != nil && !r.settled[path]
		if d.truncates() && d.from == 0 {
			r.settlePath(path)
		}
	}
	r.mu.Unlock()
	if needless {
		return
	}
	loss := r.saveBlocks(ctx, t, n, damage{d.from, min(d.to, keep), d.writes}, keep, how)
	switch {
	case loss != 0:
		keep = 0
	case d.truncates():
		keep = d.from
	default:
		return
	}
	r.journal.Amend(t.seq, keep, loss)
	r.mu.Lock()
	defer r.mu.Unlock()
	t.keep = keep
}

// settlePath needs r.mu held.
func (r *recorder) settlePath(path string) {
	if r.settled != nil && len(r.settled) < maxSettled {
		r.settled[path] = true
	}
}

// fileLimit is the most that a step saves of one file, which must not push everything else out.
func (c *core) fileLimit(inRAM bool) int64 {
	if inRAM {
		return c.opts.MaxMemory / 2
	}
	return c.opts.MaxSize / 8
}

// room returns how much more a step may save on disk. One that outgrew the limit
// on size would be dropped whole, unless a checkpoint needs what it saves.
func (r *recorder) room(s *step) int64 {
	room := r.journal.Room()
	if r.checkpoints.Load() > 0 {
		return room
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return min(room, max(0, r.opts.MaxSize/3*2-s.saved))
}

func (r *recorder) saveBlocks(ctx context.Context, t *openRecord, n *node, d damage, keep int64, how journal.Keeping) journal.Loss {
	if n.Mode.IsSymlink() {
		target, err := r.inner.Readlink(ctx, n.ID)
		if err != nil {
			return journal.LossUnreadable
		}
		r.journal.SaveBlock(t.seq, 0, []byte(target), how)
		return 0
	}
	limit := r.fileLimit(how.InRAM)
	if size := min(d.to-d.from, n.Used); size > limit || !how.InRAM && size > r.room(t.step) {
		return journal.LossTooLarge
	}
	buf, _ := blockPool.Get().(*[blockSize]byte)
	defer blockPool.Put(buf)
	dataEnd := d.to
	if !d.writes && d.to-d.from > 4*blockSize {
		dataEnd = 0 // worth asking for the holes
	}
	for off := d.from; off < d.to; off = (off/blockSize + 1) * blockSize {
		var err error
		if off >= dataEnd {
			off, dataEnd, err = tree.NextData(ctx, r.inner, n.ID, off)
			if errors.Is(err, syscall.ENXIO) || err == nil && off >= d.to {
				return 0
			} else if err != nil {
				return journal.LossUnreadable
			}
		}
		index := off / blockSize
		r.mu.Lock()
		saved, count := t.saved[index], int64(len(t.saved))
		r.mu.Unlock()
		if saved {
			continue
		} else if count*blockSize > limit {
			return journal.LossTooLarge
		}
		size, err := r.inner.ReadAt(ctx, n.ID, buf[:min(blockSize, keep-index*blockSize)], index*blockSize)
		if err != nil {
			return journal.LossUnreadable
		}
		added := r.journal.SaveBlock(t.seq, index, bytes.TrimRight(buf[:size], "\x00"), how)
		r.mu.Lock()
		t.step.saved += added
		if t.saved == nil {
			t.saved = map[int64]bool{}
		}
		t.saved[index] = true
		r.mu.Unlock()
	}
	return 0
}
