//go:build linux

package history

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/test/internal/harness"
)

// TestModel has an agent and a second writer do random things, between remounts
// and kills and under limits that prune all the time. Every checkpoint must stay
// what a plain copy was, and every undo must be exact or refused.
func TestModel(t *testing.T) {
	for _, kind := range modelKinds {
		t.Run(kind, func(t *testing.T) { newModel(t, kind, 1, harness.TempDir(t)).play(45) })
	}
}

type model struct {
	*subject
	random *rand.Rand
	// extra is one more thing that a round may do.
	extra func()

	checkpoints map[string]snapshot
	recorded    []recordedStep
	// theirs has the files that the second writer has written since the last
	// checkpoint, undo or restore.
	theirs snapshot
	serial int
	// succeeded counts what was not refused, since refusing everything is never wrong.
	succeeded map[string]int
}

type recordedStep struct {
	history.Step
	before, after snapshot
	// overlapped is true if others worked meanwhile, so that after is no point.
	overlapped bool
}

func newModel(t *testing.T, kind string, seed uint64, dir string) *model {
	return &model{subject: newSubject(t, kind, dir), random: rand.New(rand.NewPCG(seed, 14)),
		checkpoints: map[string]snapshot{}, theirs: snapshot{}, succeeded: map[string]int{}}
}

func (m *model) play(rounds int) {
	actions := []func(){
		m.command, m.command, m.command, m.toolCall, m.toolCall, m.otherWrites, m.otherWrites, m.overlap,
		m.checkpoint, m.checkpoint, m.undo, m.undo, m.undo, m.restore, m.restore, m.showStep, m.remount, m.kill,
	}
	if m.extra != nil {
		actions = append(actions, m.extra)
	}
	m.otherWrites()
	m.command()
	m.undo()
	m.checkpoint()
	m.command()
	m.restore()
	for range rounds {
		actions[m.random.IntN(len(actions))]()
		for name, want := range m.checkpoints {
			m.expect("checkpoint "+name, m.read(m.w.Path(".deepmount/at", name, "r")), want)
		}
	}
	if len(m.succeeded) < 3 {
		m.t.Errorf("of checkpoint, undo and restore, only these ever succeeded: %v", m.succeeded)
	}
	m.t.Log("not refused:", m.succeeded)
}

// script returns random changes to a few names, so that they collide often. Any may fail.
func (m *model) script(top string) string {
	path := func() string {
		names := []string{top}
		for range 1 + m.random.IntN(5)/2 {
			names = append(names, string(rune('a'+m.random.IntN(3))))
		}
		return filepath.Join(names...)
	}
	lines := []string{"mkdir -p " + top}
	for range 1 + m.random.IntN(6) {
		m.serial++
		content := fmt.Sprintf("seq -f '%d %%g' %d", m.serial, []int{1, 3, 8000, 20000}[m.random.IntN(4)])
		forms := []string{
			"mkdir -p $(dirname $p); [ -L $p ] || TEXT > $p", "[ -L $p ] || TEXT > $p", "[ -L $p ] || TEXT >> $p",
			"[ -f $p ] && TEXT | dd of=$p conv=notrunc bs=1M oflag=seek_bytes seek=70000", "TEXT > $p.tmp && mv -T $p.tmp $p",
			"[ -f $p ] && truncate -s 100 $p", "mkdir -p $p", "rm -rf $p", "mv -T $p $q", "mv -T $p $q", "ln -sT /nowhere/$q $p",
			"[ -f $p ] && ln -T $p $q", fmt.Sprintf("[ -e $p ] && chmod 7%d0 $p", m.random.IntN(8)), "touch -c $p",
		}
		form := strings.ReplaceAll(forms[m.random.IntN(len(forms))], "TEXT", content)
		lines = append(lines, strings.NewReplacer("$p", path(), "$q", path()).Replace(form))
	}
	return "{ " + strings.Join(lines, "; ") + "; true; } 2>/dev/null"
}

// record notes the newest step of a kind, with what the tree was around it.
func (m *model) record(kind string, before, after snapshot, overlapped bool) {
	all := steps(m.t, m.w, "--kind", kind)
	if len(all) > 0 && !maps.Equal(before, after) {
		m.recorded = append(m.recorded[max(0, len(m.recorded)-5):], recordedStep{all[len(all)-1], before, after, overlapped})
	}
}

func (m *model) command() {
	before := m.now()
	m.run("exec", "--cwd", "/r", m.script(".")).OK(m.t)
	m.record(history.KindTool, before, m.now(), false)
}

