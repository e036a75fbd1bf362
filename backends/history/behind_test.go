package history_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/bolt"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/tree"
)

const changedBehind = "it was changed behind the mount"

// unwatched has the disk route report nothing, as it does of a directory that no one has listed.
func unwatched(w *workspace) {
	w.below = func(b backends.Backend) backends.Backend { return &feeding{Backend: b} }
}

func (w *workspace) touchBehind(p string) {
	w.must(os.Chtimes(filepath.Join(w.dir, p), time.Now(), time.Now().Add(time.Hour)))
}

func (w *workspace) appendTo(p, data string) {
	w.Helper()
	w.must(w.at(p, func(id backends.ID) error { _, err := w.top.Append(w.ctx, id, []byte(data)); return err }))
}

func (w *workspace) expectRefused(p string) {
	w.Helper()
	if data, err := w.tryRead(p); !errors.Is(err, history.ErrLost) {
		w.Errorf("%s holds %.80q (%v), and must be refused", p, data, err)
	}
}

func TestAnUndoLeavesAnEditThatNothingReported(t *testing.T) {
	for name, old := range map[string]string{"small": "one\n", "large": noise(2 << 20)} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, unwatched)
			w.behind("disk/f", old)
			step := w.step(func() { w.appendTo("/disk/f", "agent\n") })
			// Neither the size nor the mtime tells of this one.
			info, err := os.Stat(w.dir + "/disk/f")
			w.must(err)
			time.Sleep(20 * time.Millisecond)
			theirs := strings.Repeat("x", int(info.Size()))
			w.behind("disk/f", theirs)
			w.must(os.Chtimes(w.dir+"/disk/f", info.ModTime(), info.ModTime()))

			out := w.undo(step)
			equal(t, "conflicts", out.Conflicts, []history.Problem{{Path: "/disk/f", Reason: changedBehind}})
			if refusal, ok := errors.AsType[*history.ConflictError](out.Err()); !ok || !strings.Contains(refusal.Error(), "/disk/f") {
				t.Errorf("the error is %v", out.Err())
			}
			w.expect("/disk/f", theirs)
			w.expectRefused(fmt.Sprintf("/.deepmount/at/%d/disk/f", step))

			forced := w.revert(history.Revert{Step: step, Force: true})
			if name == "large" { // an append saved nothing of it
				equal(t, "skipped", len(forced.Skipped), 1)
				w.expect("/disk/f", theirs)
				return
			}
			w.expect("/disk/f", old)
			w.undo(forced.Step)
			w.expect("/disk/f", theirs)
		})
	}
}

func TestAnEditInTheMiddleOfAStepIsNotTakenForTheSteps(t *testing.T) {
	w := newWorkspace(t, unwatched)
	step := w.step(func() {
		w.write("/disk/f", "agent\n")
		w.behind("disk/f", "agent\nperson\n")
		w.appendTo("/disk/f", "agent again\n")
	})
	equal(t, "conflicts", w.undo(step).Conflicts, []history.Problem{{Path: "/disk/f", Reason: changedBehind}})
}

func TestAStepsPastRefusesWhatWasChangedUnseen(t *testing.T) {
	w := newWorkspace(t, unwatched)
	w.must(os.Mkdir(w.dir+"/disk/d", 0o755))
	for _, name := range []string{"edited", "kept", "d/removed"} {
		w.behind("disk/"+name, "old")
	}
	time.Sleep(30 * time.Millisecond)
	at := fmt.Sprint("/.deepmount/at/", w.step(func() { w.write("/f", "") }))
	w.behind("disk/edited", "new")
	w.must(os.Remove(w.dir + "/disk/d/removed"))
	w.expect(at+"/disk/kept", "old")
	w.expectRefused(at + "/disk/edited")
	err := w.at(at+"/disk/d", func(id backends.ID) error { _, err := w.top.List(w.ctx, id); return err })
	if !errors.Is(err, history.ErrLost) {
		t.Errorf("listing a directory that lost a file gave %v", err)
	}
}

