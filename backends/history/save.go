package history

import (
	"bytes"
	"context"
	"errors"
	"math"
	"sync"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history/internal/journal"
	"github.com/deepmount/deepmount/internal/tree"
)

const (
	blockSize = journal.BlockSize
	// Forgetting an open record or a settled node only costs saving something again.
	maxOpenRecords = 1 << 14
	maxSettled     = 1 << 18
)

// openRecord says that a step has a record for a node, to which its further changes
// add only what they destroy of the original. recorder.mu guards it, and it
// changes only under a lock on the node.
type openRecord struct {
	step *step
	seq  uint64
	// keep is the record's Keep: from there on, nothing is left to save.
	keep    int64
	saved   map[int64]bool
	loss    journal.Loss
	settled uint64 // the inode number that it has settled, if any
	// made is the path at which the step made the node, if it did, and vacant
	// is true if that path was free before.
	made   string
	vacant bool
	// reused is true once a second call relies on the record.
	reused bool
	// shared is true if the node is on a shared route, where each call is checked.
	shared bool
}

// damage is the range of a file that a call destroys.
type damage struct {
	from, to int64
	// writes is true if the range gets data, and false if it becomes a hole or is cut off.
	writes bool
}

func truncation(size int64) damage { return damage{from: size, to: math.MaxInt64} }

func (d damage) truncates() bool { return d.to == math.MaxInt64 }

func (d damage) changesContent() bool { return d.writes || d.to > d.from }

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
		r.closeRecords()
	}
	r.records[id] = t
}

// closeRecords has the next call on each node begin a new record. It needs r.mu held.
func (r *recorder) closeRecords() {
	r.records, r.tracks, r.watchedDirs = map[backends.ID]*openRecord{}, map[uint64]*track{}, map[string]bool{}
}

// recordOf needs r.mu held.
func (r *recorder) recordOf(s *step, id backends.ID) *openRecord {
	if t := r.records[id]; t != nil && t.step == s {
		return t
	}
	return nil
}

var blockPool = sync.Pool{New: func() any { return new([blockSize]byte) }}

// pinReserve is what saving for a pin leaves free on the disk.
const pinReserve = 4 << 20

// save adds to a record what a damage is about to destroy. If it cannot, it notes
// that in the record, and fails only if a pin or a restore needs the content, or if
// the caller has stopped waiting for it.
func (r *recorder) save(ctx context.Context, t *openRecord, path string, n *node, d damage) error {
	// On a shared route a small file is saved whole, so that it rests on nothing.
	if n.Mode.IsSymlink() || n.route.shared && d.changesContent() && (n.Size <= blockSize || isGitIndex(path)) {
		d = truncation(0)
	}
	r.mu.Lock()
	keep, needless := t.keep, t.survives(d)
	how := journal.Keeping{InRAM: !n.place.Info.Persistent, Pinned: r.isPinned(n)}
	required := how.Pinned || t.step.restoring && !t.step.unkept[path]
	r.mu.Unlock()
	if needless {
		return nil
	}
	lost := damage{from: d.from, to: min(d.to, keep), writes: d.writes}
	size := min(lost.to-lost.from, n.Used)
	var loss journal.Loss
	switch {
	case required && !how.InRAM && size > r.journal.Free()-pinReserve:
		return backends.Errorf(syscall.ENOSPC, "the history must keep what %s holds, for a checkpoint or an undo, and the disk of %s is full: delete a checkpoint, or free some space", path, r.opts.Dir)
	case !required && !n.Mode.IsSymlink() && size > r.room(t, how.InRAM):
		loss = journal.LossTooLarge
	default:
		loss = r.saveBlocks(ctx, t, n, lost, keep, how)
	}
	switch {
	case loss == journal.LossUnreadable && ctx.Err() != nil:
		return tree.Interrupted(ctx)
	case d.truncates():
		keep = d.from
	case loss != 0:
		keep = 0
	default:
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.keep, t.loss = keep, max(t.loss, loss)
	r.journal.Amend(t.seq, keep, t.loss)
	if keep == 0 {
		r.settleSaved(t, n)
	}
	return nil
}

// isPinned reports whether a pin may need what a node holds. The methods
// from here to unsettle need r.mu held.
func (r *recorder) isPinned(n *node) bool {
	return !n.route.shared && r.settled != nil && !r.settled[n.Ino]
}

// settleNode notes that no pin needs anything more of a node.
func (r *recorder) settleNode(n *node) {
	if !n.route.shared && r.settled != nil && len(r.settled) < maxSettled {
		r.settled[n.Ino] = true
	}
}

// settleSaved is settleNode for a node that a record now holds whole.
func (r *recorder) settleSaved(t *openRecord, n *node) {
	if t.seq >= r.sealed && n.Nlink <= 1 && !r.settled[n.Ino] {
		r.settleNode(n)
		t.settled = n.Ino
	}
}

// unsettle undoes settleSaved, for a record that is taken back.
func (r *recorder) unsettle(t *openRecord) { delete(r.settled, t.settled) }

// stepLimit is the most that a step saves. One that outgrew the history would be dropped whole.
func (c *core) stepLimit(inRAM bool) int64 {
	if inRAM {
		return c.opts.MaxMemory
	}
	return c.opts.MaxSize / 3 * 2
}

// room returns how much more a record may save that nothing but its own undo
// needs. One file must not push everything else out.
func (r *recorder) room(t *openRecord, inRAM bool) int64 {
	spare := r.opts.MaxMemory / 2
	if !inRAM {
		spare = r.journal.Room()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	saved := int64(len(t.saved)) * blockSize
	switch {
	case t.step.restoring:
		return 0
	case inRAM:
		return spare - saved
	}
	return min(spare, r.opts.MaxSize/8-saved, r.stepLimit(false)-t.step.saved)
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
		saved := t.saved[index]
		r.mu.Unlock()
		if saved {
			continue
		}
		size, err := r.inner.ReadAt(ctx, n.ID, buf[:min(blockSize, keep-index*blockSize)], index*blockSize)
		if err != nil {
			return journal.LossUnreadable
		}
		added := r.journal.SaveBlock(t.seq, index, bytes.TrimRight(buf[:size], "\x00"), how)
		r.mu.Lock()
		if !how.InRAM && !how.Pinned {
			t.step.saved += added
		}
		if t.saved == nil {
			t.saved = map[int64]bool{}
		}
		t.saved[index] = true
		r.mu.Unlock()
	}
	return 0
}
