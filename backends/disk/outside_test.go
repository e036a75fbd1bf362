package disk

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

func watchedOrNot(t *testing.T, test func(*testing.T, limits)) {
	t.Helper()
	t.Run("watched", func(t *testing.T) { test(t, defaultLimits()) })
	t.Run("unwatched", func(t *testing.T) { test(t, limits{open: 8, orphans: 8}) })
}

func TestNothingOutsideTheRootIsReached(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, l limits) {
		r := newRig(t, l, "mkdir -p dir/sub; echo inside >file; echo inside >dir/sub/file")
		ctx, sub, inner, file := t.Context(), r.resolve("dir/sub").ID, r.resolve("dir/sub/file").ID, r.resolve("file").ID
		r.sh("mv dir file ..; ln -s ../dir dir; ln -s ../file file")
		const state = "ls -lR ../dir ../file; cat ../file ../dir/sub/file"
		before := r.sh(state)
		link, perm := r.resolve("file").ID, backends.Update{Perm: new(backends.Mode(0o777))}
		for name, call := range map[string]func() (any, error){
			"Lookup":            func() (any, error) { return r.Lookup(ctx, sub, "file") },
			"List":              func() (any, error) { return r.List(ctx, sub) },
			"Create":            func() (any, error) { return r.Create(ctx, sub, "new", backends.Node{Mode: backends.TypeDir}) },
			"Unlink":            func() (any, error) { return nil, r.Unlink(ctx, sub, "file") },
			"WriteAt":           func() (any, error) { return r.WriteAt(ctx, file, []byte("x"), 0) },
			"WriteAt below":     func() (any, error) { return r.WriteAt(ctx, inner, []byte("x"), 0) },
			"Replace":           func() (any, error) { return nil, r.replace(file, "x", backends.AnyVersion) },
			"SetAttr":           func() (any, error) { return r.SetAttr(ctx, file, perm) },
			"WriteAt of a link": func() (any, error) { return r.WriteAt(ctx, link, []byte("x"), 0) },
		} {
			if _, err := call(); err == nil {
				t.Errorf("%s succeeded", name)
			}
		}
		_, _ = r.SetAttr(ctx, link, perm) // some systems give a symlink a mode of its own
		r.prints(state, before)
	})
}

func TestAnOutsideEditIsNotOverwritten(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, l limits) {
		for _, edit := range []string{"echo theirs >file", "echo theirs >new; mv new file"} {
			r := newRig(t, l, "echo old >file")
			attr := r.resolve("file")
			r.content(attr.ID)
			r.sh(edit)
			if err := r.replace(attr.ID, "mine", attr.Version); !errors.Is(err, backends.ErrChanged) {
				t.Errorf("after %q: got %v, want ErrChanged", edit, err)
			}
			r.prints("cat file; ls -A", "theirs\nfile\n")
		}
	})
}

func TestAReusedInodeNumberGetsANewID(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, l limits) {
		r := newRig(t, l, "echo old >old; sleep 0.05")
		old := r.resolve("old").ID
		r.sh("rm old; echo new >new")
		if r.resolve("new").ID == old {
			t.Error("a new file has the ID of a removed one")
		}
		if _, err := r.Stat(t.Context(), old); !errors.Is(err, syscall.ESTALE) {
			t.Errorf("Stat of the removed file: got %v, want ESTALE", err)
		}
	})
}

func TestTheUmaskDoesNotApply(t *testing.T) {
	r := newRig(t, defaultLimits(), "")
	defer syscall.Umask(syscall.Umask(0o077))
	for name, mode := range map[string]backends.Mode{"file": backends.TypeFile | 0o666, "dir": backends.TypeDir | 0o777} {
		if attr, err := r.Create(t.Context(), backends.Root, name, backends.Node{Mode: mode}); attr.Mode != mode {
			t.Errorf("%s has mode %o: %v", name, attr.Mode, err)
		}
	}
}

func TestDescriptorsAndNodesAreBounded(t *testing.T) {
	count := func() int {
		dir, err := os.Open("/dev/fd")
		check(t, err)
		defer dir.Close()
		names, err := dir.Readdirnames(0)
		check(t, err)
		return len(names)
	}
	const files = 200
	r := newRig(t, limits{open: 4, orphans: 4, watches: 1000}, fmt.Sprintf("for i in $(seq %d); do mkdir $i; echo $i >$i/f; done", files))
	before := count()
	var ids []backends.ID
	for i := range files {
		dir, id := r.resolve(fmt.Sprint(i+1)).ID, r.resolve(fmt.Sprint(i+1, "/f")).ID
		check(t, r.Unlink(t.Context(), dir, "f"))
		ids = append(ids, id, dir)
	}
	for i := range files {
		if got := r.content(ids[2*i]); got != fmt.Sprintln(i+1) {
			t.Fatalf("unlinked file %d holds %q", i+1, got)
		}
	}
	if opened := count() - before; opened > 16 {
		t.Errorf("%d descriptors are open", opened)
	}
	for _, id := range ids {
		r.Forget(id, 1)
	}
	r.later(r.applyForgets)
	r.later(func() {
		if len(maps.Collect(r.byID.All())) != 1 || len(maps.Collect(r.byIno.All())) != 1 || len(r.byWatch.nodes) > 1 || r.orphans+r.files.Len()+r.dirs.Len() != 0 {
			t.Errorf("%d nodes are left, and %d watches", len(maps.Collect(r.byID.All())), len(r.byWatch.nodes))
		}
	})
	r.prints("find . -type f -o -name '.deep*'", "")
}

func TestManyStoresShareOneBudgetOfDescriptors(t *testing.T) {
	r := newRig(t, defaultLimits(), "for i in $(seq 20); do echo >$i; done")
	others := int64(share())
	inUse.cached.Add(others)
	inUse.orphans.Add(others)
	defer inUse.cached.Add(-others)
	defer inUse.orphans.Add(-others)
	for i := range 20 {
		r.content(r.resolve(fmt.Sprint(i + 1)).ID)
	}
	unlinked := r.resolve("1").ID
	check(t, r.Unlink(t.Context(), backends.Root, "1"))
	r.later(func() {
		if r.files.Len() > minOpen || r.orphans > 0 {
			t.Errorf("it has %d files and %d orphans open", r.files.Len(), r.orphans)
		}
	})
	if got := r.content(unlinked); got != "\n" {
		t.Errorf("the unlinked file holds %q", got)
	}
}

func TestAnOutsideChangeShowsInTheVeryNextCall(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, l limits) {
		r := newRig(t, l, "touch file")
		id := r.resolve("file").ID
		for size := range int64(200) {
			check(t, os.Truncate(r.path+"/file", size))
			attr, err := r.Stat(t.Context(), id)
			if found := r.resolve("file"); attr.Size != size || found.Size != size {
				t.Fatalf("the sizes are %d and %d, want %d: %v", attr.Size, found.Size, size, err)
			}
		}
	})
}
