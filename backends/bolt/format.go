package bolt

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

// A key is an owner, a kind and a rest. Owners ascend as they are made, so new
// files are written side by side, each next to its content.
const (
	kindNode   = 'a' // of a node
	kindChunk  = 'c' // of a content; the rest is the chunk's index
	kindEntry  = 'e' // of a directory; the rest is the name
	kindTrash  = 't' // of storeOwner; the rest is a content that no name leads to
	kindTotals = 'z' // of storeOwner

	storeOwner = math.MaxUint64
	prefixSize = 9

	chunkSize = 64 << 10
	// maxXattrs bounds a node's extended attributes, which are part of its record.
	maxXattrs = 192 << 10
)

// contentID names a file's chunks. It is the node's ID at first. Replacing or
// emptying the file takes a new one, from the same counter.
type contentID uint64

func appendKey(buf []byte, owner uint64, kind byte) []byte {
	return append(binary.BigEndian.AppendUint64(buf, owner), kind)
}

func nodeKey(buf []byte, id backends.ID) []byte { return appendKey(buf, uint64(id), kindNode) }
func totalsKey(buf []byte) []byte               { return appendKey(buf, storeOwner, kindTotals) }

func entryKey(buf []byte, dir backends.ID, name string) []byte {
	return append(appendKey(buf, uint64(dir), kindEntry), name...)
}

func chunkKey(buf []byte, c contentID, index int64) []byte {
	return binary.BigEndian.AppendUint64(appendKey(buf, uint64(c), kindChunk), uint64(index))
}

func trashKey(buf []byte, c contentID) []byte {
	return binary.BigEndian.AppendUint64(appendKey(buf, storeOwner, kindTrash), uint64(c))
}

// key is a parsed key. Its rest is valid as long as the bytes it came from.
type key struct {
	owner uint64
	kind  byte
	rest  []byte
}

func parseKey(b []byte) key {
	if len(b) < prefixSize {
		return key{}
	}
	return key{binary.BigEndian.Uint64(b), b[prefixSize-1], b[prefixSize:]}
}

// number is the rest of a chunk's or a trash key.
func (k key) number() uint64 {
	if len(k.rest) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(k.rest)
}

// inode is a node's record.
type inode struct {
	id                    backends.ID
	mode                  backends.Mode
	nlink, uid, gid, rdev uint32
	// size is a file's length, or the number of a directory's entries.
	size int64
	// used is the total length of a file's chunks. A chunk's bytes past its
	// length are zeros, and none reaches past size.
	used                int64
	content             contentID
	version             uint64
	parent              backends.ID // of a directory
	atime, mtime, ctime time.Time
	target              string
	xattrs              string // as encodeXattrs gives them
}

func (n *inode) encode(b []byte) []byte {
	for _, v := range [...]uint64{
		uint64(n.mode), uint64(n.nlink), uint64(n.uid), uint64(n.gid), uint64(n.rdev),
		uint64(n.size), uint64(n.used), uint64(n.content), n.version, uint64(n.parent),
	} {
		b = binary.AppendUvarint(b, v)
	}
	for _, t := range [...]time.Time{n.atime, n.mtime, n.ctime} {
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(t.Unix())), uint64(t.Nanosecond()))
	}
	return appendString(appendString(b, n.target), n.xattrs)
}

func decodeInode(id backends.ID, b []byte) (inode, error) {
	d := decoder{rest: b}
	n := inode{
		id: id, mode: backends.Mode(d.upTo(0o177777)), nlink: d.uint32(), uid: d.uint32(), gid: d.uint32(), rdev: d.uint32(),
		size: int64(d.upTo(backends.MaxSize)), used: int64(d.upTo(backends.MaxSize)),
		content: contentID(d.id()), version: d.upTo(math.MaxUint64), parent: d.id(),
		atime: d.time(), mtime: d.time(), ctime: d.time(), target: d.string(), xattrs: d.string(),
	}
	return n, d.finish("node")
}

// entry is what a name leads to. The zero value is nothing.
type entry struct {
	id  backends.ID
	typ backends.Mode
}

func (e entry) encode(b []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(b, uint64(e.id)), uint64(e.typ>>12))
}

func decodeEntry(b []byte) (entry, error) {
	d := decoder{rest: b}
	e := entry{d.id(), backends.Mode(d.upTo(0o17) << 12)}
	return e, d.finish("directory entry")
}

// totals is the record about the store as a whole.
type totals struct {
	nextID backends.ID
	nodes  int64
	trash  int64 // about how much space the contents in the trash take
}

func (t totals) encode(b []byte) []byte {
	return appendCount(appendCount(binary.AppendUvarint(b, uint64(t.nextID)), t.nodes), t.trash)
}

func decodeTotals(b []byte) (totals, error) {
	d := decoder{rest: b}
	t := totals{d.id(), d.count(), d.count()}
	return t, d.finish("summary")
}

// decodeTrash returns about how much space a content in the trash takes.
func decodeTrash(b []byte) (int64, error) {
	d := decoder{rest: b}
	size := d.count()
	return size, d.finish("trash")
}

func encodeXattrs(xattrs map[string]string) string {
	var b []byte
	for _, name := range slices.Sorted(maps.Keys(xattrs)) {
		b = appendString(appendString(b, name), xattrs[name])
	}
	return string(b)
}

func decodeXattrs(s string) (map[string]string, error) {
	if s == "" {
		return nil, nil
	}
	xattrs, d := map[string]string{}, decoder{rest: []byte(s)}
	for len(d.rest) > 0 {
		name := d.string()
		xattrs[name] = d.string()
	}
	return xattrs, d.finish("xattr")
}

func appendCount(b []byte, n int64) []byte { return binary.AppendUvarint(b, uint64(max(0, n))) }

func appendString(b []byte, s string) []byte { return append(appendCount(b, int64(len(s))), s...) }

// decoder reads fields in turn. After a bad one it yields zeros.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) upTo(limit uint64) uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > limit {
		d.rest, d.bad = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) uint32() uint32  { return uint32(d.upTo(math.MaxUint32)) }
func (d *decoder) count() int64    { return int64(d.upTo(math.MaxInt64)) }
func (d *decoder) id() backends.ID { return backends.ID(d.upTo(uint64(backends.MaxID - 1))) }

func (d *decoder) time() time.Time {
	return time.Unix(int64(d.upTo(math.MaxUint64)), int64(d.upTo(999_999_999)))
}

func (d *decoder) string() string {
	n := d.count()
	if n > int64(len(d.rest)) {
		d.rest, d.bad = nil, true
		return ""
	}
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

func (d *decoder) finish(what string) error {
	if d.bad || len(d.rest) > 0 {
		return table.Damaged("a %s record is malformed", what)
	}
	return nil
}
