package table

import (
	"bytes"
	"os"
	"runtime/debug"
	"sync"
)

// Limits of a record.
const (
	MaxKey   = 272
	MaxValue = 256 << 10
)

// Snapshot is the table as one commit left it. Any goroutine may read it,
// without a lock, until the commit after the next one begins.
type Snapshot struct {
	file *os.File
	data []byte // the pages in use, mapped
	meta meta
	root page
	free freelist

	countRuns sync.Once
	fits      [maxRun + 1]int64
}

// rawPage returns any page that is in use.
func (s *Snapshot) rawPage(id uint64) page {
	// A free page may hold an older, well-formed version of the one wanted.
	if id < 2 || id >= s.meta.pages || s.free.has(id) {
		panic(Damaged("page %d is referred to and not in use", id))
	}
	p := page(s.data[id*PageSize:])
	end := p.span() * PageSize
	if p.id() != id || end > len(p) {
		panic(Damaged("page %d has a wrong header", id))
	}
	return p[:end:end]
}

// page returns a branch or a leaf.
func (s *Snapshot) page(id uint64) page {
	p := s.rawPage(id)
	p.checkCount()
	return p
}

// child follows an element of a branch, whose key repeats the child's first.
func (s *Snapshot) child(branch page, i int) page {
	p := s.page(branch.child(i))
	// Where the child's own key is the damaged one, only that record is lost.
	if key := branch.key(i); p.count() == 0 || !bytes.Equal(p.key(0), key) && (keyIntact(p.key(0)) || !keyIntact(key)) {
		panic(Damaged("page %d disagrees with its parent", p.id()))
	}
	return p
}

// Purpose is why a record is read.
type Purpose bool

const (
	// ToRead gets around what damage it can.
	ToRead Purpose = false
	// ToChange fails where a commit that changed the record would.
	ToChange Purpose = true
)

// Get returns a key's value, somewhere within buf if that has room, or nil if
// there is no such key.
func (s *Snapshot) Get(key, buf []byte, why Purpose) (value []byte, err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	if r, ok := s.find(key, why); ok {
		return r.value(buf), nil
	}
	return nil, nil
}

// Len returns the unchecked length of a key's value, or 0 if there is none.
func (s *Snapshot) Len(key []byte, why Purpose) (n int, err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	if r, ok := s.find(key, why); ok {
		return r.Len(), nil
	}
	return 0, nil
}

func (s *Snapshot) find(key []byte, why Purpose) (Record, bool) {
	var buf [MaxKey + keySumSize]byte
	sealed := sealKey(buf[:0], key)
	c := cursor{snap: s}
	found := c.seek(sealed)
	leaf, at := c.leaf()
	if why == ToChange {
		leaf.checkLayout()
	}
	if found || !c.misled(sealed) {
		return Record{s, leaf, at}, found
	}
	for at := 0; why == ToRead && at < leaf.count(); at++ {
		if bytes.Equal(leaf.key(at), sealed) {
			return Record{s, leaf, at}, true
		}
	}
	panic(errMisled)
}

// Scan visits the records from a key on, until visit returns false. Keys of one
// length come in order. A damaged key that may belong among them is visited too.
func (s *Snapshot) Scan(from []byte, visit func(Record) bool) (err error) {
	defer guard(&err, debug.SetPanicOnFault(true))
	c := cursor{snap: s}
	c.seek(from)
	if leaf, at := c.leaf(); at > 0 && !leaf.intact(at-1) && !visit(Record{s, leaf, at - 1}) {
		return nil
	}
	for ok := c.settle(); ok; ok = c.next() {
		if leaf, at := c.leaf(); !visit(Record{s, leaf, at}) {
			break
		}
	}
	return nil
}
