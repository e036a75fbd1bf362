package router_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

// shared is a persistent store that a test changes behind the router.
type shared struct {
	fixture
	report func(backends.Change)
}

func newShared(t *testing.T) *shared {
	return &shared{fixture: fixture{t, memory.New(memory.Options{})}}
}

func (s *shared) Info() backends.Info                  { return backends.Info{Kind: "shared", Persistent: true} }
func (s *shared) Watch(listener func(backends.Change)) { s.report = listener }

func join(t *testing.T, top backends.Backend, second string, b backends.Backend) fixture {
	return fixture{t, must(router.New(router.Route{Match: "/", Backend: top}, router.Route{Match: second, Backend: b}))}
}

// If both names led to one node, deleting what is left under the old name would
// delete the files under the new.
func TestADirectoryRenamedBehindTheRouterLeavesItsOtherLayers(t *testing.T) {
	for name, reported := range map[string]bool{"reported": true, "not yet reported": false} {
		t.Run(name, func(t *testing.T) {
			top := newShared(t)
			w := join(t, top, "**/*.log", memory.New(memory.Options{}))
			w.make("/a/", "/a/sub/", "/a/sub/f", "/a/sub/x.log")
			w.get("/a/sub/x.log") // which keeps its parents referenced
			top.want(nil, top.rename("/a", "/b"))
			if reported {
				id := top.get("/b").ID
				top.report(backends.Change{Op: backends.Removed, Dir: backends.Root, Name: "a", ID: id, IsDir: true})
				top.report(backends.Change{Op: backends.Created, Dir: backends.Root, Name: "b", ID: id, IsDir: true})
				if got := w.walk("/b"); !slices.Equal(got, []string{"/b/sub/", "/b/sub/f"}) {
					t.Errorf("the new name holds %q", got)
				}
			}
			if got := w.walk("/a"); !slices.Equal(got, []string{"/a/sub/", "/a/sub/x.log"}) {
				t.Errorf("the old name holds %q", got)
			}
			w.holds("/a/ /a/sub/ /a/sub/x.log /b/ /b/sub/ /b/sub/f")
		})
	}
}

func TestALayerMadeBehindTheRouterOutdatesItsDirectory(t *testing.T) {
	logs := newShared(t)
	w := join(t, memory.New(memory.Options{}), "**/*.log", logs)
	w.make("/a/")
	var got []backends.Change
	w.Backend.(backends.Watcher).Watch(func(c backends.Change) { got = append(got, c) })
	logs.make("/a/", "/a/x.log")
	logs.report(backends.Change{Op: backends.Created, Dir: backends.Root, Name: "a", IsDir: true})
	if !slices.ContainsFunc(got, func(c backends.Change) bool { return c.Op == backends.Unknown && c.Path == "/a" }) {
		t.Errorf("the feed has only %+v", got)
	}
}

func TestEntriesEnterARuleThatWouldKeepThem(t *testing.T) {
	kept := newShared(t)
	w := join(t, memory.New(memory.Options{}), "/out/**/*.md", kept)
	w.make("/draft/", "/draft/a/", "/draft/a/x.md", "/draft/a/y")
	w.want(nil, w.rename("/draft", "/out"))
	kept.holds("/out/ /out/a/ /out/a/x.md")
	w.holds("/out/ /out/a/ /out/a/x.md /out/a/y")
}

func TestAnExchangeResettlesBothDirectories(t *testing.T) {
	for _, names := range [][2]string{{"/draft", "/out"}, {"/out", "/draft"}} {
		kept := newShared(t)
		w := join(t, memory.New(memory.Options{}), "/out/**/*.md", kept)
		w.make("/out/", "/draft/", "/draft/x.md")
		w.want(nil, w.renameAs(names[0], names[1], backends.RenameExchange))
		kept.holds("/out/ /out/x.md")
	}
}

func TestKeptEntriesDoNotEnterARuleThatWouldLoseThem(t *testing.T) {
	kept := newShared(t)
	w := join(t, kept, "/out/**/*.md", memory.New(memory.Options{}))
	w.make("/draft/", "/draft/x.md")
	w.want(nil, w.rename("/draft", "/out"))
	kept.holds("/out/ /out/x.md")
}

func TestARenameDoesNotCoverAReadOnlyFile(t *testing.T) {
	top := newShared(t)
	top.make("/old.log")
	w := join(t, tree.ReadOnly(top), "**/*.log", memory.New(memory.Options{}))
	w.make("/new.log")
	w.want(syscall.EROFS, w.rename("/new.log", "/old.log"))
	w.holds("/new.log /old.log")
}

func TestAMoveBetweenTwoRoutesToOneDirectoryKeepsTheFile(t *testing.T) {
	dir := t.TempDir()
	w := join(t, must(disk.Open(dir)), "/again/", must(disk.Open(dir)))
	defer w.Close()
	w.make("/f")
	w.want(nil, w.rename("/f", "/again/f"))
	if got, err := os.ReadFile(filepath.Join(dir, "f")); string(got) != "/f" {
		t.Errorf("the file holds %q: %v", got, err)
	}
}

// unsyncable cannot store its root's entries.
type unsyncable struct{ backends.Backend }

func (u unsyncable) Sync(_ context.Context, id backends.ID) error {
	if id == backends.Root {
		return syscall.EIO
	}
	return nil
}

func TestAFailedMoveAnnouncesTheCopyThatItLeft(t *testing.T) {
	w := join(t, memory.New(memory.Options{}), "/r/", unsyncable{memory.New(memory.Options{})})
	w.make("/f")
	var got []string
	w.Backend.(backends.Watcher).Watch(func(c backends.Change) { got = append(got, c.Path) })
	w.want(syscall.EIO, w.rename("/f", "/r/f"))
	w.holds("/f /r/ /r/f")
	if !slices.Equal(got, []string{"/r/f"}) {
		t.Errorf("the feed has %q", got)
	}
}
