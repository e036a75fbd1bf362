package bolt

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/host/trim"
)

const (
	// commitDelay leaves the commit itself half of the 200 ms that are promised.
	commitDelay = 100 * time.Millisecond
	retryDelay  = time.Second
	// A batch that holds eagerMemory is committed at once. At maxMemory large
	// writes wait for its turn, and at twice that all changes do.
	eagerMemory = 4 << 20
	maxMemory   = 16 << 20
)

// urgency is how soon the timer will commit the pending batch.
type urgency uint8

const (
	notDue urgency = iota
	dueSoon
	dueNow
)

// errBacklog asks change to wait until the pending batch is being committed.
var errBacklog = errors.New("too many changes are waiting")

// change runs a call that changes the store. The call does all that can fail,
// admission included, before its first change. If it is not admitted yet, it is
// run again.
func (s *store) change(call func() error) error {
	for {
		s.mu.Lock()
		s.purpose = table.ToChange
		err := call()
		s.purpose = table.ToRead
		s.schedule()
		taken := s.pending.taken
		s.mu.Unlock()
		if err == nil {
			return nil
		}
		if lack, ok := errors.AsType[shortage](err); ok {
			if err := s.makeRoom(lack); err != nil {
				return err
			}
		} else if errors.Is(err, errBacklog) {
			<-taken
		} else {
			return err
		}
	}
}

// schedule sees to it that the pending batch gets committed. s.mu is held.
func (s *store) schedule() {
	switch {
	case s.pending.empty() || s.broken:
	case s.due < dueNow && s.pending.memory >= eagerMemory && s.failure == nil:
		s.arm(dueNow, 0)
	case s.due == notDue && s.failure != nil:
		s.arm(dueSoon, retryDelay)
	case s.due == notDue:
		s.arm(dueSoon, commitDelay)
	}
}

func (s *store) arm(due urgency, delay time.Duration) {
	s.due = due
	if s.timer != nil {
		s.timer.Reset(delay)
		return
	}
	s.timer = time.AfterFunc(delay, func() {
		s.committer.Lock()
		defer s.committer.Unlock()
		if !s.closed {
			_ = s.commit() // kept in s.failure
		}
	})
}

func (s *store) Sync(_ context.Context, id backends.ID) error {
	s.mu.RLock()
	// Every change to a file's content or a directory's entries changes its node.
	waiting := func(b *batch) bool {
		_, changed := b.nodes[id]
		return changed || id == backends.All && !b.empty()
	}
	var last *batch
	if waiting(s.pending) {
		last = s.pending
	} else if waiting(s.frozen) {
		last = s.frozen
	}
	s.mu.RUnlock()
	if last == nil {
		return nil
	}
	s.committer.Lock()
	defer s.committer.Unlock()
	if last.stored {
		return nil
	}
	return s.commit()
}

// commit stores the pending batch. If it cannot, the batch stays pending, to be
// read and tried again. s.committer is held.
func (s *store) commit() error {
	s.mu.RLock()
	empty, broken, failure, need := s.pending.empty(), s.broken, s.failure, s.pending.data
	s.mu.RUnlock()
	if empty {
		return nil
	} else if broken {
		return failure
	}
	if need >= eagerMemory { // the batch will have filled by the time that is done
		need = max(need, maxMemory)
	}
	s.reuseTrash(need, failure != nil)

	var b *batch
	var sums totals
	next := newVersion()
	take := func() (from, to uint64) {
		b, sums = s.freeze(next)
		return s.generation.Load(), next
	}
	if s.onCommit != nil {
		s.onCommit(take)
	} else {
		take()
	}
	snap, err := s.write(b.changes(), sums)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen = noBatch
	if err != nil {
		return s.fail(b, err)
	}
	s.snap, s.failure, b.stored = snap, nil, true
	s.generation.Store(next)
	trim.Freed(b.memory)
	for c := range b.chunks {
		b.dropChunks(c)
	}
	return nil
}

// freeze takes the pending batch, and returns it with the totals that it leads to.
func (s *store) freeze(generation uint64) (*batch, totals) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setGeneration(generation)
	b, sums := s.pending, s.totals
	for _, size := range s.held {
		sums.trash += size
	}
	s.frozen, s.pending, s.due = b, newBatch(sums.nextID), notDue
	if s.timer != nil {
		s.timer.Stop()
	}
	close(b.taken)
	return b, sums
}

// write commits to the file. Before the next write, the caller must put the new
// snapshot in place, which waits for the readers of the old.
func (s *store) write(changes []table.Change, sums totals) (*table.Snapshot, error) {
	if err := s.checkPlace(); err != nil {
		return nil, err
	}
	snap, err := s.file.Commit(append(changes, table.Change{Key: totalsKey(nil), Value: sums.encode(nil)}))
	if err != nil {
		return nil, err
	}
	s.stored = sums
	s.commits++
	// Should others fill the disk, deleting needs this. If they have, it is too late.
	if s.file.Size()-snap.Size()+snap.Free() < s.headroom() {
		_ = s.grow(snap.Size() + 2*s.headroom())
	}
	return snap, nil
}

var errDisplaced = backends.Errorf(syscall.EIO, "was moved, replaced or deleted while in use")

// checkPlace fails unless the store's path still leads to its file. Whoever puts
// a file aside takes it for a backup, and whoever opens the path would miss what
// was written to it. s.committer or s.mu is held.
func (s *store) checkPlace() error {
	if s.file.IsAt(s.path) {
		return nil
	}
	if s.file.Deleted() {
		return fmt.Errorf("%s %w; copy the newest files out, and remount", s.path, errDisplaced)
	}
	return fmt.Errorf("%s %w; move it back, or copy the newest files out and remount", s.path, errDisplaced)
}

// fail puts back a batch that could not be stored. s.mu is held.
func (s *store) fail(b *batch, err error) error {
	b.absorb(s.pending)
	for c, size := range b.trash {
		if _, held := s.held[c]; !held && size != untrashed {
			b.dropChunks(c)
		}
	}
	close(b.taken) // those who wait for their turn get the error instead
	b.taken = make(chan struct{})
	s.pending, s.due = b, notDue
	switch {
	case errors.Is(err, errDisplaced):
		s.failure, s.broken = err, s.file.Deleted()
	case table.IsFull(err) && s.file.Unwritable() == nil:
		s.failure = backends.Errorf(syscall.ENOSPC, "changes wait in memory: %w; free some space on that disk", err)
	default:
		s.failure = backends.Errorf(syscall.EIO, "changes cannot be stored in %s: %w; copy the newest files out, unmount it and run `deepmount check bolt:%[1]s`", s.path, err)
		s.broken = true
	}
	s.schedule()
	return s.failure
}
