package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
)

// The index's buckets. Numbers in keys are big-endian.
var (
	metaBucket        = []byte("meta")        // stateKey: state
	stepsBucket       = []byte("steps")       // ID: Step
	changesBucket     = []byte("changes")     // Seq: Change
	blocksBucket      = []byte("blocks")      // Seq, index: Ref
	pathsBucket       = []byte("paths")       // directory, 0, name, 0, Seq
	linksBucket       = []byte("links")       // Ino, Seq, of shared nodes changed in place or touched
	blobsBucket       = []byte("blobs")       // hash: location
	checkpointsBucket = []byte("checkpoints") // name: Checkpoint
	landmarksBucket   = []byte("landmarks")   // Seq, of changes that bear on other paths
	notesBucket       = []byte("notes")       // key: value

	buckets  = [][]byte{metaBucket, stepsBucket, changesBucket, blocksBucket, pathsBucket, linksBucket, blobsBucket, checkpointsBucket, landmarksBucket, notesBucket}
	stateKey = []byte("state")
)

func key(prefix []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		prefix = binary.BigEndian.AppendUint64(prefix, n)
	}
	return prefix
}

func lastNumber(k []byte) uint64 { return binary.BigEndian.Uint64(k[len(k)-8:]) }

// pathPrefix sorts a directory's names together.
func pathPrefix(path string) []byte {
	prefix := append(append(make([]byte, 0, len(path)+9), path...), 0)
	prefix[strings.LastIndexByte(path, '/')] = 0
	return prefix
}

// guard turns what a damaged index does to bbolt into an error.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the history's index is damaged: %v", cause)
		}
	}()
	return f()
}

// fold brings the index up to date.
func (j *Journal) fold() error {
	j.folding.Lock()
	defer j.folding.Unlock()
	j.mu.Lock()
	current := j.revision == j.indexed && j.db.Load() != nil
	if j.revision != j.indexed {
		_ = j.flush() // a failure leaves a gap, and what came before can still be read
	}
	end, revision := j.log.at, j.revision
	j.backlog = 0
	j.mu.Unlock()
	if current {
		return nil
	}
	err := guard(func() error { return j.foldTo(end, false) })
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.failure = err
		return err
	}
	j.indexed = revision
	maps.DeleteFunc(j.recent, func(_ [hashSize]byte, at location) bool {
		return at.segment < end.segment || at.segment == end.segment && at.offset < end.offset
	})
	return nil
}

// foldTo checks each blob against its hash if the log may have been torn.
func (j *Journal) foldTo(end position, torn bool) error {
	if err := j.openIndex(); err != nil {
		return err
	}
	return j.update(func(b *batch) error {
		b.torn = torn
		for at := b.state.folded; at.segment <= end.segment; at = (position{segment: at.segment + 1}) {
			limit := int64(math.MaxInt64)
			if at.segment == end.segment {
				limit = end.offset
			}
			if err := b.foldSegment(segmentPath(j.dir, at.segment), at, limit); err != nil {
				return err
			}
		}
		b.state.folded = end
		return nil
	})
}

// update commits a batch. It needs j.folding held.
func (j *Journal) update(fill func(*batch) error) error {
	var b *batch
	err := j.db.Load().Update(func(tx *bbolt.Tx) error {
		b = j.newBatch(tx)
		if err := fill(b); err != nil {
			return err
		}
		return b.commit(tx)
	})
	if err == nil {
		j.state = b.state
	}
	return err
}

// batch gathers edits to the index, which bbolt takes much faster in order.
type batch struct {
	view    View
	state   state
	torn    bool
	stored  uint64 // changes before this one may be in the index
	steps   map[uint64]*Step
	changes map[uint64]*Change           // nil if deleted
	writes  map[string]map[string][]byte // by bucket and key; nil deletes
}

func (j *Journal) newBatch(tx *bbolt.Tx) *batch {
	return &batch{
		view: View{tx: tx}, state: j.state, stored: j.state.nextSeq,
		steps: map[uint64]*Step{}, changes: map[uint64]*Change{}, writes: map[string]map[string][]byte{},
	}
}

func (b *batch) set(bucket, key, value []byte) {
	if b.writes[string(bucket)] == nil {
		b.writes[string(bucket)] = map[string][]byte{}
	}
	b.writes[string(bucket)][string(key)] = value
}

func (b *batch) foldSegment(path string, from position, limit int64) error {
	if limit <= from.offset {
		return nil
	}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	blobs := false
	err = readFrames(io.NewSectionReader(f, from.offset, limit-from.offset), from, func(fr frame) {
		blobs = blobs || fr.kind == frameBlob
		if fr.kind != frameBlob || !b.torn || isSound(f, fr, b.state.seed) {
			b.apply(fr)
		}
	})
	if err != nil || !blobs {
		return err
	}
	return f.Sync() // the index must not name bytes that a power loss can take
}

func isSound(segment *os.File, blob frame, seed uint64) bool {
	_, err := readBlob(segment, [hashSize]byte(blob.payload), blob.blob, seed)
	return err == nil
}

