package bolt

import (
	"maps"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

// FuzzRecords gives the same bytes to every decoder. What one accepts must come
// back the same after encoding.
func FuzzRecords(f *testing.F) {
	file := newInode(backends.Node{Mode: backends.TypeFile | 0o644})
	file.xattrs = encodeXattrs(map[string]string{"user.a": "", "user.b": "\x00"})
	link := newInode(backends.Node{Mode: backends.TypeSymlink, Target: "../a"})
	for _, seed := range [][]byte{
		nil, file.encode(nil), link.encode(nil), []byte(file.xattrs), entry{7, backends.TypeDir}.encode(nil),
		totals{9, 3, 1 << 40}.encode(nil), chunkKey(nil, 5, 6), []byte("\xff\xff\xff\xff\xff\xff\xff\xff\x7fa"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if n, err := decodeInode(2, b); err == nil && must(decodeInode(2, n.encode(nil))) != n {
			t.Errorf("node %+v changes", n)
		}
		if e, err := decodeEntry(b); err == nil && must(decodeEntry(e.encode(nil))) != e {
			t.Errorf("entry %+v changes", e)
		}
		if sums, err := decodeTotals(b); err == nil && must(decodeTotals(sums.encode(nil))) != sums {
			t.Errorf("totals %+v change", sums)
		}
		if size, err := decodeTrash(b); err == nil && must(decodeTrash(appendCount(nil, size))) != size {
			t.Errorf("trash %d changes", size)
		}
		if xattrs, err := decodeXattrs(string(b)); err == nil && !maps.Equal(must(decodeXattrs(encodeXattrs(xattrs))), xattrs) {
			t.Errorf("xattrs %q change", xattrs)
		}
		if k := parseKey(b); k.kind == kindChunk && len(k.rest) == 8 && string(chunkKey(nil, contentID(k.owner), int64(k.number()))) != string(b) {
			t.Errorf("key %+v changes", k)
		}
	})
}
