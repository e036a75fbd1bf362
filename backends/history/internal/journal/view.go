package journal

import (
	"bytes"
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
)

// View is a snapshot of the index. A damaged record reads as missing, and fails
// the call to [Journal.View].
type View struct {
	tx  *bbolt.Tx
	ram *RAM
	err error
}

// View calls f with everything recorded so far. f must not wait for anything.
func (j *Journal) View(f func(*View)) error {
	if err := j.fold(); err != nil {
		return err
	}
	return guard(func() error {
		return j.db.Load().View(func(tx *bbolt.Tx) error {
			v := View{tx: tx, ram: j.ram}
			f(&v)
			return v.err
		})
	})
}

func (v *View) load(value []byte, r record) bool {
	if value == nil {
		return false
	}
	err := decode(value, r)
	v.err = cmp.Or(v.err, err)
	return err == nil
}

// scan yields the entries that have a prefix, from a key on.
func (v *View) scan(bucket, prefix, from []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(k, value []byte) bool) {
		c := v.tx.Bucket(bucket).Cursor()
		for k, value := c.Seek(from); k != nil && bytes.HasPrefix(k, prefix) && yield(k, value); k, value = c.Next() {
		}
	}
}

func (v *View) state() (s state) {
	v.load(v.tx.Bucket(metaBucket).Get(stateKey), &s)
	return s
}

// Bounds returns the earliest point that is known without a pin, and the present.
func (v *View) Bounds() (horizon, now uint64) {
	s := v.state()
	return s.horizon, s.nextSeq
}

// Knows reports whether the past at a point is kept, pins aside.
func (v *View) Knows(point uint64) bool {
	s := v.state()
	return point >= s.horizon || slices.Contains(s.anchors, point)
}

// Step returns one step.
func (v *View) Step(id uint64) (s Step, ok bool) {
	ok = v.load(v.tx.Bucket(stepsBucket).Get(key(nil, id)), &s)
	return s, ok
}

// StepsAfter yields the steps with a greater ID, oldest first. The pointer is reused.
func (v *View) StepsAfter(id uint64) iter.Seq[*Step] {
	return func(yield func(*Step) bool) {
		var s Step
		for _, value := range v.scan(stepsBucket, nil, key(nil, id)) {
			s = (Step{})
			if v.load(value, &s) && s.ID > id && !yield(&s) {
				return
			}
		}
	}
}

// StepsBefore yields the steps with a smaller ID, newest first. The pointer is reused.
func (v *View) StepsBefore(id uint64) iter.Seq[*Step] {
	return func(yield func(*Step) bool) {
		c := v.tx.Bucket(stepsBucket).Cursor()
		k, value := c.Seek(key(nil, id))
		if k == nil {
			k, value = c.Last()
		}
		for s := new(Step); k != nil; k, value = c.Prev() {
			*s = (Step{})
			if v.load(value, s) && s.ID < id && !yield(s) {
				return
			}
		}
	}
}

// Change returns one change.
func (v *View) Change(seq uint64) (c Change, ok bool) {
	ok = v.load(v.tx.Bucket(changesBucket).Get(key(nil, seq)), &c)
	return c, ok
}

// Changes yields the changes in [from, to), in order.
func (v *View) Changes(from, to uint64) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		var c Change
		for k, value := range v.scan(changesBucket, nil, key(nil, from)) {
			if lastNumber(k) >= to || v.load(value, &c) && !yield(c) {
				return
			}
		}
	}
}

// ChangesOf yields the changes from a point on whose Path or Dest is path.
func (v *View) ChangesOf(path string, from uint64) iter.Seq[Change] {
	return v.indexed(pathsBucket, pathPrefix(path), from)
}

// SharedChanges yields the changes in place and the touches, from a point on, of a node that had several names.
func (v *View) SharedChanges(ino, from uint64) iter.Seq[Change] {
	return v.indexed(linksBucket, key(nil, ino), from)
}

func (v *View) indexed(bucket, prefix []byte, from uint64) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for k := range v.scan(bucket, prefix, key(prefix, from)) {
			if c, ok := v.Change(lastNumber(k)); ok && !yield(c) {
				return
			}
		}
	}
}

