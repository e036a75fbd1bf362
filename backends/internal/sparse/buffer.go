// Package sparse holds a file's content in memory, with holes.
package sparse

import "slices"

const chunkSize = 64 << 10

// Buffer is a sparse file. The zero value is empty. It is not safe to change
// one while another goroutine uses it.
type Buffer struct {
	// A chunk's bytes past its length are zeros, and none reaches past size.
	// The first chunk stands apart so that a small file needs no map.
	first []byte
	rest  map[int64][]byte
	size  int64
	used  int64
}

// Size returns the length of the file.
func (b *Buffer) Size() int64 { return b.size }

// Used returns the number of bytes held.
func (b *Buffer) Used() int64 { return b.used }

func (b *Buffer) chunk(i int64) []byte {
	if i == 0 {
		return b.first
	}
	return b.rest[i]
}

func (b *Buffer) setChunk(i int64, c []byte) {
	b.used += int64(len(c) - len(b.chunk(i)))
	switch {
	case i == 0 && len(c) == 0:
		b.first = nil
	case i == 0:
		b.first = c
	case len(c) == 0:
		delete(b.rest, i)
	case b.rest == nil:
		b.rest = map[int64][]byte{i: c}
	default:
		b.rest[i] = c
	}
}

// pieces yields each chunk that a range touches, and the bounds within it.
func pieces(off, length int64, f func(i int64, lo, hi int)) {
	for end := off + length; off < end; {
		lo := off % chunkSize
		hi := min(chunkSize, lo+end-off)
		f(off/chunkSize, int(lo), int(hi))
		off += hi - lo
	}
}

// Get fills p from off, and returns how much of it the file covers.
func (b *Buffer) Get(p []byte, off int64) int {
	length := max(0, min(int64(len(p)), b.size-off))
	pieces(off, length, func(i int64, lo, hi int) {
		c := b.chunk(i)
		n := copy(p[:hi-lo], c[min(lo, len(c)):])
		clear(p[n : hi-lo])
		p = p[hi-lo:]
	})
	return int(length)
}

// Growth returns by how much a Put of that range would raise Used.
func (b *Buffer) Growth(off, length int64) int64 {
	var growth int64
	pieces(off, length, func(i int64, _, hi int) {
		growth += int64(max(0, hi-len(b.chunk(i))))
	})
	return growth
}

// Put writes p at off.
func (b *Buffer) Put(p []byte, off int64) {
	if len(p) > 0 {
		b.size = max(b.size, off+int64(len(p)))
	}
	pieces(off, int64(len(p)), func(i int64, lo, hi int) {
		c := b.chunk(i)
		if hi > cap(c) && len(c) > 0 {
			c = append(make([]byte, 0, min(chunkSize, max(hi, 2*len(c)))), c...)
		}
		c = append(c, make([]byte, max(0, lo-len(c)))...)
		n := copy(c[lo:], p[:hi-lo])
		b.setChunk(i, append(c, p[n:hi-lo]...))
		p = p[hi-lo:]
	})
}

// Zero turns a range into a hole, and leaves the size alone.
func (b *Buffer) Zero(off, length int64) {
	end := min(off+length, b.size)
	zero := func(i int64) {
		c := b.chunk(i)
		lo, hi := max(0, off-i*chunkSize), end-i*chunkSize
		switch {
		case lo >= int64(len(c)) || hi <= lo:
		case hi >= int64(len(c)):
			b.setChunk(i, slices.Clone(c[:lo]))
		default:
			clear(c[lo:hi])
		}
	}
	if (end-off)/chunkSize <= int64(len(b.rest)) {
		pieces(off, end-off, func(i int64, _, _ int) { zero(i) })
		return
	}
	zero(0)
	for i := range b.rest {
		zero(i)
	}
}

// Truncate sets the size.
func (b *Buffer) Truncate(size int64) {
	if size < b.size {
		b.Zero(size, b.size-size)
	}
	b.size = size
}

// NextData returns the first range at or after off that is not a hole.
func (b *Buffer) NextData(off int64) (start, end int64, ok bool) {
	first := off / chunkSize
	if len(b.chunk(first)) == 0 {
		found := int64(-1)
		for i := range b.rest {
			if i > first && (found < 0 || i < found) {
				found = i
			}
		}
		if found < 0 {
			return 0, 0, false
		}
		first = found
	}
	last := first
	for len(b.chunk(last+1)) > 0 {
		last++
	}
	start, end = max(off, first*chunkSize), min(b.size, (last+1)*chunkSize)
	return start, end, start < end
}
