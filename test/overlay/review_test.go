package overlay_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/tree/review"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestEachDiffIsAPatchOnceGitHasRun(t *testing.T) {
	p := mountProject(t)
	p.agent("echo '*.log' >.gitignore; echo out >run.log; echo agent >>README; git add -A; git commit -qm agent")
	for _, args := range []string{"/repo/", ""} {
		patch := p.below("$DEEPMOUNT diff -C ../ws " + args + " | tee ../patch; git apply -p2 --check ../patch")
		if !strings.Contains(patch, "# /repo/.git: ") || !strings.Contains(patch, "+out") {
			t.Errorf("diff %s:\n%s", args, patch)
		}
		p.Run(strings.Fields("diff --all "+args)...).Fails(t, 0, "b/repo/.git/index")
	}
}

func TestStatCountsWhatGitIgnores(t *testing.T) {
	p := mountProject(t)
	p.below("printf 'deps/\n*.txt\n' >.gitignore; echo cache >>.git/info/exclude")
	p.agentSees("tail -n1 .git/info/exclude", "cache\n")
	p.agent(`mkdir -p deps/a; touch deps/{x,a/y,a/z} cache; printf -- '-- a\n++ b\n' >src/main.txt; rm README; printf '\0' >'é b'`)
	want := []review.File{
		{Path: "/repo/README", Kind: "deleted", Removed: 1},
		{Path: "/repo/src/main.txt", Kind: "modified", Added: 2, Removed: 1}, // it is tracked
		{Path: "/repo/é b", Kind: "added", Binary: true},
		{Path: "/repo/cache", Kind: "modified", Ignored: true, Count: 1},
		{Path: "/repo/deps", Kind: "modified", Ignored: true, Count: 3},
	}
	for _, args := range [][]string{{"diff", "/repo/"}, {"diff"}} {
		var stat review.Stat
		harness.Check(t, json.Unmarshal([]byte(p.Run(append(args, "--stat", "--json")...).OK(t)), &stat))
		got := slices.DeleteFunc(stat.Files, func(f review.File) bool { return f.Git || f.Note != "" || f.Path == "/repo/.gitignore" })
		if !slices.Equal(got, want) {
			t.Errorf("%v gave %+v", args, got)
		}
	}
	p.Run("diff", "--stat", "/repo/").Fails(t, 0, "/repo/src/main.txt  +2 -1", "3 files changed", "# /repo/deps, /repo/cache: 4 files that git ignores")
	p.Run("diff", "--stat", "--all", "/repo/").Fails(t, 0, "/repo/deps/a/z", "7 files changed")
}

func TestEditsOfOneFileAreMergedByLines(t *testing.T) {
	p := mountProject(t)
	p.below("for f in appended renamed-over recreated; do seq 9 >$f; done; echo touched >touched")
	p.agentSees("cat touched", "touched\n")
	p.agent("echo agent >>appended; sed -i '$a agent' renamed-over; rm recreated; { seq 9; echo agent; } >recreated; touch touched")
	p.Remount()
	p.below("sed -i '1i person' appended renamed-over recreated touched")
	p.below("cp -r . ../copy; $DEEPMOUNT diff -C ../ws /repo/ | git -C ../copy apply -p2")
	p.agent("cat appended renamed-over recreated touched")
	p.Run("apply", "/repo/appended").Fails(t, 0, "merged", "Applied 1 change")
	const merged = "person\n1\n2\n3\n4\n5\n6\n7\n8\n9\nagent\n"
	same(t, "the agent's file", p.agent("cat appended"), merged)
	p.Run("apply", "/repo/").Fails(t, 0, "Applied 2 changes")
	const all = "cat appended renamed-over recreated touched"
	want := strings.Repeat(merged, 3) + "person\ntouched\n"
	same(t, "the directory", p.below(all), want)
	same(t, "the mount", p.agent(all), want)
	same(t, "the patched copy", p.below("cd ../copy; "+all), want)
}

