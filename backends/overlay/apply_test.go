package overlay

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
)

func TestPendingAndConflicts(t *testing.T) {
	for _, c := range []struct{ name, mine, theirs, want string }{
		{"edit", "write readme new", "echo other >licence", "~readme"},
		{"edit undone", "write readme new; write readme readme", "", ""},
		{"rename undone", "mv src x; mv x src", "", ""},
		{"rename", "mv docs manual", "", "-docs/guide -docs +manual +manual/guide"},
		{"rename takes their edit along", "mv docs manual", "echo theirs >docs/guide", "-docs/guide -docs +manual +manual/guide"},
		{"file becomes directory", "rm readme; mkdir readme", "", "-readme +readme"},
		{"their new file stays", "rm docs/guide; rmdir docs; mkdir docs", "echo theirs >docs/new", "-docs/guide"},
		{"their chmod stays", "write docs/guide new", "chmod 750 docs", "~docs/guide"},
		{"both make a directory", "mkdir out; new out/a text", "mkdir out; touch out/b", "+out/a"},
		{"same edit", "write readme new", "echo new >readme", ""},
		{"both delete", "rm readme", "rm readme", ""},
		{"mine came and went", "new tmp text; rm tmp", "touch tmp", ""},
		{"both edit", "write readme new; write licence new", "echo theirs >readme", "~licence ~readme!"},
		{"both add", "new file mine", "echo theirs >file", "~file!"},
		{"edit of deleted", "write readme new", "rm readme", "+readme!"},
		{"delete of edited", "rm readme", "echo more >>readme", "-readme!"},
		{"rename of edited", "mv readme x", "echo more >>readme", "-readme! +x"},
		{"save over edited", "new tmp new; mv tmp readme", "echo more >>readme", "~readme!"},
		{"edit in a renamed directory", "write docs/guide new; mv docs x", "echo more >>docs/guide", "-docs/guide! -docs +x +x/guide"},
		{"new file in a deleted directory", "rmdir empty", "touch empty/new", "-empty/new! -empty"},
		{"directory became a symlink", "write docs/guide new", "rm -r docs; ln -s src docs", "-docs! +docs +docs/guide!"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, project)
			r.do(c.mine)
			sh(t, r.dir, c.theirs)
			r.reopen()
			r.pending(c.want)
			below, shown := treeOf(t, r.below), treeOf(t, r)
			changes, err := r.Apply(t.Context(), false)
			if summary(changes) != c.want {
				t.Errorf("Apply returned %q", summary(changes))
			}
			if strings.Contains(c.want, "!") {
				if !errors.Is(err, ErrConflict) {
					t.Fatalf("got %v, want ErrConflict", err)
				}
				below.expect(t, "after a refusal", r.below)
				_, err = r.Apply(t.Context(), true)
				check(t, err)
				shown.expect(t, "after force", r.below)
			}
			check(t, err)
			for at, now := range treeOf(t, r.below) {
				if strings.Contains(" "+c.want+" ", at+" ") || strings.Contains(c.want, at+"!") {
					below[at] = shown[at]
				}
				if at != "" && now != below[at] {
					t.Errorf("%s is {%s}, want {%s}", at, now, below[at])
				}
			}
			r.pending("")
		})
	}
}

func TestApplyResumesAfterEachStep(t *testing.T) {
	const changes = "write readme new; ln readme docs/again; rm licence; mkdir licence; new licence/mit text; " +
		"swap src docs; rm docs/util; rmdir empty; symlink empty src; chmod docs/deep; label docs/main x"
	for lives, done := int64(0), false; !done; lives++ {
		t.Run(fmt.Sprint(lives), func(t *testing.T) {
			done = true
			r := newRig(t, project)
			r.do(changes)
			before, want := treeOf(t, r.below), treeOf(t, r)
			r.lives.Store(lives)
			_, err := r.Apply(t.Context(), false)
			r.reopen()
			want.expect(t, "the overlay", r)
			for at, now := range treeOf(t, r.below) {
				if now != before[at] && now != want[at] && !strings.Contains(at, applyTemp) {
					t.Errorf("%s is half done: {%s}", at, now)
				}
			}
			_, resumeErr := r.Apply(t.Context(), false)
			check(t, resumeErr)
			want.expect(t, "the directory", r.below)
			if r.resolve("readme").Ino != r.resolve("src/again").Ino {
				t.Error("the hard link was parted")
			}
			done = err == nil || t.Failed()
		})
	}
}

func TestApplyLeavesOtherHardLinksAlone(t *testing.T) {
	r := newRig(t, "echo old >a; ln a b; ln a c")
	r.do("write a new; rm b")
	r.pending("~a -b")
	_, err := r.Apply(t.Context(), false)
	check(t, err)
	if data, _ := os.ReadFile(filepath.Join(r.dir, "c")); string(data) != "old\n" {
		t.Errorf("c holds %q", data)
	}
}

func TestNodesCarryOnAfterApply(t *testing.T) {
	r := newRig(t, project)
	r.do("mv src code; new code/log one")
	dir, log, main := r.resolve("code").ID, r.resolve("code/log").ID, r.resolve("code/main").ID
	const lines = 300
	var wg sync.WaitGroup
	wg.Go(func() {
		for range lines {
			if _, err := r.Append(t.Context(), log, []byte("x")); err != nil {
				t.Error(err)
			}
			if n, err := r.ReadAt(t.Context(), main, make([]byte, 9), 0); n != 5 {
				t.Errorf("read %d bytes: %v", n, err)
			}
		}
	})
	for i := range 5 {
		if i == 4 {
			wg.Wait()
		}
		if _, err := r.Apply(t.Context(), false); err != nil {
			t.Error(err)
		}
	}
	if data, _ := os.ReadFile(filepath.Join(r.dir, "code/log")); string(data) != "one\n"+strings.Repeat("x", lines) {
		t.Errorf("the log holds %q", data)
	}
	if r.resolve("code").ID != dir || r.resolve("code/log").ID != log {
		t.Error("the nodes have new IDs")
	}
}

func TestDiscard(t *testing.T) {
	r := newRig(t, project)
	before := treeOf(t, r)
	r.do("write readme new; mv src code; new added text; rm licence")
	readme, added, code := r.resolve("readme").ID, r.resolve("added").ID, r.resolve("code").ID
	check(t, r.Discard(t.Context()))
	before.expect(t, "the overlay", r)
	if got := r.content(readme) + r.content(added); got != "readme\ntext\n" {
		t.Errorf("the open files hold %q", got)
	}
	if _, err := r.Lookup(t.Context(), code, "main"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("Lookup in a discarded directory: %v", err)
	}
	r.reopen()
	r.pending("")
	if entries, _ := r.above.List(t.Context(), backends.Root); len(entries) != 1 {
		t.Errorf("the upper store still holds %v", entries)
	}
}
