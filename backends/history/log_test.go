package history_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/policy"
)

func ids(steps []history.Step) []uint64 {
	all := []uint64{}
	for _, s := range steps {
		all = append(all, s.ID)
	}
	return all
}

func TestStepsArePagedAndFiltered(t *testing.T) {
	w := newWorkspace(t)
	w.call(history.Call{Tool: "write_file", Thread: "x"}, history.Result{}, func() { w.mkdir("/d"); w.write("/d/a", "1") })
	w.call(history.Call{Tool: "read_file", Thread: "y", Paths: []string{"/d/a"}}, history.Result{}, func() {})
	middle := time.Now()
	w.call(history.Call{Tool: "write_file", Thread: "y"}, history.Result{}, func() { w.write("/da", "2") })
	w.call(history.Call{Tool: "move"}, history.Result{}, func() { w.must(w.rename("/d", "/e", backends.RenameReplace)) })
	for _, c := range []struct {
		query history.Query
		want  []uint64
	}{
		{history.Query{}, []uint64{4, 3, 2, 1}},
		{history.Query{Before: 4, Limit: 2}, []uint64{3, 2}},
		{history.Query{After: 1, Oldest: true, Limit: 2}, []uint64{2, 3}},
		{history.Query{Thread: "y"}, []uint64{3, 2}},
		{history.Query{Tool: "write_file", Thread: "x"}, []uint64{1}},
		{history.Query{Changed: true}, []uint64{4, 3, 1}},
		{history.Query{Since: middle}, []uint64{4, 3}},
		{history.Query{Until: middle}, []uint64{2, 1}},
		{history.Query{Path: "/d"}, []uint64{4, 2, 1}},
		{history.Query{Path: "/e/a"}, []uint64{4, 1}},
	} {
		equal(t, fmt.Sprintf("%+v", c.query), ids(w.steps(c.query)), c.want)
	}
	for limit, want := range map[int]bool{3: true, 4: false} {
		_, more, err := w.h.Steps(history.Query{Limit: limit})
		w.must(err)
		equal(t, "more", more, want)
	}
	step, err := w.h.Step(1, 1, 5)
	w.must(err)
	equal(t, "second page of changes", step.Changes, []history.Change{{Op: "created", Path: "/d/a", Type: "file"}})
}

func TestAnEditorsSaveIsOneChange(t *testing.T) {
	w := newWorkspace(t)
	w.write("/f", "old\n")
	step := w.step(func() {
		for i := range 3 {
			w.write("/f.tmp", fmt.Sprintln(i))
			w.must(w.rename("/f.tmp", "/f", backends.RenameReplace))
		}
	})
	equal(t, "changes", w.steps(history.Query{Limit: 1})[0].Changes, []history.Change{{Op: "modified", Path: "/f", Type: "file"}})
	if patch := w.diff(history.DiffQuery{Step: step}); !strings.HasSuffix(patch, "@@ -1 +1 @@\n-old\n+2\n") {
		t.Errorf("the diff is %q", patch)
	}
}

func TestKernelCallsBelongToTheirProcessOrItsCommand(t *testing.T) {
	w := newWorkspace(t)
	child := exec.CommandContext(t.Context(), "sleep", "600")
	w.must(child.Start())
	as := func(pid int, p string) {
		w.ctx = backends.WithCaller(t.Context(), backends.Caller{PID: uint32(pid), UID: 12345})
		w.write(p, p)
	}
	_, command := w.h.Begin(w.ctx, history.Call{Tool: "execute", Command: "make"})
	command.Adopt(os.Getpid())
	as(child.Process.Pid, "/descendant")
	command.End(history.Result{})
	as(os.Getpid(), "/before")
	as(child.Process.Pid, "/child")
	as(os.Getpid(), "/meanwhile")
	as(child.Process.Pid, "/child2")
	w.must(child.Process.Kill())
	_ = child.Wait()
	as(os.Getpid(), "/after")

	var got []string
	steps := w.steps(history.Query{Oldest: true})
	for _, s := range steps {
		line := s.Kind
		for _, c := range s.Changes {
			line += " " + c.Path
		}
		got = append(got, line)
	}
	equal(t, "steps", got, []string{"tool /descendant", "process /before /meanwhile", "process /child /child2", "process /after"})
	equal(t, "process", *steps[2].Process, history.Process{PID: uint32(child.Process.Pid), Name: "sleep", UID: 12345, User: "12345"})
	eventually(t, "the burst to end", func() bool { return !w.steps(history.Query{Limit: 1})[0].Running })
}

