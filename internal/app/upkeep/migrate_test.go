package upkeep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

var ctx = context.Background()

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func empty() backends.Backend { return memory.New(memory.Options{}) }

func id(b backends.Backend, name string) backends.ID { return must(tree.Resolve(ctx, b, name)).ID }

func add(b backends.Backend, name string, n backends.Node) backends.ID {
	return must(b.Create(ctx, id(b, path.Dir("/"+name)), path.Base(name), n)).ID
}

func file(content string) backends.Node {
	return backends.Node{Mode: backends.TypeFile | 0o640, UID: 7, GID: 8, Content: strings.NewReader(content)}
}

func dir(perm backends.Mode) backends.Node { return backends.Node{Mode: backends.TypeDir | perm} }

// source holds one of everything: 6 names that are not directories.
func source() backends.Backend {
	b := empty()
	sub := add(b, "dir", dir(0o2555))
	add(b, "dir/empty", dir(0o700))
	text := add(b, "dir/text", file("text"))
	add(b, "dir/fifo", backends.Node{Mode: backends.TypeFIFO | 0o600})
	add(b, "link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "dir/text"})
	add(b, "caf\xe9", backends.Node{Mode: backends.TypeFile | 0o4555})
	must(b.Link(ctx, text, backends.Root, "twin"))
	sparse := add(b, "sparse", file("start"))
	must(b.WriteAt(ctx, sparse, []byte("middle"), 1<<17))
	must(b.SetAttr(ctx, sparse, backends.Update{Size: new(int64(1 << 18))}))
	for _, node := range []backends.ID{sub, text} {
		must(0, b.SetXattr(ctx, node, "user.note", []byte("kept")))
		must(b.SetAttr(ctx, node, backends.Update{Atime: new(time.Unix(5, 6)), Mtime: new(time.Unix(7, 8))}))
	}
	return b
}

// dump describes all but the root, temporary files included.
func dump(b backends.Backend) map[string]string {
	all := map[string]string{}
	var walk func(string)
	walk = func(dir string) {
		for _, e := range must(b.List(ctx, id(b, dir))) {
			name := path.Join(dir, e.Name)
			a, content := must(tree.Resolve(ctx, b, name)), ""
			switch {
			case a.Mode.IsDir():
				walk(name)
			case a.Mode.IsSymlink():
				content = must(b.Readlink(ctx, a.ID))
			case a.Mode.IsFile():
				sum := xxh3.New()
				must(io.Copy(sum, tree.NewReader(ctx, b, a.ID)))
				content = fmt.Sprint(sum.Sum64())
			}
			all[name] = fmt.Sprintln(a.Mode, a.Nlink, a.UID, a.GID, a.Size, a.Used < 1<<18, a.Atime, a.Mtime, must(b.Xattrs(ctx, a.ID)), content)
		}
	}
	walk("/")
	return all
}

func run(from, to backends.Backend) (Migrated, error) {
	return Migrate(ctx, from, to, func(Migrated) {})
}

func same(t *testing.T, got, want backends.Backend) {
	t.Helper()
	if got, want := dump(got), dump(want); !maps.Equal(got, want) {
		t.Fatalf("got %v\nwant %v", got, want)
	}
}

func failed(r Migrated) (paths []string) {
	for _, p := range r.Failed {
		paths = append(paths, p.Path)
	}
	return paths
}

func TestCopiesEverythingOnce(t *testing.T) {
	from, to := source(), empty()
	var last Migrated
	r := must(Migrate(ctx, from, to, func(r Migrated) { last = r }))
	if r.Copied != 6 || r.Directories != 2 || r.Bytes >= 1<<18 || len(r.Failed)+len(r.Lost) > 0 || last.Copied != 6 {
		t.Errorf("got %+v, after progress %+v", r, last)
	}
	same(t, to, from)
	r = must(run(from, to))
	if r.Copied != 0 || r.Present != 6 || r.Bytes != 0 || len(r.Failed) > 0 {
		t.Errorf("the second run: %+v", r)
	}
	same(t, to, from)
}

func TestCountIsWhatARunCopies(t *testing.T) {
	from := source()
	if total, r := Count(ctx, from), must(run(from, empty())); total != r.Copied {
		t.Errorf("counted %d, and got %+v", total, r)
	}
}

func TestManyFilesShareFewSyncs(t *testing.T) {
	from, to, syncs := empty(), empty(), 0
	for i := range 3 * batchFiles {
		if i%100 == 0 {
			add(from, strconv.Itoa(i/100), dir(0o755))
		}
		add(from, fmt.Sprintf("%d/%d", i/100, i), file("text"))
	}
	must(run(from, faulty{to, func(call string) error {
		if call == "Sync" {
			syncs++
		}
		return nil
	}}))
	same(t, to, from)
	if syncs > 6 {
		t.Errorf("%d syncs", syncs)
	}
}

func TestKeepsWhatTheTargetHas(t *testing.T) {
	from, to := source(), empty()
	add(to, "dir", dir(0o700))
	add(to, "dir/text", file("TEXT"))
	add(to, "dir/own", file("own"))
	add(to, "dir/empty", file("not a directory"))
	add(to, "link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "dir/else"})
	sparse := add(to, "sparse", file("start"))
	must(to.WriteAt(ctx, sparse, []byte("middle"), 1<<17))
	must(to.WriteAt(ctx, sparse, []byte("x"), 1<<18-1)) // where the source has a hole
	before := dump(to)

	r := must(run(from, to))
	if want := []string{"/dir/empty", "/dir/text", "/link", "/sparse"}; !slices.Equal(failed(r), want) || r.Copied != 3 {
		t.Errorf("got %+v, want conflicts at %q", r, want)
	}
	after := dump(to)
	for name, was := range before {
		if name != "/dir" && after[name] != was {
			t.Errorf("%s changed", name)
		}
	}
	if mode := must(tree.Resolve(ctx, to, "dir")).Mode.Perm(); mode != 0o700 {
		t.Errorf("the directory's mode became %o", mode)
	}
}

// faulty asks before each call whether to fail it.
type faulty struct {
	backends.Backend
	fail func(call string) error
}

func (f faulty) Unwrap() backends.Backend { return f.Backend }

func try[T any](f faulty, name string, call func() (T, error)) (none T, _ error) {
	if err := f.fail(name); err != nil {
		return none, err
	}
	return call()
}

func (f faulty) do(name string, call func() error) error {
	_, err := try(f, name, func() (int, error) { return 0, call() })
	return err
}

func (f faulty) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	return try(f, "Lookup", func() (backends.Attr, error) { return f.Backend.Lookup(ctx, dir, name) })
}

func (f faulty) Stat(ctx context.Context, id backends.ID) (backends.Attr, error) {
	return try(f, "Stat", func() (backends.Attr, error) { return f.Backend.Stat(ctx, id) })
}

func (f faulty) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	return try(f, "List", func() ([]backends.Entry, error) { return f.Backend.List(ctx, dir) })
}

