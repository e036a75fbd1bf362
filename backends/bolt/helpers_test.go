package bolt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"testing"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/trim"
	"github.com/deepmount/deepmount/internal/tree"
)

func TestMain(m *testing.M) {
	trim.Freed(1 << 30) // so that its timer does not belong to one test's fake clock
	m.Run()
}

// rig is a store under test. Its helpers fail the test on any error.
type rig struct {
	*store
	t testing.TB
}

func newRig(t testing.TB, opts Options) *rig {
	return openRig(t, filepath.Join(t.TempDir(), "store.db"), opts)
}

func openRig(t testing.TB, path string, opts Options) *rig {
	t.Helper()
	s, err := open(path, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return &rig{s, t}
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (r *rig) reopen() *rig {
	r.t.Helper()
	r.ok(r.Close())
	return openRig(r.t, r.path, Options{MaxSize: r.maxSize})
}

// crash opens what the death of the process would leave behind now.
func (r *rig) crash() *rig {
	r.committer.Lock()
	defer r.committer.Unlock()
	return openRig(r.t, writeTemp(r.t, must(os.ReadFile(r.path))), Options{})
}

func writeTemp(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "store.db")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func fileNode(content []byte) backends.Node {
	return backends.Node{Mode: backends.TypeFile | 0o644, Content: bytes.NewReader(content)}
}

func (r *rig) create(dir backends.ID, name string, n backends.Node) backends.ID {
	r.t.Helper()
	attr, err := r.Create(r.t.Context(), dir, name, n)
	r.ok(err)
	return attr.ID
}

// add makes a file in the root.
func (r *rig) add(name string, content []byte) backends.ID {
	r.t.Helper()
	return r.create(backends.Root, name, fileNode(content))
}

func (r *rig) mkdir(dir backends.ID, name string) backends.ID {
	r.t.Helper()
	return r.create(dir, name, backends.Node{Mode: backends.TypeDir | 0o755})
}

// delete removes a file from the root and gives back all references to it.
func (r *rig) delete(name string) {
	r.t.Helper()
	id := must(r.Lookup(r.t.Context(), backends.Root, name)).ID
	r.ok(r.Unlink(r.t.Context(), backends.Root, name))
	r.Forget(id, 1<<32)
}

func (r *rig) sync() {
	r.t.Helper()
	r.ok(r.Sync(r.t.Context(), backends.All))
}

func (r *rig) content(id backends.ID) ([]byte, error) {
	return io.ReadAll(tree.NewReader(r.t.Context(), r, id))
}

func (r *rig) holds(path string, want []byte) {
	r.t.Helper()
	attr, err := tree.Resolve(r.t.Context(), r, path)
	r.ok(err)
	defer r.Forget(attr.ID, 1)
	if got, err := r.content(attr.ID); err != nil || !bytes.Equal(got, want) {
		r.t.Fatalf("%s holds %d bytes, %v; want %d others", path, len(got), err, len(want))
	}
}

func (r *rig) sound() {
	r.t.Helper()
	faults, err := r.Verify(r.t.Context())
	r.ok(errors.Join(append(faults, err)...))
}

func (r *rig) commitCount() int {
	r.committer.Lock()
	defer r.committer.Unlock()
	return r.commits
}

// describe returns a line about a node that covers all that is stored of it.
func (r *rig) describe(name string) (string, error) {
	ctx := r.t.Context()
	a, err := tree.Resolve(ctx, r, name)
	if err != nil {
		return "", err
	}
	defer r.Forget(a.ID, 1)
	var content []byte
	switch {
	case a.Mode.IsFile():
		content = make([]byte, a.Size)
		_, err = r.ReadAt(ctx, a.ID, content, 0)
	case a.Mode.IsSymlink():
		var target string
		target, err = r.Readlink(ctx, a.ID)
		content = []byte(target)
	}
	xattrs, xattrErr := r.Xattrs(ctx, a.ID)
	return fmt.Sprintf("ino=%d mode=%o links=%d owner=%d:%d rdev=%d size=%d used=%d version=%x times=%d,%d,%d xattrs=%q content=%x",
		a.Ino, a.Mode, a.Nlink, a.UID, a.GID, a.Rdev, a.Size, a.Used, a.Version,
		a.Atime.UnixNano(), a.Mtime.UnixNano(), a.Ctime.UnixNano(), xattrs, xxh3.Hash(content)), errors.Join(err, xattrErr)
}

// dump describes every node by its path.
func (r *rig) dump() map[string]string {
	all := map[string]string{}
	var walk func(name string, isDir bool)
	walk = func(name string, isDir bool) {
		all[name] = must(r.describe(name))
		if isDir {
			for _, e := range must(r.List(r.t.Context(), must(tree.Resolve(r.t.Context(), r, name)).ID)) {
				walk(path.Join(name, e.Name), e.Type.IsDir())
			}
		}
	}
	walk("/", true)
	return all
}

// populate adds one of everything, and enough small files for a tree of pages.
func (r *rig) populate() {
	ctx := r.t.Context()
	dir := r.mkdir(backends.Root, "dir")
	for i := range 40 {
		r.create(dir, fmt.Sprintf("file%02d", i), fileNode(bytes.Repeat(fmt.Appendf(nil, "line %d\n", i), i%7*i%50)))
	}
	r.mkdir(dir, "empty")
	r.create(dir, "link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "../large"})
	r.create(dir, "device", backends.Node{Mode: backends.TypeChar | 0o600, Rdev: 259, UID: 7, GID: 8})
	large := r.add("large", bytes.Repeat([]byte("0123456789"), chunkSize/10+300))
	must(r.Link(ctx, large, dir, "caf\xe9"))
	r.ok(r.SetXattr(ctx, large, "user.note", []byte("\x00kept")))
	sparse := r.add("sparse", []byte("start"))
	must(r.WriteAt(ctx, sparse, []byte("middle"), 2*chunkSize))
	must(r.SetAttr(ctx, sparse, backends.Update{Size: new(int64(4 * chunkSize)), Mtime: new(time.Unix(-86400, 5))}))
	r.add("trash", bytes.Repeat([]byte("gone"), 1000))
	r.sync()
	r.delete("trash")
	r.sync()
}

func noise(seed byte, n int) []byte {
	return must(io.ReadAll(noiseReader(seed, int64(n))))
}

func noiseReader(seed byte, n int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{seed}), n)
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
