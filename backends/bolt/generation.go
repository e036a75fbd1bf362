package bolt

import (
	"encoding/binary"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// The store's identity and generation are kept in the root's record, in the field
// for a symlink's target. A directory has no use for that, so the format is the same.

var _ tree.Transactional = (*store)(nil)

func (s *store) Generation() (identity, generation uint64) {
	return s.identity.Load(), s.generation.Load()
}

func (s *store) OnCommit(f func(take func() (from, to uint64))) {
	s.committer.Lock()
	defer s.committer.Unlock()
	s.onCommit = f
}

func encodeGeneration(identity, generation uint64) string {
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, identity), generation))
}

func (s *store) loadGeneration() {
	if root, err := s.read(backends.Root); err == nil && len(root.target) == 16 {
		s.identity.Store(binary.BigEndian.Uint64([]byte(root.target)))
		s.generation.Store(binary.BigEndian.Uint64([]byte(root.target[8:])))
	}
}

// setGeneration adds a generation to the pending batch. s.mu is held for writing.
func (s *store) setGeneration(generation uint64) {
	root, err := s.node(backends.Root)
	if err != nil {
		return // the generation stays behind, which tells a history that it cannot be relied on
	}
	s.identity.CompareAndSwap(0, newVersion())
	root.target = encodeGeneration(s.identity.Load(), generation)
	s.save(&root)
}