// apply folds one frame. One that makes no sense is left out.
func (b *batch) apply(f frame) {
	switch f.kind {
	case frameStep:
		if s := new(Step); decode(f.payload, s) == nil {
			if old := b.step(s.ID); old != nil {
				s.First, s.End, s.Changes, s.UndoneBy = old.First, old.End, old.Changes, old.UndoneBy
			}
			b.steps[s.ID] = s
			b.markUndone(s)
			b.state.steps, b.state.nextSeq = max(b.state.steps, s.ID), max(b.state.nextSeq, s.End)
		}
	case frameChange:
		if c := new(Change); decode(f.payload, c) == nil {
			b.add(c)
		}
	case frameBlock:
		if r := new(blockRecord); decode(f.payload, r) == nil && b.change(r.seq) != nil {
			b.set(blocksBucket, key(nil, r.seq, uint64(r.Index)), encode(&r.Ref))
		}
	case frameAmend:
		if r := new(amendRecord); decode(f.payload, r) == nil {
			b.amend(r)
		}
	case frameCheckpoint:
		if c := new(Checkpoint); decode(f.payload, c) == nil && len(c.Name) <= MaxPath {
			var value []byte
			if c.Step != 0 {
				value = encode(c)
			}
			b.set(checkpointsBucket, []byte(c.Name), value)
		}
	case frameBlob:
		b.set(blobsBucket, f.payload, encode(&f.blob))
	case frameStamp:
		if r := new(stampRecord); decode(f.payload, r) == nil && b.change(r.seq) != nil {
			b.change(r.seq).After = r.after
		}
	case frameNote:
		if r := new(noteRecord); decode(f.payload, r) == nil {
			b.set(notesBucket, []byte(r.key), append([]byte(nil), r.value...))
		}
	case frameSeed:
		b.state.seed, _ = binary.Uvarint(f.payload)
	}
}

// markUndone marks the step that an undo took back whole. If that was an undo
// too, the step that it had taken back counts again, and so on.
func (b *batch) markUndone(undo *Step) {
	for inForce := true; undo.Kind == KindUndo && undo.Done && !undo.Failed && len(undo.Paths) == 0; inForce = !inForce {
		target := b.step(undo.Undoes)
		if target == nil || target.ID >= undo.ID {
			return
		}
		target.UndoneBy = 0
		if inForce {
			target.UndoneBy = undo.ID
		}
		undo = target
	}
}

func (b *batch) step(id uint64) *Step {
	if b.steps[id] == nil {
		if s, ok := b.view.Step(id); ok {
			b.steps[id] = &s
		}
	}
	return b.steps[id]
}

func (b *batch) change(seq uint64) *Change {
	if _, known := b.changes[seq]; !known {
		if c, ok := b.view.Change(seq); ok {
			b.changes[seq] = &c
		}
	}
	return b.changes[seq]
}

func (b *batch) add(c *Change) {
	b.changes[c.Seq] = c
	b.state.nextSeq = max(b.state.nextSeq, c.Seq+1)
	if s := b.step(c.Step); s != nil {
		if s.First == s.End {
			s.First = c.Seq
		}
		s.End = c.Seq + 1
		if c.IsListed() {
			s.Changes++
		}
	}
}

func (b *batch) amend(r *amendRecord) {
	c := b.change(r.seq)
	switch {
	case c == nil:
	case r.cancel || r.unlist:
		if s := b.step(c.Step); s != nil && s.Changes > 0 && c.IsListed() {
			s.Changes--
		}
		c.Flags |= Unlisted
		if r.cancel {
			b.remove(c)
		}
	default:
		c.Keep, c.Loss = r.keep, r.loss
	}
}

func (b *batch) remove(c *Change) {
	b.changes[c.Seq] = nil
	if c.Seq < b.stored {
		b.index(c, nil, nil)
		for _, block := range b.view.Blocks(c.Seq) {
			b.set(blocksBucket, key(nil, c.Seq, uint64(block.Index)), nil)
		}
	}
}

// index sets a change's entry to value, and those that lead to it to marker.
func (b *batch) index(c *Change, value, marker []byte) {
	b.set(changesBucket, key(nil, c.Seq), value)
	b.set(pathsBucket, key(pathPrefix(c.Path), c.Seq), marker)
	if c.IsMove() {
		b.set(pathsBucket, key(pathPrefix(c.Dest), c.Seq), marker)
	}
	if (c.Op == Modify || c.Op == Touch) && c.Is(Shared) {
		b.set(linksBucket, key(nil, c.Ino, c.Seq), marker)
	}
	if c.isLandmark() {
		b.set(landmarksBucket, key(nil, c.Seq), marker)
	}
}

func (b *batch) commit(tx *bbolt.Tx) error {
	for _, c := range b.changes {
		if c != nil {
			b.index(c, encode(c), []byte{})
		}
	}
	for k := range b.writes[string(blocksBucket)] {
		if c, known := b.changes[lastNumber([]byte(k[:8]))]; known && c == nil {
			b.writes[string(blocksBucket)][k] = nil
		}
	}
	for id, s := range b.steps {
		b.set(stepsBucket, key(nil, id), encode(s))
	}
	b.set(metaBucket, stateKey, encode(&b.state))
	for name, writes := range b.writes {
		bucket := tx.Bucket([]byte(name))
		bucket.FillPercent = 0.9
		for _, k := range slices.Sorted(maps.Keys(writes)) {
			var err error
			if value := writes[k]; value == nil {
				err = bucket.Delete([]byte(k))
			} else {
				err = bucket.Put([]byte(k), value)
			}
			if err != nil {
				return err
			}
		}
	}
	return b.view.err
}
