package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt/internal/table"
)

// Verify returns what is wrong with the store's pages, and where its records
// disagree. It leaves file content to those who read it.
func (s *store) Verify(ctx context.Context) (faults []error, err error) {
	s.committer.Lock()
	defer s.committer.Unlock()
	if err := s.commit(); err != nil {
		return nil, err
	}
	if faults := s.file.Verify(); len(faults) > 0 {
		return faults, nil
	}
	a := audit{owners: map[uint64]*account{}}
	err = s.file.Snapshot().Scan(nil, func(r table.Record) bool {
		if err := a.add(r); err != nil {
			faults = append(faults, err)
		}
		return ctx.Err() == nil
	})
	err = cmp.Or(err, ctx.Err())
	if err != nil || len(faults) > 0 {
		return faults, err
	}
	return a.balance(), nil
}

// audit sets what each node says of itself against what the other records say.
type audit struct {
	owners map[uint64]*account
	totals totals
	nodes  int64
}

type account struct {
	stated, found tally
	users         int // of a content: files, and the trash
	trash         bool
}

type tally struct {
	links   int64
	entries int64
	bytes   int64
	typ     backends.Mode
	parent  backends.ID
}

func (a *audit) of(owner uint64) *account {
	if a.owners[owner] == nil {
		a.owners[owner] = &account{}
	}
	return a.owners[owner]
}

func (a *audit) add(r table.Record) error {
	raw, _ := r.Key()
	k := parseKey(raw)
	if k.kind == kindChunk {
		a.of(k.owner).found.bytes += int64(r.Len())
		return nil
	}
	value, err := r.Value(nil)
	if err == nil {
		err = a.addValue(k, value)
	}
	if err != nil {
		return fmt.Errorf("%w (key %x)", err, raw)
	}
	return nil
}

func (a *audit) addValue(k key, value []byte) (err error) {
	switch k.kind {
	case kindNode:
		n, err := decodeInode(backends.ID(k.owner), value)
		a.addNode(&n)
		_, xattrErr := decodeXattrs(n.xattrs)
		return errors.Join(err, xattrErr)
	case kindEntry:
		e, err := decodeEntry(value)
		dir, child := &a.of(k.owner).found, &a.of(uint64(e.id)).found
		dir.entries++
		child.links++
		child.typ = e.typ
		if e.typ.IsDir() {
			dir.links++
			child.parent = backends.ID(k.owner)
		}
		return err
	case kindTrash:
		content := a.of(k.number())
		content.users++
		content.trash = true
		_, err = decodeTrash(value)
	case kindTotals:
		a.totals, err = decodeTotals(value)
	default:
		err = table.Damaged("a record is of no known kind")
	}
	return err
}

func (a *audit) addNode(n *inode) {
	a.nodes++
	node := a.of(uint64(n.id))
	node.stated.links, node.stated.typ, node.stated.parent = int64(n.nlink), n.mode.Type(), n.parent
	if n.mode.IsDir() {
		node.stated.entries = n.size
		node.found.links++ // "."
	} else if n.mode.IsFile() {
		content := a.of(uint64(n.content))
		content.users++
		content.stated.bytes = n.used
	}
}

func (a *audit) balance() (faults []error) {
	root := &a.of(uint64(backends.Root)).found
	root.links, root.typ = root.links+1, backends.TypeDir // its own ".."
	for _, id := range slices.Sorted(maps.Keys(a.owners)) {
		switch o := a.owners[id]; {
		case id >= uint64(a.totals.nextID):
			faults = append(faults, table.Damaged("number %d is in use and would be handed out again", id))
		case o.users > 1:
			faults = append(faults, table.Damaged("content %d has %d owners", id, o.users))
		default:
			if o.trash {
				o.found.bytes = 0
			}
			if o.stated != o.found {
				faults = append(faults, table.Damaged("the records of number %d state %+v and show %+v", id, o.stated, o.found))
			}
		}
	}
	if a.nodes != a.totals.nodes {
		faults = append(faults, table.Damaged("%d nodes are counted and %d are there", a.totals.nodes, a.nodes))
	}
	return faults
}