func TestADiscardCanBeUndone(t *testing.T) {
	p := mountProject(t)
	before := p.shown()
	p.Sh(work)
	worked := p.shown()
	p.Run("apply", "--discard", "/repo/README", "/repo/src/util.txt", "/repo/blob").Fails(t, 0, "Discarded")
	same(t, "the mount", p.agent("cat README src/* lib/main.txt; test ! -e blob"), "readme\nutil\ntwo\n")
	p.Run("undo").OK(t)
	same(t, "the mount after an undo", p.shown(), worked)
	p.Run("apply", "--discard", "/repo/").OK(t)
	same(t, "the mount after a whole discard", p.shown(), before)
	p.Run("apply", "/repo/").Fails(t, 0, "Nothing is pending")
	p.Remount()
	p.Run("undo").OK(t)
	same(t, "the mount after a second undo", p.shown(), worked)
	same(t, "the directory", p.below(snapshot), before)
}

func TestADiscardedConflictComesBackAsOne(t *testing.T) {
	p := mountProject(t)
	p.agent("echo agent >README; echo kept >other")
	p.below("echo person >README")
	p.Run("apply", "--discard", "/repo/README").OK(t)
	same(t, "the mount", p.agent("cat README other"), "person\nkept\n")
	p.Run("undo").OK(t)
	p.Run("apply", "/repo/").Fails(t, 1, "/repo/README")
	p.Run("apply", "--discard", "/repo/README").OK(t)
	p.below("echo later >README")
	p.agentSees("cat README", "later\n")
}

func TestApplyObeysThePolicy(t *testing.T) {
	p := mountProject(t)
	p.agent("rm -r src; echo agent >README")
	p.Args = append(p.Args, "--deny", "write:/repo/src/main.txt")
	p.Remount()
	p.Run("apply", "--force", "/repo/", "/repo/src/main.txt").Fails(t, 0, "/repo/src/main.txt: the policy denies", "Applied 2 changes")
	same(t, "the directory", p.below("cat README src/*"), "agent\none\n")
}

// staged makes a repository with a linked worktree, and returns a function that runs
// a script in one of the two.
func staged(t *testing.T, checkout string) func(script string) harness.Result {
	base := harness.TempDir(t)
	harness.Sh(t, base, `git init -q -b main main; cd main; mkdir src; echo one >src/a; echo one >src/b; echo deps/ >.gitignore
git add -A; git commit -qm first; git worktree add -q ../topic; git worktree add -q ../other
git config user.name Tester; git config user.email tester@example.com`).OK(t)
	return func(script string) harness.Result {
		t.Helper()
		return harness.Sh(t, base+"/"+checkout, `deepmount() { "$DEEPMOUNT" "$@"; }; `+script)
	}
}

func TestReviewOfARun(t *testing.T) {
	for _, checkout := range []string{"main", "topic"} {
		t.Run(checkout, func(t *testing.T) {
			sh := staged(t, checkout)
			sh(`deepmount run -- bash -ec 'mkdir deps; touch deps/{1,2}; echo two | tee -a src/a >>src/b; git commit -qam agent; git worktree prune; git config core.pager date'`).
				Fails(t, 0, "src/a  +1 -0", "deps: 2 files that git ignores", ".git/config")
			sh("deepmount diff | tee ../patch; git apply --check ../patch").Fails(t, 0, "# /.git: ", "# /deps: 2 files")
			same(t, "a part", sh("cd src; deepmount diff --stat a ./a").OK(t), "modified  a  +1 -0\n1 file changed, +1 -0\n")
			sh("deepmount apply ../other").Fails(t, 2, "outside the project")
			same(t, "a part applied", sh("cd src; deepmount apply a >&2; cat a b").OK(t), "one\ntwo\none\n")
			sh("git -C ../other commit -q --allow-empty -m person; deepmount apply").Fails(t, 0, ".git/config: ")
			same(t, "the repository", sh(subjects+"; "+sound+"; ls deps; cd ../other; "+subjects+"; "+sound+"; ! git config core.pager").OK(t), "agent\nfirst\n1\n2\nperson\nfirst\n")
			same(t, "the setting", sh("deepmount apply .git/config >&2; git config core.pager").OK(t), "date\n")
			sh("deepmount apply").Fails(t, 0, "Nothing is pending")
		})
	}
}

func TestReviewOfARunInPlace(t *testing.T) {
	sh := staged(t, "main")
	sh("deepmount run --in-place -- bash -ec 'mkdir deps; touch deps/1; echo two >>src/a; git commit -qam agent'").OK(t)
	sh("deepmount diff | tee ../patch; git apply -R --check ../patch").Fails(t, 0, "+two", "# /.git: ", "# /deps: 1 file")
	sh("deepmount apply").Fails(t, 1, "--in-place", "undo")
}
