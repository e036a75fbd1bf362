package disk

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a store with a shell in its directory, and a record of its feed.
type rig struct {
	*store
	t       *testing.T
	path    string
	changes []backends.Change // guarded by store.mu
}

// newRig opens a directory that a script fills. Its parent is the test's too.
func newRig(t *testing.T, l limits, script string) *rig {
	t.Helper()
	r := &rig{path: filepath.Join(t.TempDir(), "root"), t: t}
	check(t, os.Mkdir(r.path, 0o755))
	r.sh(script)
	r.store = mustOpen(t, r.path, l)
	r.Watch(func(c backends.Change) { r.changes = append(r.changes, c) })
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

func (r *rig) sh(script string) string {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.path
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func (r *rig) prints(script, want string) {
	r.t.Helper()
	if got := r.sh(script); got != want {
		r.t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

func (r *rig) resolve(path string) backends.Attr {
	r.t.Helper()
	attr, err := tree.Resolve(r.t.Context(), r, path)
	check(r.t, err)
	return attr
}

func (r *rig) content(id backends.ID) string {
	r.t.Helper()
	data, err := io.ReadAll(tree.NewReader(r.t.Context(), r, id))
	check(r.t, err)
	return string(data)
}

func (r *rig) replace(id backends.ID, content string, version uint64) error {
	_, err := r.Replace(r.t.Context(), id, strings.NewReader(content), version)
	return err
}

// heard returns the changes since it was last called.
func (r *rig) heard() []backends.Change {
	r.lock()
	defer r.unlock()
	changes := r.changes
	r.changes = nil
	return changes
}
