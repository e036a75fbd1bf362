package tools_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/tools"
)

const mountpoint = "/mnt/ws"

var ctx = context.Background()

func newMemory() backends.Backend { return memory.New(memory.Options{}) }

var stores = map[string]func(*testing.T) backends.Backend{
	"memory": func(*testing.T) backends.Backend { return newMemory() },
	"disk":   func(t *testing.T) backends.Backend { return must(disk.Open(t.TempDir())) },
	"bolt":   func(t *testing.T) backends.Backend { return must(bolt.Open(t.TempDir()+"/store.db", bolt.Options{})) },
}

// fixture is a toolbox, and a way around it to the files.
type fixture struct {
	*tools.Toolbox
	t *testing.T
	b backends.Backend
}

func onEachStore(t *testing.T, test func(*testing.T, *fixture)) {
	for name, open := range stores {
		t.Run(name, func(t *testing.T) { test(t, setup(t, config{root: open(t)})) })
	}
}

type config struct {
	root   backends.Backend
	routes []router.Route
	deny   []string
	ask    []string // after those that deny
	tools.Options
}

// setup also makes the test fail if a tool keeps a reference, or leaves a change unsynced.
func setup(t *testing.T, c config) *fixture {
	if c.root == nil {
		c.root = newMemory()
	}
	b := must(router.New(append(c.routes, router.Route{Match: "/", Backend: c.root})...))
	top := b
	if c.deny != nil {
		var rules []policy.Rule
		for _, rule := range c.deny {
			rules = append(rules, must(policy.ParseRule(false, rule)))
		}
		for _, text := range c.ask {
			rule := must(policy.ParseRule(false, text))
			rule.Ask = true
			rules = append(rules, rule)
		}
		top = must(policy.New(b, must(policy.Compile(rules, false)), policy.Options{}))
	}
	audit := &auditor{Backend: top, refs: map[backends.ID]int{}, dirty: map[uint64]bool{}}
	c.Mountpoint = mountpoint
	f := &fixture{Toolbox: tools.New(audit, c.Options), t: t, b: b}
	t.Cleanup(func() {
		f.Close()
		maps.DeleteFunc(audit.refs, func(id backends.ID, n int) bool { return n == 0 || id == backends.Root })
		if len(audit.refs)+len(audit.dirty) > 0 {
			t.Errorf("references out of balance: %v; changes not synced: %v", audit.refs, audit.dirty)
		}
		check(b.Close())
	})
	return f
}

type auditor struct {
	backends.Backend
	mu    sync.Mutex
	refs  map[backends.ID]int
	dirty map[uint64]bool // by inode number
}

func (a *auditor) Unwrap() backends.Backend { return a.Backend }

func (a *auditor) note(err error, ref backends.ID, n int, changed ...backends.ID) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.refs[ref] += n
		for _, id := range changed {
			a.dirty[must(a.Stat(ctx, id)).Ino] = true
		}
	}
	return err
}

func (a *auditor) clean(id backends.ID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if id != backends.All {
		delete(a.dirty, must(a.Stat(ctx, id)).Ino)
	}
}

func (a *auditor) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	attr, err := a.Backend.Lookup(ctx, dir, name)
	return attr, a.note(err, attr.ID, 1)
}

func (a *auditor) Forget(id backends.ID, n uint64) {
	check(a.note(nil, id, -int(n)))
	a.Backend.Forget(id, n)
}

func (a *auditor) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	attr, err := a.Backend.Create(ctx, dir, name, n)
	if n.Content != nil {
		return attr, a.note(err, attr.ID, 1, dir, attr.ID)
	}
	return attr, a.note(err, attr.ID, 1, dir)
}

func (a *auditor) Replace(ctx context.Context, id backends.ID, r io.Reader, version uint64) (backends.Attr, error) {
	attr, err := a.Backend.Replace(ctx, id, r, version)
	if attr.Nlink == 0 {
		return attr, err
	}
	return attr, a.note(err, id, 0, id)
}

