package history_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
)

// logs returns the history's segments, one after another.
func (w *workspace) logs() []byte {
	w.steps(history.Query{}) // a question writes everything out
	paths, err := filepath.Glob(filepath.Join(w.opts.Dir, "*.log"))
	w.must(err)
	var all []byte
	for _, p := range paths {
		data, _ := os.ReadFile(p) // pruning may have deleted it
		all = append(all, data...)
	}
	return all
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

func TestOnlyWhatIsDestroyedIsSavedAndOnlyOnce(t *testing.T) {
	const size = 1 << 20
	w, data := newWorkspace(t), noise(size)
	growth := func(what string, least, most int, f func()) {
		t.Helper()
		before := len(w.logs())
		w.step(f)
		if got := len(w.logs()) - before; got < least || got > most {
			t.Errorf("%s took %d bytes, want %d to %d", what, got, least, most)
		}
	}
	growth("new files", 1, 1000, func() { w.write("/bolt/a", data); w.write("/bolt/b", data) })
	growth("an append", 1, 1000, func() { w.must(w.writeAt("/bolt/a", []byte("more"), size)) })
	growth("a rename", 1, 1000, func() { w.must(w.rename("/bolt/a", "/bolt/c", backends.RenameReplace)) })
	growth("a checkpoint", 1, 1000, func() { w.checkpoint("c") })
	growth("a scratch file", 1, 1000, func() { w.write("/bolt/tmp", noise(size)); w.must(w.remove("/bolt/tmp")) })
	equal(t, "changes of the scratch file", w.steps(history.Query{Limit: 1})[0].ChangeCount, 0)
	growth("an overwritten byte", 64<<10, 66<<10, func() { w.must(w.writeAt("/bolt/c", []byte(data[5:6]), 5)) })
	growth("a removal", size-64<<10, size, func() { w.must(w.remove("/bolt/b")) })
	w.reopen()
	growth("the removal of a copy", 1, 2000, func() { w.must(w.remove("/bolt/c")) })
}

func TestAMemoryRoutesContentNeverReachesTheDisk(t *testing.T) {
	const secret = "only-in-memory"
	w, quoted := newWorkspace(t), json.RawMessage(`"`+secret+`"`)
	calls := []func(){
		func() { w.write("/a", secret) },
		func() { w.expect("/a", secret) },
		func() { w.write("/bolt/both", "x"); w.write("/a", secret+"2") },
		func() { w.must(w.create("/l", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: secret})) },
		func() { w.must(errors.Join(w.remove("/a"), w.remove("/l"))) },
		func() { w.expect("/bolt/both", "x"); w.expect("/.deepmount/at/1/a", secret) },
		func() {}, // as when a call is refused
	}
	var last uint64
	for _, f := range calls {
		last = w.call(history.Call{Arguments: quoted}, history.Result{Value: quoted, Error: secret}, f)
	}
	w.call(history.Call{Command: "cat /a"}, history.Result{Output: secret, ExitCode: new(0)}, func() { w.write("/bolt/both", "y") })
	command := w.call(history.Call{Command: "make >/a"}, history.Result{ExitCode: new(0)}, func() { w.write("/a", secret) })
	kept := w.call(history.Call{Arguments: json.RawMessage(`"plain"`)}, history.Result{}, func() { w.write("/bolt/both", "z") })
	w.checkpoint("c")
	step, err := w.h.Step(last, 0, 0)
	w.must(err)
	equal(t, "arguments while mounted", step.Arguments, quoted)

	w.reopen()
	index, err := os.ReadFile(filepath.Join(w.opts.Dir, "index.db"))
	w.must(err)
	if bytes.Contains(append(w.logs(), index...), []byte(secret)) {
		t.Error("it is on the disk")
	}
	step, err = w.h.Step(last, 0, 0)
	if err != nil || step.Arguments != nil || step.Withheld == "" {
		t.Errorf("after a remount the step is %+v, %v", step, err)
	}
	step, err = w.h.Step(kept, 0, 0)
	if err != nil || string(step.Arguments) != `"plain"` {
		t.Errorf("a step on a persistent route is %+v, %v", step, err)
	}
	step, err = w.h.Step(command, 0, 0)
	w.must(err)
	equal(t, "a command after a remount", step.Command, "make >/a")
	equal(t, "gaps", len(w.steps(history.Query{Kind: history.KindGap})), 1)
	equal(t, "warnings", w.restore("c", "").Warnings, []string{"unmounting emptied the memory routes /"})
	equal(t, "skipped", w.restore("1", "/a").Skipped, []history.Problem{{Path: "/a", Reason: "it was on a memory route, which has been unmounted since"}})
}

