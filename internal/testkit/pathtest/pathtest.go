// Package pathtest lets tests use a backend by path.
package pathtest

import (
	"io"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Tree is a backend that belongs to a test. A method without an error result
// fails the test instead. Nodes that it looks up stay referenced.
type Tree struct {
	backends.Backend
	t testing.TB

	mu      sync.Mutex
	changes []backends.Change
	closed  bool
}

// New wraps a backend, which is closed when the test ends if not before.
func New(t testing.TB, b backends.Backend) *Tree {
	tree := &Tree{Backend: b, t: t}
	if w, ok := backends.As[backends.Watcher](b); ok {
		w.Watch(func(c backends.Change) {
			tree.mu.Lock()
			defer tree.mu.Unlock()
			tree.changes = append(tree.changes, c)
		})
	}
	t.Cleanup(func() {
		if !tree.closed {
			tree.check(tree.Close())
		}
	})
	return tree
}

func (tr *Tree) check(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatal(err)
	}
}

// Close closes the backend.
func (tr *Tree) Close() error {
	tr.closed = true
	return tr.Backend.Close()
}

// Saw reports whether the feed has had such a change of a name.
func (tr *Tree) Saw(op backends.ChangeOp, name string) bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.ContainsFunc(tr.changes, func(c backends.Change) bool { return c.Op == op && c.Name == name })
}

// Report returns the backend's report.
func (tr *Tree) Report() backends.Report {
	reporter, _ := backends.As[backends.Reporter](tr.Backend)
	return reporter.Report()
}

// Attr returns the node at a path.
func (tr *Tree) Attr(p string) backends.Attr {
	tr.t.Helper()
	attr, err := tree.Resolve(tr.t.Context(), tr.Backend, p)
	if err != nil {
		tr.t.Fatalf("%s: %v", p, err)
	}
	return attr
}

// Make creates a node, and the directories that lead to it.
func (tr *Tree) Make(p string, n backends.Node) (backends.Attr, error) {
	dir, err := tree.Resolve(tr.t.Context(), tr.Backend, path.Dir(p))
	if err != nil {
		dir, err = tr.Make(path.Dir(p), backends.Node{Mode: backends.TypeDir | 0o755})
		if err != nil {
			return dir, err
		}
	}
	n.UID, n.GID = dir.UID, dir.GID
	return tr.Create(tr.t.Context(), dir.ID, path.Base(p), n)
}

// TryWrite creates or replaces a file, without a Sync.
func (tr *Tree) TryWrite(p, content string) error {
	file, err := tree.Resolve(tr.t.Context(), tr.Backend, p)
	if err == nil {
		_, err = tr.Replace(tr.t.Context(), file.ID, strings.NewReader(content), backends.AnyVersion)
	} else {
		_, err = tr.Make(p, backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(content)})
	}
	return err
}

// Write is TryWrite that must work.
func (tr *Tree) Write(p, content string) {
	tr.t.Helper()
	tr.check(tr.TryWrite(p, content))
}

// Save is Write and then Flush.
func (tr *Tree) Save(p, content string) {
	tr.t.Helper()
	tr.Write(p, content)
	tr.Flush()
}

// Flush syncs everything.
func (tr *Tree) Flush() {
	tr.t.Helper()
	tr.check(tr.Sync(tr.t.Context(), backends.All))
}

// Content returns a referenced file's content.
func (tr *Tree) Content(id backends.ID) (string, error) {
	data, err := io.ReadAll(tree.NewReader(tr.t.Context(), tr.Backend, id))
	return string(data), err
}

// Read returns a file's content, or the text of the error in angle brackets.
func (tr *Tree) Read(p string) string {
	file, err := tree.Resolve(tr.t.Context(), tr.Backend, p)
	var content string
	if err == nil {
		content, err = tr.Content(file.ID)
	}
	if err != nil {
		return "<" + err.Error() + ">"
	}
	return content
}

// Names returns the sorted names in a directory, each subdirectory's with a slash.
func (tr *Tree) Names(p string) []string {
	tr.t.Helper()
	entries, err := tr.List(tr.t.Context(), tr.Attr(p).ID)
	tr.check(err)
	var names []string
	for _, e := range entries {
		if e.Type.IsDir() {
			e.Name += "/"
		}
		names = append(names, e.Name)
	}
	slices.Sort(names)
	return names
}

// Move renames a node over whatever has the new name.
func (tr *Tree) Move(from, to string) error {
	tr.t.Helper()
	return tr.Rename(tr.t.Context(), tr.Attr(path.Dir(from)).ID, path.Base(from), tr.Attr(path.Dir(to)).ID, path.Base(to), backends.RenameReplace)
}

// Remove removes a file, or a directory with all that is in it.
func (tr *Tree) Remove(p string) {
	tr.t.Helper()
	remove := tr.Unlink
	if tr.Attr(p).Mode.IsDir() {
		remove = tr.Rmdir
		for _, name := range tr.Names(p) {
			tr.Remove(path.Join(p, name))
		}
	}
	tr.check(remove(tr.t.Context(), tr.Attr(path.Dir(p)).ID, path.Base(p)))
}

// Eventually fails the test unless got comes to return want.
func Eventually[T any](t testing.TB, what string, want T, got func() T) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if reflect.DeepEqual(got(), want) {
			return
		}
	}
	Equal(t, what, got(), want)
}

// Equal fails the test unless got is want.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}