func (a *auditor) Append(ctx context.Context, id backends.ID, p []byte) (int64, error) {
	off, err := a.Backend.Append(ctx, id, p)
	return off, a.note(err, id, 0, id)
}

func (a *auditor) Unlink(ctx context.Context, dir backends.ID, name string) error {
	return a.note(a.Backend.Unlink(ctx, dir, name), dir, 0, dir)
}

func (a *auditor) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	if gone, err := a.Backend.Lookup(ctx, dir, name); err == nil {
		defer a.Backend.Forget(gone.ID, 1)
		a.clean(gone.ID)
	}
	return a.note(a.Backend.Rmdir(ctx, dir, name), dir, 0, dir)
}

func (a *auditor) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	return a.note(a.Backend.Rename(ctx, dir, name, newDir, newName, mode), dir, 0, dir, newDir)
}

func (a *auditor) Sync(ctx context.Context, id backends.ID) error {
	a.clean(id)
	return a.Backend.Sync(ctx, id)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

// make creates a node, and its parents, behind the tools' back.
func (f *fixture) make(p string, n backends.Node) {
	if _, err := tree.Resolve(ctx, f.b, path.Dir(p)); err != nil {
		f.make(path.Dir(p), backends.Node{Mode: backends.TypeDir | 0o755})
	}
	n.UID, n.GID = uint32(os.Geteuid()), uint32(os.Getegid())
	must(f.b.Create(ctx, f.stat(path.Dir(p)).ID, path.Base(p), n))
}

// files takes a path and its content in turn.
func (f *fixture) files(pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		f.make(pairs[i], backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(pairs[i+1])})
	}
}

func (f *fixture) symlink(p, target string) {
	f.make(p, backends.Node{Mode: backends.TypeSymlink | 0o777, Target: target})
}

func (f *fixture) stat(p string) backends.Attr { return must(tree.Resolve(ctx, f.b, p)) }

func (f *fixture) chmod(p string, perm backends.Mode) {
	must(f.b.SetAttr(ctx, f.stat(p).ID, backends.Update{Perm: &perm}))
}

func (f *fixture) content(p string) string {
	return string(must(io.ReadAll(tree.NewReader(ctx, f.b, f.stat(p).ID))))
}

// tree returns every path, with a file's content or a symlink's target.
func (f *fixture) tree() map[string]string {
	all := map[string]string{}
	var walk func(dir string)
	walk = func(dir string) {
		for _, e := range must(f.b.List(ctx, f.stat(dir).ID)) {
			switch p := dir + e.Name; {
			case e.Type.IsDir():
				all[p+"/"] = ""
				walk(p + "/")
			case e.Type.IsSymlink():
				all[p] = "-> " + must(f.b.Readlink(ctx, f.stat(p).ID))
			case e.Type.IsFile():
				all[p] = f.content(p)
			}
		}
	}
	walk("/")
	return all
}

func (f *fixture) write(p, content string) error {
	return errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: p, Content: content}))
}

func (f *fixture) read(p string) (tools.ReadResult, error) {
	return f.ReadFile(ctx, tools.ReadArgs{FilePath: p})
}

func (f *fixture) edit(p, from, to string) error {
	return errorOf(f.EditFile(ctx, tools.EditArgs{FilePath: p, OldString: from, NewString: to}))
}

func (f *fixture) delete(p string) error {
	return errorOf(f.Delete(ctx, tools.DeleteArgs{FilePath: p}))
}

func (f *fixture) ls(p string) string { return paths(must(f.Ls(ctx, tools.LsArgs{Path: p})).Entries) }

func paths(infos []tools.FileInfo) string {
	var all []string
	for _, info := range infos {
		all = append(all, info.Path)
	}
	return strings.Join(all, " ")
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %.300q\nwant %.300q", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

// fails checks an error's code, and that its message holds the words.
func fails(t *testing.T, err error, code tools.Code, words string) {
	t.Helper()
	if e, ok := errors.AsType[*tools.Error](err); !ok || e.Code != code || !strings.Contains(e.Message, words) {
		t.Errorf("got %#v, want %s with %q", err, code, words)
	}
}
