package history_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
)

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for " + what)
		}
	}
}

func TestUndoTakesBackOneStepAndLeavesLaterOnes(t *testing.T) {
	w := newWorkspace(t)
	w.step(func() { w.write("/a", "good") })
	bad := w.step(func() { w.write("/a", "bad"); w.write("/bolt/junk", "junk") })
	w.step(func() { w.write("/b", "later") })

	want := []history.Change{{Op: "modified", Path: "/a", Type: "file"}, {Op: "removed", Path: "/bolt/junk", Type: "file"}}
	dry, err := w.h.Undo(w.ctx, w.top, bad, true)
	w.must(err)
	equal(t, "dry run", dry.Changes, want)
	w.expect("/a", "bad")

	out := w.undo(bad)
	equal(t, "changes", out.Changes, want)
	w.expect("/a", "good")
	w.expect("/b", "later")
	w.undo(out.Step)
	w.expect("/bolt/junk", "junk")
}

func TestUndoRefusesWhatLaterStepsChanged(t *testing.T) {
	w := newWorkspace(t)
	w.step(func() { w.mkdir("/old"); w.write("/old/f", "f") })
	first := w.step(func() { w.write("/a", "1"); w.write("/b", "1"); w.mkdir("/d"); w.must(w.remove("/old/f")) })
	second := w.step(func() { w.write("/a", "2"); w.write("/d/new", ""); w.must(w.remove("/old")) })
	before := w.tree("")
	reason := fmt.Sprintf("step %d changed it", second)
	equal(t, "conflicts", w.undo(first).Conflicts, []history.Problem{{Path: "/a", Reason: reason}, {Path: "/d/new", Reason: reason}, {Path: "/old", Reason: reason}})
	w.expectTree("after a refusal", "", before)
}

func TestUndoRefusesWhatAnOverlappingStepChanged(t *testing.T) {
	w := newWorkspace(t)
	var inner uint64
	w.step(func() {
		w.write("/a", "mine")
		inner = w.step(func() { w.write("/b", "theirs") })
		w.write("/b", "mine")
	})
	if out := w.undo(inner - 1); len(out.Conflicts) != 1 || out.Conflicts[0].Path != "/b" {
		t.Errorf("got %+v, want a conflict over /b", out)
	}
}

func TestUndoRefusesWhatWasEditedWhileUnmounted(t *testing.T) {
	w := newWorkspace(t)
	step := w.step(func() { w.write("/disk/a", "agent") })
	w.step(func() { w.write("/disk/log", "one"); w.write("/disk/untouched", "one") })
	w.checkpoint("c")
	appended := w.step(func() {
		w.must(errors.Join(w.writeAt("/disk/log", []byte("two"), 3), w.writeAt("/disk/untouched", []byte("two"), 3)))
	})
	w.close()
	for _, name := range []string{"disk/a", "disk/log"} {
		w.must(os.WriteFile(filepath.Join(w.dir, name), []byte("person"), 0o644))
	}
	w.open()
	const reason = "it was changed behind the mount"
	equal(t, "conflicts", w.undo(step).Conflicts, []history.Problem{{Path: "/disk/a", Reason: reason}})
	equal(t, "conflicts", w.undo(appended).Conflicts, []history.Problem{{Path: "/disk/log", Reason: reason}})

	// A later change of ours may be built on that edit.
	w.write("/disk/log", "later")
	equal(t, "conflicts", w.restore("c", "").Conflicts, []history.Problem{{Path: "/disk/a", Reason: reason}, {Path: "/disk/log", Reason: reason}})
	w.revert(history.Revert{To: "c", Force: true})
	w.expect("/disk/log", "one")
	w.expect("/disk/untouched", "one")
}

func TestRestoreOfOnePathBringsBackItsParents(t *testing.T) {
	w := newWorkspace(t)
	w.mkdir("/d")
	w.write("/d/a", "a")
	w.write("/d/b", "b")
	w.checkpoint("c")
	w.must(errors.Join(w.remove("/d/a"), w.rename("/d", "/e", backends.RenameReplace)))
	equal(t, "changes", w.restore("c", "d/b").Changes, []history.Change{{Op: "created", Path: "/d", Type: "dir"}, {Op: "created", Path: "/d/b", Type: "file"}})
	w.expect("/d/b", "b")
	w.expect("/e/b", "b")
}