// Landmarks yields the changes in [from, to) that bear on other paths than their
// own: gaps, moves of directories, exchanges, and changes to shared nodes.
func (v *View) Landmarks(from, to uint64) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		for c := range v.indexed(landmarksBucket, nil, from) {
			if c.Seq >= to || !yield(c) {
				return
			}
		}
	}
}

// ChangesOfBefore yields the changes before a point whose Path or Dest is path, newest first.
func (v *View) ChangesOfBefore(path string, before uint64) iter.Seq[Change] {
	return v.indexedBefore(pathsBucket, pathPrefix(path), before)
}

// SharedChangesBefore is [View.SharedChanges] for those before a point, newest first.
func (v *View) SharedChangesBefore(ino, before uint64) iter.Seq[Change] {
	return v.indexedBefore(linksBucket, key(nil, ino), before)
}

func (v *View) indexedBefore(bucket, prefix []byte, before uint64) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		cursor := v.tx.Bucket(bucket).Cursor()
		k, _ := cursor.Seek(key(prefix, before))
		if k == nil {
			k, _ = cursor.Last()
		} else {
			k, _ = cursor.Prev()
		}
		for ; bytes.HasPrefix(k, prefix); k, _ = cursor.Prev() {
			if c, ok := v.Change(lastNumber(k)); ok && !yield(c) {
				return
			}
		}
	}
}

// NamesIn yields the names in a directory that changed from a point on.
func (v *View) NamesIn(dir string, from uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		for path := range v.paths([]byte(strings.TrimSuffix(dir, "/")+"\x00"), from, math.MaxUint64) {
			if name := path[strings.LastIndexByte(path, '/')+1:]; name != "" && !yield(name) {
				return
			}
		}
	}
}

// PathsChanged yields each path that changed in [from, to), at the cost of the
// paths that ever changed, however often they did.
func (v *View) PathsChanged(from, to uint64) iter.Seq[string] { return v.paths(nil, from, to) }

func (v *View) paths(prefix []byte, from, to uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		cursor := v.tx.Bucket(pathsBucket).Cursor()
		for k, _ := cursor.Seek(prefix); k != nil && bytes.HasPrefix(k, prefix); {
			own := slices.Clip(k[:len(k)-8])
			if lastNumber(k) < from {
				k, _ = cursor.Seek(key(own, from))
				continue
			}
			if lastNumber(k) < to && !yield(strings.Replace(string(own[:len(own)-1]), "\x00", "/", 1)) {
				return
			}
			k, _ = cursor.Seek(key(own, math.MaxUint64))
		}
	}
}

// ChangesWithin yields the changes to a path and to all below it, in any order.
func (v *View) ChangesWithin(path string) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		dir := strings.TrimSuffix(path, "/")
		for _, prefix := range [][]byte{pathPrefix(path), []byte(dir + "\x00"), []byte(dir + "/")} {
			for k := range v.scan(pathsBucket, prefix, prefix) {
				if c, ok := v.Change(lastNumber(k)); ok && !yield(c) {
					return
				}
			}
		}
	}
}

// Blocks returns the blocks that a change saved.
func (v *View) Blocks(seq uint64) []Block {
	var blocks []Block
	prefix := key(nil, seq)
	for k, value := range v.scan(blocksBucket, prefix, prefix) {
		if b := (Block{Index: int64(lastNumber(k))}); v.load(value, &b.Ref) {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// Has reports whether content is still kept.
func (v *View) Has(ref Ref) bool {
	if ref.InRAM {
		_, err := v.ram.get(ref)
		return err == nil
	}
	return ref.Size == 0 || v.tx.Bucket(blobsBucket).Get(ref.Hash[:]) != nil
}

// Checkpoints returns them all, oldest first.
func (v *View) Checkpoints() []Checkpoint {
	var all []Checkpoint
	for _, value := range v.scan(checkpointsBucket, nil, nil) {
		if c := new(Checkpoint); v.load(value, c) {
			all = append(all, *c)
		}
	}
	slices.SortFunc(all, func(a, b Checkpoint) int { return cmp.Compare(a.Step, b.Step) })
	return all
}
