package bolt

import (
	"maps"
	"sync"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

const (
	// recordMemory is about what a changed record takes in RAM until it is stored.
	recordMemory = 512
	// oldRecordCost is the space that changing a stored record may need: its page
	// is copied, and may split.
	oldRecordCost = 2 * table.PageSize
	// untrashed in batch.trash takes a content out of the trash.
	untrashed = -1
)

// batch holds the changes of one commit, as the records they leave behind.
type batch struct {
	nodes   map[backends.ID]*inode           // nil is deleted
	entries map[backends.ID]map[string]entry // zero is deleted
	chunks  map[contentID]map[int64][]byte   // empty is deleted
	trash   map[contentID]int64

	// firstID and those above were made in this batch, so nothing of them is stored.
	firstID backends.ID
	memory  int64 // RAM held
	data    int64 // space that the chunks will take
	cost    int64 // space that the other records may need
	piece   int64 // the largest footprint of a value
	// taken is closed when the batch stops taking changes.
	taken chan struct{}
	// measured is true once store.spare has been worked out for this batch.
	measured bool
	// stored is guarded by store.committer.
	stored bool
}

func newBatch(firstID backends.ID) *batch {
	return &batch{
		nodes: map[backends.ID]*inode{}, entries: map[backends.ID]map[string]entry{},
		chunks: map[contentID]map[int64][]byte{}, trash: map[contentID]int64{},
		firstID: firstID, taken: make(chan struct{}),
	}
}

// noBatch stands in while no commit is running.
var noBatch = &batch{}

func (b *batch) empty() bool { return b.memory == 0 }

// space returns how much of the file the commit may need.
func (b *batch) space() int64 { return b.data + b.cost }

// count accounts for one more record of an owner.
func (b *batch) count(owner uint64, length int) {
	b.memory += recordMemory + int64(length)
	b.cost += table.Footprint(length)
	if owner < uint64(b.firstID) {
		b.cost += oldRecordCost
	}
}

func (b *batch) setNode(id backends.ID, n *inode) {
	old, known := b.nodes[id]
	switch {
	case n == nil && !known:
		b.count(uint64(id), 0)
	case n == nil:
	case old == nil || old.xattrs != n.xattrs:
		length := 96 + len(n.target) + len(n.xattrs)
		b.count(uint64(id), length)
		b.piece = max(b.piece, table.Footprint(length))
	}
	b.nodes[id] = n
}

func (b *batch) setEntry(dir backends.ID, name string, e entry) {
	entries := inner(b.entries, dir)
	before := len(entries)
	entries[name] = e
	if len(entries) > before {
		b.count(uint64(dir), len(name))
	}
}

func (b *batch) setChunk(c contentID, index int64, data []byte) {
	chunks := inner(b.chunks, c)
	old, known := chunks[index]
	if !known {
		// Chunks share a page of keys with their neighbours.
		if _, beside := chunks[index-1]; beside {
			c = contentID(b.firstID)
		}
		b.count(uint64(c), 0)
	}
	chunks[index] = data
	b.memory += int64(cap(data) - cap(old))
	b.data += footprint(int64(len(data))) - footprint(int64(len(old)))
	b.piece = max(b.piece, table.Footprint(len(data)))
}

// dropChunks forgets the changes to a content that nobody will read again.
func (b *batch) dropChunks(c contentID) {
	for _, data := range b.chunks[c] {
		b.memory -= int64(cap(data))
		b.data -= footprint(int64(len(data)))
		recycle(data)
	}
	delete(b.chunks, c)
}

func (b *batch) setTrash(c contentID, size int64) {
	if _, known := b.trash[c]; !known {
		b.count(storeOwner, 0)
	}
	b.trash[c] = size
}

// absorb puts a later batch's changes on top of b's.
func (b *batch) absorb(later *batch) {
	maps.Copy(b.nodes, later.nodes)
	maps.Copy(b.trash, later.trash)
	for dir, entries := range later.entries {
		maps.Copy(inner(b.entries, dir), entries)
	}
	for c, chunks := range later.chunks {
		for index, data := range chunks {
			b.setChunk(c, index, data)
		}
	}
	b.memory += int64(len(later.nodes)) * recordMemory
	b.cost += later.cost
	b.piece = max(b.piece, later.piece)
	b.taken = later.taken
}

func inner[K, L comparable, V any](outer map[K]map[L]V, k K) map[L]V {
	m := outer[k]
	if m == nil {
		m = map[L]V{}
		outer[k] = m
	}
	return m
}

// changes encodes the batch.
func (b *batch) changes() []table.Change {
	changes := make([]table.Change, 0, 3*len(b.nodes)+1)
	var a arena
	for id, n := range b.nodes {
		c := table.Change{Key: a.keep(nodeKey(a.next(), id))}
		if n != nil {
			c.Value = a.keep(n.encode(a.next()))
		}
		changes = append(changes, c)
	}
	for dir, entries := range b.entries {
		for name, e := range entries {
			c := table.Change{Key: a.keep(entryKey(a.next(), dir, name))}
			if e.id != 0 {
				c.Value = a.keep(e.encode(a.next()))
			}
			changes = append(changes, c)
		}
	}
	for content, chunks := range b.chunks {
		for index, data := range chunks {
			changes = append(changes, table.Change{Key: a.keep(chunkKey(a.next(), content, index)), Value: data})
		}
	}
	for content, size := range b.trash {
		c := table.Change{Key: a.keep(trashKey(a.next(), content))}
		if size != untrashed {
			c.Value = a.keep(appendCount(a.next(), size))
		}
		changes = append(changes, c)
	}
	return changes
}

// arena spares the many small keys and values of a commit an allocation each.
type arena struct{ free []byte }

// next returns a buffer to append to, and then to pass to keep.
func (a *arena) next() []byte {
	if len(a.free) < 512 {
		a.free = make([]byte, 4<<10)
	}
	return a.free[:0]
}

func (a *arena) keep(b []byte) []byte {
	const checksum = 8
	n := len(b) + checksum
	if n > len(a.free) {
		a.free = nil
		return b
	}
	a.free = a.free[n:]
	return b[:len(b):n]
}

// footprint returns about how much space so many bytes of content take.
func footprint(used int64) int64 {
	space := used / chunkSize * table.Footprint(chunkSize)
	if rest := int(used % chunkSize); rest > 0 {
		space += table.Footprint(rest)
	}
	return space
}

// buffer holds a whole chunk. Large writes would otherwise be all garbage.
type buffer [chunkSize + table.Slack]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }

// newChunk returns an empty chunk that can grow to length in place.
func newChunk(length int) []byte {
	if length > chunkSize/2 {
		return newBuffer()[:0]
	}
	return make([]byte, 0, length+table.Slack)
}

func recycle(chunk []byte) {
	if cap(chunk) == len(buffer{}) {
		buffers.Put((*buffer)(chunk[:cap(chunk)]))
	}
}