func TestWhatCannotBeRestoredIsNamed(t *testing.T) {
	w := newWorkspace(t, func(w *workspace) {
		w.opts.MaxSize, w.opts.MaxMemory = 8<<20, 100_000
		w.opts.Exclude = func(p string) bool { return strings.HasPrefix(p, "/cache") }
	})
	big := strings.Repeat("big ", 1<<20)
	for _, p := range []string{"/bolt/deleted", "/bolt/moved"} {
		w.write(p, big)
	}
	for i := range 3 {
		w.write(fmt.Sprint("/m", i), strings.Repeat(fmt.Sprint(i), 40_000))
	}
	w.write("/disk/shared", "ours")
	before := fmt.Sprint(w.step(func() { w.write("/hidden", "hidden") }))
	w.must(errors.Join(w.remove("/bolt/deleted"), w.rename("/bolt/moved", "/bolt/elsewhere", backends.RenameReplace)))
	w.must(errors.Join(w.remove("/m0"), w.remove("/m1"), w.remove("/m2"), w.rename("/hidden", "/cache", backends.RenameReplace)))
	w.write("/cache", "not recorded")
	w.must(os.WriteFile(filepath.Join(w.dir, "disk/shared"), []byte("theirs"), 0o644))
	eventually(t, "the external step", func() bool { return len(w.steps(history.Query{Kind: history.KindExternal})) > 0 })

	if _, err := w.tryRead("/.deepmount/at/" + before + "/bolt/deleted"); !errors.Is(err, syscall.EIO) {
		t.Errorf("reading what was lost gave %v", err)
	}
	if patch := w.diff(history.DiffQuery{From: before, Path: "/disk"}); patch != "# /disk/shared: cannot be compared: it was changed behind the mount\n" {
		t.Errorf("the diff is %q", patch)
	}
	refused := w.restore(before, "")
	w.expect("/bolt/elsewhere", big)
	out := w.revert(history.Revert{To: before, Force: true})
	equal(t, "conflicts", refused.Conflicts, out.Skipped)
	equal(t, "skipped", out.Skipped, []history.Problem{
		{Path: "/bolt/deleted", Reason: "its old content was too large to keep in the room that the history had"},
		{Path: "/disk/shared", Reason: "it was changed behind the mount"},
		{Path: "/m0", Reason: "its old content is no longer kept"},
	})
	equal(t, "warnings", len(out.Warnings), 1)
	w.expect("/bolt/moved", big)
	w.expect("/disk/shared", "theirs")
	w.expect("/hidden", "hidden")
	w.expect("/cache", "not recorded")
	w.expect("/m2", strings.Repeat("2", 40_000))
}

func TestAChangeUnderAnotherNameFollowsAFileAcrossRoutes(t *testing.T) {
	w := newWorkspace(t)
	w.write("/bolt/a", "one")
	w.must(w.link("/bolt/a", "/bolt/b"))
	w.checkpoint("c")
	w.must(errors.Join(w.writeAt("/bolt/a", []byte("two"), 1), w.remove("/bolt/a"), w.rename("/bolt/b", "/disk/b", backends.RenameReplace)))
	w.reopen()
	w.expect("/.deepmount/at/c/bolt/b", "one")
}

type linkless struct{ backends.Backend }

func (linkless) Link(context.Context, backends.ID, backends.ID, string) (backends.Attr, error) {
	return backends.Attr{}, syscall.EXDEV
}

func TestAHardLinkThatWouldCrossRoutesComesBackAsACopy(t *testing.T) {
	w := newWorkspace(t)
	w.write("/bolt/a", "shared")
	w.must(w.link("/bolt/a", "/bolt/b"))
	w.checkpoint("c")
	w.must(w.remove("/bolt/b"))
	out, err := w.h.Restore(w.ctx, linkless{w.top}, "c", "", false)
	w.must(err)
	equal(t, "the paths named", len(out.Skipped), 1)
	w.expect("/bolt/b", "shared")
}