func TestWhatARouteReportsBelongsToItsOwnCommand(t *testing.T) {
	w := newWorkspace(t)
	w.write("/disk/f", "1")
	w.checkpoint("c")
	step := w.call(history.Call{Command: "edit", Behind: "/disk"}, history.Result{}, func() {
		w.must(os.WriteFile(w.dir+"/disk/f", []byte("2"), 0o644))
		eventually(t, "the change", func() bool { return w.steps(history.Query{Limit: 1})[0].ChangeCount > 0 })
		time.Sleep(20 * time.Millisecond) // a change within a clock tick of the step's end may be a later one, and is refused
	})
	equal(t, "changes", w.undo(step).Changes, []history.Change{{Op: "modified", Path: "/disk/f", Type: "file"}})
	w.expect("/disk/f", "1")
	if warnings := fmt.Sprint(w.restore("c", "").Warnings); !strings.Contains(warnings, "commands ran behind the mount in /disk") {
		t.Errorf("the warnings are %s", warnings)
	}
}

// feeding lets a test speak for the routes below the history.
type feeding struct {
	backends.Backend
	emit func(backends.Change)
}

func (f *feeding) Unwrap() backends.Backend { return f.Backend }

func (f *feeding) Watch(listener func(backends.Change)) { f.emit = listener }

func TestMissedChangesAreListedAsOneGap(t *testing.T) {
	feed := new(feeding)
	w := newWorkspace(t, func(w *workspace) {
		w.below = func(b backends.Backend) backends.Backend { feed.Backend = b; return feed }
	})
	missed := backends.Change{Op: backends.Unknown, Path: "/disk", IsDir: true, External: true}
	feed.emit(missed)
	feed.emit(missed)
	w.step(func() { w.write("/f", "1") })
	feed.emit(missed)
	var kinds []string
	for _, s := range w.steps(history.Query{}) {
		kinds = append(kinds, s.Kind)
	}
	equal(t, "steps", kinds, []string{history.KindGap, history.KindTool, history.KindGap})
}

func TestFollowSendsAStepAgainWhenItEnds(t *testing.T) {
	w := newWorkspace(t)
	old := w.step(func() {})
	_, recording := w.h.Begin(w.ctx, history.Call{Tool: "execute"})
	ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
	defer cancel()
	var got []string
	err := w.h.Follow(ctx, history.Query{After: old}, func(s history.Step) error {
		got = append(got, fmt.Sprint(s.ID, s.Running))
		if !s.Running {
			return io.EOF
		}
		recording.End(history.Result{})
		return nil
	})
	equal(t, "error", err, io.EOF)
	equal(t, "steps", got, []string{"2 true", "2 false"})
}

func TestThePolicyBindsThePast(t *testing.T) {
	w := newWorkspace(t, func(w *workspace) { w.opts.AllPersistent = true })
	w.mkdir("/bolt/secrets")
	w.write("/bolt/secrets/key", "hunter2")
	w.write("/bolt/fixed", "1")
	w.write("/bolt/free", "1")
	w.checkpoint("c")
	earlier := w.call(history.Call{Command: "cat key"}, history.Result{Output: "hunter2"}, func() {
		for _, p := range []string{"secrets/key", "fixed", "free"} {
			w.write("/bolt/"+p, "2")
		}
	})
	rules, err := policy.Compile([]policy.Rule{{Ops: policy.Read, Glob: "/bolt/secrets/**"}, {Ops: policy.Write, Glob: "/bolt/fixed"}}, false)
	w.must(err)
	w.opts.PolicyID = "strict"
	w.opts.Allows = func(p string, write bool) bool {
		return rules.Allows(map[bool]policy.Op{false: policy.Read, true: policy.Write}[write], p)
	}
	w.above = func(b backends.Backend) backends.Backend {
		b, err := policy.New(b, rules, policy.Options{Alias: history.Alias, Denied: w.h.Denied})
		w.must(err)
		return b
	}
	w.reopen()
	blind := w.call(history.Call{Paths: []string{"/bolt/secrets/new"}, Arguments: json.RawMessage(`"hunter2"`)}, history.Result{}, func() {})
	denied := w.step(func() { _ = w.writeAt("/bolt/fixed", []byte("3"), 0) })

	w.expect("/.deepmount/at/c/bolt/free", "1")
	_, errRead := w.tryRead("/.deepmount/at/c/bolt/secrets/key")
	_, errContent := w.h.Content(w.ctx, "/bolt/secrets/key", "c")
	_, errTree := w.h.Tree(w.ctx, "/bolt/secrets", "c")
	_, _, errVersions := w.h.Versions(history.Query{Path: "/bolt/secrets/key"})
	for i, err := range []error{errRead, errContent, errTree, errVersions, w.h.Diff(w.ctx, io.Discard, history.DiffQuery{Path: "/bolt/secrets"})} {
		if !errors.Is(err, syscall.EACCES) {
			t.Errorf("way %d gave %v", i, err)
		}
	}
	shown := w.diff(history.DiffQuery{})
	for _, id := range []uint64{earlier, blind} {
		step, err := w.h.Step(id, 0, 0)
		w.must(err)
		text, err := json.Marshal(step)
		w.must(err)
		shown += string(text)
	}
	if strings.Contains(shown, "hunter2") || strings.Contains(shown, "key") || !strings.Contains(shown, "b/bolt/free") {
		t.Errorf("shown: %s", shown)
	}
	equal(t, "denied", w.steps(history.Query{Before: denied + 1})[0].Denied, []history.Denial{{Op: "write", Path: "/bolt/fixed"}})
	equal(t, "skipped", w.restore("c", "").Skipped, []history.Problem{{Path: "/bolt/fixed", Reason: "the policy denies it"}, {Path: "/bolt/secrets", Reason: "the policy denies it"}})
	w.expect("/bolt/free", "1")
}

