package backendtest

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

const root = backends.Root

// fixture is one case's backend, with calls that end the case if they fail.
// The nodes that they return stay referenced.
type fixture struct {
	*testing.T
	cfg Config
	ctx context.Context
	b   backends.Backend
}

func (f *fixture) close() {
	if b := f.b; b != nil {
		f.b = nil
		if err := b.Close(); err != nil {
			f.Errorf("Close: %v", err)
		}
	}
}

// reopen closes and opens a persistent backend. A case that calls it checks a
// backend of the other kind as it stands.
func (f *fixture) reopen() {
	f.Helper()
	if !f.b.Info().Persistent {
		return
	}
	if f.cfg.Reopen == nil {
		f.Fatal("the backend is persistent, so Config.Reopen must be set")
	}
	f.close()
	f.b = f.cfg.Reopen(f.T)
}

func (f *fixture) has(feature Feature) bool { return f.cfg.Lacks&feature == 0 }

// scaled shortens a count as Config.Operations does the model test.
func (f *fixture) scaled(n int) int { return max(3, min(n, n*f.cfg.Operations/2000)) }

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatalf("unexpected error: %v", err)
	}
}

func (f *fixture) fails(what string, err error, want ...syscall.Errno) {
	f.Helper()
	if !slices.Contains(want, backends.Errno(err)) {
		f.Errorf("%s: got error %v, want %v", what, err, want)
	}
}

func equal[T comparable](f *fixture, what string, got, want T) {
	f.Helper()
	if got != want {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func node(mode backends.Mode) backends.Node {
	return backends.Node{Mode: mode, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
}

func fileNode(content io.Reader) backends.Node {
	n := node(backends.TypeFile | 0o644)
	n.Content = content
	return n
}

func linkNode(target string) backends.Node {
	n := node(backends.TypeSymlink | 0o777)
	n.Target = target
	return n
}

func (f *fixture) create(dir backends.ID, name string, n backends.Node) backends.ID {
	f.Helper()
	attr, err := f.b.Create(f.ctx, dir, name, n)
	if err != nil {
		f.Fatalf("Create %q: %v", name, err)
	}
	return attr.ID
}

func (f *fixture) file(dir backends.ID, name, content string) backends.ID {
	f.Helper()
	if content == "" {
		return f.create(dir, name, fileNode(nil))
	}
	return f.create(dir, name, fileNode(strings.NewReader(content)))
}

func (f *fixture) mkdir(dir backends.ID, name string) backends.ID {
	f.Helper()
	return f.create(dir, name, node(backends.TypeDir|0o755))
}

func (f *fixture) resolve(path string) backends.Attr {
	f.Helper()
	attr, err := tree.Resolve(f.ctx, f.b, path)
	if err != nil {
		f.Fatalf("Lookup %q: %v", path, err)
	}
	return attr
}

func (f *fixture) stat(id backends.ID) backends.Attr {
	f.Helper()
	attr, err := f.b.Stat(f.ctx, id)
	f.ok(err)
	return attr
}

func (f *fixture) set(id backends.ID, u backends.Update) backends.Attr {
	f.Helper()
	attr, err := f.b.SetAttr(f.ctx, id, u)
	f.ok(err)
	return attr
}

func (f *fixture) write(id backends.ID, data string, off int64) {
	f.Helper()
	n, err := f.b.WriteAt(f.ctx, id, []byte(data), off)
	f.ok(err)
	equal(f, "bytes written", n, len(data))
}

func (f *fixture) replace(id backends.ID, content string) backends.Attr {
	f.Helper()
	attr, err := f.b.Replace(f.ctx, id, strings.NewReader(content), backends.AnyVersion)
	f.ok(err)
	return attr
}

// read returns up to n bytes, through a buffer that is not blank.
func (f *fixture) read(id backends.ID, off int64, n int) string {
	f.Helper()
	p := bytes.Repeat([]byte{0xAA}, n)
	n, err := f.b.ReadAt(f.ctx, id, p, off)
	f.ok(err)
	return string(p[:n])
}

func (f *fixture) rename(dir backends.ID, name string, newDir backends.ID, newName string) error {
	return f.b.Rename(f.ctx, dir, name, newDir, newName, backends.RenameReplace)
}

// holds checks a file's size and content.
func (f *fixture) holds(id backends.ID, want string) {
	f.Helper()
	equal(f, "size", f.stat(id).Size, int64(len(want)))
	f.same(f.read(id, 0, len(want)+1), want)
}

func (f *fixture) same(got, want string) {
	f.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	f.Errorf("content of %d bytes, want %d; from offset %d got %.24q, want %.24q", len(got), len(want), at, got[at:], want[at:])
}

// lists checks a directory's names, and that List, Lookup and Stat agree on them.
func (f *fixture) lists(dir backends.ID, want ...string) {
	f.Helper()
	entries, err := f.b.List(f.ctx, dir)
	f.ok(err)
	var got []string
	for _, e := range entries {
		got = append(got, e.Name)
		found, err := f.b.Lookup(f.ctx, dir, e.Name)
		if err != nil {
			f.Fatalf("%q is listed, but Lookup fails: %v", e.Name, err)
		}
		equal(f, e.Name+": listed Ino", e.Ino, found.Ino)
		equal(f, e.Name+": listed type", e.Type, found.Mode.Type())
		equal(f, e.Name+": Stat after Lookup", essence(f.stat(found.ID)), essence(found))
		f.b.Forget(found.ID, 1)
	}
	slices.Sort(got)
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		f.Errorf("entries: got %q, want %q", got, want)
	}
}

// essence is the part of Attr that only a change may alter.
func essence(a backends.Attr) backends.Attr {
	return backends.Attr{ID: a.ID, Ino: a.Ino, Mode: a.Mode, Nlink: a.Nlink, UID: a.UID, GID: a.GID, Rdev: a.Rdev, Size: a.Size}
}

// noise returns n bytes that depend on the seed alone.
func noise(seed uint64, n int) string {
	r := rand.New(rand.NewPCG(seed, 0))
	p := make([]byte, n+8)
	for i := 0; i < n; i += 8 {
		for j, v := 0, r.Uint64(); j < 8; j++ {
			p[i+j] = byte(v >> (8 * j))
		}
	}
	return string(p[:n])
}

func zeros(n int) string { return string(make([]byte, n)) }