func TestHugeSparseFilesComeBackWithTheirHoles(t *testing.T) {
	const far = 1 << 40
	w := newWorkspace(t)
	for _, p := range []string{"/patched", "/deleted"} {
		w.write(p, "head")
		w.must(w.writeAt(p, []byte("tail"), far))
	}
	w.checkpoint("c")
	w.must(errors.Join(w.writeAt("/patched", []byte("HE"), 0), w.writeAt("/patched", []byte("TAILS"), far), w.remove("/deleted")))
	equal(t, "skipped", w.restore("c", "").Skipped, []history.Problem{})
	for _, p := range []string{"/patched", "/deleted"} {
		file, err := w.h.Content(w.ctx, p, history.Now)
		w.must(err)
		head, _ := io.ReadAll(io.NewSectionReader(file, 0, 5))
		tail, _ := io.ReadAll(io.NewSectionReader(file, far-1, 100))
		equal(t, p, string(head)+string(tail), "head\x00\x00tail")
	}
}

// faulty fails the call whose turn it is, and from then on all of them if it is dead.
type faulty struct {
	backends.Backend
	countdown int
	dead      bool
}

func (f *faulty) fails() bool {
	f.countdown--
	return f.countdown == 0 || f.dead && f.countdown < 0
}

func (f *faulty) Create(ctx context.Context, dir backends.ID, name string, n backends.Node) (backends.Attr, error) {
	if f.fails() {
		return backends.Attr{}, syscall.ENOSPC
	}
	return f.Backend.Create(ctx, dir, name, n)
}

func (f *faulty) Link(ctx context.Context, id, dir backends.ID, name string) (backends.Attr, error) {
	if f.fails() {
		return backends.Attr{}, syscall.ENOSPC
	}
	return f.Backend.Link(ctx, id, dir, name)
}

func (f *faulty) Replace(ctx context.Context, id backends.ID, content io.Reader, version uint64) (backends.Attr, error) {
	if f.fails() {
		return backends.Attr{}, syscall.ENOSPC
	}
	return f.Backend.Replace(ctx, id, content, version)
}

func (f *faulty) SetAttr(ctx context.Context, id backends.ID, u backends.Update) (backends.Attr, error) {
	if f.fails() {
		return backends.Attr{}, syscall.EIO
	}
	return f.Backend.SetAttr(ctx, id, u)
}

func (f *faulty) Unlink(ctx context.Context, dir backends.ID, name string) error {
	if f.fails() {
		return syscall.EIO
	}
	return f.Backend.Unlink(ctx, dir, name)
}

func (f *faulty) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	if f.fails() {
		return syscall.EIO
	}
	return f.Backend.Rmdir(ctx, dir, name)
}

func (f *faulty) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	if f.fails() {
		return syscall.EIO
	}
	return f.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

func TestARestoreThatFailsAtAnyStepCanBeFinishedOrTakenBack(t *testing.T) {
	w := newWorkspace(t)
	for _, p := range []string{"dir", "dir/sub", "gone"} {
		w.mkdir("/bolt/" + p)
	}
	for _, p := range []string{"dir/sub/f", "gone/f", "edited", "chmod", "linked", "x", "y", "file"} {
		w.write("/bolt/"+p, p)
	}
	w.must(w.link("/bolt/linked", "/bolt/link"))
	w.checkpoint("good")
	good := w.tree("")
	w.write("/bolt/edited", "changed")
	w.must(errors.Join(
		w.rename("/bolt/dir", "/bolt/moved", backends.RenameReplace), w.rename("/bolt/x", "/bolt/y", backends.RenameExchange),
		w.remove("/bolt/gone/f"), w.remove("/bolt/gone"), w.remove("/bolt/link"), w.remove("/bolt/file"),
		w.setAttr("/bolt/chmod", backends.Update{Perm: new(backends.Mode(0o600))}),
	))
	w.mkdir("/bolt/file")
	w.write("/bolt/file/new", "new")
	w.checkpoint("bad")
	bad := w.tree("")

	for _, dead := range []bool{false, true} {
		for turn := 1; ; turn++ {
			top := &faulty{w.top, turn, dead}
			out, err := w.h.Restore(w.ctx, top, "good", "", false)
			w.must(err)
			if len(out.Skipped) == 0 {
				w.expectTree(fmt.Sprint("with nothing named after fault ", turn), "", good)
			}
			w.reopen()
			for point, want := range map[string]snapshot{"good": good, "bad": bad} {
				w.expectTree(fmt.Sprint("after fault ", turn), "/.deepmount/at/"+point, want)
			}
			w.restore("good", "")
			w.expectTree(fmt.Sprint("finishing after fault ", turn), "", good)
			w.restore("bad", "")
			w.expectTree(fmt.Sprint("going back after fault ", turn), "", bad)
			if top.countdown > 0 {
				equal(t, "some calls were failed", turn > 8, true)
				break
			}
		}
	}
}