func TestACheckpointHoldsWhatOthersChange(t *testing.T) {
	w := newWorkspace(t, unwatched)
	w.must(os.Mkdir(w.dir+"/disk/d", 0o755))
	for _, name := range []string{"edited", "d/removed", "agents"} {
		w.behind("disk/"+name, "old\n")
	}
	w.checkpoint("c")
	good := w.tree("")
	w.behind("disk/edited", "new\n")
	w.behind("disk/added", "new\n")
	w.must(os.RemoveAll(w.dir + "/disk/d"))
	w.write("/disk/agents", "new\n")
	w.reopen()
	theirs := w.tree("")

	w.expectTree("after others' changes", "/.deepmount/at/c", good)
	if patch := w.diff(history.DiffQuery{}); strings.Count(patch, "-old\n") != 3 || strings.Count(patch, "+new\n") != 3 {
		t.Errorf("the diff is %s", patch)
	}
	var named []string
	for _, p := range w.restore("c", "").Conflicts {
		named = append(named, p.Path)
	}
	equal(t, "conflicts", named, []string{"/disk/added", "/disk/d", "/disk/d/removed", "/disk/edited"})
	w.expectTree("after the refusal", "", theirs)
	forced := w.revert(history.Revert{To: "c", Force: true})
	w.expectTree("after forcing", "", good)

	w.write("/disk/edited", "the agent's\n")
	equal(t, "conflicts over what was already forced", w.restore("c", "").Conflicts, []history.Problem{})
	w.undo(forced.Step)
	w.expectTree("after undoing that", "", theirs)
}

func TestTimesAndLockFilesAreNoConflict(t *testing.T) {
	w := newWorkspace(t)
	for _, name := range []string{"removed", "edited", "idle"} {
		w.behind("disk/"+name, "old")
	}
	w.checkpoint("c")
	good := w.tree("")
	w.touchBehind("disk/removed")
	first := w.step(func() { w.must(w.remove("/disk/removed")) })
	second := w.step(func() { w.appendTo("/disk/edited", "more") })
	w.touchBehind("disk/edited")
	w.touchBehind("disk/idle")
	w.behind("disk/lock", "")
	w.must(os.Remove(w.dir + "/disk/lock"))
	eventually(t, "the reports", func() bool { return len(w.steps(history.Query{Path: "/disk/lock"})) > 0 })
	for _, r := range []history.Revert{{Step: first}, {Step: second}, {To: fmt.Sprint(first, "^")}, {To: "c"}} {
		r.DryRun = true
		if out := w.revert(r); len(out.Conflicts)+len(out.Skipped) > 0 || len(out.Changes) == 0 {
			t.Errorf("%+v gave %+v", r, out)
		}
	}
	w.restore("c", "")
	w.expectTree("after the restore", "", good)
}

func TestAChangeBehindTheMountIsAStepThatCanBeUndone(t *testing.T) {
	for name, configure := range map[string]func(*workspace){"reported": func(*workspace) {}, "found by the next checkpoint": unwatched} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, configure)
			w.write("/disk/f", "old\n")
			w.checkpoint("c")
			w.behind("disk/f", "new\n")
			if name != "reported" {
				w.checkpoint("next")
			}
			eventually(t, "the step", func() bool { return len(w.steps(history.Query{Kind: history.KindExternal})) > 0 })
			step := w.steps(history.Query{Kind: history.KindExternal})[0].ID
			eventually(t, "its diff", func() bool { return strings.HasSuffix(w.diff(history.DiffQuery{Step: step}), "-old\n+new\n") })
			equal(t, "what the log calls lost", w.steps(history.Query{Kind: history.KindExternal})[0].Changes[0].Lost, "")
			equal(t, "conflicts", w.undo(step).Conflicts, []history.Problem{})
			w.expect("/disk/f", "old\n")
		})
	}
}

func TestThePastBelongsToTheStore(t *testing.T) {
	w := newWorkspace(t, func(w *workspace) { w.opts.AllPersistent = true })
	wrote := w.call(history.Call{Paths: []string{"/bolt/note"}, Arguments: []byte(`"private"`)}, history.Result{}, func() { w.write("/bolt/note", "private") })
	w.write("/disk/f", "old")
	w.checkpoint("c")
	removed := w.step(func() { w.must(w.remove("/bolt/note")) })
	swap := func() {
		w.close()
		for _, names := range [][2]string{{"bolt.db", "aside"}, {"other.db", "bolt.db"}, {"aside", "other.db"}} {
			_ = os.Rename(filepath.Join(w.dir, names[0]), filepath.Join(w.dir, names[1])) // at first there is no other
		}
		w.open()
	}
	swap()
	w.write("/bolt/theirs", "theirs")
	w.write("/disk/f", "new")
	if data, err := w.tryRead("/.deepmount/at/c/bolt/note"); err == nil {
		t.Errorf("another store shows %q", data)
	}
	if step, err := w.h.Step(wrote, 0, 0); err != nil || step.Arguments != nil || step.Changes != nil {
		t.Errorf("its step is %+v, %v", step, err)
	}
	equal(t, "changes of its undo", w.revert(history.Revert{Step: removed, Force: true, DryRun: true}).Changes, []history.Change{})
	equal(t, "changes of a restore", w.restore("c", "").Changes, []history.Change{{Op: "modified", Path: "/disk/f", Type: "file"}})

	swap()
	equal(t, "changes with the first store back", w.restore("c", "").Changes, []history.Change{{Op: "created", Path: "/bolt/note", Type: "file"}})
	w.expect("/bolt/note", "private")
}

