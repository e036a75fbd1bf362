package journal

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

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
	// pinned is true of content in RAM that must not be dropped to make room.
	pinned bool
	// indexed is true if the index had the blob when Journal.sweeps was sweeps.
	indexed bool
	sweeps  uint64
}

// prepare does the part of storing content that needs no lock.
func (j *Journal) prepare(data []byte, inRAM bool) blob {
	switch {
	case len(data) == 0:
		return blob{}
	case inRAM:
		return blob{ref: j.ram.ref(data), data: data}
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
	if b.ref.InRAM {
		return j.ram.put(b.ref, b.data, b.pinned)
	}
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
	db := j.db.Load()
	if db == nil {
		return at, false
	}
	err := guard(func() error {
		return db.View(func(tx *bbolt.Tx) error {
			value := tx.Bucket(blobsBucket).Get(hash[:])
			ok = value != nil && decode(value, &at) == nil
			return nil
		})
	})
	return at, ok && err == nil
}

// Read returns content, and must not be called within a [View]. The caller must not change it.
func (j *Journal) Read(ref Ref) ([]byte, error) {
	switch {
	case ref.Size == 0:
		return nil, nil
	case ref.InRAM:
		return j.ram.get(ref)
	}
	if _, ok := j.indexedAt(ref.Hash); !ok { // it may be new
		if data, ok := j.readRecent(ref.Hash); ok {
			return data, nil
		}
		if err := j.fold(); err != nil {
			return nil, err
		}
	}
	err := ErrGone
	for last := (location{}); ; {
		// A sweep may move the blob between the two calls.
		at, ok := j.indexedAt(ref.Hash)
		if !ok || at == last {
			return nil, err
		}
		var data []byte
		data, err = j.readAt(ref.Hash, at)
		if err == nil {
			return data, nil
		} else if isDamage(err) {
			err = ErrGone
		}
		last = at
	}
}

// readRecent spares the reader of a new blob a fold, which would sync the log.
func (j *Journal) readRecent(hash [hashSize]byte) ([]byte, bool) {
	j.mu.Lock()
	at, ok := j.recent[hash]
	if ok && at.segment == j.log.at.segment && at.offset >= j.log.at.offset {
		defer j.mu.Unlock()
		return bytes.Clone(j.log.codec.buf[at.offset-j.log.at.offset:][:at.size]), true
	}
	j.mu.Unlock()
	if !ok {
		return nil, false
	}
	data, err := j.readAt(hash, at)
	return data, err == nil
}

// HasIndexed reports whether the index has all of some blocks, which so have survived any crash.
func (j *Journal) HasIndexed(blocks []Block) bool {
	return !slices.ContainsFunc(blocks, func(b Block) bool {
		_, ok := j.indexedAt(b.Ref.Hash)
		return !ok
	})
}

// isDamage tells content that is gone for good from a failure that may pass.
func isDamage(err error) bool {
	return errors.Is(err, ErrGone) || errors.Is(err, errDamaged) || errors.Is(err, io.EOF) || errors.Is(err, os.ErrNotExist)
}

func (j *Journal) readAt(hash [hashSize]byte, at location) ([]byte, error) {
	f, err := os.Open(segmentPath(j.dir, at.segment))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readBlob(f, hash, at, j.seed)
}

func readBlob(f *os.File, hash [hashSize]byte, at location, seed uint64) ([]byte, error) {
	data := make([]byte, at.size)
	if _, err := f.ReadAt(data, at.offset); err != nil {
		return nil, err
	}
	if xxh3.Hash128Seed(data, seed).Bytes() != hash {
		return nil, ErrGone
	}
	return data, nil
}
