package memory

import (
	"context"
	"io"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/sparse"
	"github.com/deepmount/deepmount/internal/tree"
)

func (s *store) file(id backends.ID) (*node, error) {
	n, err := s.node(id)
	if err != nil {
		return nil, err
	}
	return n, tree.CheckFile(n.typ)
}

// markModified notes a change of content. n.mu is held.
func (s *store) markModified(n *node) {
	n.mtime = now()
	n.ctime = n.mtime
	n.version = s.version.Add(1)
}

// shrink makes a change that takes no new space. n.mu is held.
func (s *store) shrink(n *node, change func()) {
	before := n.data.Used()
	change()
	s.refund(before - n.data.Used())
	s.markModified(n)
}

// put writes to a buffer, within the limit.
func (s *store) put(data *sparse.Buffer, p []byte, off int64) error {
	if err := tree.CheckRange(off, int64(len(p))); err != nil {
		return err
	}
	if err := s.charge(data.Growth(off, int64(len(p)))); err != nil {
		return err
	}
	data.Put(p, off)
	return nil
}

// load reads content into a buffer that is charged for.
func (s *store) load(content io.Reader) (sparse.Buffer, error) {
	var data sparse.Buffer
	size, err := tree.CopyContent(tree.WriterAtFunc(func(p []byte, off int64) error { return s.put(&data, p, off) }), content)
	if err != nil {
		s.refund(data.Used())
		return sparse.Buffer{}, err
	}
	data.Truncate(size)
	return data, nil
}

func (s *store) ReadAt(_ context.Context, id backends.ID, p []byte, off int64) (int, error) {
	n, err := s.file(id)
	if err != nil {
		return 0, err
	}
	if off < 0 {
		return 0, syscall.EINVAL
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.data.Get(p, off), nil
}

func (s *store) NextData(_ context.Context, id backends.ID, off int64) (start, end int64, err error) {
	n, err := s.file(id)
	if err != nil {
		return 0, 0, err
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	start, end, ok := n.data.NextData(off)
	if !ok {
		return 0, 0, syscall.ENXIO
	}
	return start, end, nil
}

func (s *store) WriteAt(_ context.Context, id backends.ID, p []byte, off int64) (int, error) {
	n, err := s.file(id)
	if err != nil {
		return 0, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := s.write(n, p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *store) Append(_ context.Context, id backends.ID, p []byte) (int64, error) {
	n, err := s.file(id)
	if err != nil {
		return 0, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	off := n.data.Size()
	return off, s.write(n, p, off)
}

func (s *store) write(n *node, p []byte, off int64) error {
	err := s.put(&n.data, p, off)
	if err == nil && len(p) > 0 {
		s.markModified(n)
	}
	return err
}

func (s *store) Replace(_ context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	n, err := s.file(id)
	if err != nil {
		return backends.Attr{}, err
	}
	data, err := s.load(content)
	if err != nil {
		return backends.Attr{}, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if version != backends.AnyVersion && version != n.version {
		s.refund(data.Used())
		return backends.Attr{}, backends.ErrChanged
	}
	s.refund(n.data.Used())
	n.data = data
	s.markModified(n)
	return n.attr(), nil
}

func (s *store) Allocate(_ context.Context, id backends.ID, mode backends.AllocateMode, off, length int64) error {
	n, err := s.file(id)
	if err != nil {
		return err
	}
	if err := tree.CheckRange(off, length); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// Nothing is set aside, but what plainly cannot fit is refused now.
	if mode&backends.AllocateZero == 0 && length-n.data.Used() > s.space.Free() {
		return syscall.ENOSPC
	}
	s.shrink(n, func() {
		if mode&backends.AllocateZero != 0 {
			n.data.Zero(off, length)
		}
		if mode&backends.AllocateKeepSize == 0 && off+length > n.data.Size() {
			n.data.Truncate(off + length)
		}
	})
	return nil
}
