package bolt

import (
	"errors"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

// Content that no name leads to goes in the trash, and is swept only when its
// space is wanted. Deleting a file thus costs the same at any size, a crash
// leaves nothing for Open to clean up, and bbolt's list of free pages, which
// every commit writes out in full, stays short.
const (
	// minSweep is the least that is worth a commit of its own.
	minSweep = 1 << 20

	// The most contents that one commit sweeps. Each may need a page copied, and
	// near a limit those come out of the headroom.
	roomySweep = 4096
	tightSweep = 16
	// sweepChunks is the most chunks that one commit sweeps.
	sweepChunks = 4096
	// sweepRounds is the most sweeps that go ahead of one batch.
	sweepRounds = 3
)

// hold keeps a content in the trash, safe from sweeping. s.mu is held.
func (s *store) hold(n *inode) {
	if _, held := s.held[n.content]; held || n.used > 0 {
		s.held[n.content] = footprint(n.used)
		s.pending.setTrash(n.content, footprint(n.used))
	}
}

// adopt takes a draft's content out of the trash. s.mu is held.
func (s *store) adopt(draft *inode) {
	if _, held := s.held[draft.content]; held {
		delete(s.held, draft.content)
		s.pending.setTrash(draft.content, untrashed)
	}
}

// discard gives a content up for good. s.mu is held.
func (s *store) discard(n *inode) {
	if _, held := s.held[n.content]; !held && n.used == 0 {
		return
	}
	delete(s.held, n.content)
	unstored := s.pending.data
	s.pending.dropChunks(n.content)
	unstored -= s.pending.data
	if backends.ID(n.content) >= s.pending.firstID {
		delete(s.pending.trash, n.content)
		return
	}
	size := max(footprint(n.used)-unstored, nodeCost)
	s.pending.setTrash(n.content, size)
	s.totals.trash += size
}

// reuseTrash frees space for a commit that would otherwise make the file grow.
// s.committer is held.
func (s *store) reuseTrash(need int64, full bool) {
	contents := roomySweep
	s.mu.RLock()
	worthwhile := full || s.totals.trash >= minSweep
	if full || s.spare <= 0 {
		contents = tightSweep
	}
	s.mu.RUnlock()
	// Unless nothing can be stored, growing is better than holding the batch up.
	for round := 0; worthwhile && (full || round < sweepRounds); round++ {
		missing := need + callCost - s.file.Room(s.file.Snapshot(), min(need, table.Footprint(chunkSize))) + s.tail()
		worthwhile = missing > 0 && s.sweep(missing+minSweep, contents)
	}
}

// tail returns the space at the end of the file that has never held data.
func (s *store) tail() int64 { return max(0, s.file.Size()-s.file.Snapshot().Size()) }

// sweep frees about goal bytes of at most so many contents, in one commit, and
// reports whether it got anywhere. s.committer is held.
func (s *store) sweep(goal int64, contents int) bool {
	var (
		changes []table.Change
		swept   []contentID
		freed   int64
	)
	snap := s.file.Snapshot()
	// Trash that cannot be read stays until the store is compacted.
	_ = snap.Scan(trashKey(nil, 0), func(r table.Record) bool {
		raw, intact := r.Key()
		k := parseKey(raw)
		if c := contentID(k.number()); intact && k.kind == kindTrash && s.sweepable(c) {
			deletions, size, err := sweepContent(snap, r, c, goal-freed, sweepChunks-len(changes))
			if err != nil {
				s.stuck[c] = true
			} else {
				changes, swept, freed = append(changes, deletions...), append(swept, c), freed+size
			}
		}
		return freed < goal && len(swept) < contents && len(changes) < sweepChunks
	})
	if len(swept) == 0 {
		return false
	}
	sums := s.stored
	sums.trash -= freed
	snap, err := s.write(changes, sums)
	if errors.Is(err, table.ErrDamaged) {
		for _, c := range swept {
			s.stuck[c] = true
		}
	}
	if err != nil {
		return false // if it matters, the next batch fails alike and says so
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snap = snap
	s.totals.trash = max(0, s.totals.trash-freed)
	return true
}

// sweepable reports whether a content that is stored as trash will stay trash.
func (s *store) sweepable(c contentID) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, held := s.held[c]
	_, changing := s.pending.trash[c]
	return !held && !changing && !s.stuck[c] && !s.broken
}

// sweepContent returns the changes that delete a content's first chunks, up to
// a goal in bytes or a limit in number, and how much of the trash that is.
func sweepContent(snap *table.Snapshot, trash table.Record, c contentID, goal int64, limit int) (changes []table.Change, freed int64, err error) {
	value, err := trash.Value(nil)
	if err != nil {
		return nil, 0, err
	}
	size, err := decodeTrash(value)
	if err != nil {
		return nil, 0, err
	}
	more := false
	err = scanChunks(snap, c, 0, func(index int64, length int) bool {
		more = freed >= goal || len(changes) >= limit
		if !more {
			changes = append(changes, table.Change{Key: chunkKey(nil, c, index)})
			freed += table.Footprint(length)
		}
		return !more
	})
	if more {
		freed = min(freed, size)
		return append(changes, table.Change{Key: trashKey(nil, c), Value: appendCount(nil, size-freed)}), freed, err
	}
	return append(changes, table.Change{Key: trashKey(nil, c)}), size, err
}
