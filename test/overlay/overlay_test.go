// Package overlay_test uses overlay routes through the real binary.
package overlay_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// snapshot prints all that can be seen of a tree, but its times.
const snapshot = `find . -printf '%p %y %m %l\n' | sort; find . -type f -print0 | sort -z | xargs -0 cksum`

// work is an agent's session.
const work = `cd repo; sed -i s/one/two/ src/main.txt; mv src lib; rm README; echo new >'new file'; chmod +x lib/util.txt
ln -s lib/main.txt link; head -c 3000 /dev/urandom >blob`

type project struct {
	*harness.Workspace
	t   *testing.T
	dir string
}

func mountProject(t *testing.T, flags ...string) project {
	t.Helper()
	w := harness.New(t, append([]string{"-r", "/repo/=overlay:project"}, flags...)...)
	harness.Sh(t, w.Base, `mkdir -p project/src; cd project; echo one >src/main.txt; echo util >src/util.txt; echo readme >README
git init -q; git add -A; git commit -qm first`).OK(t)
	w.Start()
	return project{w, t, filepath.Join(w.Base, "project")}
}

func (p project) below(script string) string {
	p.t.Helper()
	return harness.Sh(p.t, p.dir, script).OK(p.t)
}

func (p project) shown() string {
	p.t.Helper()
	return p.Sh("cd repo; " + snapshot)
}

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n%s\nwant:\n%s", what, got, want)
	}
}

func TestWorkThenApplyAsAnOrdinaryUser(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	p := mountProject(t)
	const stamps = `find . -printf '%p %T@ %C@ %i\n' | sort; `
	before := p.below(stamps + snapshot)
	p.Sh(work + "; git add -A; git commit -qm second; git gc -q; mkdir -p cache/mod; touch cache/mod/f; chmod -R a-w cache")
	p.Remount()
	// A repository is merged, and so keeps the loose objects that were packed.
	const files = "{ " + snapshot + "; } | grep -vF ./.git/"
	want := p.agent(files)
	same(t, "the directory before apply", p.below(stamps+snapshot), before)
	p.Run("apply", "/repo").Fails(t, 0, "deleted   /repo/README", "added     /repo/lib/", "Applied")
	same(t, "the directory", p.below(files), want)
	same(t, "the mount", p.shown(), p.below(snapshot))
	same(t, "the log", p.below("git fsck --strict; git log --format=%s"), "second\nfirst\n")
	p.Run("apply", "/repo/").Fails(t, 0, "Nothing is pending")

	p.Sh("echo edited >repo/cache/mod/f 2>/dev/null || { chmod u+w repo/cache/mod/f; echo edited >repo/cache/mod/f; }")
	p.Run("apply", "/repo/").OK(t)
	same(t, "a file in a read-only directory", p.below("stat -c %a cache/mod; cat cache/mod/f"), "555\nedited\n")
}

func TestGitTakesThePendingDiff(t *testing.T) {
	p := mountProject(t)
	p.Sh(work)
	harness.Check(t, os.WriteFile(filepath.Join(p.Base, "patch"), []byte(p.Run("diff", "/repo/").OK(t)), 0o644))
	const files = "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cksum; readlink link; test -x lib/util.txt"
	same(t, "the patched directory", p.below("git apply -p2 ../patch; "+files), p.Sh("cd repo; "+files))
}

func TestTheDiffObeysThePolicy(t *testing.T) {
	p := mountProject(t, "--deny", "read:/repo/README")
	p.Sh("echo mine >repo/README; echo two >repo/src/main.txt")
	if patch := p.Run("diff", "/repo/").OK(t); strings.Contains(patch, "readme") || !strings.Contains(patch, "-one") {
		t.Errorf("the diff:\n%s", patch)
	}
}

func TestDiscardRefreshesTheKernel(t *testing.T) {
	p := mountProject(t)
	before := p.shown()
	p.Sh(work + "; echo longer than before >>.git/description; ! ls README src 2>/dev/null")
	p.shown() // fills the caches
	open, err := os.Open(p.Path("repo/.git/description"))
	harness.Check(t, err)
	defer open.Close()
	p.Run("apply", "--discard", p.Path("repo")).Fails(t, 0, "Discarded")
	info, err := open.Stat()
	harness.Check(t, err)
	if original := p.below("cat .git/description"); info.Size() != int64(len(original)) {
		t.Errorf("an open file has %d bytes, want %d", info.Size(), len(original))
	}
	same(t, "the mount", p.shown(), before)
	same(t, "git status", p.Sh("cd repo; git status --porcelain"), "")
}

func TestACheckpointOutlivesADiscard(t *testing.T) {
	p := mountProject(t)
	p.Sh("cd repo; echo two >src/main.txt; rm src/util.txt README; echo new >new")
	want := p.shown()
	p.Run("checkpoint", "work").OK(t)
	p.Remount() // so that the kernel knows none of the files
	p.Run("apply", "--discard", "/repo/").OK(t)
	p.Run("restore", "work").OK(t)
	same(t, "the mount", p.shown(), want)
}

