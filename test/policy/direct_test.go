//go:build linux

package policy

import (
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// mountDirect is mountWith for a disk route that commands see as the directory itself.
func mountDirect(t *testing.T, script string, rules ...string) *harness.Workspace {
	w := harness.New(t, append([]string{"-r", "/disk/=disk:disk?direct", "--exec", "sandbox"}, rules...)...)
	harness.Sh(t, w.Base, "mkdir disk; cd disk; "+script).OK(t)
	w.Start()
	return w
}

// stopped is refused for commands. A mount has other words for it than a rule.
func stopped(t *testing.T, w *harness.Workspace, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		if r := w.Run("exec", "--cwd", "/disk", script); r.Status == 0 || strings.Contains(r.Stdout, canary) || strings.Contains(r.Stderr, "deepmount:") {
			t.Errorf("%s: status %d\n%s%s", script, r.Status, r.Stdout, r.Stderr)
		}
	}
}

func TestNothingGetsAroundTheMounts(t *testing.T) { nothingGetsAroundMounts(t) }

func TestNothingGetsAroundTheMountsAsUser(t *testing.T) {
	if harness.AsUser(t) {
		nothingGetsAroundMounts(t)
	}
}

func nothingGetsAroundMounts(t *testing.T) {
	const protected = "ls -lR --full-time p/secrets p/ro p/drop/key; cat p/secrets/.env p/drop/key p/ro/f; getfattr -d p/ro/f"
	w := mountDirect(t, fill, "--deny", "rw:/*/p/secrets/**", "--deny", "write:/*/p/ro/**", "--deny", "rw:/*/p/drop/key")
	before := harness.Sh(t, w.Base+"/disk", protected).OK(t)
	stopped(t, w,
		"cat p/secrets/.env", "stat p/secrets/.env", "echo x >p/secrets/new", "cat p/drop/key", "echo x >p/drop/key", "rm p/drop/key",
		"mv p/secrets open/", "mv p/drop/key open/", "mv p/drop open/", "mv p q", "mv p/drop/key ../", "mv open/f p/ro/f", "mv p/ro/f open/g",
		"ln p/drop/key open/hard", "ln p/ro/f open/hard",
		"ln -sf ../p/secrets/.env open/soft; cat open/soft", "ln -sf ../p/ro/f open/soft; echo x >open/soft",
		"echo x >>p/ro/f", ": >p/ro/f", "truncate -s 0 p/ro/f", "fallocate -p -l 2 p/ro/f", "chmod 777 p/ro/f", "touch p/ro/f",
		"setfattr -n user.a -v b p/ro/f", "rm -f p/ro/f", "mkdir p/ro/d", "mkfifo p/ro/pipe", "rm -rf p",
		"umount p/secrets", "mkdir -p .deepmount-tmp-work && touch .deepmount-tmp-work/journal", "rmdir .deepmount-tmp-work",
		"grep -rs "+canary+" /disk", "getfattr -d p/drop/key | grep "+canary, "tar c . | grep -a "+canary,
	)
	refused(t, w.Path("disk"), "cat p/secrets/.env", "echo x >>p/ro/f", "mv p q")
	w.Run("read", "/disk/p/drop/key").Fails(t, 1, "ermission denied")
	w.Run("exec", "cat /disk/p/ro/f; echo x >/disk/p/drop/other").OK(t)
	harness.Sh(t, w.Base+"/disk", "echo "+canary+" >p/secrets/theirs; rm p/secrets/theirs").OK(t)
	if after := harness.Sh(t, w.Base+"/disk", protected).OK(t); after != before {
		t.Errorf("the protected files were:\n%s\nand are:\n%s", before, after)
	}
	w.Run("checkpoint", "before").OK(t)
	harness.Sh(t, w.Base+"/disk", "echo more >>p/drop/key").OK(t)
	refused(t, w.Path(".deepmount/at/before/disk"), "cat p/secrets/.env", "cat p/drop/key")
	if diff := w.Run("diff", "before").OK(t); strings.Contains(diff, canary) {
		t.Errorf("the diff is:\n%s", diff)
	}
	w.Unmount()
	harness.Sh(t, w.Base, "[ ! -e disk/.deepmount-tmp-work ]").OK(t)
}

func TestOrdinaryWorkOnDirectRouteUnderDefaultDeny(t *testing.T) {
	w := mountDirect(t, "mkdir -p a/project/vendor a/other docs; echo "+canary+" >a/note; echo text >docs/f",
		"--default-policy", "deny", "--deny", "write:/disk/a/project/vendor", "--allow", "rw:/*/a/project/**", "--allow", "read:/disk/docs/")
	if got := w.Run("exec", "find /disk | sort").OK(t); got != "/disk\n/disk/a\n/disk/a/project\n/disk/a/project/vendor\n/disk/docs\n/disk/docs/f\n" {
		t.Errorf("the way there lists:\n%s", got)
	}
	stopped(t, w, "cat a/note", "ls a/other", "touch new", "touch a/new", "mv a/project a/x", "touch docs/f", "touch a/project/vendor/f")
	if r := w.Run("exec", "--cwd", "/disk/a/project", "set -e; "+gitWork); r.OK(t) != "two\n" || r.Stderr != "" {
		t.Errorf("git said:\n%s%s", r.Stdout, r.Stderr)
	}
}
