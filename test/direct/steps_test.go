//go:build linux

package direct

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/test/internal/harness"
)

const sample = `mkdir -p src/deep docs empty; echo one >src/a; seq 50000 >src/deep/big; echo text >docs/readme; ln -s src/a link; ln docs/readme src/hard`

func TestEachCommandIsUndoneExactly(t *testing.T) { eachIsUndone(t) }

func TestEachCommandIsUndoneExactlyAsUser(t *testing.T) {
	if harness.AsUser(t) {
		eachIsUndone(t)
	}
}

func eachIsUndone(t *testing.T) {
	w := mountWith(t, sample)
	var states []string
	for _, script := range []string{
		"echo two >>src/a", "sed -i s/two/2/ src/a", "mkdir -p new/a/b; echo x >new/a/b/c", "echo y >new/a/b/c", "mv src lib",
		"chmod 700 docs; chmod 600 lib/a; chmod 750 .", "rm link; mkdir link; rmdir empty; echo now a file >empty",
		"echo through a link >>lib/hard", "ln lib/a docs/passing; echo more >>docs/passing; rm docs/passing",
		"printf ONE | dd of=lib/a conv=notrunc status=none; touch -r docs/readme lib/a", "truncate -s 70000 lib/deep/big",
		"git init -q; git add .; git -c user.name=Test -c user.email=test@example.com commit -qm all", "mkfifo pipe", "rm -rf -- * .git",
	} {
		states = append(states, w.behind(inventory))
		w.exec(script)
		if s := w.stepOf(script); !s.Direct || s.Shared != "" {
			t.Errorf("%s is the step %+v", script, s)
		}
	}
	for _, want := range slices.Backward(states) {
		w.Run("undo").OK(t)
		equal(t, w.behind(inventory), want)
	}
	equal(t, len(w.steps("--kind", history.KindExternal)), 0)
}

func TestCommandsSendNoRequest(t *testing.T) {
	w := mountWith(t, sample)
	equal(t, w.exec("stat -f -c %T ."), w.behind("stat -f -c %T ."))
	w.exec("for i in $(seq 200); do echo $i >f$i; done")
	for _, route := range w.Status().Routes {
		if writes := route.Calls["write"].Count + route.Calls["change"].Count; writes > 0 {
			t.Errorf("route %s got %d changes", route.Match, writes)
		}
	}
}

func TestDiffAndPast(t *testing.T) {
	w := mountWith(t, sample)
	before := harness.Sh(t, w.dir, "ls . src; cat src/a").OK(t)
	w.exec("echo two >src/a; echo fresh >src/b; rm link; touch docs/readme")
	s := w.stepOf("fresh")
	equal(t, changesOf(s), "removed /r/link, modified /r/src/a, created /r/src/b")
	contains(t, w.Run("diff", "--step", fmt.Sprint(s.ID)).OK(t), "-one\n+two\n", "+fresh\n")
	w.exec("rm -r src")
	equal(t, harness.Sh(t, w.Path(".deepmount/at", fmt.Sprint(s.ID, "^"), "r"), "ls . src; cat src/a").OK(t), before)
	equal(t, w.Read(fmt.Sprint(".deepmount/at/", s.ID, "/r/src/b")), "fresh\n")
}

func TestAllDoorsAgreeAtOnce(t *testing.T) {
	for _, args := range [][]string{nil, {"--no-history"}} {
		w := mountWith(t, sample+"; mkdir -p far/away; ln src/a far/away/a", args...)
		for i := range 10 {
			w.Sh("cat r/src/a r/src/deep/big; ls r/src; [ ! -e r/src/new ]")
			w.exec(fmt.Sprintf("echo %d | tee far/away/a src/new src/deep/big", i))
			equal(t, w.Read("r/src/a")+w.Read("r/src/new")+w.Read("r/src/deep/big"), strings.Repeat(fmt.Sprintln(i), 3))
			w.Run("delete", "/r/src/new").OK(t)
			w.Sh(fmt.Sprintf(`printf '#!/bin/sh\necho %d' >r/script; chmod +x r/script`, i))
			equal(t, w.exec("./script; [ ! -e src/new ]"), fmt.Sprintln(i))
		}
	}
}

func TestMountShowsWriteThroughNewLink(t *testing.T) {
	w := mountWith(t, sample)
	equal(t, w.Read("r/src/a"), "one\n")
	w.exec("mkdir far; ln src/a far/a; echo two >far/a")
	equal(t, w.Read("r/src/a"), "two\n")
}

func TestPersonsWorkBetweenCommandsIsTheirOwn(t *testing.T) {
	w := mountWith(t, sample)
	w.exec("echo agent >src/a")
	w.behind("echo person >docs/note; echo person >>src/deep/big")
	w.exec("echo agent >src/b")
	equal(t, changesOf(w.stepOf("src/b")), "created /r/src/b")
	equal(t, changesOf(w.steps("--kind", history.KindExternal)[0]), "created /r/docs/note, modified /r/src/deep/big")
	w.Run("undo").OK(t)
	w.behind("echo person >>src/a")
	w.Run("undo").Fails(t, 1, "/r/src/a", "behind the mount")
	equal(t, w.behind("cat src/a docs/note; ls src"), "agent\nperson\nperson\na\ndeep\nhard\n")
}

