package history_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

// workspace is a history over / in memory, /bolt and /disk.
type workspace struct {
	*testing.T
	dir  string
	opts history.Options
	// below wraps the router, and above the history. Either may be nil.
	below, above func(backends.Backend) backends.Backend

	h   *history.History
	top backends.Backend
	ctx context.Context
}

func newWorkspace(t *testing.T, configure ...func(*workspace)) *workspace {
	t.Helper()
	w := &workspace{T: t, dir: t.TempDir(), ctx: t.Context()}
	w.opts.Dir = filepath.Join(w.dir, "history")
	for _, f := range configure {
		f(w)
	}
	w.open()
	t.Cleanup(w.close)
	// What was made within a clock's tick of a point cannot be proved older than it.
	time.Sleep(20 * time.Millisecond)
	return w
}

func (w *workspace) open() {
	w.Helper()
	w.must(os.MkdirAll(filepath.Join(w.dir, "disk"), 0o755))
	onDisk, err := disk.Open(filepath.Join(w.dir, "disk"))
	w.must(err)
	inBolt, err := bolt.Open(filepath.Join(w.dir, "bolt.db"), bolt.Options{})
	w.must(err)
	b, err := router.New(
		router.Route{Match: "/", Backend: memory.New(memory.Options{})},
		router.Route{Match: "/bolt/", Backend: inBolt},
		router.Route{Match: "/disk/", Backend: onDisk},
	)
	w.must(err)
	if w.below != nil {
		b = w.below(b)
	}
	w.h, err = history.Open(b, w.opts)
	w.must(err)
	w.top = w.h
	if w.above != nil {
		w.top = w.above(w.h)
	}
}

func (w *workspace) close() {
	if w.top != nil {
		w.must(w.top.Close())
	}
	w.top = nil
}

func (w *workspace) reopen() {
	w.close()
	w.open()
}

func (w *workspace) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// step runs f as a tool call, and returns its ID.
func (w *workspace) step(f func()) uint64 {
	return w.call(history.Call{Tool: "test"}, history.Result{}, f)
}

func (w *workspace) call(c history.Call, result history.Result, f func()) uint64 {
	w.Helper()
	outer := w.ctx
	var recording *history.Recording
	w.ctx, recording = w.h.Begin(outer, c)
	f()
	recording.End(result)
	w.ctx = outer
	return w.steps(history.Query{Limit: 1, Kind: history.KindTool})[0].ID
}

func (w *workspace) steps(q history.Query) []history.Step {
	w.Helper()
	steps, _, err := w.h.Steps(q)
	w.must(err)
	return steps
}

func (w *workspace) checkpoint(name string) {
	w.Helper()
	_, err := w.h.Checkpoint(name)
	w.must(err)
}

// at calls f with a node, which stays referenced as it would in a kernel's cache.
func (w *workspace) at(p string, f func(backends.ID) error) error {
	attr, err := tree.Resolve(w.ctx, keeping{w.top}, p)
	if err != nil {
		return err
	}
	return f(attr.ID)
}

type keeping struct{ backends.Backend }

func (keeping) Forget(backends.ID, uint64) {}

func (w *workspace) create(p string, n backends.Node) error {
	n.UID, n.GID = uint32(os.Getuid()), uint32(os.Getgid())
	return w.at(path.Dir(p), func(dir backends.ID) error {
		_, err := w.top.Create(w.ctx, dir, path.Base(p), n)
		return err
	})
}

func (w *workspace) write(p, data string) {
	w.Helper()
	if w.at(p, func(id backends.ID) error {
		_, err := w.top.Replace(w.ctx, id, strings.NewReader(data), backends.AnyVersion)
		return err
	}) != nil {
		w.must(w.create(p, backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(data)}))
	}
}

func (w *workspace) mkdir(p string) {
	w.Helper()
	w.must(w.create(p, backends.Node{Mode: backends.TypeDir | 0o755}))
}

func (w *workspace) writeAt(p string, data []byte, off int64) error {
	return w.at(p, func(id backends.ID) error {
		_, err := w.top.WriteAt(w.ctx, id, data, off)
		return err
	})
}

func (w *workspace) setAttr(p string, u backends.Update) error {
	return w.at(p, func(id backends.ID) error {
		_, err := w.top.SetAttr(w.ctx, id, u)
		return err
	})
}

func (w *workspace) remove(p string) error {
	return w.at(path.Dir(p), func(dir backends.ID) error {
		if w.top.Unlink(w.ctx, dir, path.Base(p)) == nil {
			return nil
		}
		return w.top.Rmdir(w.ctx, dir, path.Base(p))
	})
}

