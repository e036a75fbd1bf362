package bolt

import (
	"cmp"
	"iter"

	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

// piece is the part of one chunk that a range covers.
type piece struct {
	index  int64
	lo, hi int
}

func pieces(off, length int64) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		for at, end := off, off+length; at < end; {
			lo := at % chunkSize
			hi := min(chunkSize, lo+end-at)
			if !yield(piece{at / chunkSize, int(lo), int(hi)}) {
				return
			}
			at += hi - lo
		}
	}
}

// dense reports whether a file has no holes, so that its chunks are known
// without a look at them.
func (n *inode) dense() bool { return n.used == n.size }

// unstoredChunk returns a chunk if the batches know it. Like all helpers in
// this file, it needs s.mu held.
func (s *store) unstoredChunk(n *inode, index int64) (data []byte, known bool) {
	for _, b := range s.batches() {
		if data, known := b.chunks[n.content][index]; known {
			return data, true
		}
	}
	return nil, n.used == 0 || index*chunkSize >= n.size
}

// chunk returns a chunk, which is empty for a hole and may not be changed. A
// stored one is read into buf.
func (s *store) chunk(n *inode, index int64, buf *buffer) ([]byte, error) {
	if data, known := s.unstoredChunk(n, index); known {
		return data, nil
	}
	var key [prefixSize + 8]byte
	data, err := s.snap.Get(chunkKey(key[:0], n.content, index), buf[:0], s.purpose)
	if err == nil && (len(data) > chunkSize || n.dense() && int64(len(data)) != min(chunkSize, n.size-index*chunkSize)) {
		err = table.Damaged("a chunk disagrees with its file's size")
	}
	return data, err
}

func (s *store) chunkLen(n *inode, index int64) (int, error) {
	if data, known := s.unstoredChunk(n, index); known {
		return len(data), nil
	} else if n.dense() {
		return int(min(chunkSize, n.size-index*chunkSize)), nil
	}
	return s.snap.Len(chunkKey(nil, n.content, index), s.purpose)
}

// ownChunk brings a chunk into the pending batch as it is, ready to change.
func (s *store) ownChunk(n *inode, p piece) error {
	if _, owned := s.pending.chunks[n.content][p.index]; owned {
		return nil
	}
	buf := newBuffer()
	defer buffers.Put(buf)
	data, err := s.chunk(n, p.index, buf)
	if err == nil && len(data) > 0 {
		s.pending.setChunk(n.content, p.index, append(newChunk(max(len(data), p.hi)), data...))
	}
	return err
}

// putPiece writes into a chunk that is owned, absent or overwritten whole.
func (s *store) putPiece(c contentID, p piece, from []byte) {
	data := s.pending.chunks[c][p.index]
	if p.hi > cap(data)-table.Slack {
		data = append(newChunk(max(p.hi, 2*len(data))), data...)
	}
	if old := len(data); p.hi > old {
		data = data[:p.hi]
		clear(data[old:max(old, p.lo)])
	}
	copy(data[p.lo:p.hi], from)
	s.pending.setChunk(c, p.index, data)
}

// eachChunk visits, in no order, the chunks of a file from an index on. Stored
// ones ascend, and are left out once visit has returned false for one.
func (s *store) eachChunk(n *inode, first int64, visit func(index int64, length int) bool) error {
	newer, older := s.pending.chunks[n.content], s.frozen.chunks[n.content]
	for index, data := range newer {
		if index >= first && len(data) > 0 {
			visit(index, len(data))
		}
	}
	for index, data := range older {
		if _, changed := newer[index]; index >= first && len(data) > 0 && !changed {
			visit(index, len(data))
		}
	}
	return scanChunks(s.snap, n.content, first, func(index int64, length int) bool {
		_, changed := newer[index]
		_, committing := older[index]
		return changed || committing || visit(index, length)
	})
}

// scanChunks visits the stored chunks of a content in order, from an index on.
func scanChunks(snap *table.Snapshot, c contentID, first int64, visit func(index int64, length int) bool) error {
	var damage error
	err := snap.Scan(chunkKey(nil, c, first), func(r table.Record) bool {
		raw, intact := r.Key()
		if !intact {
			damage = table.Damaged("a key fails its checksum")
		}
		k := parseKey(raw)
		return intact && k.owner == uint64(c) && k.kind == kindChunk && visit(int64(k.number()), r.Len())
	})
	return cmp.Or(err, damage)
}
