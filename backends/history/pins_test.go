package history_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
)

func small(w *workspace) { w.opts.MaxSize, w.opts.MaxMemory = 2<<20, 1<<20 }

// churn has the history drop all earlier steps.
func (w *workspace) churn() {
	w.Helper()
	first := w.step(func() { w.write("/bolt/filler", "") })
	eventually(w, "the steps to be dropped", func() bool {
		w.step(func() { w.write("/bolt/filler", noise(200_000)) })
		_, err := w.h.Step(first, 0, 0)
		return err != nil
	})
}

func TestACheckpointKeepsFilesOfAnySize(t *testing.T) {
	w, large := newWorkspace(t, small), noise(3<<20)
	for _, p := range []string{"/large", "/bolt/large", "/bolt/leaves"} {
		w.write(p, large+p)
	}
	w.checkpoint("c")
	w.must(errors.Join(w.remove("/large"), w.remove("/bolt/large"), w.rename("/bolt/leaves", "/disk/left", backends.RenameReplace)))
	w.must(os.Remove(w.dir + "/disk/left"))
	w.churn()
	for _, p := range []string{"/large", "/bolt/large", "/bolt/leaves"} {
		w.expect("/.deepmount/at/c"+p, large+p)
	}
}

func TestACheckpointThatDoesNotFitIsRefused(t *testing.T) {
	w := newWorkspace(t, small)
	w.behind("disk/fits", noise(1<<20))
	w.checkpoint("first")
	before := len(w.logs())
	w.checkpoint("second")
	if grown := len(w.logs()) - before; grown > 2000 {
		t.Errorf("a checkpoint of the same files took %d bytes", grown)
	}
	w.behind("disk/large", noise(3<<20))
	_, err := w.h.Checkpoint("third")
	if !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "3.0 MiB") || !strings.Contains(err.Error(), "--history-max-size") {
		t.Errorf("got %v", err)
	}
	pinned, err := w.h.Pin(w.ctx, history.PinOptions{Name: "third", Leave: []string{"/disk/"}})
	w.must(err)
	equal(t, "uncovered", pinned.Uncovered, []history.Problem{{Path: "/disk/", Reason: "it was left out"}})
	w.write("/disk/fits", "changed")
	equal(t, "changes to what it left out", w.restore("third", "").Changes, []history.Change{})
}

func TestACheckpointDoesNotLiftTheLimit(t *testing.T) {
	for _, route := range []string{"/bolt", "/disk"} {
		w := newWorkspace(t, small)
		w.write(route+"/f", "first")
		w.checkpoint("c")
		for range 40 {
			w.step(func() { w.write(route+"/f.tmp", noise(200_000)) })
			w.step(func() { w.must(w.rename(route+"/f.tmp", route+"/f", backends.RenameReplace)) })
		}
		eventually(t, "the history to shrink", func() bool { return len(w.logs()) <= 2<<20 })
		equal(t, "conflicts", w.restore("c", "").Conflicts, []history.Problem{})
		w.expect(route+"/f", "first")
	}
}

func TestPruningSparesARunningStep(t *testing.T) {
	for _, route := range []string{"/bolt", "/disk"} {
		w := newWorkspace(t, small)
		w.write(route+"/f", "old")
		outer := w.ctx
		ctx, recording := w.h.Begin(outer, history.Call{Tool: "long"})
		w.ctx = ctx
		w.write(route+"/f", "new")
		w.ctx = outer
		w.churn()
		recording.End(history.Result{})
		equal(t, "conflicts", w.undo(w.steps(history.Query{Tool: "long"})[0].ID).Conflicts, []history.Problem{})
		w.expect(route+"/f", "old")
	}
}

