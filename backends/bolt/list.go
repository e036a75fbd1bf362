package bolt

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
	"github.com/deepmount/deepmount/internal/tree"
)

// damagedIno stands for the node of an entry that cannot be read. Such an entry
// is listed, so that it fails by itself and does not go missing unnoticed.
const damagedIno = uint64(backends.MaxID - 1)

func (s *store) List(_ context.Context, id backends.ID) ([]backends.Entry, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	dir, err := s.dir(id)
	if err != nil {
		return nil, err
	}
	list := make([]backends.Entry, 0, dir.size)
	add := func(name string, e entry) {
		if e.id != 0 {
			list = append(list, backends.Entry{Name: name, Ino: uint64(e.id), Type: e.typ})
		}
	}
	newer, older := s.pending.entries[id], s.frozen.entries[id]
	for name, e := range newer {
		add(name, e)
	}
	for name, e := range older {
		if _, changed := newer[name]; !changed {
			add(name, e)
		}
	}
	garbled, err := scanEntries(s.snap, id, func(name string, e entry) {
		_, changed := newer[name]
		if _, committing := older[name]; !changed && !committing {
			add(name, e)
		}
	})
	// The count tells whether a damaged key was this directory's.
	if int64(len(list)+len(garbled)) == dir.size {
		for _, name := range garbled {
			add(name, entry{backends.ID(damagedIno), backends.TypeFile})
		}
	}
	if int64(len(list)) == dir.size {
		return list, nil
	} else if err == nil {
		err = table.Damaged("a directory of %d entries shows %d", dir.size, len(list))
	}
	return nil, err
}

// scanEntries visits a directory's stored entries. It returns the names in
// damaged keys among or next to them.
func scanEntries(snap *table.Snapshot, dir backends.ID, visit func(string, entry)) (garbled []string, err error) {
	var buf [32]byte
	err = snap.Scan(entryKey(nil, dir, ""), func(r table.Record) bool {
		raw, intact := r.Key()
		k := parseKey(raw)
		if !intact {
			if name := string(k.rest); tree.CheckName(name) == nil {
				garbled = append(garbled, name)
			}
			return true
		}
		if k.owner != uint64(dir) || k.kind != kindEntry {
			return false
		}
		value, _ := r.Value(buf[:0]) // nil does not decode
		e, err := decodeEntry(value)
		if err != nil {
			e = entry{backends.ID(damagedIno), backends.TypeFile}
		}
		visit(string(k.rest), e)
		return true
	})
	return garbled, err
}
