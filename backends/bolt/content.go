package bolt

import (
	"cmp"
	"context"
	"io"
	"math"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/tree"
)

// regular returns a regular file. s.mu is held.
func (s *store) regular(id backends.ID) (inode, error) {
	n, err := s.node(id)
	if err == nil {
		err = tree.CheckFile(n.mode)
	}
	return n, err
}

func (s *store) ReadAt(_ context.Context, id backends.ID, p []byte, off int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	n, err := s.regular(id)
	if err != nil {
		return 0, err
	} else if off < 0 {
		return 0, syscall.EINVAL
	}
	buf := newBuffer()
	defer buffers.Put(buf)
	done := 0
	for part := range pieces(off, min(int64(len(p)), n.size-off)) {
		data, err := s.chunk(&n, part.index, buf)
		if err != nil {
			return 0, err
		}
		to := p[done : done+part.hi-part.lo]
		clear(to[copy(to, data[min(part.lo, len(data)):]):])
		done += len(to)
	}
	return done, nil
}

func (s *store) NextData(_ context.Context, id backends.ID, off int64) (start, end int64, err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	n, err := s.regular(id)
	switch {
	case err != nil:
		return 0, 0, err
	case off < 0 || off >= n.size || n.used == 0:
		return 0, 0, syscall.ENXIO
	case n.dense():
		return off, n.size, nil
	}
	first := int64(math.MaxInt64)
	err = s.eachChunk(&n, off/chunkSize, func(index int64, _ int) bool {
		first = min(first, index)
		return false
	})
	if err != nil {
		return 0, 0, err
	} else if first == math.MaxInt64 {
		return 0, 0, syscall.ENXIO
	}
	for next := first + 1; ; next++ {
		if length, err := s.chunkLen(&n, next); err != nil || length == 0 {
			return max(off, first*chunkSize), min(n.size, next*chunkSize), err
		}
	}
}

func (s *store) WriteAt(_ context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if _, err := s.update(id, func(n *inode) error { return s.put(n, p, off) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *store) Append(_ context.Context, id backends.ID, p []byte) (off int64, err error) {
	_, err = s.update(id, func(n *inode) error {
		off = n.size
		return s.put(n, p, off)
	})
	return off, err
}

// put writes to a file, which the caller saves. s.mu is held.
func (s *store) put(n *inode, p []byte, off int64) error {
	length := int64(len(p))
	if err := cmp.Or(tree.CheckFile(n.mode), tree.CheckRange(off, length)); err != nil {
		return err
	}
	var growth, space, largest int64
	var merged [2]piece // only the ends of a range can keep old bytes
	ends := merged[:0]
	for part := range pieces(off, length) {
		old, err := s.chunkLen(n, part.index)
		if err != nil {
			return err
		}
		if old > 0 && (part.lo > 0 || part.hi < old) {
			ends = append(ends, part)
		}
		growth += int64(max(0, part.hi-old))
		size := table.Footprint(max(old, part.hi))
		space, largest = space+size, max(largest, size)
	}
	if err := s.admit(space, largest); err != nil || length == 0 {
		return err
	}
	for _, part := range ends {
		if err := s.ownChunk(n, part); err != nil {
			return err
		}
	}
	for part := range pieces(off, length) {
		s.putPiece(n.content, part, p)
		p = p[part.hi-part.lo:]
	}
	n.size, n.used = max(n.size, off+length), n.used+growth
	n.markModified()
	return nil
}

// truncate sets the size of a file, which the caller saves. s.mu is held.
func (s *store) truncate(n *inode, size int64) error {
	if size == 0 && n.used > 0 {
		s.discard(n)
		n.content, n.used = contentID(s.newID()), 0
	} else if err := s.zero(n, size, n.size); err != nil {
		return err
	}
	n.size = size
	n.markModified()
	return nil
}

// zero makes a hole from off to end in a file. s.mu is held.
func (s *store) zero(n *inode, off, end int64) error {
	end = min(end, n.size)
	if off >= end || n.used == 0 {
		return nil
	}
	var whole, parts []piece
	err := s.eachChunk(n, off/chunkSize, func(index int64, length int) bool {
		start := index * chunkSize
		switch lo, hi := max(0, off-start), min(int64(length), end-start); {
		case lo >= hi:
		case hi-lo == int64(length):
			whole = append(whole, piece{index, 0, length})
		default:
			parts = append(parts, piece{index, int(lo), int(hi)})
		}
		return start < end
	})
	for _, part := range parts {
		if err == nil {
			err = s.ownChunk(n, part)
		}
	}
	if err != nil {
		return err
	}
	for _, part := range parts {
		if data := s.pending.chunks[n.content][part.index]; part.hi < len(data) {
			clear(data[part.lo:part.hi])
		} else {
			s.pending.setChunk(n.content, part.index, data[:part.lo])
			n.used -= int64(part.hi - part.lo)
		}
	}
	for _, part := range whole {
		s.pending.setChunk(n.content, part.index, nil)
		n.used -= int64(part.hi)
	}
	n.used = max(0, n.used)
	return nil
}

func (s *store) Allocate(ctx context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	usage, err := s.Usage(ctx, id)
	if err != nil {
		return err
	}
	_, err = s.update(id, func(n *inode) error {
		if err := cmp.Or(tree.CheckFile(n.mode), tree.CheckRange(off, length), s.admitRemoval()); err != nil {
			return err
		}
		if mode&backends.AllocateZero != 0 {
			if err := s.zero(n, off, off+length); err != nil {
				return err
			}
		} else if length-n.used > int64(usage.Free) {
			return syscall.ENOSPC // nothing is set aside, but this plainly cannot fit
		}
		if mode&backends.AllocateKeepSize == 0 {
			n.size = max(n.size, off+length)
		}
		n.markModified()
		return nil
	})
	return err
}

func (s *store) Replace(_ context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	if n, err := s.read(id); err != nil || !n.mode.IsFile() {
		return backends.Attr{}, cmp.Or(err, tree.CheckFile(n.mode))
	}
	draft, err := s.draft(content)
	if err != nil {
		return backends.Attr{}, err
	}
	attr, err := s.update(id, func(n *inode) error {
		if version != backends.AnyVersion && version != n.version {
			return backends.ErrChanged
		}
		if err := s.admitRemoval(); err != nil {
			return err
		}
		s.discard(n)
		s.adopt(&draft)
		n.content, n.size, n.used = draft.content, draft.size, draft.used
		n.markModified()
		return nil
	})
	if err != nil {
		s.abandon(&draft)
	}
	return attr, err
}

// draft stores content that no file has yet. It takes as many commits as it
// needs, and lies in the trash until it is adopted or abandoned.
func (s *store) draft(content io.Reader) (inode, error) {
	s.mu.Lock()
	draft := inode{mode: backends.TypeFile, content: contentID(s.newID())}
	s.mu.Unlock()
	put := func(p []byte, off int64) error {
		for part := range pieces(off, int64(len(p))) {
			data, at := p[:part.hi-part.lo], part.index*chunkSize+int64(part.lo)
			err := s.change(func() error {
				defer s.hold(&draft)
				return s.put(&draft, data, at)
			})
			if err != nil {
				return err
			}
			p = p[len(data):]
		}
		return nil
	}
	size, err := tree.CopyContent(tree.WriterAtFunc(put), content)
	if err != nil {
		s.abandon(&draft)
		return draft, err
	}
	draft.size = size
	return draft, nil
}

func (s *store) abandon(draft *inode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discard(draft)
	s.schedule()
}