func TestWorkThroughTheMountDuringCommand(t *testing.T) {
	w := mountWith(t, sample)
	resume := w.pause("echo agent >src/a", "echo agent >docs/late")
	w.Sh("echo person >r/src/note; mv r/src/deep r/moved")
	w.Run("write", "/r/docs/tool", "text").OK(t)
	resume()
	s := w.stepOf("late")
	equal(t, changesOf(s)+s.Shared, "created /r/docs/late, modified /r/src/a")
	w.undo(s).OK(t)
	equal(t, w.behind("cat src/a src/note docs/tool; ls moved docs"), "one\nperson\ntextdocs:\nreadme\ntool\n\nmoved:\nbig\n")

	for _, scripts := range [][2]string{{"echo first >>src/a", "true"}, {"true", "echo last >>src/a"}} {
		resume = w.pause(scripts[0]+"; touch own$RANDOM", scripts[1])
		w.Sh("echo person >>r/src/a")
		resume()
		w.undo(w.stepOf("own")).Fails(t, 1, "changed the same files")
	}
}

func TestOverlappingCommandsAreShared(t *testing.T) {
	w := mountWith(t, sample)
	before := w.behind(inventory)
	resume := w.pause("echo long >src/a", "true")
	w.exec("cat src/a")
	resume()
	equal(t, w.stepOf("long").Shared, "")
	w.Run("undo").OK(t)

	resume = w.pause("echo slow >src/a", "echo slow >src/b")
	w.exec("echo quick >docs/quick")
	resume()
	slow, quick := w.stepOf("slow"), w.stepOf("quick")
	contains(t, slow.Shared, fmt.Sprint("step ", quick.ID))
	contains(t, w.Run("log").OK(t), fmt.Sprintf("may be shared: step %d ran", slow.ID))
	for _, s := range []history.Step{quick, slow} {
		w.undo(s).Fails(t, 1, "cannot be told apart")
		w.undo(s, "--force").OK(t)
	}
	equal(t, w.behind(inventory), before)
}

func TestJobsMakeCommandsShared(t *testing.T) {
	w := mountWith(t, sample, "--exec-keep")
	w.exec("echo alone >src/a")
	w.Run("undo").OK(t)
	w.exec("sleep 600 >/dev/null 2>&1 &")
	w.exec("echo beside >src/a")
	w.Run("undo").Fails(t, 1, "a job ran")
	w.behind("cd ..; mv files old; mkdir files; echo new >files/only")
	equal(t, w.exec("ls"), "only\n")
}

func TestKillInTheMiddleOfCommand(t *testing.T) {
	w := mountWith(t, sample)
	w.exec("echo fresh >src/fresh")
	before := w.behind(inventory)
	resume := w.pause("rm -r src; echo half >docs/readme; echo half >new", "echo never >new")
	w.Kill()
	resume()
	w.Start()
	equal(t, w.Read("r/new"), "half\n")
	w.Run("undo").Fails(t, 1, "only at the next mount")
	w.Run("undo", "--force").OK(t)
	equal(t, w.behind(inventory), before)
}

func TestTimeoutAndUnmountInTheMiddleOfCommand(t *testing.T) {
	w := mountWith(t, sample)
	before := w.behind(inventory)
	w.Run("exec", "--timeout", "2s", "rm -r /r/src; sleep 600").Fails(t, 124)
	w.Run("undo").OK(t)
	equal(t, w.behind(inventory), before)
	resume := w.pause("rm -r src", "true")
	w.Remount()
	resume()
	w.Run("undo").OK(t)
	equal(t, w.behind(inventory), before)
}

func TestWhatDoesNotFitIsRefused(t *testing.T) {
	w := mountWith(t, "head -c 300K /dev/urandom >large; echo small >small; mkdir skipped", "--history-max-size", "1M", "--history-exclude", "skipped")
	w.exec("echo x >skipped/f; echo changed >small")
	equal(t, changesOf(w.stepOf("changed")), "modified /r/small")
	w.Run("undo").OK(t)
	w.exec("printf x | dd of=large conv=notrunc status=none")
	w.Run("undo").Fails(t, 1, "/r/large", "too large")
	w.exec("mkdir many; for i in $(seq 20); do head -c 100K /dev/urandom >many/$i; done")
	w.exec("true")
	contains(t, strings.Join(w.Status().Warnings, "\n"), "no room for a whole copy")
	w.exec("rm -r many")
	w.Run("undo").Fails(t, 1, "too large")
}

func TestUnreadableDirectoryAsUser(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	w := mountWith(t, sample)
	w.exec("echo hidden >src/a; chmod 0 src")
	w.Run("undo").Fails(t, 1, "/r/src", "could not be read")
	w.exec("chmod 755 src")
	w.exec("echo seen >src/a")
	w.Run("undo").OK(t)
	equal(t, w.behind("cat src/a"), "hidden\n")
}

func TestForgetLeavesCommandsUndoable(t *testing.T) {
	w := mountWith(t, sample+"; echo canary-7f3a >key")
	w.exec("rm key")
	for _, args := range [][]string{{"/r/key"}, {"/r/src"}, {"--all"}} {
		w.Run(append([]string{"forget"}, args...)...).OK(t)
		w.exec("echo two >src/a")
		w.Run("undo").OK(t)
		equal(t, w.behind("cat src/a"), "one\n")
	}
	harness.Sh(t, w.State, "grep -rl canary-7f3a .").Fails(t, 1)
}

func TestOptionComesAndGoes(t *testing.T) {
	w := mountWith(t, sample)
	before := w.behind(inventory)
	for i, spec := range []string{"/r/=disk:files", "/r/=disk:files?direct"} {
		w.exec(fmt.Sprint("echo ", i, " >>src/a"))
		w.Args[3] = spec
		w.Remount()
	}
	w.Run("undo").OK(t)
	w.Run("undo").OK(t)
	equal(t, w.behind(inventory), before)
}