func (w *workspace) rename(from, to string, mode backends.RenameMode) error {
	return w.at(path.Dir(from), func(dir backends.ID) error {
		return w.at(path.Dir(to), func(newDir backends.ID) error {
			return w.top.Rename(w.ctx, dir, path.Base(from), newDir, path.Base(to), mode)
		})
	})
}

func (w *workspace) link(from, to string) error {
	return w.at(from, func(id backends.ID) error {
		return w.at(path.Dir(to), func(dir backends.ID) error {
			_, err := w.top.Link(w.ctx, id, dir, path.Base(to))
			return err
		})
	})
}

func (w *workspace) tryRead(p string) (data []byte, err error) {
	err = w.at(p, func(id backends.ID) error {
		data, err = io.ReadAll(tree.NewReader(w.ctx, w.top, id))
		return err
	})
	return data, err
}

func (w *workspace) expect(p, want string) {
	w.Helper()
	if got, err := w.tryRead(p); err != nil || string(got) != want {
		w.Fatalf("%s holds %.80q (%v), want %.80q", p, got, err, want)
	}
}

func (w *workspace) diff(q history.DiffQuery) string {
	w.Helper()
	var patch bytes.Buffer
	w.must(w.h.Diff(w.ctx, &patch, q))
	return patch.String()
}

func (w *workspace) restore(point, p string) history.Outcome {
	w.Helper()
	out, err := w.h.Restore(w.ctx, w.top, point, p, false)
	w.must(err)
	return out
}

func (w *workspace) revert(r history.Revert) history.Outcome {
	w.Helper()
	out, err := w.h.Revert(w.ctx, w.top, r)
	w.must(err)
	return out
}

// behind writes a file of the disk route as another program would.
func (w *workspace) behind(p, data string) {
	w.Helper()
	w.must(os.WriteFile(filepath.Join(w.dir, p), []byte(data), 0o644))
}

func (w *workspace) undo(step uint64) history.Outcome {
	w.Helper()
	out, err := w.h.Undo(w.ctx, w.top, step, false)
	w.must(err)
	return out
}

// snapshot describes each path: its mode and content, and with which path it shares a file.
type snapshot map[string]struct{ what, sharedWith string }

func (w *workspace) tree(root string) snapshot {
	w.Helper()
	found, firstName := snapshot{}, map[uint64]string{}
	var walk func(p string, attr backends.Attr)
	walk = func(p string, attr backends.Attr) {
		entry := found[p]
		entry.what = fmt.Sprintf("%o", attr.Mode)
		switch {
		case attr.Mode.IsFile():
			data := make([]byte, attr.Size+1)
			n, err := w.top.ReadAt(w.ctx, attr.ID, data, 0)
			entry.what += fmt.Sprintf(" %d %.4x %v", n, sha256.Sum256(data), err)
			entry.sharedWith = firstName[attr.Ino]
			if entry.sharedWith == "" {
				firstName[attr.Ino] = p
			}
		case attr.Mode.IsSymlink():
			target, err := w.top.Readlink(w.ctx, attr.ID)
			entry.what += fmt.Sprint(" ", target, err)
		case attr.Mode.IsDir():
			entries, err := w.top.List(w.ctx, attr.ID)
			w.must(err)
			slices.SortFunc(entries, func(a, b backends.Entry) int { return strings.Compare(a.Name, b.Name) })
			for _, e := range entries {
				child, err := w.top.Lookup(w.ctx, attr.ID, e.Name)
				w.must(err)
				walk(p+"/"+e.Name, child)
				w.top.Forget(child.ID, 1)
			}
		}
		found[p] = entry
	}
	attr, err := tree.Resolve(w.ctx, w.top, root)
	w.must(err)
	defer w.top.Forget(attr.ID, 1)
	walk("", attr)
	return found
}

// expectTree compares hard links too, except in the past, which does not show them.
func (w *workspace) expectTree(when, root string, want snapshot) {
	w.Helper()
	got, all := w.tree(root), maps.Clone(want)
	maps.Copy(all, got)
	for _, p := range slices.Sorted(maps.Keys(all)) {
		if got[p].what != want[p].what || got[p] != want[p] && !strings.HasPrefix(root, "/.deepmount") {
			w.Errorf("%s: %s%s is %q, want %q", when, root, p, got[p], want[p])
		}
	}
	if w.Failed() {
		w.FailNow()
	}
}