func TestTheOldestStepsMakeRoom(t *testing.T) {
	const limit = 2 << 20
	w, original := newWorkspace(t, func(w *workspace) { w.opts.MaxSize = limit }), noise(200_000)
	w.write("/bolt/f", original)
	w.checkpoint("first")
	var last uint64
	for i := range 200 {
		last = w.step(func() { w.must(w.writeAt("/bolt/f", []byte(noise(50_000)), int64(i%4)*40_000)) })
	}
	eventually(t, "the history to shrink", func() bool { return len(w.logs()) <= limit })
	if steps := w.steps(history.Query{Limit: 1000}); len(steps) < 3 || len(steps) > 50 || steps[0].ID != last {
		t.Errorf("%d steps are left", len(steps))
	}
	equal(t, "undoing the last step", len(w.undo(last).Changes), 1)
	w.expect("/.deepmount/at/first/bolt/f", original)
}

func TestAStepThatOutgrowsTheLimitNamesWhatItLost(t *testing.T) {
	const files = 40
	w := newWorkspace(t, func(w *workspace) { w.opts.MaxSize = 2 << 20 })
	fill := func() {
		for i := range files {
			w.write(fmt.Sprint("/bolt/", i), noise(100_000))
		}
	}
	empty := func() {
		for i := range files {
			w.must(w.remove(fmt.Sprint("/bolt/", i)))
		}
	}
	w.step(fill)
	emptied := w.step(empty)
	if out := w.undo(emptied); len(out.Conflicts) == 0 || len(out.Changes) > 0 {
		t.Errorf("unforced, the undo gave %+v", out)
	}
	if out := w.revert(history.Revert{Step: emptied, Force: true}); len(out.Changes) < files/4 || len(out.Changes)+len(out.Skipped) != files {
		t.Errorf("%d files came back, and %d were named", len(out.Changes), len(out.Skipped))
	}
	w.step(fill)
	w.checkpoint("all")
	empty()
	equal(t, "the files that a checkpoint brings back", len(w.restore("all", "").Changes), files)
}

func TestOldStepsExpire(t *testing.T) {
	w := newWorkspace(t)
	old := w.step(func() { w.write("/bolt/f", "1") })
	w.checkpoint("kept")
	w.step(func() { w.write("/bolt/f", "2") })
	w.opts.MaxAge = time.Millisecond
	w.reopen()
	eventually(t, "the step to expire", func() bool {
		w.write("/bolt/f", "3")
		w.must(w.remove("/bolt/f"))
		_, err := w.h.Step(old, 0, 0)
		return err != nil
	})
	w.restore("kept", "")
	w.expect("/bolt/f", "1")
}

// crash goes on with a copy of the files as they are now, which is what kill -9 leaves.
func (w *workspace) crash() {
	dir := w.TempDir()
	w.must(os.CopyFS(dir, os.DirFS(w.dir)))
	w.close()
	w.dir, w.opts.Dir = dir, filepath.Join(dir, "history")
}

func TestATornOrDamagedLogLosesOnlyWhatItHeld(t *testing.T) {
	w := newWorkspace(t)
	w.write("/disk/a", "first of a")
	w.write("/disk/b", "first of b")
	w.checkpoint("c")
	w.step(func() { w.write("/disk/a", "second") })
	w.step(func() { w.write("/disk/b", "second") })
	w.crash()
	paths, err := filepath.Glob(filepath.Join(w.opts.Dir, "*.log"))
	w.must(err)
	for _, p := range paths {
		data, err := os.ReadFile(p)
		w.must(err)
		w.must(os.WriteFile(p, append(bytes.Replace(data, []byte("first of b"), []byte("fist of b!"), 1), "\x02torn frame"...), 0o600))
	}
	w.open()
	equal(t, "conflicts", w.restore("c", "").Conflicts, []history.Problem{{Path: "/disk/b", Reason: "its old content is no longer kept"}})
	w.expect("/disk/a", "second")
	out := w.revert(history.Revert{To: "c", Force: true})
	w.expect("/disk/a", "first of a")
	w.expect("/disk/b", "second")
	if len(out.Skipped) != 1 || out.Skipped[0].Path != "/disk/b" || !strings.Contains(fmt.Sprint(out.Warnings), "not unmounted cleanly") {
		t.Errorf("got %+v", out)
	}
}

