//go:build linux

package run

import (
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestWorkIsStagedAndContinued(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees(`pwd; echo first >> a; rm b`, p.dir).Fails(t, 0, "are staged", "Changed:", "deleted", "deepmount apply")
		if mounted, pids := p.left(); len(mounted)+len(pids) > 0 {
			t.Errorf("run has returned, and left %q and the processes %d", mounted, pids)
		}
		p.prints(`cat a b; git status -s`, "a b")
		p.sh(`mkdir -p src/deep; echo mine > src/mine`)
		deep := p.in("project/src/deep")
		deep.sees(`pwd; cat ../../a ../mine; echo second > here`, deep.dir+" a first mine")
		deep.try(`dm diff`).Fails(t, 0, "+first", "+++ b/src/deep/here")
		deep.prints(`dm undo >/dev/null; dm apply >/dev/null; cd ../..; git status -s -uall`, "M a D b ?? src/mine")
		p.sees(`cat a`, "a first").Fails(t, 0, "nothing has changed")
		p.prints(`dm log | grep -c gap || true`, "0")
	})
}

func TestADirectoryWithoutGit(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`mkdir -p ~/'plain, é?'/sub`)
		p.in("plain, é?").sees(`echo new > sub/c`, "")
		p.in("plain, é?/sub").prints(`ls; dm apply >/dev/null; cat c`, "new")
	})
}

func TestCommandsDuringARun(t *testing.T) {
	asPerson(t, func(p *person) {
		a := p.start()
		a.do(`sed -i s/a/kept/ a; sed -i s/b/undone/ b`)
		p.try(`dm diff`).Fails(t, 0, "+kept", "+undone")
		p.prints(`dm exec cat b; dm undo >/dev/null; dm apply >/dev/null; cat a b; echo mine > c`, "undone kept b")
		a.do(`until [ -e c ]; do sleep 0.01; done`)
		same(t, "the agent's view", a.do(`cat a b c`), "kept b mine")
		p.run("true").Fails(t, 1, "at work", "--fork")
		p.run("--delete").Fails(t, 1, "at work")
		p.sees(`cat a`, "kept", "--fork", "beside")
		a.end()
	})
}

func TestInPlace(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees(`sed -i s/a/changed/ a; rm b; true`, "", "--in-place").Fails(t, 0, "straight through", "deepmount undo")
		p.prints(`cat *; dm undo >/dev/null; cat *; dm undo >/dev/null; cat *`, "changed changed b a b")
		p.try(`dm apply a`).Fails(t, 1, "was --in-place")
		p.run("--in-place", "--fork", "x", "true").Fails(t, 2, "drop one")
	})
}

func TestForks(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees(`echo main >> a`, "")
		p.sees(`cat a; echo one >> b`, "a", "--fork", "one").Fails(t, 0, "deepmount apply --fork one")
		p.sees(`cat b; echo two > c; mkdir -p ~/locked/in; chmod 500 ~/locked`, "b", "--fork", "two")
		p.prints(`dm apply --fork one >/dev/null; cat *`, "a b one")
		p.run("--fork", "../x", "true").Fails(t, 2, "cannot name a fork")

		p.run("--fork", "two", "--delete", "true").Fails(t, 2, "usage")
		p.run("--fork", "two", "--delete").Fails(t, 0, "Deleted")
		p.run("--fork", "two", "--delete").Fails(t, 1, "its forks are: one")
		p.try(`dm diff --fork two`).Fails(t, 1, "but has: one")
		p.sees(`ls`, "a b", "--fork", "two")
		p.sees(`cat a`, "a main")
	})
}

