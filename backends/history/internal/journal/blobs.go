package journal

import (
	"errors"
	"os"

	"github.com/zeebo/xxh3"
	"go.etcd.io/bbolt"
)

// ErrGone is the error for content that is no longer kept, or is damaged.
var ErrGone = errors.New("its old content is no longer kept")

// blob is content on its way into the log.
type blob struct {
	ref Ref
	// data is nil if there is nothing to write.
	data []byte
	// indexed is true if the index had the blob when Journal.sweeps was sweeps.
	indexed bool
	sweeps  uint64
}

// prepare does the part of storing content that needs no lock.
func (j *Journal) prepare(data []byte, inRAM, pinned bool) blob {
	switch {
	case len(data) == 0:
		return blob{}
	case inRAM:
		return blob{ref: j.ram.put(data, pinned)}
	}
	b := blob{data: data, ref: Ref{Hash: xxh3.Hash128Seed(data, j.seed).Bytes(), Size: uint32(len(data))}}
	j.mu.Lock()
	b.sweeps = j.sweeps
	j.mu.Unlock()
	if b.sweeps%2 == 0 {
		_, b.indexed = j.indexedAt(b.ref.Hash)
	}
	return b
}

// appendBlob needs j.mu held until the record that refers to the blob is in the
// log too, or a sweep could take the blob for garbage. It returns the bytes added.
func (j *Journal) appendBlob(b *blob) int64 {
	if b.data == nil || b.indexed && b.sweeps == j.sweeps {
		return 0
	}
	if _, ok := j.recent[b.ref.Hash]; ok {
		return 0
	}
	c := j.log.begin(frameBlob)
	c.buf = append(c.buf, b.ref.Hash[:]...)
	j.recent[b.ref.Hash] = location{j.log.end(b.data), b.ref.Size}
	return int64(b.ref.Size)
}

func (j *Journal) indexedAt(hash [hashSize]byte) (at location, ok bool) {
	err := guard(func() error {
		return j.db.View(func(tx *bbolt.Tx) error {
			value := tx.Bucket(blobsBucket).Get(hash[:])
			ok = value != nil && decode(value, &at) == nil
			return nil
		})
	})
	return at, ok && err == nil
}

// Read returns the content of a Ref that a [View] gave. The caller must not change it.
func (j *Journal) Read(ref Ref) ([]byte, error) {
	switch {
	case ref.Size == 0:
		return nil, nil
	case ref.InRAM:
		return j.ram.get(ref)
	}
	for last := (location{}); ; {
		// A sweep may move the blob between the two calls.
		at, ok := j.indexedAt(ref.Hash)
		if !ok || at == last {
			return nil, ErrGone
		}
		if data, err := j.readAt(ref.Hash, at); err == nil {
			return data, nil
		}
		last = at
	}
}

func (j *Journal) readAt(hash [hashSize]byte, at location) ([]byte, error) {
	f, err := os.Open(segmentPath(j.dir, at.segment))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, at.size)
	if _, err := f.ReadAt(data, at.offset); err != nil {
		return nil, err
	}
	if xxh3.Hash128Seed(data, j.seed).Bytes() != hash {
		return nil, ErrGone
	}
	return data, nil
}
