package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"runtime"
	"runtime/debug"
	"sort"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

// The layout of a bbolt file, version 2.
const (
	// PageSize is the unit in which the file is allocated.
	PageSize = 4096

	boltMagic   = 0xED0CDAED
	boltVersion = 2
	headerSize  = 16 // of a page: id, flags, count, overflow
	elementSize = 16
	bucketSize  = 16 // of a bucket's value: root page, sequence

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketFlag   = 0x01
)

var native = binary.NativeEndian

// ErrDamaged is wrapped by every error that comes of a file's content.
var ErrDamaged = backends.Errorf(syscall.EIO, "the store is damaged")

// Damaged returns an [ErrDamaged] that says how.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// guard is deferred, with debug.SetPanicOnFault(true), by whatever reads the
// mapped file. Below it, damage is a panic: one of ours, a bounds check, or
// the fault that follows a bad sector or a file cut short while open.
func guard(err *error, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		*err = Damaged("a page cannot be read (%v)", cause)
	case error:
		*err = cause
		if !errors.Is(cause, ErrDamaged) {
			*err = Damaged("%v", cause)
		}
	default:
		*err = Damaged("%v", cause)
	}
}

// meta is one of the two pages that name the current tree.
type meta struct {
	pageSize                    uint32
	root, freelist, pages, txid uint64
}

func parseMeta(p []byte) (m meta, ok bool) {
	const summed = 56
	if len(p) < headerSize+summed+8 {
		return m, false
	}
	p = p[headerSize:]
	sum := fnv.New64a()
	_, _ = sum.Write(p[:summed])
	m = meta{native.Uint32(p[8:]), native.Uint64(p[16:]), native.Uint64(p[32:]), native.Uint64(p[40:]), native.Uint64(p[48:])}
	return m, native.Uint32(p) == boltMagic && native.Uint32(p[4:]) == boltVersion && native.Uint64(p[summed:]) == sum.Sum64()
}

// page is a page with its overflow. Its capacity ends where it does.
type page []byte

func (p page) id() uint64    { return native.Uint64(p) }
func (p page) flags() uint16 { return native.Uint16(p[8:]) }
func (p page) count() int    { return int(native.Uint16(p[10:])) }
func (p page) span() int     { return int(native.Uint32(p[12:])) + 1 }
func (p page) isLeaf() bool  { return p.flags() == leafPage }

// bounds returns where an element's key starts, its value starts, and both end.
func (p page) bounds(i int) (key, value, end int) {
	at := headerSize + i*elementSize
	e := p[at : at+elementSize]
	if p.isLeaf() {
		key = at + int(native.Uint32(e[4:]))
		value = key + int(native.Uint32(e[8:]))
		return key, value, value + int(native.Uint32(e[12:]))
	}
	key = at + int(native.Uint32(e))
	value = key + int(native.Uint32(e[4:]))
	return key, value, value
}

func (p page) key(i int) []byte {
	key, value, _ := p.bounds(i)
	return p[key:value]
}

func (p page) value(i int) []byte {
	_, value, end := p.bounds(i)
	return p[value:end]
}

func (p page) isBucket(i int) bool { return p[headerSize+i*elementSize]&bucketFlag != 0 }
func (p page) child(i int) uint64  { return native.Uint64(p[headerSize+i*elementSize+8:]) }

// intact reports whether a leaf's element shows its own key. With a damaged
// offset it might show another, which passes its checksum.
func (p page) intact(i int) bool {
	key, value, end := p.bounds(i)
	placed := i == 0
	if !placed {
		_, _, before := p.bounds(i - 1)
		placed = key == before
	}
	if !placed && i+1 < p.count() {
		after, _, _ := p.bounds(i + 1)
		placed = end == after
	}
	return placed && keyIntact(p[key:value])
}

// search returns the first element whose key is not below key.
func (p page) search(key []byte) int {
	return sort.Search(p.count(), func(i int) bool { return bytes.Compare(p.key(i), key) >= 0 })
}

// checkCount makes sure that no element has dropped out of sight.
func (p page) checkCount() {
	if p.flags() != leafPage && p.flags() != branchPage {
		panic(Damaged("page %d is not part of a tree", p.id()))
	}
	if p.count() > 0 {
		if first, _, _ := p.bounds(0); first != headerSize+p.count()*elementSize {
			panic(Damaged("page %d has a wrong count", p.id()))
		}
	}
}

// checkLayout makes sure that the elements fill the page as bbolt lays them
// out, so that bbolt can copy and free it without harm to other pages. Among
// keys out of order it would miss one, and store a second beside it.
func (p page) checkLayout() {
	at := headerSize + p.count()*elementSize
	var last []byte
	for i := range p.count() {
		key, value, end := p.bounds(i)
		if key != at {
			panic(Damaged("page %d has a wrong offset", p.id()))
		}
		if bytes.Compare(last, p[key:value]) >= 0 {
			panic(Damaged("page %d has keys out of order", p.id()))
		}
		at, last = end, p[key:value]
	}
	if at > len(p) || at <= len(p)-PageSize {
		panic(Damaged("page %d has a wrong length", p.id()))
	}
}

// freelist is the ascending ids of the pages that are not in use.
type freelist []byte

func (f freelist) len() int        { return len(f) / 8 }
func (f freelist) at(i int) uint64 { return native.Uint64(f[i*8:]) }

func (f freelist) has(id uint64) bool {
	i := sort.Search(f.len(), func(i int) bool { return f.at(i) >= id })
	return i < f.len() && f.at(i) == id
}

// parseFreelist checks what it can of the list in a file of so many pages.
func parseFreelist(p page, pages uint64) freelist {
	count, ids := p.count(), p[headerSize:]
	if count == 0xFFFF {
		count, ids = int(native.Uint64(ids)), ids[8:]
	}
	// bbolt sizes the page before it takes the page's own ids off the list.
	if p.flags() != freelistPage || count > len(ids)/8 || len(ids) > (count+p.span()+1)*8+PageSize {
		panic(Damaged("the list of free pages has a wrong header"))
	}
	list, last := freelist(ids[:count*8]), uint64(1)
	for i := range count {
		id := list.at(i)
		if id <= last || id >= pages {
			panic(Damaged("the list of free pages is out of order"))
		}
		last = id
	}
	return list
}
