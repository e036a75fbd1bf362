package overlay

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t testing.TB, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", "umask 022; "+script)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// mortal is a store whose changes fail once it has made as many as it has lives,
// which leaves it as a crash at that point would. Its Close is the test's to do.
type mortal struct {
	backends.Backend
	lives *atomic.Int64
}

func (m mortal) dead() bool               { return m.lives.Add(-1) < 0 }
func (m mortal) Unwrap() backends.Backend { return m.Backend }
func (m mortal) Close() error             { return nil }

func attempt[T any](m mortal, call func() (T, error)) (result T, err error) {
	if m.dead() {
		return result, syscall.EIO
	}
	return call()
}

func (m mortal) try(call func() error) error {
	if m.dead() {
		return syscall.EIO
	}
	return call()
}

func (m mortal) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	return attempt(m, func() (backends.Attr, error) { return m.Backend.Create(ctx, dir, name, n) })
}

func (m mortal) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	return attempt(m, func() (backends.Attr, error) { return m.Backend.Link(ctx, id, dir, name) })
}

func (m mortal) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	return attempt(m, func() (backends.Attr, error) { return m.Backend.SetAttr(ctx, id, u) })
}

func (m mortal) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return attempt(m, func() (int, error) { return m.Backend.WriteAt(ctx, id, p, off) })
}

func (m mortal) Replace(ctx context.Context, id backends.ID, r io.Reader, version uint64) (backends.Attr, error) {
	return attempt(m, func() (backends.Attr, error) { return m.Backend.Replace(ctx, id, r, version) })
}

func (m mortal) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return m.try(func() error { return m.Backend.Unlink(ctx, dir, name) })
}

func (m mortal) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	return m.try(func() error { return m.Backend.Rmdir(ctx, dir, name) })
}

func (m mortal) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	return m.try(func() error { return m.Backend.Rename(ctx, dir, name, newDir, newName, mode) })
}

func (m mortal) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	return m.try(func() error { return m.Backend.SetXattr(ctx, id, name, value) })
}

// Sync does not wait for the disk, since no test here cuts the power.
func (m mortal) Sync(context.Context, backends.ID) error { return m.try(func() error { return nil }) }

// rig is an overlay that can be crashed and opened again.
type rig struct {
	*Backend
	t            *testing.T
	lives        atomic.Int64
	below, above backends.Backend
}

// newRig lays an overlay over the directory that a script fills.
func newRig(t *testing.T, script string) *rig {
	t.Helper()
	dir := t.TempDir()
	sh(t, dir, script)
	below, err := disk.Open(dir)
	check(t, err)
	r := &rig{Backend: &Backend{dir: dir}, t: t, below: below, above: memory.New(memory.Options{})}
	r.open()
	t.Cleanup(func() {
		check(t, r.Close())
		check(t, below.Close())
	})
	return r
}

func (r *rig) open() {
	r.t.Helper()
	r.lives.Store(1 << 60)
	b, err := open(r.dir, mortal{r.below, &r.lives}, mortal{r.above, &r.lives})
	check(r.t, err)
	r.Backend = b
}

func (r *rig) reopen() {
	r.t.Helper()
	check(r.t, r.Close())
	r.open()
}

// do runs commands that must succeed, such as "mv a b; rm c".
func (r *rig) do(commands string) {
	r.t.Helper()
	for command := range strings.SplitSeq(commands, "; ") {
		if err := run(r.t.Context(), r.Backend, command); err != nil {
			r.t.Fatalf("%s: %v", command, err)
		}
	}
}

func (r *rig) resolve(at string) backends.Attr {
	r.t.Helper()
	attr, err := tree.Resolve(r.t.Context(), r.Backend, at)
	check(r.t, err)
	return attr
}

func (r *rig) content(id backends.ID) string {
	r.t.Helper()
	data, err := io.ReadAll(tree.NewReader(r.t.Context(), r.Backend, id))
	check(r.t, err)
	return string(data)
}

