//go:build linux

package reliability_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// exerciser changes one file at random through both doors, and compares every
// read with a copy in memory. Its bytes are letters and NULs, which the tools
// take as text on one line.
type exerciser struct {
	*testing.T
	rand       *rand.Rand
	api        *http.Client
	path, name string // on the host, and in the workspace
	file       *os.File
	model      []byte
	letters    []byte
	recent     []string
}

const exercisedSize = 300 << 10 // several chunks of every store

func (e *exerciser) text(n int) []byte {
	return e.letters[e.rand.IntN(len(e.letters)-n):][:n]
}

// span picks a range below limit, mostly a short one.
func (e *exerciser) span(limit int) (off, n int) {
	off = e.rand.IntN(limit)
	return off, 1 + e.rand.IntN(min(limit-off, 1<<e.rand.IntN(18)))
}

func (e *exerciser) resize(size int) {
	e.model = append(e.model[:min(size, len(e.model))], make([]byte, max(0, size-len(e.model)))...)
}

func (e *exerciser) put(p []byte, off int) {
	e.resize(max(len(e.model), off+len(p)))
	copy(e.model[off:], p)
}

func (e *exerciser) same(got, want []byte) {
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		e.Fatalf("read %d bytes, want %d; they differ at %d, after %q", len(got), len(want), at, e.recent)
	}
}

func (e *exerciser) mapped(use func(mapping []byte, off, n int)) {
	if len(e.model) == 0 {
		return
	}
	mapping, err := unix.Mmap(int(e.file.Fd()), 0, len(e.model), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(e, err)
	off, n := e.span(len(e.model))
	use(mapping, off, n)
	check(e, unix.Munmap(mapping))
}

func (e *exerciser) read() {
	off, n := e.span(exercisedSize)
	got := make([]byte, n)
	n, err := e.file.ReadAt(got, int64(off))
	if !errors.Is(err, io.EOF) {
		check(e, err)
	}
	e.same(got[:n], e.model[min(off, len(e.model)):min(off+len(got), len(e.model))])
	info, err := e.file.Stat()
	check(e, err)
	if info.Size() != int64(len(e.model)) {
		e.Fatalf("the size is %d, want %d, after %q", info.Size(), len(e.model), e.recent)
	}
}

func (e *exerciser) write() {
	off, n := e.span(exercisedSize)
	p := e.text(n)
	_, err := e.file.WriteAt(p, int64(off))
	check(e, err)
	e.put(p, off)
}

func (e *exerciser) allocate() {
	off, n := e.span(exercisedSize)
	modes := []uint32{0, unix.FALLOC_FL_KEEP_SIZE, unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE}
	mode := modes[e.rand.IntN(len(modes))]
	check(e, unix.Fallocate(int(e.file.Fd()), mode, int64(off), int64(n)))
	if mode == 0 {
		e.resize(max(len(e.model), off+n))
	} else if mode&unix.FALLOC_FL_PUNCH_HOLE != 0 && off < len(e.model) {
		clear(e.model[off:min(off+n, len(e.model))])
	}
}

func (e *exerciser) download() {
	response, err := e.api.Get("http://deepmount/v1/files?path=" + e.name)
	check(e, err)
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	check(e, err)
	e.same(got, e.model)
}

func (e *exerciser) edit() {
	if len(e.model) == 0 {
		return
	}
	off, n := e.span(len(e.model))
	old, replacement := e.model[off:off+min(n, 100)], e.text(e.rand.IntN(100))
	if bytes.Count(e.model, old) == 1 && !bytes.Contains(e.model, []byte{0}) {
		check(e, call(e.api, "edit_file", args{"file_path": e.name, "old_string": string(old), "new_string": string(replacement)}, nil))
		e.model = bytes.Replace(e.model, old, replacement, 1)
	}
}

func (e *exerciser) reopen() {
	if e.file != nil {
		check(e, e.file.Close())
	}
	var err error
	e.file, err = os.OpenFile(e.path, os.O_RDWR|os.O_CREATE, 0o644)
	check(e, err)
}

func (e *exerciser) operations() []func() string {
	var all []func() string
	add := func(weight int, name string, op func()) {
		for range weight {
			all = append(all, func() string { op(); return name })
		}
	}
	add(120, "read", e.read)
	add(100, "write", e.write)
	add(30, "fallocate", e.allocate)
	add(30, "truncate", func() {
		e.resize(e.rand.IntN(exercisedSize))
		check(e, e.file.Truncate(int64(len(e.model))))
	})
	add(40, "map and read", func() { e.mapped(func(m []byte, off, n int) { e.same(m[off:off+n], e.model[off:off+n]) }) })
	add(30, "map and write", func() { e.mapped(func(m []byte, off, n int) { copy(m[off:], e.text(n)); e.put(m[off:off+n], off) }) })
	add(20, "drop the cache", func() { check(e, unix.Fadvise(int(e.file.Fd()), 0, 0, unix.FADV_DONTNEED)) })
	add(10, "reopen", e.reopen)
	add(1, "fsync", func() { check(e, e.file.Sync()) })
	add(10, "download", e.download)
	add(2, "append", func() {
		p := e.text(1 + e.rand.IntN(5000))
		check(e, call(e.api, "append", args{"file_path": e.name, "content": string(p)}, nil))
		e.put(p, len(e.model))
	})
	add(2, "write_file and edit_file", func() {
		e.model = bytes.Clone(e.text(e.rand.IntN(100 << 10)))
		check(e, call(e.api, "write_file", args{"file_path": e.name, "content": string(e.model)}, nil))
		e.read()
		e.edit()
	})
	return all
}

func exercise(t *testing.T, count int) {
	for seed, route := range harness.LocalNames {
		t.Run(route, func(t *testing.T) {
			w := harness.Mount(t, harness.LocalRoutes...)
			e := &exerciser{T: t, rand: rand.New(rand.NewPCG(uint64(seed), 1)), api: w.HTTP(), path: w.Path(route, "f"), name: "/" + route + "/f"}
			for range 1 << 20 {
				e.letters = append(e.letters, byte('a'+e.rand.IntN(26)))
			}
			e.reopen()
			defer func() { e.file.Close() }()
			all := e.operations()
			for i := range count {
				name := all[e.rand.IntN(len(all))]()
				e.recent = append(e.recent[max(0, len(e.recent)-10):], fmt.Sprint(i, " ", name))
			}
			e.file.Close()
			if route != "memory" {
				w.Remount()
			}
			e.same([]byte(w.Read(e.name)), e.model)
		})
	}
}

func TestExerciser(t *testing.T) { exercise(t, 4000) }
