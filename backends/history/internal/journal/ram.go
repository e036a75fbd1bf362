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

// ram keeps the content that must not reach the disk, dropping the oldest.
type ram struct {
	limit int64
	// seed is never stored, so the hashes that are say nothing of the content.
	seed uint64

	mu            sync.Mutex
	size          int64
	blobs         map[[hashSize]byte]*list.Element
	loose, pinned list.List // of *ramBlob, oldest first
}

type ramBlob struct {
	hash  [hashSize]byte
	data  []byte
	queue *list.List
}

func newRAM(limit int64) *ram {
	return &ram{limit: limit, seed: rand.Uint64(), blobs: map[[hashSize]byte]*list.Element{}}
}

func (r *ram) put(data []byte, pinned bool) Ref {
	ref := Ref{Hash: xxh3.Hash128Seed(data, r.seed).Bytes(), Size: uint32(len(data)), InRAM: true}
	r.mu.Lock()
	defer r.mu.Unlock()
	var b *ramBlob
	if e := r.blobs[ref.Hash]; e != nil {
		b = blobOf(e)
		b.queue.Remove(e)
	} else {
		b = &ramBlob{ref.Hash, bytes.Clone(data), &r.loose}
		r.size += int64(len(data)) + ramOverhead
	}
	if pinned {
		b.queue = &r.pinned
	}
	r.blobs[ref.Hash] = b.queue.PushBack(b)
	for r.size > r.limit {
		oldest := r.loose.Front()
		if oldest == nil {
			oldest = r.pinned.Front()
		}
		r.drop(oldest)
	}
	return ref
}

func blobOf(e *list.Element) *ramBlob {
	b, _ := e.Value.(*ramBlob)
	return b
}

func (r *ram) drop(e *list.Element) {
	b := blobOf(e)
	b.queue.Remove(e)
	delete(r.blobs, b.hash)
	r.size -= int64(len(b.data)) + ramOverhead
	trim.Freed(int64(len(b.data)))
}

func (r *ram) get(ref Ref) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.blobs[ref.Hash]; e != nil {
		return blobOf(e).data, nil
	}
	return nil, ErrGone
}