// run makes one change to any backend.
func run(ctx context.Context, b backends.Backend, command string) (err error) {
	var held []backends.ID
	defer func() { forget(b, held...) }()
	keep := func(attr backends.Attr, failure error) backends.ID {
		held = append(held, attr.ID)
		if err == nil {
			err = failure
		}
		return attr.ID
	}
	words := append(strings.Fields(command), "")
	verb, at, other := words[0], words[1], words[2]
	dir, name := keep(tree.Resolve(ctx, b, path.Dir("/"+at))), path.Base(at)
	var id, newDir backends.ID
	if slices.Contains([]string{"write", "empty", "chmod", "label", "ln"}, verb) {
		id = keep(tree.Resolve(ctx, b, at))
	}
	if slices.Contains([]string{"mv", "swap", "ln"}, verb) {
		newDir = keep(tree.Resolve(ctx, b, path.Dir("/"+other)))
	}
	if err != nil {
		return err
	}
	spec := backends.Node{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Target: other, Content: strings.NewReader(other + "\n")}
	switch verb {
	case "new", "mkdir", "symlink":
		spec.Mode = map[string]backends.Mode{"new": backends.TypeFile | 0o644, "mkdir": backends.TypeDir | 0o755, "symlink": backends.TypeSymlink | 0o777}[verb]
		keep(b.Create(ctx, dir, name, spec))
	case "write":
		_, err = b.Replace(ctx, id, spec.Content, backends.AnyVersion)
	case "empty":
		_, err = b.SetAttr(ctx, id, backends.Update{Size: new(int64(0))})
	case "chmod":
		_, err = b.SetAttr(ctx, id, backends.Update{Perm: new(backends.Mode(0o700))})
	case "label":
		err = b.SetXattr(ctx, id, "user.label", []byte(other))
	case "ln":
		keep(b.Link(ctx, id, newDir, path.Base(other)))
	case "rm":
		err = b.Unlink(ctx, dir, name)
	case "rmdir":
		err = b.Rmdir(ctx, dir, name)
	case "mv":
		err = b.Rename(ctx, dir, name, newDir, path.Base(other), backends.RenameReplace)
	case "swap":
		err = b.Rename(ctx, dir, name, newDir, path.Base(other), backends.RenameExchange)
	default:
		panic("unknown command " + command)
	}
	return err
}

// snapshot describes every path of a backend.
type snapshot map[string]string

func treeOf(t *testing.T, b backends.Backend) snapshot {
	t.Helper()
	ctx, all := t.Context(), snapshot{}
	root, err := tree.Open(ctx, b, "")
	check(t, err)
	check(t, tree.Walker{Temps: true, Enter: func(n tree.Node) error {
		xattrs, err := n.Xattrs(ctx)
		check(t, err)
		maps.DeleteFunc(xattrs, func(name, _ string) bool { return strings.HasPrefix(name, "security.") })
		content, err := n.Content(ctx, n.Size)
		all[n.Path] = fmt.Sprintf("%o %q %q", n.Mode, content, xattrs)
		return err
	}}.Walk(ctx, root))
	return all
}

func (want snapshot) expect(t *testing.T, what string, b backends.Backend) {
	t.Helper()
	got := treeOf(t, b)
	paths := maps.Clone(got)
	maps.Copy(paths, want)
	for _, at := range slices.Sorted(maps.Keys(paths)) {
		if got[at] != want[at] {
			t.Errorf("%s: /%s is {%s}, want {%s}", what, at, got[at], want[at])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// summary is the changes as "+added -deleted ~modified", with "!" for a conflict.
func summary(changes []Change) string {
	var words []string
	for _, c := range changes {
		word := "~" + c.Path
		if c.Old == 0 {
			word = "+" + c.Path
		} else if c.New == 0 {
			word = "-" + c.Path
		}
		if c.Conflict {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (r *rig) pending(want string) {
	r.t.Helper()
	changes, err := r.Pending(r.t.Context())
	check(r.t, err)
	if summary(changes) != want {
		r.t.Errorf("pending: got %q, want %q", summary(changes), want)
	}
}
