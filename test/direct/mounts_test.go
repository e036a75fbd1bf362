//go:build linux

package direct

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"--deny", "rw:**/.env"}, `"deny read,write:**/.env"`},
		{[]string{"--deny", "write:/r/src/*.go"}, `"deny write:/r/src/*.go"`},
		{[]string{"--deny", "read:/r/docs/**"}, `"deny read:/r/docs/**" lets /r/docs be written and not read`},
		{[]string{"--deny", "rw:/r/missing"}, `"deny read,write:/r/missing"`},
		{[]string{"--deny", "rw:/r/link"}, "symlink"},
		{[]string{"--allow", "rw:/r/src/*", "--default-policy", "deny"}, `"allow read,write:/r/src/*"`},
		{[]string{"-r", "node_modules*/=memory"}, "node_modules*/ takes files in it by a glob"},
		{[]string{"-r", "/r/src/x/=memory", "--deny", "rw:/r/src/"}, "/r/src/x/ lies in /r/src"},
		{[]string{"-r", "/other/=disk:files/src"}, "route /other/ has some of the same files"},
		{[]string{"-r", "/=disk:top?direct"}, "give it a prefix"},
		{[]string{"-r", "/usr/=disk:top?direct"}, "/usr"},
		{[]string{"-r", "*.log=disk:top?direct"}, "glob"},
		{[]string{"-r", "/b/=disk:top?direct=maybe"}, "direct"},
		{[]string{"--exec", "shell"}, "--exec sandbox"},
		{[]string{"--per-thread"}, "{thread}"},
	} {
		w := prepare(t, sample, c.args...)
		before := w.behind(inventory)
		result := w.TryStart()
		if result.Status == 0 {
			t.Errorf("%q was mounted", c.args)
		}
		contains(t, result.Stderr, c.want)
		equal(t, w.behind(inventory), before)
	}
}

func TestRulesElsewhereDoNotMatter(t *testing.T) {
	w := mountWith(t, sample, "--deny", "read:/other/**/*.key", "--allow", "rw:/r/**", "--deny", "rw:**/.env")
	equal(t, w.exec("echo x >.env; mv src lib; stat -f -c %T ."), w.behind("stat -f -c %T ."))
}

func TestReadOnly(t *testing.T) {
	w := prepare(t, sample)
	w.Args[3] += "&ro"
	w.Start()
	w.try("cat src/a; touch src/a").Fails(t, 1, "one", "Read-only")
}

func TestNestedRoutes(t *testing.T) {
	w := mountWith(t, sample, "-r", "/r/var/cache/=memory", "-r", "/r/var/cache/deep/=disk:inner?direct", "--deny", "write:/r/var/cache/locked/**")
	const script = "echo memory >var/cache/f; echo inner >var/cache/deep/f; echo outer >var/f"
	w.exec(script)
	equal(t, w.Sh("cat r/var/cache/f r/var/cache/deep/f r/var/f"), "memory\ninner\nouter\n")
	equal(t, w.behind("find var ../inner | sort"), "../inner\n../inner/f\nvar\nvar/cache\nvar/f\n")
	equal(t, w.exec("stat -f -c %T var/cache/deep"), w.behind("stat -f -c %T ."))
	w.try("mkdir var/cache/locked").Fails(t, 1, "Permission denied")
	w.try("mv var moved").Fails(t, 1, "busy")
	w.undo(w.stepOf(script)).OK(t)
	equal(t, w.Sh("find r/var -type f"), "")
}

func TestReplacingWhatRuleCoversEndsTheSandbox(t *testing.T) {
	for _, args := range [][]string{nil, {"--exec-keep"}} {
		w := mountWith(t, "echo old >.env", append(args, "--deny", "rw:/r/.env")...)
		resume := w.pause("true", "sleep 5; cat .env")
		w.behind("echo canary >new; mv new .env")
		if output := resume(); len(args) == 0 {
			contains(t, output, ".env was moved or replaced")
		} else {
			contains(t, output, "killed")
		}
		w.try("cat .env").Fails(t, 1, "Permission denied")
		w.behind("rm .env")
		if result := w.try("echo x >.env"); result.Status == 0 {
			t.Error("a command ran with nothing to cover")
		}
		equal(t, w.behind("ls"), "")
	}
}

func TestAnotherWorkspaceInTheDirectory(t *testing.T) {
	w := mountWith(t, sample)
	other := harness.New(t)
	other.Dir = filepath.Join(w.dir, "other")
	other.Start()
	if result := w.try("ls other"); result.Status == 0 {
		t.Error("a command ran beside another workspace's mount")
	} else {
		contains(t, result.Stderr, other.Dir)
	}
	other.Unmount()
	w.exec("true")
}

func TestForkIsNeverDirect(t *testing.T) {
	w := mountWith(t, sample)
	w.exec("echo parent >src/new")
	before := w.behind(inventory)
	w.Run("fork", "try").OK(t)
	equal(t, w.Run("exec", "--fork", "try", "cat /r/src/new; rm -r /r/docs; echo fork >/r/src/a").OK(t), "parent\n")
	equal(t, w.behind(inventory), before)
	w.Run("merge", "try").OK(t)
	equal(t, w.exec("cat src/a"), "fork\n")
	w.Run("undo").OK(t)
	equal(t, w.behind("cat src/a docs/readme"), "one\ntext\n")
}

func TestThreadsAreApart(t *testing.T) {
	w := harness.Mount(t, "--per-thread", "--exec", "sandbox", "-r", "/r/=disk:files/{thread}?direct")
	in := func(thread string, args ...string) string {
		return harness.Run(t, w.Base, append([]string{"-C", w.Path(thread)}, args...)...).OK(t)
	}
	kind := harness.Sh(t, w.Base, "stat -f -c %T .").OK(t)
	for _, thread := range []string{"ann", "bob"} {
		w.Run("threads", "--add", thread).OK(t)
		equal(t, in(thread, "exec", "touch /r/"+thread+"; ls /r /r/..; stat -f -c %T /r"), "/r:\n"+thread+"\n\n/r/..:\nr\n"+kind)
	}
	in("ann", "undo")
	entries, err := os.ReadDir(filepath.Join(w.Base, "files/ann"))
	harness.Check(t, err)
	equal(t, len(entries), 0)
	equal(t, w.Sh("ls bob/r"), "bob\n")
}