func readFrom(t *testing.T, b backends.Backend, p string) string {
	t.Helper()
	file, err := tree.Resolve(t.Context(), b, p)
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(tree.NewReader(t.Context(), b, file.ID))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestAHiddenPinIsATreeThatHoldsStill(t *testing.T) {
	w := newWorkspace(t, small)
	paths := []string{"/bolt/f", "/disk/f", "/f"}
	writeAll := func(data string) uint64 {
		return w.step(func() {
			for _, p := range paths {
				w.write(p, data)
			}
		})
	}
	first := writeAll("first")
	writeAll("second")
	for name, at := range map[string]string{"first": fmt.Sprint(first), "second": ""} {
		_, err := w.h.Pin(w.ctx, history.PinOptions{Name: name, At: at, Hidden: true})
		w.must(err)
	}
	w.write("/f", "third")
	changed, err := w.h.ChangedSince(w.ctx, "second")
	w.must(err)
	equal(t, "changed", changed, []string{"/f"})
	writeAll("third")
	for range 10 {
		w.step(func() { w.write("/filler", noise(400_000)) })
	}
	w.churn()
	for _, name := range []string{"first", "second"} {
		whole, err := w.h.OpenPin(name, "/")
		w.must(err)
		for _, p := range paths {
			equal(t, p, readFrom(t, whole, p), name)
		}
	}
	w.reopen()
	for _, dir := range []string{"/bolt", "/disk"} {
		route, err := w.h.OpenPin("first", dir)
		w.must(err)
		equal(t, dir, readFrom(t, route, "f"), "first")
	}
	listed, err := w.h.Checkpoints()
	w.must(errors.Join(err, w.h.Unpin("first")))
	equal(t, "checkpoints", listed, []history.Checkpoint{})
}

func TestAPlanIsOneStepThatCanBeUndone(t *testing.T) {
	w := newWorkspace(t)
	w.write("/bolt/f", "theirs")
	w.write("/disk/g", "theirs")
	w.checkpoint("source")
	theirs := w.tree("")
	w.write("/bolt/f", "ours")
	w.must(w.remove("/disk/g"))
	ours := w.tree("")
	source, err := w.h.OpenPin("source", "/")
	w.must(err)
	plan, err := tree.Comparison{}.Plan(w.ctx, tree.Dir(w.top, backends.Root, "/"), tree.Dir(source, backends.Root, "/"))
	w.must(err)
	opts := history.ApplyOptions{Name: "merge a", Plan: plan, Source: source}
	out, err := w.h.Apply(w.ctx, w.top, opts)
	w.must(err)
	w.expectTree("after it", "", theirs)
	equal(t, "its step", w.steps(history.Query{Kind: history.KindApply})[0].Name, "merge a")
	again, err := w.h.Apply(w.ctx, w.top, opts)
	w.must(err)
	equal(t, "conflicts of a stale plan", len(again.Conflicts), 2)
	equal(t, "the step undone", w.undo(0).Undoes, out.Step)
	w.expectTree("after its undo", "", ours)
}

type keptOpen struct{ backends.Backend }

func (keptOpen) Close() error { return nil }

func TestASuspendedHistoryKeepsThePastOfMemoryRoutes(t *testing.T) {
	w, store := &workspace{T: t, ctx: t.Context()}, keptOpen{memory.New(memory.Options{})}
	w.opts.Dir = t.TempDir()
	open := func() {
		b, err := router.New(router.Route{Match: "/", Backend: store})
		w.must(err)
		w.h, err = history.Open(b, w.opts)
		w.must(err)
		w.top = w.h
	}
	open()
	w.close()
	files, err := os.ReadDir(w.opts.Dir)
	w.must(err)
	equal(t, "files of a history that was never used", len(files), 1)
	open()
	w.step(func() { w.write("/f", "old") })
	w.step(func() { w.write("/f", "new") })
	w.opts.Resume = w.h.Suspend()
	w.close()
	open()
	defer w.close()
	equal(t, "warnings", w.undo(0).Warnings, []string{})
	w.expect("/f", "old")
}

func (w *workspace) historyHolds(text string) (found bool) {
	w.must(filepath.WalkDir(w.opts.Dir, func(p string, e fs.DirEntry, err error) error {
		data, _ := os.ReadFile(p) // a directory has none
		found = found || bytes.Contains(data, []byte(text))
		return err
	}))
	return found
}

func TestEraseLeavesNothingOfAPathUnderAnyName(t *testing.T) {
	for _, route := range []string{"/bolt", "/disk"} {
		w := newWorkspace(t, func(w *workspace) { w.opts.AllPersistent = true })
		w.write(route+"/other", "harmless")
		w.call(history.Call{Command: "echo hunter2 > draft"}, history.Result{}, func() { w.write(route+"/draft", "hunter2 one") })
		w.checkpoint("early")
		w.step(func() { w.write(route+"/draft", "hunter2 two") })
		w.step(func() { w.must(w.rename(route+"/draft", route+"/key", backends.RenameReplace)) })
		w.call(history.Call{Command: "cat *"}, history.Result{Output: "hunter2"}, func() {})
		w.checkpoint("late")
		w.step(func() { w.must(errors.Join(w.remove(route+"/key"), w.remove(route+"/other"))) })
		equal(t, "it is there at first", w.historyHolds("hunter2"), true)

		_, err := w.h.Erase(w.ctx, route+"/key")
		w.must(err)
		equal(t, "it is there afterwards", w.historyHolds("hunter2"), false)
		w.reopen()
		w.expectRefused("/.deepmount/at/early" + route + "/draft")
		equal(t, "skipped", w.restore("late", "").Skipped, []history.Problem{{Path: route + "/key", Reason: "it was removed with `deepmount forget`"}})
		w.expect(route+"/other", "harmless")

		forgotten, err := w.h.Erase(w.ctx, "/")
		w.must(err)
		equal(t, "checkpoints deleted", forgotten.Checkpoints, 2)
		equal(t, "anything is left", w.historyHolds("harmless") || w.historyHolds("cat *"), false)
	}
}

// cancelling ends the caller's context at the first change.
type cancelling struct {
	backends.Backend
	cancel func()
}

func (c cancelling) Unlink(ctx context.Context, dir backends.ID, name string) error {
	c.cancel()
	return c.Backend.Unlink(ctx, dir, name)
}

func TestARestoreEndsOnceItHasBegun(t *testing.T) {
	w := newWorkspace(t)
	w.checkpoint("c")
	empty := w.tree("")
	fill := func() {
		for i := range 5 {
			w.write(fmt.Sprint("/disk/", i), "new")
		}
	}
	fill()
	ctx, cancel := context.WithCancel(w.ctx)
	_, err := w.h.Revert(ctx, cancelling{w.top, cancel}, history.Revert{To: "c"})
	w.must(err)
	w.expectTree("after its caller left", "", empty)

	step := w.step(fill)
	_, err = w.h.Revert(w.ctx, &faulty{w.top, 3, true}, history.Revert{})
	w.must(err)
	w.crash()
	w.open()
	if left, ok := w.h.Unfinished(); !ok || left.Undoes != step || !strings.Contains(fmt.Sprint(w.h.Warnings()), fmt.Sprintf("`deepmount undo %d`", step)) {
		t.Errorf("unfinished is %+v, and the warnings %q", left, w.h.Warnings())
	}
	equal(t, "the step undone", w.undo(0).Undoes, step)
	w.expectTree("after running it again", "", empty)
	equal(t, "warnings", len(w.h.Warnings()), 0)
}

func TestRenamesAreUndoneWithoutACopy(t *testing.T) {
	for _, route := range []string{"", "/bolt", "/disk"} {
		w, large := newWorkspace(t, small), noise(3<<20)
		w.write(route+"/data", large)
		before := w.tree("")
		nest := w.step(func() {
			w.must(w.rename(route+"/data", route+"/t", backends.RenameReplace))
			w.mkdir(route + "/data")
			w.must(w.rename(route+"/t", route+"/data/part", backends.RenameReplace))
		})
		nested := w.tree("")
		out := w.undo(nest)
		w.expectTree("after the undo", "", before)
		w.undo(out.Step)
		w.expectTree("after undoing that", "", nested)
		if size := len(w.logs()); size > 100_000 {
			t.Errorf("the history took %d bytes", size)
		}
	}
}

func TestAnUndoHoldsWhatItRestores(t *testing.T) {
	w := newWorkspace(t, small)
	fill := func() { w.write("/a", noise(400_000)); w.write("/b", noise(400_000)) }
	w.step(fill)
	before := w.tree("")
	w.undo(w.step(fill))
	w.expectTree("after the undo", "", before)
}

func TestPartOfAStepAndTheMarksOfTheLog(t *testing.T) {
	w := newWorkspace(t)
	step := w.step(func() { w.write("/a", "a"); w.write("/b", "b") })
	w.step(func() { w.write("/a", "a") })
	undoneBy := func() uint64 {
		s, err := w.h.Step(step, 0, 0)
		w.must(err)
		return s.UndoneBy
	}
	equal(t, "changes", w.revert(history.Revert{Step: step, Path: "/b"}).Changes, []history.Change{{Op: "removed", Path: "/b", Type: "file"}})
	equal(t, "the mark after a part", undoneBy(), 0)
	if _, err := w.h.Revert(w.ctx, w.top, history.Revert{Step: step, Path: "/c"}); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("a path that it did not change gave %v", err)
	}
	out := w.undo(0)
	equal(t, "the step that a bare undo takes", out.Undoes, step)
	equal(t, "the mark", undoneBy(), out.Step)
	w.undo(out.Step)
	equal(t, "the mark after the undo is undone", undoneBy(), 0)
}