func TestTheForkCommandInAProject(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees(`echo one > c`, "", "--fork", "one")
		p.sees(`true`, "", "--fork", "idle")
		p.prints(`dm fork | sed 's/last run .* ago//'`, "idle 0 changes to apply one 1 change to apply")
		p.try(`dm fork --json`).Fails(t, 0, `"name":"one"`, `"changes":1`)
		p.try(`dm diff`).Fails(t, 2, "--fork with one of idle, one")
		p.try(`dm diff --fork one --against idle`).Fails(t, 2, "drop --against")
		p.try(`dm fork new`).Fails(t, 2, "deepmount run --fork new")
		p.try(`dm merge one`).Fails(t, 2, "deepmount apply --fork one")
		p.try(`dm fork one --delete`).Fails(t, 1, "1 change to apply", "--force")
		p.prints(`dm fork idle --delete >&2; dm fork one --delete --force >&2; ls`, "a b")
		p.sees(`ls`, "a b", "--fork", "one")
	})
}

func TestMistakesInAProject(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh("mkdir sub")
		p.in(".").prints(`"$DEEPMOUNT" -C project/sub run --history-exclude /b -- sh -c 'pwd; rm ../b'`, p.dir+"/sub")
		p.run("-C", "a", "true").Fails(t, 2, "not a directory")
		for _, command := range []string{"diff", "apply b", "apply --discard"} {
			p.try("dm "+command+" typo").Fails(t, 1, "typo: there is no such file")
		}
		p.try("dm exec ls").Fails(t, 1, "deepmount run -- COMMAND")
		p.prints("ls; dm apply a b >&2; ls", "a b sub a sub")
	})
}

func TestRepositoryElsewhere(t *testing.T) {
	for name, c := range map[string]struct{ setup, dir string }{
		"linked worktree": {`git worktree add -q ../topic`, "topic"},
		"in a submodule":  {`git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib`, "project/lib"},
	} {
		t.Run(name, func(t *testing.T) {
			asPerson(t, func(p *person) {
				p.sh(c.setup + "; touch private")
				p = p.in(c.dir)
				p.sees(`git status -s; echo agent >> a; git add -A; git commit -qm agent; git show --name-only --format=; test ! -e ~/project/private`, "a")
				p.prints(`git log --format=%s; git status -s`, "one")
				p.prints(`dm apply >/dev/null; git log --format=%s; git status -s; ls -A; git fsck 2>&1`, "agent one .git a b")
				p.sees(`git commit -q --allow-empty -m direct`, "", "--in-place")
				p.prints(`git log -1 --format=%s`, "direct")
			})
		})
	}
}

func TestAProjectWithASubmodule(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib`)
		p.sees(`echo agent >> lib/a; git -C lib commit -qam inner; git commit -qam outer`, "")
		p.prints(`dm apply >/dev/null; git status -s; for dir in . lib; do git -C $dir log -1 --format=%s; git -C $dir fsck 2>&1; done`, "outer inner")
	})
}

func TestAFailedStartLeavesTheWorkToReview(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`mkdir ../docs`)
		p.sees(`echo staged | tee c docs/d >/dev/null`, "", "-r", "/docs/=overlay:../docs")
		p.run("--history-max-size", "1", "true").Fails(t, 1, "at least 1MiB")
		p.run("--in-place", "--exec-allow-host", "no/host", "true").Fails(t, 1, "no/host")
		p.try(`dm diff; dm log`).Fails(t, 0, "+++ b/c", "+++ b/docs/d", "tee c")
	})
}

func TestTheRecordsVersions(t *testing.T) {
	fixtures, err := filepath.Abs("../fixtures/run")
	harness.Check(t, err)
	if !harness.AsUserAfter(t, bind(fixtures, "fixtures")) {
		return
	}
	p := newPerson(t)
	p.sees(`echo staged | tee c .env >/dev/null`, "")
	const record = `record=$(echo ~/.local/state/deepmount/runs/*/staged/run.toml); `
	p.prints(record+`sed "s,/home/user,$HOME," ~/fixtures/v1/run.toml > $record; dm read /c | grep -o staged`, "staged")
	p.try(`dm read /.env`).Fails(t, 1, "denied")

	p.sh(record + `sed -i 's/^version = 1/version = 2/' $record`)
	p.try(`dm diff`).Fails(t, 1, "has format 2", "upgrade")
	p.run("true").Fails(t, 1, "has format 2", "upgrade")
	p.prints(record+`head -1 $record`, "version = 2")
}
