//go:build linux

package run

import (
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestDirectRunIsUndoneAfterItsEnd(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sees(`stat -f -c %T .`, p.sh(`printf %s "$(stat -f -c %T .)"`), "--direct")
		p.sees(`sed -i s/a/changed/ a; rm b; echo new > c`, "", "--direct").Fails(t, 0, "straight through", "3 changes")
		p.try(`dm diff`).Fails(t, 0, "-a\n+changed\n", "+new\n")
		p.prints(`echo mine > d; dm undo >/dev/null; ls -A; cat *`, ".git a b d a b mine")

		p.sees(`echo direct >> a`, "", "--direct")
		p.sees(`echo mounted >> a`, "", "--in-place")
		p.prints(`dm undo >/dev/null; cat a; dm undo >/dev/null; cat a`, "a direct a")

		p.sees(`echo agent >> a`, "", "--direct")
		p.try(`echo person >> a; dm undo`).Fails(t, 1, "behind the mount")
		p.prints(`cat a`, "a agent person")
	})
}

func TestEachBurstOfADirectRunIsAStep(t *testing.T) {
	asPerson(t, func(p *person) {
		a := p.start("--direct")
		a.do("echo first >> a; touch c")
		harness.Eventually(t, "the pause has ended a step", func() bool { return len(p.steps()) > 0 })
		a.do(`mkdir "$DEEPMOUNT_PROJECT/.deepmount/at/prompt"; echo second >> a; rm b`)
		p.sh("dm restore prompt")
		same(t, "after the restore", a.do("ls; cat a"), "a b c a first")
		a.do("echo third >> b")
		p.sh("dm undo")
		a.end()
		p.prints(`ls -A; cat a b`, ".git a b c a first b")
	})
}

func TestRulesBindADirectRun(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh("echo key > .env")
		p.sees(`cat .env "$DEEPMOUNT_PROJECT/.env" 2>/dev/null || echo refused; rm .env 2>/dev/null || echo kept; echo more >> a`,
			"refused kept", "--direct", "--deny", "rw:/.env")
		p.prints(`dm undo >/dev/null; cat .env a; ls -A`, "key a .env .git a b")
		p.run("--direct", "--deny", "rw:**/.env", "true").Fails(t, 1, "**/.env", "drop --direct")
		p.run("--direct", "--deny", "rw:/missing", "true").Fails(t, 1, "/missing", "drop --direct")
	})
}

func TestDirectRunInALinkedWorktree(t *testing.T) {
	asPerson(t, func(p *person) {
		p.sh(`git worktree add -q ../topic`)
		p = p.in("topic")
		p.sees(`echo agent >> a; git add -A; git commit -qm agent`, "", "--direct")
		p.prints(`git log --format=%s; git status -s; ls -A`, "agent one .git a b")
	})
}

func TestWhatAKilledDirectRunChangedCanBeRestored(t *testing.T) {
	asPerson(t, func(p *person) {
		a := p.start("--direct")
		p.sh("dm checkpoint start")
		a.do("echo half > a; rm b")
		harness.Check(t, syscall.Kill(p.daemonPID(), syscall.SIGKILL))
		a.wait().Fails(t, 1, "the daemon died")
		p.prints(`dm restore --force start >/dev/null; cat *`, "a b")
	})
}