// toolCall changes a file without the kernel, so that nothing comes to be watched.
func (m *model) toolCall() {
	before := m.now()
	paths := append(slices.Sorted(maps.Keys(before)), "new")
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.HasPrefix(before[path], "L") })
	path := "/r/" + paths[m.random.IntN(len(paths))]
	m.serial++
	text := fmt.Sprint("tool ", m.serial)
	calls := [][]string{{"append", path, text}, {"append", path, text}, {"write", path, text}, {"delete", path}, {"move", path, "/r/c"}}
	m.run(calls[m.random.IntN(len(calls))]...)
	m.record(history.KindTool, before, m.now(), false)
}

func (m *model) otherWrites() {
	before := m.now()
	m.writeBehind(m.script("."))
	for path, state := range m.now() {
		if strings.HasPrefix(state, "-") && !m.writesInMount() && !slices.ContainsFunc(slices.Collect(maps.Values(before)), sameContent(state)) {
			m.theirs[path] = state
		}
	}
}

func sameContent(state string) func(string) bool {
	_, content, _ := strings.Cut(state, " ")
	return func(other string) bool { return strings.HasSuffix(other, " "+content) }
}

// pausedCommand runs one script, waits for meanwhile, and runs another, as one step.
func (m *model) pausedCommand(first string, meanwhile func(), second string) {
	flags, err := os.MkdirTemp(m.flags, "")
	harness.Check(m.t, err)
	script := fmt.Sprintf("%s; touch %s/paused; for i in $(seq 6000); do [ -e %[2]s/go ] && break; sleep 0.02; done; %s", first, filepath.Join(m.flagsSeen, filepath.Base(flags)), second)
	m.note("exec", script)
	cmd := exec.Command(harness.Binary(), "-C", m.w.Dir, "exec", "--cwd", "/r", "--timeout", "600s", script)
	harness.Check(m.t, cmd.Start())
	defer func() {
		harness.Check(m.t, os.WriteFile(flags+"/go", nil, 0o644))
		_ = cmd.Wait() // the daemon may have been killed
		m.paused = false
	}()
	harness.Eventually(m.t, "the command has paused", func() bool { _, err := os.Stat(flags + "/paused"); return err == nil })
	m.paused = true
	meanwhile()
}

// overlap has a long step work in a directory of its own, around other work.
func (m *model) overlap() {
	before := m.now()
	var long history.Step
	m.pausedCommand(m.script("long"), func() {
		all := steps(m.t, m.w, "--kind", history.KindTool)
		long = all[len(all)-1]
		[]func(){m.command, m.otherWrites, m.checkpoint}[m.random.IntN(3)]()
		for i, r := range m.recorded {
			m.recorded[i].overlapped = r.overlapped || r.ID > long.ID
		}
	}, m.script("long"))
	m.recorded = append(m.recorded, recordedStep{long, before.below("long"), m.now().below("long"), true})
}

func (m *model) checkpoint() {
	if len(m.checkpoints) == 3 {
		name := m.someCheckpoint()
		m.run("checkpoint", "--delete", name).OK(m.t)
		delete(m.checkpoints, name)
	}
	if m.random.IntN(2) == 0 { // with no time for the daemon to hear of it
		m.writeBehind(m.script("."))
	}
	m.serial++
	name := fmt.Sprint("c", m.serial)
	if result := m.run("checkpoint", name); result.Status != 0 {
		result.Fails(m.t, 1, "--history-max-")
		return
	}
	m.checkpoints[name] = m.now()
	m.succeeded["checkpoint"]++
	clear(m.theirs)
}

func (m *model) someCheckpoint() string {
	names := slices.Sorted(maps.Keys(m.checkpoints))
	return names[m.random.IntN(len(names))]
}

// someStep returns a recorded step, most often the latest, if the log still has it.
func (m *model) someStep() (recordedStep, bool) {
	if len(m.recorded) == 0 {
		return recordedStep{}, false
	}
	r := m.recorded[min(len(m.recorded)-1, m.random.IntN(2*len(m.recorded)))]
	return r, slices.ContainsFunc(steps(m.t, m.w), func(s history.Step) bool { return s.ID == r.ID && s.Time.Equal(r.Time) })
}

