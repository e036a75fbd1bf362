package policy_test

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

func routed(t *testing.T, b backends.Backend) backends.Backend {
	t.Helper()
	r, err := router.New(router.Route{Match: "/", Backend: b})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func guarded(t *testing.T, inner backends.Backend, opts policy.Options, rules ...string) backends.Backend {
	t.Helper()
	b, err := policy.New(inner, compile(t, rules...), opts)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestConformance(t *testing.T) {
	// The rule could match anywhere, so no call takes a short cut.
	wrap := func(inner backends.Backend) backends.Backend {
		return guarded(t, inner, policy.Options{}, "deny rw:**/.env")
	}
	open := func(t *testing.T) backends.Backend { return routed(t, memory.New(memory.Options{})) }
	backendtest.Run(t, backendtest.Config{Open: func(t *testing.T) backends.Backend { return wrap(open(t)) }})
	backendtest.CheckWrapper(t, wrap, open(t))
}

// fixture is a guarded backend, and the paths that it has refused.
type fixture struct {
	backends.Backend
	t      *testing.T
	ctx    context.Context
	inner  backends.Backend
	denied []string
}

// newFixture makes files, which hold their paths, and "dirs/" and "links@".
func newFixture(t *testing.T, store backends.Backend, files string, rules ...string) *fixture {
	f := &fixture{t: t, ctx: t.Context(), inner: routed(t, store)}
	for file := range strings.FieldsSeq(files) {
		if _, err := f.create(f.inner, file); err != nil {
			t.Fatal(err)
		}
	}
	f.Backend = guarded(t, f.inner, policy.Options{
		Denied: func(_ context.Context, op, path string) { f.denied = append(f.denied, op+" "+path) },
		Alias:  func(path string) string { return cmp.Or(strings.TrimPrefix(path, "/copy"), "/") },
	}, rules...)
	return f
}

func with(t *testing.T, files string, rules ...string) *fixture {
	return newFixture(t, memory.New(memory.Options{}), files, rules...)
}

func (f *fixture) create(b backends.Backend, file string) (backends.Attr, error) {
	node := backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(file)}
	switch file[len(file)-1] {
	case '/':
		node = backends.Node{Mode: backends.TypeDir | 0o755}
	case '@':
		node = backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "elsewhere"}
	}
	file = strings.TrimRight(file, "/@")
	return b.Create(f.ctx, f.id(path.Dir(file)), path.Base(file), node)
}

// id finds a node whatever the rules say.
func (f *fixture) id(path string) backends.ID {
	f.t.Helper()
	attr, err := tree.Resolve(f.ctx, f.inner, path)
	if err != nil {
		f.t.Fatal(path, err)
	}
	return attr.ID
}

// do makes a call such as "rename /a /b".
func (f *fixture) do(call string) error {
	words := strings.Fields(call)
	verb, p, to := words[0], words[1], words[len(words)-1]
	ctx, size := f.ctx, int64(0)
	switch verb {
	case "lookup":
		return second(tree.Resolve(ctx, f, p))
	case "create":
		return second(f.create(f, p))
	case "link":
		return second(f.Link(ctx, f.id(p), f.id(path.Dir(to)), path.Base(to)))
	case "unlink":
		return f.Unlink(ctx, f.id(path.Dir(p)), path.Base(p))
	case "rmdir":
		return f.Rmdir(ctx, f.id(path.Dir(p)), path.Base(p))
	case "rename":
		return f.Rename(ctx, f.id(path.Dir(p)), path.Base(p), f.id(path.Dir(to)), path.Base(to), backends.RenameReplace)
	case "exchange":
		return f.Rename(ctx, f.id(path.Dir(p)), path.Base(p), f.id(path.Dir(to)), path.Base(to), backends.RenameExchange)
	case "list":
		return second(f.List(ctx, f.id(p)))
	case "read":
		return second(f.ReadAt(ctx, f.id(p), make([]byte, 1), 0))
	case "readlink":
		return second(f.Readlink(ctx, f.id(p)))
	case "seek":
		_, _, err := tree.NextData(ctx, f.Backend, f.id(p), 0)
		return err
	case "write":
		return second(f.WriteAt(ctx, f.id(p), []byte("x"), 0))
	case "append":
		return second(f.Append(ctx, f.id(p), []byte("x")))
	case "replace":
		return second(f.Replace(ctx, f.id(p), strings.NewReader("x"), backends.AnyVersion))
	case "truncate":
		return second(f.SetAttr(ctx, f.id(p), backends.Update{Size: &size}))
	case "punch":
		return f.Allocate(ctx, f.id(p), backends.AllocateZero, 0, 1)
	case "setxattr":
		return f.SetXattr(ctx, f.id(p), "user.a", []byte("x"))
	case "open-r", "open-w":
		return f.Backend.(backends.Guard).Access(ctx, f.id(p), verb == "open-r", verb == "open-w")
	}
	panic("unknown call " + call)
}