func TestACommandsChangesAreListedOnceEach(t *testing.T) {
	w := newWorkspace(t)
	w.write("/old", "old")
	w.call(history.Call{Command: "build"}, history.Result{}, func() {
		w.must(w.remove("/old"))
		for _, p := range []string{"/old", "/scratch", "/new", "/newer"} {
			w.write(p, "new")
		}
		w.must(w.remove("/scratch"))
		changes, total := history.ChangedBy(w.ctx, 2)
		equal(t, "changes", changes, []history.Change{{Op: "modified", Path: "/old", Type: "file"}, {Op: "created", Path: "/new", Type: "file"}})
		equal(t, "total", total, 3)
	})
}

func TestACheckpointOfFormatOneGetsACopyOfWhatIsStillRight(t *testing.T) {
	w := newWorkspace(t, func(w *workspace) {
		w.opts.MaxAge = 1 << 62
		w.must(os.CopyFS(w.dir, os.DirFS("../../test/fixtures/history/v1")))
		w.behind("disk/later", "made after the checkpoint")
	})
	if warnings := fmt.Sprint(w.h.Warnings()); !strings.Contains(warnings, "checkpoint start lacks") || !strings.Contains(warnings, "/disk/later") {
		t.Errorf("the warnings are %s", warnings)
	}
	w.expectRefused("/.deepmount/at/start/disk/later")
	w.must(os.RemoveAll(w.dir + "/disk/moved"))
	w.reopen()
	w.revert(history.Revert{To: "start", Force: true})
	w.expect("/disk/dir/a", "one\n")
	w.expect("/disk/later", "made after the checkpoint")
}
