package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime/debug"
	"slices"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/deepmount/deepmount/backends"
)

// fillPercent suits keys that mostly ascend, with some put in between.
const fillPercent = 0.8

// Change sets a key's value, or deletes the key if Value is nil. Commit may
// write to the spare capacity of both.
type Change struct {
	Key, Value []byte

	old form
}

// form is how a record is stored.
type form uint8

const (
	absent form = iota
	inline
	blob
)

// IsFull reports whether a commit or Grow failed for lack of space.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// Commit makes changes to distinct keys, atomically and durably, and uses the
// slice up. After a failure it may be tried again, unless [File.Unwritable].
func (f *File) Commit(changes []Change) (*Snapshot, error) {
	if f.unwritable == nil && f.snap != nil && !f.unchanged() {
		f.unwritable = backends.Errorf(syscall.EIO, "the file was deleted, cut short or overwritten while in use")
	}
	if f.unwritable != nil {
		return nil, f.unwritable
	}
	for i := range changes {
		c := &changes[i]
		c.Key = sealKey(c.Key[:0], c.Key)
		if c.Value != nil {
			c.Value = binary.BigEndian.AppendUint64(c.Value, valueSum(c.Key, c.Value))
		}
	}
	// bbolt splits nodes only at the end, so any other order is quadratic.
	slices.SortFunc(changes, func(a, b Change) int { return bytes.Compare(a.Key, b.Key) })
	if f.snap != nil {
		if err := f.snap.survey(changes); err != nil {
			return nil, err
		}
	}
	err := f.write(changes)
	if err == nil {
		f.committed = true
		err = f.load()
	} else if IsFull(err) && f.unchanged() {
		return nil, err
	}
	if err != nil {
		// After a failed fsync, nobody knows what the disk holds.
		f.unwritable = err
		return nil, err
	}
	return f.snap, nil
}

// unchanged reports whether the file is still as the last commit left it.
func (f *File) unchanged() bool {
	m, err := f.readMeta()
	return err == nil && f.snap != nil && m == f.snap.meta
}

// survey notes what each change replaces, and checks the pages that bbolt will
// go through.
func (s *Snapshot) survey(changes []Change) (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	checked := map[*byte]bool{}
	check := func(p page) {
		if !checked[&p[0]] {
			checked[&p[0]] = true
			p.checkLayout()
		}
	}
	c := cursor{snap: s}
	var shrinking *byte
	for i := range changes {
		change := &changes[i]
		found := c.seek(change.Key)
		leaf, at := c.leaf()
		check(leaf)
		for _, step := range c.path[:c.depth] {
			check(step.page)
		}
		// A page that may get too empty may be merged with a neighbour.
		if found && &leaf[0] != shrinking && (change.Value == nil || leaf.isBucket(at) || len(change.Value) > maxInline) {
			shrinking = &leaf[0]
			for _, step := range c.path[:c.depth] {
				for j := max(0, step.at-1); j < min(step.page.count(), step.at+2); j++ {
					check(s.child(step.page, j))
				}
			}
		}
		switch {
		case !found && c.misled(change.Key):
			return errMisled
		case !found:
		case leaf.isBucket(at):
			Record{s, leaf, at}.blobPage()
			change.old = blob
		default:
			change.old = inline
		}
	}
	return nil
}

func (f *File) write(changes []Change) (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	f.wedged = true
	err = f.db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucketName)
		if err != nil {
			return err
		}
		b.FillPercent = fillPercent
		for _, c := range changes {
			if err := apply(b, c); err != nil {
				return err
			}
		}
		return nil
	})
	f.wedged = false
	return err
}

func apply(b *bbolt.Bucket, c Change) (err error) {
	isInline := c.Value != nil && len(c.Value) <= maxInline
	if c.old == blob {
		err = b.DeleteBucket(c.Key)
	} else if c.old == inline && !isInline {
		err = b.Delete(c.Key)
	}
	if err != nil || c.Value == nil {
		return err
	}
	if isInline {
		return b.Put(c.Key, c.Value)
	}
	own, err := b.CreateBucket(c.Key)
	if err != nil {
		return err
	}
	return errors.Join(own.Put([]byte(blobKey), c.Value), own.SetSequence(uint64(len(c.Value))))
}
