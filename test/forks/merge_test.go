//go:build linux

package forks_test

import (
	"regexp"
	"testing"
)

func TestMergeIsOneStep(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "disk")
	parent.sh(`seq 9 >text; printf 'a\r\nb\r\nc\r\nd\r\n' >dos; seq 20 40 >old; touch run gone; printf '\0a' >binary`)
	a := parent.fork("a")
	a.sh(`sed -i s/1/one/ text; sed -i s/a/A/ dos; mv old new; chmod +x run; rm gone; ln -s text link; printf '\0b' >binary`)
	parent.sh("sed -i s/9/nine/ text; sed -i s/d/D/ dos; echo last >>old")
	const state = `ls; cat text; tr '\r\0' R0 <dos; tr '\0' 0 <binary`
	const before = "binary dos gone old run text 1 2 3 4 5 6 7 8 nine aR bR cR DR 0a"
	const after = "binary dos link new run text one 2 3 4 5 6 7 8 nine AR bR cR DR 0b"

	contains(t, parent.ok("merge", "a", "--dry-run"), "/link", "Nothing was changed")
	parent.prints(state, before)
	parent.ok("merge", "a")
	parent.prints(state, after)
	parent.prints("tail -1 new; readlink link; test -x run", "last text")
	contains(t, parent.ok("log"), "merge a")

	parent.ok("undo")
	parent.prints(state, before)
	parent.run("fork", "a", "--delete").Fails(t, 1, "not merged")
	parent.ok("merge", "a")
	parent.prints(state, after)
}

func TestConflictsChangeNothingUntilSettled(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "bolt")
	parent.sh(`seq 5 >text; printf '\0' >binary`)
	for _, name := range []string{"a", "b", "c"} {
		parent.fork(name).sh(`sed -i 's/1/fork/; s/5/five/' text; printf '\0f' >binary; touch ` + name)
	}
	parent.sh(`sed -i s/1/parent/ text; printf '\0p' >binary`)
	parent.ok("checkpoint", "start")

	parent.run("merge", "a").Fails(t, 1, "/text: both changed the same lines", "/binary: both changed it", "--theirs")
	parent.run("merge", "a", "--markers").Fails(t, 1, "/binary")
	parent.run("merge", "a", "--ours", "--theirs").Fails(t, 2, "only one")
	parent.run("merge", "a", "/txet").Fails(t, 1, "/txet")
	parent.prints("ls; cat text", "binary text parent 2 3 4 5")

	parent.ok("merge", "a", "/text", "--markers")
	parent.prints("cat text", "<<<<<<< parent parent ======= fork >>>>>>> a 2 3 4 five")
	parent.ok("restore", "start")
	contains(t, parent.ok("merge", "b", "--ours"), "Settled", "/binary")
	parent.prints("cat text; tail -c1 binary", "parent 2 3 4 five p")
	contains(t, parent.ok("merge", "b"), "Nothing was changed")
	parent.ok("merge", "c", "--theirs")
	parent.prints("cat text; tail -c1 binary", "fork 2 3 4 five f")
}

func TestNextMergeBringsOnlyWhatIsNewOrWasTakenBack(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "bolt")
	parent.sh("echo start >kept")
	a := parent.fork("a")
	merge := func(paths ...string) (step string) {
		return regexp.MustCompile(`Step (\d+)`).FindStringSubmatch(parent.ok(append([]string{"merge", "a"}, paths...)...))[1]
	}
	a.sh("touch one two; echo changed >kept")
	merge("/one", "/kept")
	parent.prints("ls; cat kept; rm one", "kept one changed")
	a.sh("echo start >kept")
	second := merge()
	parent.prints("ls; cat kept", "kept two start")

	a.sh("touch three four")
	third := merge()
	parent.ok("undo", third, "/three")
	merge()
	parent.prints("ls", "four kept three two")
	parent.ok("undo", second) // which later merges have followed
	merge()
	parent.prints("ls; cat kept", "four kept three two start")

	parent.ok("checkpoint", "before")
	a.sh("touch five")
	merge()
	parent.ok("restore", "before")
	merge()
	parent.prints("ls", "five four kept three two")
}

func TestMergeThatCouldNotBeUndoneIsRefused(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "bolt", "--history-max-size", "1MiB")
	a := parent.fork("a")
	a.sh("echo small >file")
	parent.sh("head -c 3000000 /dev/urandom >file")
	refusal := parent.run("merge", "a", "--theirs")
	refusal.Fails(t, 1, "nothing was changed", "--history-max-size")
	lacks(t, refusal.Stderr, "--ours")
	parent.prints("wc -c <file", "3000000")
}

func TestGitStaysSound(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "disk")
	parent.sh("git init -qb main --template=; seq 9 >file; git add .; git commit -qm start")
	parent.fork("a").sh("sed -i s/1/one/ file; git commit -qam by-a")
	parent.fork("b").sh("sed -i s/9/nine/ file; git commit -qam by-b")

	parent.fork("reader").sh("git status")
	parent.ok("fork", "reader", "--delete")
	if changes := parent.forks()[0].Changes; changes != 2 {
		t.Errorf("a file and a commit count as %d changes", changes)
	}

	contains(t, parent.ok("merge", "a"), "modified /.git/objects/\nmodified /.git/refs/heads/main\n")
	parent.prints("git status -s; git log --format=%s", "by-a start")
	saved := regexp.MustCompile(`refs/heads/main keeps its commit, and the fork's is (\S+)`).FindStringSubmatch(parent.ok("merge", "b"))
	if saved == nil {
		t.Fatal("the output does not name the fork's branch")
	}
	parent.prints("git fsck --full 2>&1; git status -s; git log --format=%s -1; git log --format=%s -1 "+saved[1], "M file by-a by-b")
	parent.prints("cat file", "one 2 3 4 5 6 7 8 nine")
}

func TestDiffAgainstStartParentAndSibling(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "disk")
	parent.sh("echo start | tee one two three")
	a := parent.fork("a")
	a.sh("echo by-a >one")
	parent.sh("echo by-parent >two")
	parent.fork("b").sh("echo by-b >three")

	start := a.ok("diff")
	contains(t, start, "-start\n+by-a")
	lacks(t, start, "two", "three")
	a.ok("checkpoint", "later")
	contains(t, a.ok("diff", "--against", "start"), "-start\n+by-a")
	contains(t, a.ok("diff", "--against", "parent"), "+by-a", "-by-parent\n+start")
	contains(t, parent.ok("diff", "--fork", "a", "--against", "b"), "+by-a", "-by-parent", "-by-b")
	lacks(t, a.ok("diff", "--against", "b", "/three"), "by-a")
	a.run("diff", "--against", "c").Fails(t, 1, "no such fork")
	parent.run("diff", "--against", "a").Fails(t, 2, "--fork")
}