func TestAFailingHistoryLetsWorkGoOnAndLeavesAGap(t *testing.T) {
	w := newWorkspace(t)
	w.checkpoint("c")
	w.reopen()
	w.must(os.Rename(w.opts.Dir, w.opts.Dir+".away"))
	w.write("/bolt/f", "written")
	w.must(w.top.Sync(w.ctx, backends.All))
	if len(w.h.Warnings()) == 0 {
		t.Error("the status hides the failure")
	}
	w.must(os.Rename(w.opts.Dir+".away", w.opts.Dir))
	if out := w.restore("c", ""); !strings.Contains(fmt.Sprint(out.Warnings), "were not recorded") {
		t.Errorf("got %+v", out)
	}
}

func TestOpenRefusesWhatItCannotUse(t *testing.T) {
	w := newWorkspace(t)
	refused := func(want string) {
		t.Helper()
		if _, err := history.Open(memoryRouter(t), w.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("in use")
	w.close()
	w.must(os.WriteFile(filepath.Join(w.opts.Dir, "index.db"), []byte(noise(1<<16)), 0o600))
	refused("delete that directory")
	w.must(os.WriteFile(filepath.Join(w.opts.Dir, "format"), []byte("3\n"), 0o600))
	refused("upgrade deepmount")
}

var newFixture = flag.String("fixture", "", "write a fixture of the present format to this new directory")

// The fixture has an indexed part, and a part that is only in the log.
func TestFormatFixtures(t *testing.T) {
	forever := func(w *workspace) { w.opts.MaxAge, w.opts.AllPersistent = 1<<62, true }
	if *newFixture != "" {
		w := newWorkspace(t, forever)
		w.mkdir("/disk/dir")
		w.write("/disk/dir/a", "one\n")
		w.must(w.create("/disk/link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "dir/a"}))
		w.checkpoint("start")
		w.call(history.Call{Tool: "execute", Command: "edit", Thread: "t"}, history.Result{Output: "done", ExitCode: new(3)}, func() {
			w.must(errors.Join(w.writeAt("/disk/dir/a", []byte("two\n"), 4), w.remove("/disk/link")))
		})
		ctx, recording := w.h.Begin(w.ctx, history.Call{Tool: "move"})
		w.ctx = ctx
		w.must(w.rename("/disk/dir", "/disk/moved", backends.RenameReplace))
		w.write("/disk/moved/a", "three\n")
		recording.End(history.Result{})
		for _, name := range []string{"history", "disk"} {
			w.must(os.CopyFS(filepath.Join(*newFixture, name), os.DirFS(filepath.Join(w.dir, name))))
		}
		w.close()
		w.must(os.Rename(filepath.Join(w.dir, "bolt.db"), filepath.Join(*newFixture, "bolt.db"))) // the history knows it from any other
	}
	fixtures, _ := filepath.Glob("../../test/fixtures/history/v*")
	equal(t, "fixtures", len(fixtures), 2)
	for _, fixture := range fixtures {
		w := newWorkspace(t, forever, func(w *workspace) { w.must(os.CopyFS(w.dir, os.DirFS(fixture))) })
		step, err := w.h.Step(w.steps(history.Query{Thread: "t"})[0].ID, 0, 0)
		w.must(err)
		if step.Command != "edit" || step.Output != "done" || *step.ExitCode != 3 || step.ChangeCount != 2 {
			t.Errorf("the step is %+v", step)
		}
		w.expect(fmt.Sprintf("/.deepmount/at/%d/disk/dir/a", step.ID), "one\ntwo\n")
		w.expect("/.deepmount/at/start/disk/dir/a", "one\n")
		if patch := w.diff(history.DiffQuery{Path: "/disk/link"}); !strings.Contains(patch, "-dir/a") {
			t.Errorf("the link's diff is %q", patch)
		}
	}
}