func (f faulty) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return try(f, "ReadAt", func() (int, error) { return f.Backend.ReadAt(ctx, id, p, off) })
}

func (f faulty) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	return try(f, fmt.Sprintf("Create %o", n.Mode.Type()), func() (backends.Attr, error) { return f.Backend.Create(ctx, dir, name, n) })
}

func (f faulty) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	return try(f, "Link", func() (backends.Attr, error) { return f.Backend.Link(ctx, id, dir, name) })
}

func (f faulty) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return try(f, "WriteAt", func() (int, error) { return f.Backend.WriteAt(ctx, id, p, off) })
}

func (f faulty) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	return try(f, "SetAttr", func() (backends.Attr, error) { return f.Backend.SetAttr(ctx, id, u) })
}

func (f faulty) SetXattr(ctx context.Context, id backends.ID, name string, value []byte) error {
	return f.do("SetXattr", func() error { return f.Backend.SetXattr(ctx, id, name, value) })
}

func (f faulty) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	return f.do("Rename", func() error { return f.Backend.Rename(ctx, dir, name, newDir, newName, mode) })
}

func (f faulty) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return f.do("Unlink", func() error { return f.Backend.Unlink(ctx, dir, name) })
}

func (f faulty) Sync(ctx context.Context, id backends.ID) error {
	return f.do("Sync", func() error { return f.Backend.Sync(ctx, id) })
}

