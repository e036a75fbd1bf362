package table

import (
	"bytes"
	"runtime/debug"
)

// Verify returns what is wrong with the pages and keys of the last commit. It
// does not read values.
func (f *File) Verify() []error {
	v := verifier{snap: f.snap, seen: make([]bool, f.snap.meta.pages)}
	v.try(func() {
		for id := range 2 {
			if _, ok := parseMeta(v.snap.data[id*PageSize:]); !ok {
				panic(Damaged("meta page %d fails its checksum; the next change rewrites it", id))
			}
		}
	})
	v.try(func() {
		list := v.snap.rawPage(v.snap.meta.freelist)
		parseFreelist(list, v.snap.meta.pages)
		v.claim(list)
	})
	v.try(func() {
		top := v.snap.page(v.snap.meta.root)
		v.claim(top)
		if native.Uint64(top.value(0)) != 0 {
			v.claim(v.snap.root)
		}
		v.walk(v.snap.root)
	})
	if lost := len(v.seen) - 2 - v.claimed - v.snap.free.len(); lost != 0 && len(v.faults) == 0 {
		v.faults = append(v.faults, Damaged("%d pages are neither in use nor free", lost))
	}
	return v.faults
}

type verifier struct {
	snap    *Snapshot
	seen    []bool
	claimed int
	lastKey []byte
	faults  []error
}

// try notes the damage that stops a step.
func (v *verifier) try(step func()) {
	err := func() (err error) {
		defer guard(&err, debug.SetPanicOnFault(true))
		step()
		return nil
	}()
	if err != nil {
		v.faults = append(v.faults, err)
	}
}

func (v *verifier) claim(p page) {
	for id := p.id(); id < p.id()+uint64(p.span()); id++ {
		if v.seen[id] || v.snap.free.has(id) {
			panic(Damaged("page %d has two uses", id))
		}
		v.seen[id] = true
		v.claimed++
	}
}

func (v *verifier) walk(p page) {
	v.try(p.checkLayout)
	for i := range p.count() {
		v.try(func() {
			if !p.isLeaf() {
				child := v.snap.child(p, i)
				v.claim(child)
				v.walk(child)
				return
			}
			if !keyIntact(p.key(i)) || bytes.Compare(v.lastKey, p.key(i)) >= 0 {
				panic(Damaged("a key in page %d fails its checksum or is out of order", p.id()))
			}
			v.lastKey = p.key(i)
			if p.isBucket(i) {
				v.claim(Record{v.snap, p, i}.blobPage())
			}
		})
	}
}