func TestAShellCarriesOnAcrossApply(t *testing.T) {
	p := mountProject(t)
	p.Sh(`mkdir repo/out; cd repo/out; exec 3>log; echo one >&3; $DEEPMOUNT apply /repo; echo two >&3; echo x >later; $DEEPMOUNT apply /repo`)
	same(t, "the directory", p.below("cat out/log out/later"), "one\ntwo\nx\n")
}

func TestPathsAndBytesComeThroughAsTyped(t *testing.T) {
	p := mountProject(t)
	p.Write("repo/caf\xe9", "th\xe9\n")
	p.Run("apply", "--dry-run", "/repo/caf\xe9").Fails(t, 0, `"/repo/caf\351"`)
	p.Run("diff", "--json", "/repo/caf\xe9").Fails(t, 0, "+th\uFFFDE9")
	harness.Sh(t, p.Base, harness.Binary()+" log -C ws ws/repo").Fails(t, 0, `created  "/repo/caf\351"`)
	p.Sh("cd repo; $DEEPMOUNT apply .")
	same(t, "the directory", p.below("cat caf*"), "th\xe9\n")
}

func TestMigrateRefusesAMissingLayerAndAMountedTarget(t *testing.T) {
	p := mountProject(t)
	harness.Run(t, p.Base, "migrate", "overlay:project?upper=typo.db", "disk:out").Fails(t, 1, "typo.db does not exist")
	harness.Run(t, p.Base, "migrate", "disk:project", "disk:ws/copy").Fails(t, 2, "mounted workspace")
}

func TestConflictsAreRefused(t *testing.T) {
	p := mountProject(t)
	p.Sh("echo mine >repo/README; echo fine >repo/other")
	p.below("echo theirs >README; echo edited >src/util.txt")
	harness.Eventually(t, "the edit below shows", func() bool { return p.Read("repo/src/util.txt") == "edited\n" })
	before := p.below(snapshot)
	p.Run("apply", "/repo/").Fails(t, 1, "/repo/README", "--force")
	var result api.ApplyResult
	harness.Check(t, json.Unmarshal([]byte(p.Run("apply", "--dry-run", "--json", "/repo/").OK(t)), &result))
	if len(result.Changes) != 2 || !result.Changes[0].Conflict || result.Changes[1].Conflict {
		t.Errorf("the dry run gave %+v", result)
	}
	p.Run("apply", "--dry-run", "/repo/other").Fails(t, 0, "1 change pending")
	same(t, "the directory", p.below(snapshot), before)
	p.Run("apply", "--force", "/repo/").OK(t)
	same(t, "the directory", p.below("cat README other src/util.txt"), "mine\nfine\nedited\n")
}

func TestApplyResumesAfterKill(t *testing.T) {
	p := mountProject(t)
	p.Sh(work + "; mkdir many; cd many; for i in $(seq 100 500); do echo $i >$i; done")
	want := p.shown()
	apply := exec.Command(harness.Binary(), "-C", p.Dir, "apply", "/repo/")
	harness.Check(t, apply.Start())
	harness.Eventually(t, "apply is under way", func() bool {
		_, err := os.Stat(filepath.Join(p.dir, "many/110"))
		return err == nil
	})
	p.Kill()
	_ = apply.Wait() // it fails, unless it was quicker than the signal
	p.Start()
	same(t, "the mount", p.shown(), want)
	p.Run("apply", "/repo/").OK(t)
	same(t, "the directory", p.below(snapshot), want)
}

func TestBadInput(t *testing.T) {
	p := mountProject(t)
	p.Run("apply").Fails(t, 2, "PREFIX")
	p.Run("apply", "--discard", "--force", "/repo/").Fails(t, 2, "--force")
	p.Run("apply", "/rep").Fails(t, 1, "not an overlay route", "/repo/")
	p.Run("apply", "/repo/", "").Fails(t, 2, "empty")
	p.Write("repo/file", "text")
	p.Args = append(p.Args, "--read-only")
	p.Remount()
	p.Run("apply", "/repo/").Fails(t, 1, "read-only")
	p.Unmount()
	before := p.below(snapshot)
	for route, words := range map[string]string{
		"/=overlay:missing":                    "is not a directory",
		"/=overlay:project?upper=project/x.db": "stay untouched",
		"/=overlay:project?upper=patch":        "upper=FILE",
	} {
		harness.Check(t, os.WriteFile(filepath.Join(p.Base, "patch"), []byte("not a database"), 0o644))
		p.Args = []string{"-r", route}
		p.TryStart().Fails(t, 1, words)
	}
	same(t, "the directory", p.below(snapshot), before)
}

func TestADirectoryThatBothSidesMadeShowsBoth(t *testing.T) {
	p := mountProject(t)
	p.Sh("cd repo; mkdir -p docs/api; touch docs/api/agent; rm -r src; mkdir src; ls -R")
	p.below("mkdir -p docs/api; touch docs/api/person docs/top src/person")
	const list, want = "find docs src -type f | sort", "docs/api/agent\ndocs/api/person\ndocs/top\nsrc/person\n"
	harness.Eventually(t, "both sides show", func() bool { return harness.Sh(t, p.Path("repo"), list).Stdout == want })
	p.Run("apply", "/repo/").OK(t)
	if got := p.below(list); got != want {
		t.Errorf("applied, the directory holds %q", got)
	}
}