func TestABoltStoreThatWasChangedElsewhereIsNotTrusted(t *testing.T) {
	w := newWorkspace(t)
	w.write("/bolt/edited", "old")
	w.write("/bolt/kept", "old")
	w.checkpoint("c")
	w.close()
	store, err := bolt.Open(w.dir+"/bolt.db", bolt.Options{})
	w.must(err)
	file, err := tree.Resolve(w.ctx, store, "edited")
	w.must(err)
	_, err = store.WriteAt(w.ctx, file.ID, []byte("new"), 0)
	w.must(errors.Join(err, store.Close()))
	w.open()
	w.expect("/.deepmount/at/c/bolt/kept", "old")
	w.expectRefused("/.deepmount/at/c/bolt/edited")
}

func TestChangesThatABoltStoreNeverCommittedAreTakenBack(t *testing.T) {
	w := newWorkspace(t)
	w.mkdir("/bolt/d")
	w.write("/bolt/d/f", "kept")
	w.checkpoint("c")
	good := w.tree("/bolt")
	var committed []byte
	var err error
	w.step(func() {
		w.write("/bolt/lock", "")
		w.must(w.top.Sync(w.ctx, backends.All))
		committed, err = os.ReadFile(w.dir + "/bolt.db")
		w.must(errors.Join(err, w.remove("/bolt/lock"), w.rename("/bolt/d", "/bolt/e", backends.RenameReplace)))
	})
	w.crash()
	w.must(os.WriteFile(w.dir+"/bolt.db", committed, 0o600))
	w.open()
	w.expectTree("after the crash", "/.deepmount/at/c/bolt", good)
	equal(t, "changes", w.restore("c", "").Changes, []history.Change{{Op: "removed", Path: "/bolt/lock", Type: "file"}})
}

func TestAChangeThroughAHardLinkIsNotTakenForOneBehindTheMount(t *testing.T) {
	w := newWorkspace(t)
	w.write("/disk/a", "one\n")
	w.must(w.link("/disk/a", "/disk/b"))
	w.checkpoint("first")
	step := w.step(func() { w.appendTo("/disk/a", "two\n") })
	w.checkpoint("second")
	equal(t, "external steps", len(w.steps(history.Query{Kind: history.KindExternal})), 0)
	w.expect(fmt.Sprint("/.deepmount/at/", step, "/disk/b"), "one\ntwo\n")
}

func TestUndoWalksBackThroughAMoveToAnotherRoute(t *testing.T) {
	for from, to := range map[string]string{"/disk/f": "/bolt/f", "/bolt/f": "/disk/f", "/f": "/disk/f"} {
		w := newWorkspace(t)
		w.step(func() { w.write(from, "one\n") })
		moved := w.step(func() { w.must(w.rename(from, to, backends.RenameReplace)) })
		w.expect(fmt.Sprint("/.deepmount/at/", moved, to), "one\n")
		w.step(func() { w.write(to, "two\n") })
		for range 3 {
			equal(t, "conflicts after a move from "+from, w.undo(0).Conflicts, []history.Problem{})
		}
		equal(t, "paths besides the routes", len(w.tree(""))-3, 0)
	}
}

func TestWhatAScanFindsLateIsNotHiddenFromEarlierSteps(t *testing.T) {
	w := newWorkspace(t, unwatched)
	w.mkdir("/disk/d")
	w.checkpoint("first")
	w.behind("disk/d/theirs", "text\n")
	time.Sleep(20 * time.Millisecond)
	step := w.step(func() { w.write("/disk/ours", "text\n") })
	w.checkpoint("second")
	past := fmt.Sprint("/.deepmount/at/", step, "/disk")
	w.expectRefused(past + "/d/theirs")
	if _, listed := w.tree(past)["/d/theirs"]; !listed {
		t.Errorf("the past has only %v", w.tree(past))
	}
}
