package history

import (
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

const git = `git() { command git -c user.name=t -c user.email=t@example.com "$@"; }; `

// mountRepository returns a workspace whose /repo/ holds a repository with one commit, and a way to run commands there.
func mountRepository(t *testing.T, kind string, args ...string) (w *harness.Workspace, agent, person func(script string) string) {
	w = harness.New(t, append(args, "-r", "/repo/="+kind+":repo", "--exec", "shell")...)
	harness.Sh(t, w.Base, git+"git init -q repo; cd repo; echo a > a; echo b > b; git add .; git commit -qm one").OK(t)
	w.Start()
	agent = func(script string) string { return w.Run("exec", "--cwd", "/repo", git+script).OK(t) }
	person = func(script string) string { return harness.Sh(t, w.Base+"/repo", git+script).OK(t) }
	return w, agent, person
}

func TestABareUndoPassesOverGitStatus(t *testing.T) {
	for _, kind := range []string{"disk", "overlay"} {
		w, agent, _ := mountRepository(t, kind)
		agent("echo work >> a")
		agent("git reset -q --hard")
		agent("touch -d 2001-01-01 b; git status -s")
		w.Run("undo").OK(t)
		equal(t, w.Read("repo/a"), "a\nwork\n")
	}
}

func TestAPersonsGitStatusIsNoConflict(t *testing.T) {
	w, agent, person := mountRepository(t, "disk")
	w.Run("checkpoint", "start").OK(t)
	agent("echo work >> a; git commit -qam two")
	person("touch -d 2001-01-01 b; git status -s")
	w.Run("undo", "--dry-run").OK(t)
	w.Run("restore", "start").OK(t)
	equal(t, person("git fsck; git status -s; git log --format=%s"), "one\n")
}

func TestAnUndoKeepsTheObjectsThatLaterWorkNeeds(t *testing.T) {
	w, agent, person := mountRepository(t, "disk")
	agent("echo work >> a; git commit -qam two")
	person("git branch mine")
	result := w.Run("undo")
	result.OK(t)
	contains(t, result.Stderr, "objects in /repo/.git are left")
	equal(t, person("git fsck; git log --format=%s; git show mine:a"), "one\na\nwork\n")
}

func TestARestoreLeavesARepositoryWholeOrNotAtAll(t *testing.T) {
	w, agent, person := mountRepository(t, "disk")
	w.Run("checkpoint", "start").OK(t)
	agent("echo work >> a; git commit -qam two")
	w.Args = append(w.Args, "--deny", "write:/repo/.git/refs/**")
	w.Remount()
	w.Run("restore", "start", "--force").Fails(t, 1, "/repo/.git: it was left whole")
	equal(t, person("git fsck; git log --format=%s"), "two\none\n")
}