// stuck holds up reads, as a dead route would.
type stuck struct {
	backends.Backend
	entered, release chan struct{}
}

func (s stuck) Unwrap() backends.Backend { return s.Backend }

func (s stuck) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if locator, _ := backends.As[backends.Locator](s.Backend); locator.Locate(id).Route == "/bolt/" {
		s.entered <- struct{}{}
		<-s.release
	}
	return s.Backend.ReadAt(ctx, id, p, off)
}

// midway calls a function between a change and its return to the history.
type midway struct {
	backends.Backend
	f *func()
}

func (m midway) Unwrap() backends.Backend { return m.Backend }

func (m midway) Rmdir(ctx context.Context, dir backends.ID, name string) error {
	defer (*m.f)()
	return m.Backend.Rmdir(ctx, dir, name)
}

func (m midway) Rename(ctx context.Context, dir backends.ID, name string, newDir backends.ID, newName string, mode backends.RenameMode) error {
	defer (*m.f)()
	return m.Backend.Rename(ctx, dir, name, newDir, newName, mode)
}

func TestACallInFlightHidesNothingOfThePast(t *testing.T) {
	var hook func()
	w := newWorkspace(t, func(w *workspace) {
		w.below = func(b backends.Backend) backends.Backend { return midway{b, &hook} }
	})
	w.mkdir("/d")
	w.mkdir("/d/e")
	w.write("/d/e/f", "kept")
	w.checkpoint("c")
	listed := make(chan int, 1)
	hook = func() {
		done := make(chan struct{})
		go func() {
			entries, _ := w.h.Tree(w.ctx, "/d/e", "c")
			listed <- len(entries)
			close(done)
		}()
		select {
		case <-done:
		case <-time.After(100 * time.Millisecond): // it may wait for the call
		}
	}
	if w.remove("/d") == nil {
		t.Fatal("a directory that is not empty was removed")
	}
	equal(t, "entries during a refused rmdir", <-listed, 1)
	w.must(w.rename("/d/e/f", "/g", backends.RenameReplace))
	equal(t, "entries during a rename", <-listed, 1)
}

func TestAStuckRouteHoldsUpNoOther(t *testing.T) {
	route := stuck{entered: make(chan struct{}), release: make(chan struct{})}
	w := newWorkspace(t, func(w *workspace) {
		w.below = func(b backends.Backend) backends.Backend { route.Backend = b; return route }
	})
	w.write("/bolt/f", "data")
	w.checkpoint("c")
	done, other := make(chan error), *w
	go func() {
		done <- other.rename("/bolt/f", "/bolt/g", backends.RenameReplace)
		done <- other.remove("/bolt/g")
	}()
	w.must(<-done)
	<-route.entered
	w.step(func() { w.mkdir("/d"); w.write("/d/f", "1") })
	w.step(func() { w.write("/d/f", "2"); w.must(w.rename("/d", "/e", backends.RenameReplace)) })
	w.checkpoint("meanwhile")
	w.undo(0)
	w.expect("/d/f", "1")
	close(route.release)
	w.must(<-done)
}