// attempt runs an undo or a restore, after a dry run that must agree with it. A
// refusal must change nothing.
func (m *model) attempt(before snapshot, args ...string) bool {
	promised := m.run(append(args, "--dry-run")...)
	result := m.run(args...)
	if promised.Status != result.Status {
		m.t.Fatalf("%v: the dry run gave %+v, and the real one %+v", args, promised, result)
	}
	if result.Status != 0 {
		m.expect(fmt.Sprint(args, " was refused, and the tree"), m.now(), before)
		return false
	}
	m.succeeded[args[0]]++
	return true
}

func (m *model) undo() {
	r, ok := m.someStep()
	before := m.now()
	if !ok || !m.attempt(before, "undo", fmt.Sprint(r.ID)) {
		return
	}
	want := maps.Clone(before)
	for _, path := range r.before.differences(r.after) {
		if before[path] != r.after[path] && before[path] != r.before[path] {
			m.t.Fatalf("undoing step %d overwrote a later change to %s", r.ID, path)
		}
		want[path] = r.before[path]
	}
	maps.DeleteFunc(want, func(_, state string) bool { return state == "" })
	now := m.now()
	revealed := m.dropRevealed(now, before, want)
	m.expect(fmt.Sprint("after undoing step ", r.ID), now, want)
	if !revealed {
		m.record(history.KindUndo, before, want, false)
	}
	clear(m.theirs)
}

// dropRevealed takes out of now what the second writer has put under an overlay, in
// directories that were gone before, and reports whether there was any.
func (m *model) dropRevealed(now, before, want snapshot) bool {
	if m.kind != "overlay" {
		return false
	}
	all, below := len(now), m.read(m.behind)
	maps.DeleteFunc(now, func(name, state string) bool {
		dir := filepath.Dir(name)
		return want[name] == "" && below[name] == state && dir != "." && !strings.HasPrefix(before[dir], "d")
	})
	return len(now) < all
}

func (m *model) restore() {
	if len(m.checkpoints) == 0 {
		return
	}
	name, before := m.someCheckpoint(), m.now()
	if m.attempt(before, "restore", name) {
		for path, state := range m.theirs {
			if before[path] == state {
				m.t.Fatalf("restoring %s overwrote, unasked, the second writer's %s", name, path)
			}
		}
	} else if !m.attempt(before, "restore", name, "--force") {
		m.t.Fatalf("even --force does not restore %s", name)
	}
	m.expect("after restoring "+name, m.now(), m.checkpoints[name])
	m.record(history.KindRestore, before, m.checkpoints[name], false)
	clear(m.theirs)
}

// showStep reads the past at a step. What it does not refuse must be right.
func (m *model) showStep() {
	r, ok := m.someStep()
	if !ok || r.overlapped {
		return
	}
	m.note("read the past at step", r.ID)
	got, want := m.read(m.w.Path(".deepmount/at", fmt.Sprint(r.ID), "r")), maps.Clone(r.after)
	for path, state := range maps.Clone(got) {
		if state == refused {
			for _, s := range []snapshot{got, want} {
				maps.DeleteFunc(s, func(other, _ string) bool { return path == "." || other == path || strings.HasPrefix(other, path+"/") })
			}
		}
	}
	m.expect(fmt.Sprint("the past at step ", r.ID), got, want)
}

func (m *model) remount() {
	m.note("remount")
	m.w.Unmount()
	m.restart()
}

// kill ends the daemon in the middle of a command, or of a restore.
func (m *model) kill() {
	delay := time.Duration(m.random.IntN(30)) * time.Millisecond
	if len(m.checkpoints) == 0 || m.kind == "memory" || m.random.IntN(2) == 0 {
		m.pausedCommand(m.script("."), func() { m.note("kill"); m.w.Kill() }, "true")
		m.restart()
		return
	}
	name := m.someCheckpoint()
	m.note("kill in the restore of", name, "after", delay)
	cmd := exec.Command(harness.Binary(), "-C", m.w.Dir, "restore", name, "--force")
	harness.Check(m.t, cmd.Start())
	time.Sleep(delay)
	m.w.Kill()
	_ = cmd.Wait() // it fails, unless it was quick
	m.restart()
	m.run("restore", name, "--force").OK(m.t)
	m.expect("after finishing the restore of "+name, m.now(), m.checkpoints[name])
	clear(m.theirs)
}

func (m *model) restart() {
	m.writeBehind(m.script("."))
	m.w.Start()
	if m.kind == "memory" {
		for name := range m.checkpoints {
			m.run("checkpoint", "--delete", name)
		}
		clear(m.checkpoints)
		m.recorded = nil
	}
}
