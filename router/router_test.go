package router_test

import (
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/backendtest"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

var ctx = context.Background()

// fixture is a backend used by path.
type fixture struct {
	*testing.T
	backends.Backend
}

// build returns a router with a memory route for each match, and those routes.
func build(t *testing.T, matches ...string) (fixture, map[string]fixture) {
	stores := map[string]fixture{}
	var routes []router.Route
	for _, m := range matches {
		stores[m] = fixture{t, memory.New(memory.Options{})}
		routes = append(routes, router.Route{Match: m, Backend: stores[m].Backend})
	}
	return fixture{t, must(router.New(routes...))}, stores
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (t fixture) get(name string) backends.Attr {
	t.Helper()
	attr, err := tree.Resolve(ctx, t.Backend, name)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return attr
}

// in runs f in a path's directory, and leaves nothing referenced.
func (t fixture) in(name string, f func(dir backends.ID, name string) error) error {
	t.Helper()
	dir := t.get(path.Dir(name))
	defer t.Forget(dir.ID, 1)
	return f(dir.ID, path.Base(name))
}

// make creates files that hold their own path, and directories, which end in "/".
func (t fixture) make(names ...string) {
	t.Helper()
	for _, name := range names {
		node := backends.Node{Mode: backends.TypeFile | 0o640, Content: strings.NewReader(name)}
		if strings.HasSuffix(name, "/") {
			node = backends.Node{Mode: backends.TypeDir | 0o755}
		}
		t.want(nil, t.in(path.Clean(name), func(dir backends.ID, base string) error {
			attr, err := t.Create(ctx, dir, base, node)
			t.Forget(attr.ID, 1)
			return err
		}))
	}
}

func (t fixture) rename(from, to string) error {
	return t.renameAs(from, to, backends.RenameReplace)
}

func (t fixture) renameAs(from, to string, mode backends.RenameMode) error {
	return t.in(from, func(dir backends.ID, name string) error {
		return t.in(to, func(newDir backends.ID, newName string) error { return t.Rename(ctx, dir, name, newDir, newName, mode) })
	})
}

func (t fixture) rmdir(name string) error {
	return t.in(name, func(dir backends.ID, name string) error { return t.Rmdir(ctx, dir, name) })
}

func (t fixture) content(id backends.ID) string {
	return string(must(io.ReadAll(tree.NewReader(ctx, t.Backend, id))))
}

func (t fixture) read(name string) string {
	t.Helper()
	attr := t.get(name)
	defer t.Forget(attr.ID, 1)
	return t.content(attr.ID)
}

func (t fixture) walk(dir string) []string {
	attr := t.get(dir)
	defer t.Forget(attr.ID, 1)
	var all []string
	for _, e := range must(t.List(ctx, attr.ID)) {
		if name := path.Join(dir, e.Name); e.Type.IsDir() {
			all = append(append(all, name+"/"), t.walk(name)...)
		} else {
			all = append(all, name)
		}
	}
	slices.Sort(all)
	return all
}

func (t fixture) holds(want string) {
	t.Helper()
	if got := strings.Join(t.walk("/"), " "); got != want {
		t.Errorf("the tree is\n %s, want\n %s", got, want)
	}
}

func (t fixture) want(want, got error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestConformance(t *testing.T) {
	for name, matches := range map[string][]string{
		"one route":              {"/"},
		"a rule that takes none": {"/", "**/*.never"},
		"a rule that takes all":  {"/", "/**"},
	} {
		t.Run(name, func(t *testing.T) {
			backendtest.Run(t, backendtest.Config{Open: func(t *testing.T) backends.Backend {
				w, _ := build(t, matches...)
				return w.Backend
			}})
		})
	}
}

func TestPrefixes(t *testing.T) {
	w, stores := build(t, "/", "/abcd", "/x/y/z/", "/abcd/in/")
	w.holds("/abcd/ /abcd/in/ /x/ /x/y/ /x/y/z/")
	stores["/"].holds("")
	w.make("/abcde", "/abcd/f", "/abcd/in/f", "/x/y/f", "/x/y/z/f")
	stores["/"].holds("/abcde /x/ /x/y/ /x/y/f")
	stores["/abcd"].holds("/f")
	stores["/abcd/in/"].holds("/f")
	stores["/x/y/z/"].holds("/f")

	inos := map[uint64]string{}
	for _, name := range append(w.walk("/"), "/") {
		ino := w.get(name).Ino
		if other, taken := inos[ino]; taken || ino >= 1<<53 {
			t.Errorf("%s has inode %d, as does %q", name, ino, other)
		}
		inos[ino] = name
	}
	for _, fixed := range []string{"/abcd", "/x", "/x/y/z"} {
		w.want(syscall.EBUSY, w.rmdir(fixed))
		w.want(syscall.EBUSY, w.rename(fixed, "/elsewhere"))
	}
}

func TestBadRoutes(t *testing.T) {
	for want, matches := range map[string][]string{
		"duplicate route /a/": {"/", "/a", "/a/"},
		`"**/[a"`:             {"/", "**/[a"},
		`write "/results"`:    {"/", "results/"},
		`".."`:                {"/", "/a/../b"},
		`prefix "/"`:          {"/a"},
	} {
		var routes []router.Route
		for _, m := range matches {
			routes = append(routes, router.Route{Match: m, Backend: memory.New(memory.Options{})})
		}
		if _, err := router.New(routes...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want it to say %s", matches, err, want)
		}
	}
}

func TestRules(t *testing.T) {
	w, stores := build(t, "/", "/r/", "**/*.log", "**/node_modules/")
	w.make("/r/a/", "/r/a/x.log", "/r/a/x.txt", "/r/a/node_modules/", "/r/a/node_modules/m.js", "/r/a/node_modules/m.log", "/node_modules")
	stores["/"].holds("/node_modules")
	stores["/r/"].holds("/a/ /a/x.txt")
	stores["**/*.log"].holds("/r/ /r/a/ /r/a/node_modules/ /r/a/node_modules/m.log /r/a/x.log")
	stores["**/node_modules/"].holds("/r/ /r/a/ /r/a/node_modules/ /r/a/node_modules/m.js")

	open := w.get("/r/a/x.log")
	w.want(nil, w.rename("/r/a", "/r/b"))
	w.holds("/node_modules /r/ /r/b/ /r/b/node_modules/ /r/b/node_modules/m.js /r/b/node_modules/m.log /r/b/x.log /r/b/x.txt")
	if got := w.Backend.(backends.Locator).Locate(open.ID); got.Paths[0] != "/r/b/x.log" || got.Route != "**/*.log" {
		t.Errorf("the open file is at %+v", got)
	}
	w.want(syscall.EXDEV, w.rename("/r/b/node_modules", "/r/b/kept"))
	w.want(nil, w.rename("/r/b/x.log", "/r/b/x.log.1"))
	stores["/r/"].holds("/b/ /b/x.log.1 /b/x.txt")
}

func TestADirectoryIsEmptyOnlyIfAllItsLayersAre(t *testing.T) {
	w, stores := build(t, "/", "**/*.log")
	w.make("/a/", "/a/x.log", "/b/")
	w.want(syscall.ENOTEMPTY, w.rmdir("/a"))
	w.want(syscall.ENOTEMPTY, w.rename("/b", "/a"))
	before := w.get("/a").Mtime
	w.want(nil, w.in("/a/x.log", func(dir backends.ID, name string) error { return w.Unlink(ctx, dir, name) }))
	if !w.get("/a").Mtime.After(before) {
		t.Error("a change in another layer left the directory's mtime alone")
	}
	w.want(nil, w.rename("/b", "/a"))
	w.want(nil, w.rmdir("/a"))
	w.holds("")
	stores["**/*.log"].holds("")
}

func TestNothingStoredIsHiddenByARule(t *testing.T) {
	w, stores := build(t, "/", "**/*.log")
	stores["/"].make("/old.log")
	stores["**/*.log"].make("/gone/", "/gone/kept.log")
	w.holds("/gone/ /gone/kept.log /old.log")
	w.make("/gone/new.txt", "/new.log")
	w.want(nil, w.rename("/new.log", "/old.log"))
	stores["/"].holds("/gone/ /gone/new.txt")
	if got := w.read("/old.log"); got != "/new.log" {
		t.Errorf("the replaced file holds %q", got)
	}
}

func TestEntriesLeaveARuleThatNoLongerTakesThem(t *testing.T) {
	w, stores := build(t, "/", "/cache/**/*.bin")
	w.make("/cache/", "/cache/a/", "/cache/a/b/", "/cache/a/b/x.bin")
	w.want(nil, w.rename("/cache/a", "/kept"))
	stores["/"].holds("/cache/ /kept/ /kept/b/ /kept/b/x.bin")
	w.holds("/cache/ /kept/ /kept/b/ /kept/b/x.bin")
}

func TestFeed(t *testing.T) {
	w, _ := build(t, "/", "/r/")
	var got []string
	w.Backend.(backends.Watcher).Watch(func(c backends.Change) {
		got = append(got, map[backends.ChangeOp]string{backends.Created: "+", backends.Removed: "-", backends.Modified: "~"}[c.Op]+c.Path)
	})
	w.make("/r/a")
	file := w.get("/r/a")
	must(w.Append(ctx, file.ID, []byte("x")))
	must(w.Append(backends.WithCaller(ctx, backends.Caller{PID: 1}), file.ID, []byte("by the kernel")))
	w.want(nil, w.rename("/r/a", "/b"))
	if want := []string{"+/r/a", "~/r/a", "-/r/a", "+/b"}; !slices.Equal(got, want) {
		t.Errorf("the feed has %q, want %q", got, want)
	}
}

func TestAnUnlinkedNodeKeepsItsLastPath(t *testing.T) {
	w, _ := build(t, "/")
	w.make("/secret/", "/secret/f")
	file := w.get("/secret/f")
	w.want(nil, w.in("/secret/f", func(dir backends.ID, name string) error { return w.Unlink(ctx, dir, name) }))
	w.want(nil, w.rename("/secret", "/public"))
	if got := w.Backend.(backends.Locator).Locate(file.ID); !got.Unlinked || got.Paths[0] != "/secret/f" {
		t.Errorf("it is at %+v", got)
	}
}

func TestForgettingLetsGoOfTheRoutesNodes(t *testing.T) {
	w, stores := build(t, "/", "**/*.log")
	w.make("/a/", "/a/x.log", "/a/y")
	w.want(nil, w.rename("/a/y", "/a/x.log"))
	w.want(nil, w.in("/a/x.log", func(dir backends.ID, name string) error { return w.Unlink(ctx, dir, name) }))
	w.want(nil, w.rmdir("/a"))
	for name, store := range stores {
		if usage := must(store.Usage(ctx, backends.Root)); usage.Nodes != 1 {
			t.Errorf("%s still holds %d nodes", name, usage.Nodes)
		}
	}
}
