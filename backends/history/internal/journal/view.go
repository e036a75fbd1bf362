package journal

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
)

// View is a snapshot of the index. A damaged record reads as missing, and fails
// the call to [Journal.View].
type View struct {
	tx  *bbolt.Tx
	ram *ram
	err error
}

// View calls f with everything recorded so far. f must not wait for anything.
func (j *Journal) View(f func(*View)) error {
	if err := j.fold(); err != nil {
		return err
	}
	return guard(func() error {
		return j.db.View(func(tx *bbolt.Tx) error {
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

// Bounds returns the earliest point that is known without a checkpoint, and the present.
func (v *View) Bounds() (horizon, now uint64) {
	var s state
	v.load(v.tx.Bucket(metaBucket).Get(stateKey), &s)
	return s.horizon, s.nextSeq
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

// SharedChanges yields the changes in place, from a point on, to a node that had several names.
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

// NamesIn yields the names in a directory that changed from a point on, maybe repeatedly.
func (v *View) NamesIn(dir string, from uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		prefix := []byte(strings.TrimSuffix(dir, "/") + "\x00")
		for k := range v.scan(pathsBucket, prefix, prefix) {
			if name := k[len(prefix) : len(k)-9]; lastNumber(k) >= from && len(name) > 0 && !yield(string(name)) {
				return
			}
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

// Checkpoint returns one checkpoint.
func (v *View) Checkpoint(name string) (c Checkpoint, ok bool) {
	ok = v.load(v.tx.Bucket(checkpointsBucket).Get([]byte(name)), &c)
	return c, ok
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