func second[T any](_ T, err error) error { return err }

func (f *fixture) allow(calls ...string) {
	f.t.Helper()
	for _, call := range calls {
		if err := f.do(call); err != nil {
			f.t.Errorf("%s: %v", call, err)
		}
	}
}

func (f *fixture) refuse(calls ...string) {
	f.t.Helper()
	for _, call := range calls {
		f.denied = nil
		if err := f.do(call); !errors.Is(err, syscall.EACCES) || len(f.denied) != 1 {
			f.t.Errorf("%s: got %v, and the reports %q", call, err, f.denied)
		}
	}
}

func (f *fixture) lists(dir, want string) {
	f.t.Helper()
	entries, err := f.List(f.ctx, f.id(dir))
	var names []string
	for _, e := range entries {
		names = append(names, e.Name)
	}
	slices.Sort(names)
	if got := strings.Join(names, " "); err != nil || got != want {
		f.t.Errorf("%s lists %q, %v; want %q", dir, got, err, want)
	}
}

var changes = []string{"write /d/f", "append /d/f", "replace /d/f", "truncate /d/f", "punch /d/f", "setxattr /d/f", "open-w /d/f",
	"create /d/new", "create /d/dir/", "unlink /d/f", "rmdir /d/sub"}

var reads = []string{"read /d/f", "seek /d/f", "open-r /d/f", "readlink /d/l", "list /d", "open-r /d"}

const files = "/d/ /d/f /d/l@ /d/sub/ /pub/ /pub/f"

func TestReadOnly(t *testing.T) {
	f := with(t, files, "deny write:/d/**")
	f.refuse(changes...)
	f.refuse("rename /d/f /x", "rename /pub/f /d/f", "rename /d /x", "exchange /pub/f /d/f", "link /d/f /x", "link /pub/f /d/x")
	f.allow(reads...)
	f.lists("/d", "f l sub")
}

func TestWriteOnly(t *testing.T) {
	f := with(t, files, "deny read:/d/**")
	f.lists("/", "pub")
	f.refuse(reads...)
	f.refuse("rename /d/f /x", "rename /d /x", "exchange /pub/f /d/f", "link /d/f /x", "link /pub/f /d/x")
	f.allow("lookup /d/f", "setxattr /d/f", "link /d/f /d/g", "rename /d/g /d/h", "rename /pub/f /d/saved")
	if xattrs, err := f.Xattrs(f.ctx, f.id("/d/f")); err != nil || len(xattrs) > 0 {
		t.Errorf("xattrs: got %q, %v", xattrs, err)
	}
	f.allow(changes...)
	f.allow("create /pub/a", "link /pub/a /b")
	f.refuse("rename /pub/a /d/a", "rename /pub /d/pub")
}

func TestHidden(t *testing.T) {
	f := with(t, files+" /copy/ /copy/d/ /copy/e", "deny rw:/d/**", "deny rw:/absent")
	f.refuse(slices.Concat(reads, changes, []string{"lookup /d", "lookup /absent", "lookup /copy/d"})...)
	f.lists("/", "copy pub")
	f.lists("/copy", "e")
	if err := f.do("read /d/f"); !strings.Contains(err.Error(), "deny read,write:/d/**") || f.denied[len(f.denied)-1] != "read /d/f" {
		t.Errorf("got %v, and the reports %q", err, f.denied)
	}
}

