package table

import (
	"encoding/binary"
	"runtime/debug"
	"slices"

	"github.com/zeebo/xxh3"
)

const (
	keySumSize   = 4
	valueSumSize = 8

	// maxInline is the longest value that shares a page with others. A longer one
	// is a blob: the only value of a bucket, whose sequence holds its length.
	// bbolt gives it pages of its own, so a change never rewrites a neighbour.
	maxInline  = PageSize / 4
	blobHeader = headerSize + elementSize + len(blobKey)
	blobKey    = "v"

	// Slack is the capacity beyond a value's length that spares a copy, both in
	// a buffer to read into and in a value to write.
	Slack = blobHeader + valueSumSize
)

// Footprint returns the space that a value of length n takes in the file.
func Footprint(n int) int64 {
	if n+valueSumSize <= maxInline {
		return 2 * int64(n+4*elementSize) // shared pages may be half empty
	}
	return int64(n+Slack+PageSize-1) / PageSize * PageSize
}

func sealKey(buf, key []byte) []byte {
	return binary.BigEndian.AppendUint32(append(buf, key...), uint32(xxh3.Hash(key)))
}

func keyIntact(sealed []byte) bool {
	n := len(sealed) - keySumSize
	return n >= 0 && binary.BigEndian.Uint32(sealed[n:]) == uint32(xxh3.Hash(sealed[:n]))
}

// valueSum covers the key too, so that no value passes for another's.
func valueSum(sealedKey, value []byte) uint64 { return xxh3.Hash(sealedKey) ^ xxh3.Hash(value) }

// Record is a key and its value. It is valid as long as its snapshot.
type Record struct {
	snap *Snapshot
	leaf page
	at   int
}

// Key returns the key, and whether it passes its checksum. It may be called
// only from within [Snapshot.Scan], and the key may not be kept.
func (r Record) Key() (key []byte, intact bool) {
	sealed := r.leaf.key(r.at)
	return sealed[:max(0, len(sealed)-keySumSize)], r.leaf.intact(r.at)
}

// Len returns the length of the value without reading it, and so unchecked. It
// may be called only from within [Snapshot.Scan].
func (r Record) Len() int {
	stored := r.leaf.value(r.at)
	if r.leaf.isBucket(r.at) {
		return int(native.Uint32(stored[8:])) - valueSumSize
	}
	return len(stored) - valueSumSize
}

// Value returns the checked value, somewhere within buf if that has room.
func (r Record) Value(buf []byte) (value []byte, err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	return r.value(buf), nil
}

func (r Record) value(buf []byte) []byte {
	if stored := r.leaf.value(r.at); r.leaf.isBucket(r.at) {
		buf = r.snap.readBlob(native.Uint64(stored), native.Uint64(stored[8:]), buf)
	} else {
		buf = append(buf[:0], stored...)
	}
	n := len(buf) - valueSumSize
	if n < 0 || binary.BigEndian.Uint64(buf[n:]) != valueSum(r.leaf.key(r.at), buf[:n]) {
		panic(Damaged("a record fails its checksum"))
	}
	return buf[:n]
}

// readBlob uses a system call rather than the mapping: that is cheaper than
// page faults, and file content does not count as the process's memory.
func (s *Snapshot) readBlob(id, length uint64, buf []byte) []byte {
	if length > MaxValue+valueSumSize || id >= s.meta.pages || s.free.has(id) {
		panic(Damaged("a record points to page %d, which is not its own", id))
	}
	n := blobHeader + int(length)
	buf = slices.Grow(buf[:0], n)[:n]
	if _, err := s.file.ReadAt(buf, int64(id)*PageSize); err != nil {
		panic(Damaged("page %d cannot be read: %v", id, err))
	}
	return buf[blobHeader:]
}

// blobPage returns the checked pages of a blob.
func (r Record) blobPage() page {
	p := r.snap.page(native.Uint64(r.leaf.value(r.at)))
	p.checkLayout()
	if !p.isLeaf() || p.count() != 1 || p.isBucket(0) || string(p.key(0)) != blobKey {
		panic(Damaged("page %d does not hold a record", p.id()))
	}
	return p
}