func TestBadInputSaysWhatIsWrong(t *testing.T) {
	w := newWorkspace(t)
	w.checkpoint("taken")
	read := w.step(func() {})
	checkpoint := func(name string) error { _, err := w.h.Checkpoint(name); return err }
	restore := func(point, p string) error { _, err := w.h.Restore(w.ctx, w.top, point, p, false); return err }
	undo := func(step uint64) error { _, err := w.h.Undo(w.ctx, w.top, step, false); return err }
	for want, errs := range map[syscall.Errno][]error{
		syscall.EINVAL: {
			checkpoint(""), checkpoint("12"), checkpoint("now"), checkpoint("a/b"), checkpoint(".."), checkpoint("-x"),
			checkpoint(strings.Repeat("a", 256)), restore("taken", "../x"), undo(read),
			w.h.Diff(w.ctx, io.Discard, history.DiffQuery{Step: read, From: "taken"}),
		},
		syscall.EEXIST: {checkpoint("taken")},
		syscall.ENOENT: {restore("other", ""), restore("99", ""), restore("", ""), restore("taken", "/misspelt"), undo(0), undo(99), w.h.DeleteCheckpoint("other")},
		syscall.EROFS:  {w.create("/.deepmount/at/taken/f", backends.Node{Mode: backends.TypeFile}), w.remove("/.deepmount/at/taken/bolt")},
	} {
		if i := slices.IndexFunc(errs, func(err error) bool { return !errors.Is(err, want) }); i >= 0 {
			t.Errorf("case %d of %q gave %v", i, want, errs[i])
		}
	}
}

func TestTheLastCopyOfALargeFileIsNotDestroyed(t *testing.T) {
	w := newWorkspace(t, func(w *workspace) { w.opts.MaxSize = 8 << 20 })
	big := strings.Repeat("big ", 1<<19)
	w.write("/bolt/data", big)
	w.write("/bolt/backup", "old")
	w.write("/bolt/log", "old")
	packed := w.step(func() {
		w.write("/bolt/data.gz", big)
		w.write("/bolt/backup", big)
		w.must(w.writeAt("/bolt/log", []byte(big), 3))
		w.write("/bolt/small", "small")
		w.must(w.remove("/bolt/data"))
	})
	before := w.tree("")
	equal(t, "conflicts", w.undo(packed).Conflicts[0], history.Problem{Path: "/bolt/data", Reason: "its old content was too large to keep in the room that the history had"})
	w.expectTree("after the refusal", "", before)

	out := w.restore(fmt.Sprint(packed, "^"), "/bolt/backup")
	w.expect("/bolt/backup", "old")
	w.undo(out.Step)
	w.expect("/bolt/backup", big)
}

func TestWhatThereIsNoRoomToKeepIsOverwrittenOnlyByForce(t *testing.T) {
	w := newWorkspace(t, func(w *workspace) { w.opts.MaxSize = 2 << 20 })
	w.checkpoint("c")
	w.write("/bolt/large", noise(3<<20))
	w.write("/bolt/small", "small")
	conflicts := w.restore("c", "").Conflicts
	if len(conflicts) != 1 || conflicts[0].Path != "/bolt/large" || !strings.Contains(conflicts[0].Reason, "--history-max-size") {
		t.Errorf("the conflicts are %v", conflicts)
	}
	out := w.revert(history.Revert{To: "c", Force: true})
	equal(t, "warnings", out.Warnings, []string{"what /bolt/large holds is too large for the history to keep, so this change to it cannot be undone"})
	w.revert(history.Revert{Step: out.Step, Path: "/bolt/small"})
	w.expect("/bolt/small", "small")
}

func TestUndoingAMoveKeepsLinksThatAnEarlierUndoMadeAgain(t *testing.T) {
	w := newWorkspace(t)
	w.write("/bolt/a", "one\n")
	w.must(w.link("/bolt/a", "/bolt/b"))
	before := w.tree("")
	w.step(func() { w.must(w.rename("/bolt/b", "/bolt/c", backends.RenameReplace)) })
	w.step(func() { w.must(errors.Join(w.remove("/bolt/a"), w.remove("/bolt/c"))) })
	w.undo(0)
	w.undo(0)
	w.expectTree("after both undos", "", before)
}
