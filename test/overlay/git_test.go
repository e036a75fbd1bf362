package overlay_test

import (
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// agent runs a script in the mounted project.
func (p project) agent(script string) string {
	p.t.Helper()
	return p.Sh("cd repo; " + script)
}

func (p project) agentSees(script, want string) {
	p.t.Helper()
	harness.Eventually(p.t, "the agent's "+script+" gives "+want, func() bool { return harness.Sh(p.t, p.Path("repo"), script).Stdout == want })
}

const (
	subjects = "git log --format=%s"
	// sound fails on a damaged repository, and prints what is not committed.
	sound = "git fsck --strict --no-dangling >&2; git status --porcelain"
)

func TestAnAgentThatOnlyLookedSeesNewCommits(t *testing.T) {
	p := mountProject(t)
	p.agent("echo agent >>README; touch src/*; git status -s")
	p.Run("apply", "--dry-run", "/repo/").Fails(t, 0, "1 change pending")
	p.below("echo person >>src/util.txt; echo new >new; git add -A; git commit -qm person; git branch topic")
	p.agentSees(subjects, "person\nfirst\n")
	same(t, "the agent's status", p.agent(sound), " M README\n")
	p.Unmount()
	p.below("git commit -q --allow-empty -m unseen")
	p.Start()
	same(t, "the agent's commit", p.agent("git commit -qam agent; git show --name-only --format="), "README\n")
	p.Run("apply", "/repo/").OK(t)
	same(t, "the person's log", p.below(subjects+"; "+sound+"; git branch --format='%(refname:short)' -l 't*'"), "agent\nunseen\nperson\nfirst\ntopic\n")
}

func TestAnOlderCopyOfAFileTakesNoCommitBack(t *testing.T) {
	for _, checkout := range []string{"main", "topic"} {
		t.Run(checkout, func(t *testing.T) {
			sh := staged(t, checkout)
			sh(`seq 9 >src/a; git commit -qam lines; deepmount run -- bash -c 'echo agent >>src/a'`).OK(t)
			same(t, "the agent's log", sh(`echo two >>src/b; git commit -qam elsewhere; deepmount run -- git log -1 --format=%s`).OK(t), "elsewhere\n")
			sh(`sed -i '1i person' src/a; git commit -qam person; deepmount run -- git commit -qam agent; deepmount apply`).Fails(t, 0, checkout+"-agent")
			same(t, "the repository", sh(subjects+" -1; git show HEAD:src/a | head -n1; sed -n '1p;$p' src/a; "+sound).OK(t), "person\nperson\nperson\nagent\n M src/a\n")
		})
	}
}

func TestTidyingUpTakesNoCommitBack(t *testing.T) {
	for _, checkout := range []string{"main", "topic"} {
		t.Run(checkout, func(t *testing.T) {
			sh := staged(t, checkout)
			sh(`deepmount run -- bash -c 'echo agent >mine; git add mine; git commit -qm agent'`).OK(t)
			sh(`echo person | tee -a src/a >new; git rm -q src/b; git add -A; git commit -qm person`).OK(t)
			sh(`deepmount run -- bash -c 'git checkout .; git clean -f'`).OK(t)
			sh("deepmount diff --stat").Fails(t, 0, "src/a  +0 -1  (conflict")
			sh("deepmount apply").Fails(t, 1, "src/a  (also", "src/b  (also", "new  (also")
			sh("deepmount apply --discard new src; deepmount apply").OK(t)
			same(t, "the repository", sh(subjects+" -1; "+sound).OK(t), "person\n?? mine\n")
		})
	}
}

func TestBothSidesCommitsSurvive(t *testing.T) {
	for name, c := range map[string]struct{ agent, person string }{
		"loose":  {"true", "true"},
		"packed": {"git gc -q --prune=now", "git gc -q"},
	} {
		t.Run(name, func(t *testing.T) {
			p := mountProject(t)
			p.below("git branch -m main")
			p.agent("echo agent >>README; git add README")
			p.below("echo new >new; git add new; git commit -qm person; git tag v1; " + c.person)
			p.agentSees("cat new", "new\n")
			same(t, "the agent's commit", p.agent("git commit -qm agent; git tag; git show --name-only --format=; "+c.agent), "README\n")
			p.Remount()
			p.Run("apply", "/repo/").Fails(t, 0, "main-agent")
			const look = subjects + " v1; " + subjects + " main-agent; " + sound
			const want = "person\nfirst\nagent\nfirst\n M README\n"
			same(t, "the person's repository", p.below(look), want)
			same(t, "the agent's repository", p.agent(look), want)
		})
	}
}

func TestARewrittenBranchLosesNoCommit(t *testing.T) {
	sh := staged(t, "main")
	const kept = "git for-each-ref --format='%(refname) %(subject)' refs/deepmount"
	sh(`git commit -q --allow-empty -m old; git branch feature/old; git reset -q HEAD~; git commit -q --allow-empty -m person; git branch merged
deepmount run -- bash -ec 'git commit -q --allow-empty -m draft; git commit -q --allow-empty --amend -m agent; git branch -d merged'`).OK(t)
	same(t, "after a branch has grown", sh("deepmount apply >&2; "+kept).OK(t), "")
	sh(`git pack-refs --all; deepmount run -- bash -ec 'git reset -q HEAD~2; git branch -D feature/old'`).Fails(t, 0, "what refs/heads/main was", "what refs/heads/feature/old was")
	sh("deepmount apply").Fails(t, 0, "rewritten or deleted main. What it was is kept as refs/deepmount/main.")
	same(t, "the repository", sh(subjects+"; "+kept+"; "+sound).OK(t), "first\nrefs/deepmount/feature-old old\nrefs/deepmount/main agent\n")
}

func TestWhatThePersonStagedStays(t *testing.T) {
	p := mountProject(t)
	p.agent("echo agent >>README; git commit -qam agent")
	p.below("echo staged >new; git add new; touch .git/index.lock")
	p.Run("apply", "/repo/").Fails(t, 1, "git is at work", "index.lock")
	same(t, "the refused directory", p.below("rm .git/index.lock; cat README"), "readme\n")
	p.Run("apply", "/repo/.git/refs").Fails(t, 1, "whole git directory")
	p.Run("apply", "/repo/").OK(t)
	same(t, "the repository", p.below(subjects+"; "+sound), "agent\nfirst\nA  new\n")
}

func TestAnUndoneDiscardTakesNoCommitBack(t *testing.T) {
	p := mountProject(t)
	p.below("git branch -m main")
	p.agent("echo agent >>README; git commit -qam agent")
	p.below("git commit -q --allow-empty -m person; git branch topic")
	p.Run("apply", "--discard", "/repo/").OK(t)
	same(t, "after the discard", p.agent(subjects+" topic; cat README"), "person\nfirst\nreadme\n")
	p.Run("undo").OK(t)
	same(t, "after the undo", p.agent(subjects), "agent\nfirst\n")
	p.Run("apply", "/repo/").Fails(t, 0, "main-agent")
	same(t, "the repository", p.below(subjects+" -1 topic; "+subjects+" -1 main; "+subjects+" -1 main-agent; "+sound), "person\nperson\nagent\n M README\n")
}

func TestASubmoduleHasItsOwnSnapshot(t *testing.T) {
	p := mountProject(t)
	p.below(`git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm submodule`)
	p.agentSees(sound+"; ls -A lib", ".git\n")
	p.agent("cd lib; echo agent >file; git add file; git commit -qm inner; cd ..; git commit -qam outer")
	p.below("git -C lib branch kept; git branch kept")
	p.Run("diff", "/repo/").Fails(t, 0, "+++ b/repo/lib/file", "# /repo/.git: ")
	p.Run("apply", "/repo/").OK(t)
	same(t, "the repositories", p.below(subjects+" -1; "+sound+"; cd lib; "+subjects+"; "+subjects+" kept; "+sound), "outer\ninner\nlib\nlib\n")
}

func TestWhatWouldRunIsAppliedOnlyByName(t *testing.T) {
	p := mountProject(t)
	p.below("git config core.hooksPath checks; mkdir checks; echo true >lint; ln -s ../lint checks/pre-push")
	p.agentSees("cat checks/pre-push", "true\n")
	p.agent(`mkdir -p .git/hooks .vscode node_modules/x; git config alias.st '!date'; git init -q plain; git init -q odd; git -C odd config core.pager date
for f in .git/hooks/post-merge checks/pre-commit lint src/.envrc .vscode/tasks.json node_modules/x/.envrc README; do echo date >>$f; done`)
	held := []string{".git/config", ".git/hooks/post-merge", "checks/pre-commit", "lint", "odd/.git/config", "src/.envrc", ".vscode/tasks.json"}
	const marked = "grep -rlw date . --exclude='*.sample' | cut -c3- | LC_ALL=C sort"
	var words []string
	for _, path := range held {
		words = append(words, "/repo/"+path+": ")
	}
	p.Run("diff", "/repo/").Fails(t, 0, words...)
	p.Run("apply", "--force", "/repo/", "/repo/.git", "/repo/src").Fails(t, 0, words...)
	same(t, "what was applied", p.below("test -f plain/.git/config; "+marked), "README\nnode_modules/x/.envrc\n")
	p.Run("apply", "/repo/.git/hooks", "/repo/src/.envrc").OK(t)
	same(t, "what was named", p.below(marked), ".git/hooks/post-merge\nREADME\nnode_modules/x/.envrc\nsrc/.envrc\n")
	same(t, "the agent's setting", p.agent("git config alias.st"), "!date\n")
}

func TestARebaseWithCommandsLeftIsAppliedOnlyByName(t *testing.T) {
	p := mountProject(t)
	p.agent("git commit -q --allow-empty -m agent; ! git rebase -q -x false -x date HEAD~")
	p.Run("apply", "/repo/").Fails(t, 0, "git-rebase-todo: git rebase --continue runs")
	same(t, "the repository", p.below(subjects+"; test ! -e .git/rebase-merge"), "first\n")
	p.Run("apply", "/repo/.git").OK(t)
	same(t, "the named rebase", p.below("cat .git/rebase-merge/git-rebase-todo"), "exec date\n")
}

func TestALinkedWorktreeOnAPlainMountIsPointedOut(t *testing.T) {
	w := harness.New(t, "-r", "/repo/=disk:topic")
	harness.Sh(t, w.Base, "git init -q main; cd main; git commit -q --allow-empty -m one; git worktree add -q ../topic").OK(t)
	w.Start()
	if warnings := strings.Join(w.Status().Warnings, "\n"); !strings.Contains(warnings, "linked worktree") || !strings.Contains(warnings, "deepmount run") {
		t.Errorf("the warnings: %q", warnings)
	}
}