// Each call to either side fails in turn: alone, and with all that follow, which
// is what the death of the process amounts to.
func TestResumesAfterEveryStep(t *testing.T) {
	from := source()
	want := dump(from)
	for _, dies := range []bool{false, true} {
		for step, reached := 1, true; reached; step++ {
			to, calls, at := empty(), 0, ""
			fail := func(call string) error {
				calls++
				if calls == step {
					at = call
				} else if calls < step || !dies {
					return nil
				}
				return syscall.EIO
			}
			r, err := run(faulty{from, fail}, faulty{to, fail})
			reached = at != ""
			if reached && err == nil && len(r.Failed) == 0 {
				t.Fatalf("step %d, %s: the failure goes unreported", step, at)
			}
			for name, got := range dump(to) {
				if content := strings.Fields(got); !strings.Contains(name, tempPrefix) && must(tree.Resolve(ctx, to, name)).Mode.IsFile() &&
					!strings.HasSuffix(want[name], " "+content[len(content)-1]+"\n") {
					t.Fatalf("step %d, %s: %s has its name and is not whole", step, at, name)
				}
			}
			skippedFirstName := slices.Contains(failed(r), "/dir/text") || slices.Contains(failed(r), "/dir")
			r = must(run(from, to))
			if skippedFirstName && !dies && slices.Equal(r.Lost, []Loss{{lostLinks, 1, "/twin"}}) {
				continue // the other name was copied by itself, and is not replaced
			} else if len(r.Failed)+len(r.Lost) > 0 {
				t.Fatalf("step %d, %s: the second run gives %+v", step, at, r)
			}
			if got := dump(to); !maps.Equal(got, want) {
				t.Fatalf("step %d, %s: got %v\nwant %v", step, at, got, want)
			}
		}
	}
}

func TestStopsWhenTheTargetIsFull(t *testing.T) {
	from, to := empty(), memory.New(memory.Options{MaxSize: 1 << 20})
	add(from, "a", file("small"))
	add(from, "b", file(strings.Repeat("x", 2<<20)))
	add(from, "c", file("small"))
	if r, err := run(from, to); !errors.Is(err, syscall.ENOSPC) || len(r.Failed) > 0 {
		t.Errorf("got %+v, %v", r, err)
	}
	for name := range dump(to) {
		t.Errorf("%s is left", name)
	}
}

func TestInterruptionLeavesNoTemporaryFiles(t *testing.T) {
	to := empty()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := Migrate(ctx, source(), to, func(r Migrated) {
		if r.Bytes > 4 {
			cancel()
		}
	})
	if left := slices.Collect(maps.Keys(dump(to))); !errors.Is(err, context.Canceled) || strings.Contains(strings.Join(left, " "), tempPrefix) {
		t.Errorf("got %v, and %q are left", err, left)
	}
}

func TestSaysWhatTheTargetCannotHold(t *testing.T) {
	to := empty()
	r := must(run(source(), faulty{to, func(call string) error {
		if call == "Link" || call == "SetXattr" || call == fmt.Sprintf("Create %o", backends.TypeFIFO) {
			return syscall.ENOTSUP
		}
		return nil
	}}))
	wantFailed := []Problem{{Path: "/dir/fifo", Error: "the target cannot hold it: operation not supported"}}
	wantLost := []Loss{{"extended attributes", 3, "/dir/text"}, {"hard links", 1, "/twin"}}
	if !slices.Equal(r.Failed, wantFailed) || !slices.Equal(r.Lost, wantLost) || r.Copied != 5 {
		t.Errorf("got %+v", r)
	}
}

// garbling stores other bytes than it is given.
type garbling struct{ backends.Backend }

func (g garbling) WriteAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	return g.Backend.WriteAt(ctx, id, bytes.ReplaceAll(p, []byte("text"), []byte("TEXT")), off)
}

func TestAWrongCopyNeverGetsItsName(t *testing.T) {
	to := empty()
	r := must(run(source(), garbling{to}))
	if left := dump(to); !slices.Equal(failed(r), []string{"/dir/text", "/twin"}) || len(left) != 6 {
		t.Errorf("got %+v, and %v", r, left)
	}
}
