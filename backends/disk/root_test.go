package disk

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// nestedRig is a rig on top/root, with its shell in the directory above both.
func nestedRig(t *testing.T, l limits) *rig {
	t.Helper()
	r := &rig{t: t, path: t.TempDir()}
	r.sh("mkdir -p top/root/dir; echo old >top/root/dir/file")
	r.store = mustOpen(t, r.path+"/top/root", l)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

func TestNoWriteGoesToADirectoryThatWasMovedAside(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, l limits) {
		for _, moved := range []string{"top/root", "top"} {
			r, ctx := nestedRig(t, l), t.Context()
			dir, file := r.resolve("dir").ID, r.resolve("dir/file").ID
			_, err := r.WriteAt(ctx, file, []byte("O"), 0) // which leaves it open
			check(t, err)
			const state = "ls -lRa --time-style=full-iso aside | grep -v '[.][.]$'; grep -r . aside"
			before := r.sh("mv " + moved + " aside; " + state)
			node := backends.Node{Mode: backends.TypeFile | 0o644}
			for name, call := range map[string]func() (any, error){
				"Create":       func() (any, error) { return r.Create(ctx, backends.Root, "new", node) },
				"Create below": func() (any, error) { return r.Create(ctx, dir, "new", node) },
				"Unlink":       func() (any, error) { return nil, r.Unlink(ctx, dir, "file") },
				"WriteAt":      func() (any, error) { return r.WriteAt(ctx, file, []byte("x"), 0) },
				"Replace":      func() (any, error) { return nil, r.replace(file, "x", backends.AnyVersion) },
				"SetAttr": func() (any, error) {
					return r.SetAttr(ctx, backends.Root, backends.Update{Perm: new(backends.Mode(0o711))})
				},
			} {
				if _, err := call(); err == nil {
					t.Errorf("%s succeeded after moving %s", name, moved)
				}
			}
			if report := r.Report(); !strings.Contains(report.Error, "is gone") {
				t.Errorf("the report is %+v", report)
			}

			r.sh("cp -a aside " + moved)
			check(t, r.replace(r.resolve("dir/file").ID, "new", backends.AnyVersion))
			r.prints("cat top/root/dir/file", "new")
			r.prints(state, before)

			r.sh("rm -r " + moved + "; mv aside " + moved)
			if got := r.content(r.resolve("dir/file").ID); got != "Old\n" || r.Report().Error != "" {
				t.Errorf("moved back, the file holds %q, and the report is %+v", got, r.Report())
			}
		}
	})
}

func TestASymlinkInTheDirectorysPlaceIsNotFollowed(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, l limits) {
		for _, script := range []string{"rm -r top/root; ln -s ../other/root top/root", "mv top aside; ln -s other top"} {
			r := nestedRig(t, l)
			r.sh("cp -a top other; " + script)
			if _, err := r.Lookup(t.Context(), backends.Root, "dir"); !errors.Is(err, syscall.ENOENT) {
				t.Errorf("after %q: got %v, want ENOENT", script, err)
			}
		}
	})
}

func TestANewDirectoryIsReportedUnasked(t *testing.T) {
	r := nestedRig(t, defaultLimits())
	r.sh("rm -r top/root")
	r.Report()
	heard := make(chan backends.Change, 16)
	r.Watch(func(c backends.Change) { heard <- c })
	r.sh("mkdir top/root")
	select {
	case c := <-heard:
		if c.Op != backends.Unknown {
			t.Errorf("heard %+v", c)
		}
	case <-time.After(30 * time.Second):
		t.Error("heard nothing")
	}
}
