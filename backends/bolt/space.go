package bolt

import (
	"context"
	"syscall"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

// Far from a limit, changes are admitted freely. Near one, a change is admitted
// only if the file already has room for it, so that ENOSPC comes from the call
// that causes it and not from a later commit.
const (
	nearDiskFull = 1 << 30
	nearMaxSize  = 4 * maxMemory

	// callCost is the space that one call's small records may need.
	callCost = 4 * oldRecordCost
	// nodeCost is about what an empty file takes.
	nodeCost = 256
)

// shortage asks change to commit, and to find room for so many bytes in values
// of at most piece. With no bytes it asks only for the commit.
type shortage struct{ bytes, piece int64 }

func (shortage) Error() string { return "there is no room yet" }

// headroom is the part of the file that only removals may use: a commit needs
// new pages before it can free any.
func (s *store) headroom() int64 {
	if s.maxSize > 0 {
		return min(max(s.maxSize/16, 256<<10), 1<<20)
	}
	return 1 << 20
}

// admit decides on a call that adds so many bytes, in values of at most piece.
// s.mu is held.
func (s *store) admit(bytes, piece int64) error {
	bytes += callCost
	switch {
	case s.broken:
		return s.failure
	case s.failure != nil:
		return shortage{bytes, piece}
	case s.pending.memory >= 2*maxMemory, s.pending.memory >= maxMemory && bytes > chunkSize:
		return errBacklog
	case !s.fits(bytes+s.headroom(), piece):
		return shortage{bytes, piece}
	}
	return nil
}

// admitRemoval decides on a call that adds nothing. It is never refused for
// lack of space. s.mu is held.
func (s *store) admitRemoval() error {
	switch {
	case s.broken:
		return s.failure
	case s.failure != nil:
		return nil
	case s.pending.memory >= 2*maxMemory:
		return errBacklog
	case !s.fits(callCost+s.headroom()/2, 0) && (!s.pending.empty() || !s.frozen.empty()):
		return shortage{}
	}
	return nil
}

func (s *store) fits(bytes, piece int64) bool {
	if !s.pending.measured || s.pending.empty() {
		s.pending.measured = true
		disk, _ := s.file.DiskFree() // unknown counts as full
		s.spare = disk - nearDiskFull
		if s.maxSize > 0 {
			s.spare = min(s.spare, s.maxSize-s.file.Size()-nearMaxSize)
		}
	}
	bytes += s.pending.space() + s.frozen.space()
	return bytes <= s.spare || bytes <= s.file.Room(s.snap, max(piece, s.pending.piece, s.frozen.piece))
}

// makeRoom settles a shortage, or fails with ENOSPC.
func (s *store) makeRoom(lack shortage) error {
	s.committer.Lock()
	defer s.committer.Unlock()
	if err := s.commit(); lack.bytes == 0 {
		return nil // the removal is admitted after a failure too
	} else if err != nil {
		return err
	}
	missing := func() int64 { return lack.bytes + s.headroom() - s.file.Room(s.file.Snapshot(), lack.piece) }
	// Some more than is missing, so that the next calls need not wait.
	ample := min(max(s.file.Size()/4, 1<<20), maxMemory)
	for missing()+ample > 0 && s.sweep(missing()+ample, tightSweep) {
	}
	least := missing()
	if least <= 0 {
		return nil
	}
	size := s.file.Size()
	if s.maxSize > 0 && size+least > s.maxSize {
		return backends.Errorf(syscall.ENOSPC, "%s has reached its max-size; delete files or raise it", s.path)
	}
	for ; ample >= table.PageSize; ample /= 4 {
		if s.grow(size+least+ample) == nil {
			return nil
		}
	}
	err := s.grow(size + least)
	if table.IsFull(err) {
		return backends.Errorf(syscall.ENOSPC, "%s cannot grow: %w; delete files or free space on its disk", s.path, err)
	}
	return err
}

// grow extends the file towards size. s.committer is held.
func (s *store) grow(size int64) error {
	if s.maxSize > 0 {
		size = min(size, s.maxSize)
	}
	return s.file.Grow(size)
}

func (s *store) Usage(context.Context, backends.ID) (backends.Usage, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	disk, err := s.file.DiskFree()
	if err != nil {
		return backends.Usage{}, err
	}
	limit := s.file.Size() + disk
	if s.maxSize > 0 {
		limit = min(limit, s.maxSize)
	}
	used := max(0, s.snap.Size()-s.snap.Free()-s.totals.trash+s.pending.data+s.frozen.data)
	free := uint64(max(0, limit-used-s.headroom()))
	return backends.Usage{Used: uint64(used), Free: free, Nodes: uint64(s.totals.nodes), FreeNodes: free / nodeCost}, nil
}
