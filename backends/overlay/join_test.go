package overlay

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

func (r *rig) shows(want string) {
	r.t.Helper()
	var paths []string
	for at := range treeOf(r.t, r.Backend) {
		paths = append(paths, at)
	}
	slices.Sort(paths)
	if got := strings.Join(paths[1:], " "); got != want {
		r.t.Errorf("it shows %q, want %q", got, want)
	}
}

func TestADirectoryThatBothSidesMadeShowsBoth(t *testing.T) {
	const theirs = "mkdir -p d/sub; echo >d/p; echo >d/sub/p"
	for name, c := range map[string]struct{ below, before, after, want string }{
		"made":                {"", "mkdir d; mkdir d/sub; new d/sub/a", "", "d d/p d/sub d/sub/a d/sub/p"},
		"renamed into place":  {"", "mkdir t; mkdir t/sub; new t/a; mv t d", "", "d d/a d/p d/sub d/sub/p"},
		"removed, made again": {"mkdir -p d/sub; touch d/old", "rm d/old; rmdir d/sub; rmdir d; mkdir d; mkdir d/sub", "", "d d/p d/sub d/sub/p"},
		"then renamed":        {"", "mkdir d; mkdir d/sub; new d/a", "mv d e; mkdir d", "d e e/a e/p e/sub e/sub/p"},
		"then thinned":        {"", "mkdir d; new d/a", "rm d/p; write d/sub/p mine", "d d/a d/sub d/sub/p"},
		"made a third time":   {"mkdir d; touch d/old", "rm d/old; rmdir d; mkdir d", "mv d e; mkdir d", "d e e/p e/sub e/sub/p"},
		"renamed, made again": {"mkdir d; touch d/old", "mv d e; mkdir d", "", "d e e/old e/p e/sub e/sub/p"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.below)
			r.do(c.before)
			held := r.resolve("d").ID
			sh(t, r.dir, theirs)
			_, err := r.below.Stat(t.Context(), backends.Root) // which takes in the news
			check(t, err)
			if c.after != "" {
				r.do(c.after)
			}
			r.shows(c.want)
			r.Forget(held, 1)
			r.reopen()
			r.shows(c.want)
			want := treeOf(t, r.Backend)
			_, err = r.Apply(t.Context(), false)
			check(t, err)
			want.expect(t, "applied", r.below)
		})
	}
}

func TestJoiningIsReported(t *testing.T) {
	r := newRig(t, "")
	r.do("mkdir d")
	r.resolve("d")
	heard := make(chan backends.Change, 64)
	r.Watch(func(c backends.Change) { heard <- c })
	await := func(want func(backends.Change) bool) {
		t.Helper()
		for {
			select {
			case c := <-heard:
				if want(c) {
					return
				}
			case <-time.After(30 * time.Second):
				t.Fatal("heard nothing")
			}
		}
	}
	sh(t, r.dir, "mkdir d")
	await(func(c backends.Change) bool { return c.Op == backends.Unknown })
	sh(t, r.dir, "touch d/later")
	await(func(c backends.Change) bool { return c.Name == "later" })
}

func TestApplyGoesToTheDirectoryThatIsAtThePath(t *testing.T) {
	r := newRig(t, "mkdir d; echo one >d/f")
	r.do("new d/work")
	aside := t.TempDir() + "/aside"
	sh(t, "/", "mv "+r.dir+" "+aside)
	if _, err := r.Apply(t.Context(), true); err == nil {
		t.Error("it applied to a directory that is gone")
	}
	sh(t, "/", "cp -a "+aside+" "+r.dir)
	_, err := r.Apply(t.Context(), false)
	check(t, err)
	sh(t, r.dir, "test -f d/work; test ! -e "+aside+"/d/work")
}

func TestHolesSurviveACopyUpAndAnApply(t *testing.T) {
	r := newRig(t, "echo x >f; truncate -s 64M f")
	r.do("chmod f; mv f g")
	copied := r.resolve("g")
	_, err := r.Apply(t.Context(), false)
	check(t, err)
	if applied := r.resolve("g"); !tree.HasHoles(copied) || !tree.HasHoles(applied) {
		t.Errorf("the copy takes %d bytes, and the applied file %d", copied.Used, applied.Used)
	}
}