func TestDefaultDenyKeepsTheWayOpen(t *testing.T) {
	f := with(t, "/a/ /a/x /a/b/ /a/b/f /a/c/ /docs/ /docs/a.md /docs/a.txt /out /z/",
		"allow rw:/a/b/**", "allow r:/docs/**/*.md", "allow w:/{out,new}/reports/**", "default deny")
	f.lists("/", "a docs")
	f.lists("/a", "b")
	f.lists("/docs", "a.md")
	f.allow("lookup /a/b/f", "open-r /", "open-r /a", "create /new/", "create /new/reports/", "create /new/reports/f")
	f.refuse("lookup /a/x", "lookup /out", "lookup /z", "create /a/y", "create /y/", "rename /a /new/reports/a", "setxattr /a", "list /new")
	if err := f.do("lookup /.gitconfig"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("an absent file: got %v", err)
	}
}

func TestParentsMoveOnlyWithTheirContent(t *testing.T) {
	f := with(t, "/p/ /p/q/ /p/q/.env /clean/ /clean/q/ /clean/q/f /t/ /t/hooks/ /t/hooks/run /conf/ /conf/key /u/ /u/.git@",
		"deny rw:**/.env", "deny write:**/.git/hooks/*", "deny read:/conf/key")
	f.refuse("rename /p /x", "rename /p/q /x", "exchange /clean /p", "rename /t /.git", "rename /conf /x", "rename /u /x")
	f.allow("rename /clean /x", "rename /t /t2", "exchange /x /t2")
	if err := f.do("rename /p /y"); strings.Contains(err.Error(), ".env") {
		t.Errorf("the error names a hidden file: %v", err)
	}
}

func TestSymlinkCannotStandForAProtectedPath(t *testing.T) {
	f := with(t, "/l@ /repo/", "deny write:/memories/AGENTS.md", "deny write:**/.git/hooks/**", "deny rw:**/.env")
	f.refuse("create /memories@", "create /repo/.git@", "rename /l /memories", "link /l /memories")
	f.allow("create /memories/", "create /repo/.git/", "create /repo/link@", "rename /l /repo/l")
}

func TestUnlinkedFileKeepsItsRules(t *testing.T) {
	f := with(t, "/d/ /d/key", "deny read:/d/key")
	held := f.id("/d/key")
	f.allow("unlink /d/key", "rename /d /moved")
	if _, err := f.ReadAt(f.ctx, held, make([]byte, 1), 0); !errors.Is(err, syscall.EACCES) {
		t.Errorf("got %v", err)
	}
}

// findAll is a store whose Find has a fixed answer.
type findAll struct{ backends.Backend }

func (findAll) Find(context.Context, backends.ID, backends.Query) ([]backends.Found, error) {
	return []backends.Found{{Path: "d/f"}, {Path: "pub/f"}}, nil
}

func TestFindIsFiltered(t *testing.T) {
	f := newFixture(t, findAll{memory.New(memory.Options{})}, files, "deny read:/d/**")
	finder, _ := backends.As[backends.Finder](f.Backend)
	if found, err := finder.Find(f.ctx, backends.Root, backends.Query{}); err != nil || len(found) != 1 || found[0].Path != "pub/f" {
		t.Errorf("got %v, %v", found, err)
	}
	if _, err := finder.Find(f.ctx, f.id("/d"), backends.Query{}); !errors.Is(err, syscall.EACCES) {
		t.Errorf("got %v", err)
	}
}

// slowRename is a backend whose renames wait.
type slowRename struct {
	backends.Backend
	proceed chan struct{}
}

func (s slowRename) Unwrap() backends.Backend { return s.Backend }

func (s slowRename) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	<-s.proceed
	return s.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

func TestCreateCannotSlipIntoAMovingDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := with(t, "/t/ /t/hooks/ /other/")
		slow := slowRename{f.inner, make(chan struct{})}
		f.Backend = guarded(t, slow, policy.Options{}, "deny write:/.git/hooks/*")
		hooks := f.id("/t/hooks")
		go f.allow("rename /t /.git")
		synctest.Wait()
		f.allow("create /other/f")
		created := make(chan error)
		go func() { created <- second(f.Create(f.ctx, hooks, "run", backends.Node{Mode: backends.TypeFile})) }()
		synctest.Wait()
		close(slow.proceed)
		if err := <-created; !errors.Is(err, syscall.EACCES) {
			t.Errorf("got %v", err)
		}
	})
}
