package journal

import (
	"bytes"
	"container/list"
	"math/rand/v2"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/internal/host/trim"
)

// ramOverhead is roughly what a blob takes besides its bytes.
const ramOverhead = 160

// RAM keeps the content that must not reach the disk. Beyond its limit it drops
// the oldest; what pins need does not count, and is never dropped.
type RAM struct {
	limit int64
	// seed is never stored, so the hashes that are say nothing of the content.
	seed uint64

	mu                    sync.Mutex
	blobs                 map[[hashSize]byte]*ramBlob
	loose                 list.List // of *ramBlob, oldest first
	looseSize, pinnedSize int64
	puts                  uint64
	held                  bool // nothing is dropped meanwhile
}

type ramBlob struct {
	hash [hashSize]byte
	data []byte
	// place is its place among the loose ones, or nil if it is pinned.
	place *list.Element
	put   uint64 // RAM.puts when it was last stored
}

func (b *ramBlob) size() int64 { return int64(len(b.data)) + ramOverhead }

func newRAM(limit int64) *RAM {
	return &RAM{limit: limit, seed: rand.Uint64(), blobs: map[[hashSize]byte]*ramBlob{}}
}

func (r *RAM) ref(data []byte) Ref {
	return Ref{Hash: xxh3.Hash128Seed(data, r.seed).Bytes(), Size: uint32(len(data)), InRAM: true}
}

// put returns the bytes added.
func (r *RAM) put(ref Ref, data []byte, pinned bool) (added int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.blobs[ref.Hash]
	if b == nil {
		b, added = &ramBlob{hash: ref.Hash, data: bytes.Clone(data)}, int64(len(data))
	} else {
		pinned = pinned || b.place == nil
		r.remove(b)
	}
	r.puts++
	b.put = r.puts
	r.insert(b, pinned)
	r.makeRoom()
	return added
}

// The methods from here to makeRoom need r.mu held.

func (r *RAM) insert(b *ramBlob, pinned bool) {
	r.blobs[b.hash] = b
	if pinned {
		r.pinnedSize += b.size()
	} else {
		b.place = r.loose.PushBack(b)
		r.looseSize += b.size()
	}
}

func (r *RAM) remove(b *ramBlob) {
	delete(r.blobs, b.hash)
	if b.place == nil {
		r.pinnedSize -= b.size()
	} else {
		r.loose.Remove(b.place)
		r.looseSize -= b.size()
	}
	b.place = nil
}

func (r *RAM) makeRoom() {
	for !r.held && r.looseSize > r.limit {
		oldest, _ := r.loose.Front().Value.(*ramBlob)
		r.remove(oldest)
		trim.Freed(oldest.size())
	}
}

func (r *RAM) hold(held bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = held
	r.makeRoom()
}

// counts returns the bytes that are pinned, and the number of puts so far.
func (r *RAM) counts() (pinned int64, puts uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pinnedSize, r.puts
}

// sort pins what is needed. Of the rest that was stored within the first puts,
// it drops what nothing refers to, and unpins the remainder.
func (r *RAM) sort(puts uint64, needed, live hashes) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for hash, b := range r.blobs {
		switch pinned := b.place == nil; {
		case needed.has(hash):
			if !pinned {
				r.remove(b)
				r.insert(b, true)
			}
		case b.put > puts:
		case !live.has(hash):
			r.remove(b)
			trim.Freed(b.size())
		case pinned:
			r.remove(b)
			r.insert(b, false)
			r.loose.MoveToFront(b.place)
		}
	}
	r.makeRoom()
}

func (r *RAM) get(ref Ref) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b := r.blobs[ref.Hash]; b != nil {
		return b.data, nil
	}
	return nil, ErrGone
}
