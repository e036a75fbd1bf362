//go:build linux

package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const canary = "canary-7f3a"

// mountWith fills the disk and bolt routes by a script, and mounts them again under rules.
func mountWith(t *testing.T, script string, rules ...string) *harness.Workspace {
	w := harness.Mount(t, "-r", "/disk/=disk:disk", "-r", "/bolt/=bolt:bolt.db")
	w.Sh("for route in disk bolt; do (cd $route; " + script + "); done")
	w.Args = append(w.Args, rules...)
	w.Remount()
	return w
}

func refused(t *testing.T, dir string, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		r := harness.Sh(t, dir, script)
		if r.Status == 0 || !strings.Contains(r.Stderr, "Permission denied") || strings.Contains(r.Stdout, canary) {
			t.Errorf("%s: status %d\n%s%s", script, r.Status, r.Stdout, r.Stderr)
		}
	}
}

func eacces(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, unix.EACCES) {
		t.Errorf("%s: got %v, want EACCES", what, err)
	}
}

const fill = `mkdir -p p/secrets p/ro p/drop open; echo ` + canary + ` | tee p/secrets/.env p/drop/key >/dev/null
echo kept >p/ro/f; echo public >open/f; setfattr -n user.note -v ` + canary + ` p/drop/key`

var rules = []string{"--deny", "read,write:/*/p/secrets/**", "--deny", "write:/*/p/ro/**", "--deny", "read:/*/p/drop/key"}

func TestNothingGetsAroundTheRules(t *testing.T) { nothingGetsAround(t) }

func TestNothingGetsAroundTheRulesAsUser(t *testing.T) {
	if harness.AsUser(t) {
		nothingGetsAround(t)
	}
}

func nothingGetsAround(t *testing.T) {
	w := mountWith(t, fill, rules...)
	for _, route := range []string{"disk", "bolt"} {
		dir := w.Path(route)
		refused(t, dir,
			"cat p/secrets/.env", "ls p/secrets", "stat p/secrets/.env", "echo x >p/secrets/new", "cat p/drop/key",
			"mv p/secrets open/", "mv p/drop/key open/", "mv p/drop open/", "mv p q", "mv p/drop/key ../", "mv open/f p/ro/f", "mv p/ro/f open/g",
			"ln p/drop/key open/hard", "ln p/ro/f open/hard",
			"ln -sf ../p/secrets/.env open/soft; cat open/soft", "ln -sf ../p/ro/f open/soft; echo x >open/soft",
			"echo x >>p/ro/f", ": >p/ro/f", "truncate -s 0 p/ro/f", "fallocate -p -l 2 p/ro/f", "chmod 777 p/ro/f", "touch p/ro/f",
			"setfattr -n user.a -v b p/ro/f", "rm -f p/ro/f", "mkdir p/ro/d", "mkfifo p/ro/pipe",
		)
		in := func(path string) string { return filepath.Join(dir, path) }
		eacces(t, "truncate(2)", unix.Truncate(in("p/ro/f"), 0))
		eacces(t, "exchange", unix.Renameat2(unix.AT_FDCWD, in("open/f"), unix.AT_FDCWD, in("p/drop/key"), unix.RENAME_EXCHANGE))
		eacces(t, "mmap for writing", mmap(t, in("p/ro/f"), unix.O_RDONLY, unix.PROT_WRITE))
		eacces(t, "mmap for reading", mmap(t, in("p/drop/key"), unix.O_WRONLY, unix.PROT_READ))

		seen := harness.Sh(t, dir, "find . | sort; grep -r "+canary+" . || true; getfattr -d p/drop/key; tar c . | grep -c "+canary+" || true").OK(t)
		if want := ".\n./open\n./open/f\n./open/soft\n./p\n./p/drop\n./p/ro\n./p/ro/f\n0\n"; seen != want {
			t.Errorf("a search from above found:\n%s", seen)
		}
		harness.Sh(t, dir, "rm -rf p").Fails(t, 1, "Permission denied")
	}
	w.Args = w.Args[:len(w.Args)-len(rules)]
	w.Remount()
	if got := w.Sh("cat {disk,bolt}/p/{secrets/.env,drop/key,ro/f}"); got != strings.Repeat(canary+"\n"+canary+"\nkept\n", 2) {
		t.Errorf("the protected files now hold:\n%s", got)
	}
}

func mmap(t *testing.T, path string, access, protection int) error {
	fd, err := unix.Open(path, access|unix.O_CLOEXEC, 0)
	harness.Check(t, err)
	defer func() { _ = unix.Close(fd) }()
	data, err := unix.Mmap(fd, 0, 1, protection, unix.MAP_SHARED)
	if err == nil {
		harness.Check(t, unix.Munmap(data))
	}
	return err
}

func TestWriteOnlyFileStaysUnreadable(t *testing.T) {
	w := mountWith(t, fill, "--deny", "read:/*/p/drop/key")
	for _, route := range []string{"disk", "bolt"} {
		// What was just written is in the kernel's cache.
		refused(t, w.Path(route), "echo "+canary+" >p/drop/key; cat p/drop/key")
		held, err := os.OpenFile(w.Path(route, "p/drop/key"), unix.O_PATH, 0)
		harness.Check(t, err)
		again := fmt.Sprintf("/proc/self/fd/%d", held.Fd())
		eacces(t, "linkat", unix.Linkat(unix.AT_FDCWD, again, unix.AT_FDCWD, w.Path(route, "open/l"), unix.AT_SYMLINK_FOLLOW))
		harness.Sh(t, w.Path(route), "rm p/drop/key; mv p/drop moved").OK(t)
		_, err = os.ReadFile(again)
		eacces(t, "reopening after unlink", err)
		harness.Check(t, held.Close())
	}
}

func TestToolsAndCommandsObeyTheSameRules(t *testing.T) {
	w := mountWith(t, fill+"; ln -s ../p/secrets/.env open/soft", append([]string{"--exec", "sandbox"}, rules...)...)
	w.Run("read", "/bolt/p/secrets/.env").Fails(t, 1, "deny read,write:/*/p/secrets/**")
	for _, call := range [][]string{
		{"read", "/bolt/open/soft"}, {"read", "/disk/p/drop/key"}, {"write", "/bolt/p/ro/f"}, {"delete", "/bolt/p"}, {"delete", "/disk/p/drop"},
		{"exec", "cat /bolt/p/secrets/.env"}, {"exec", "mv /disk/p/drop /disk/open"},
	} {
		w.Run(call...).Fails(t, 1, "ermission denied")
	}
	for _, call := range [][]string{{"grep", canary}, {"glob", "**/{key,.env}"}, {"ls", "/bolt/p"}, {"exec", "grep -rl " + canary + " /"}} {
		if r := w.Run(call...); strings.Contains(r.Stdout, "secrets") || strings.Contains(r.Stdout, "key") || r.Status > 1 {
			t.Errorf("%q: status %d\n%s%s", call, r.Status, r.Stdout, r.Stderr)
		}
	}
	if got := w.Sh("ls bolt/p disk/p"); got != "bolt/p:\ndrop\nro\n\ndisk/p:\ndrop\nro\n" {
		t.Errorf("a refused delete left:\n%s", got)
	}
}

func TestHistoryObeysTheRules(t *testing.T) {
	for _, rules := range [][]string{rules, {"--default-policy", "deny", "--allow", "rw:/*/open/**"}} {
		w := harness.Mount(t, "-r", "/bolt/=bolt:bolt.db")
		w.Sh("cd bolt; " + fill + "; $DEEPMOUNT checkpoint before; echo changed | tee open/f p/drop/key")
		w.Args = append(w.Args, rules...)
		w.Remount()
		past := w.Path(".deepmount/at/before/bolt")
		refused(t, past, "cat p/secrets/.env", "cat p/drop/key")
		if got := harness.Sh(t, past, "cat open/f; grep -r "+canary+" . || true").OK(t); got != "public\n" {
			t.Errorf("the past shows:\n%s", got)
		}
		if diff := w.Run("diff", "before").OK(t); strings.Contains(diff, canary) || !strings.Contains(diff, "-public") {
			t.Errorf("the diff is:\n%s", diff)
		}
		refused(t, w.Dir, "cat bolt/p/drop/key")
		if log := w.Run("log").OK(t); !regexp.MustCompile(`denied (read|access) /bolt/p`).MatchString(log) {
			t.Errorf("the log lacks the attempt:\n%s", log)
		}
	}
}

func TestADenialNamesWhatWasTried(t *testing.T) {
	w := harness.Mount(t, "--deny", "read,write:/secrets/**")
	w.Write("plain", "text")
	for _, c := range []struct {
		command []string
		op      string
	}{
		{[]string{"write", "/secrets/key", "x"}, "write"},
		{[]string{"read", "/secrets/key"}, "read"},
		{[]string{"copy", "/secrets/key", "/copy"}, "read"},
		{[]string{"copy", "/plain", "/secrets/key"}, "write"},
	} {
		w.Run(c.command...).Fails(t, 1, "permission denied for "+c.op)
		if log := w.Run("log", "-n", "1").OK(t); !strings.Contains(log, "denied "+c.op+" /secrets") {
			t.Errorf("%q is logged as:\n%s", c.command, log)
		}
	}
	// The kernel looks the name up before it says what for.
	refused(t, w.Dir, "echo x > secrets/key")
	if log := w.Run("log", "-n", "1").OK(t); !strings.Contains(log, "denied access /secrets") {
		t.Errorf("a shell's write is logged as:\n%s", log)
	}
}

const gitWork = `git init -q repo; cd repo; mkdir -p src/deep; echo one >src/deep/f; ln -s src link; git add .
git -c user.name=Test -c user.email=test@example.com commit -qm one; sed -i s/one/two/ src/deep/f; git mv src lib
git -c user.name=Test -c user.email=test@example.com commit -qam two; git gc -q; git fsck; cat lib/deep/f; cd ..; rm -rf repo`

func TestOrdinaryWorkUnderDefaultDeny(t *testing.T) {
	w := mountWith(t, "mkdir -p a/project a/other; echo "+canary+" >a/note",
		"--default-policy", "deny", "--deny", "rw:**/.env", "--allow", "rw:/*/a/project/**", "--exec", "sandbox")
	if got := w.Sh("find bolt"); got != "bolt\nbolt/a\nbolt/a/project\n" {
		t.Errorf("the way there lists:\n%s", got)
	}
	refused(t, w.Dir, "cat bolt/a/note", "ls bolt/a/other", "touch new", "touch bolt/a/new", "mv bolt/a/project bolt/a/x", "touch disk/a/project/.env")
	for _, r := range []harness.Result{harness.Sh(t, w.Path("disk/a/project"), gitWork), w.Run("exec", "--cwd", "/bolt/a/project", "set -e; "+gitWork)} {
		if r.OK(t) != "two\n" || r.Stderr != "" {
			t.Errorf("git said:\n%s%s", r.Stdout, r.Stderr)
		}
	}
}

func TestOrderOfRules(t *testing.T) {
	w := harness.New(t, "-c", "rules.toml", "--allow", "w:/a/open", "--deny", "w:/a/*", "--allow", "w:/a/late", "--allow", "w:/b/flag")
	harness.Check(t, os.WriteFile(filepath.Join(w.Base, "rules.toml"), []byte("[policy]\nrules = ['deny write:/b/*']\n"), 0o644))
	w.Start()
	w.Sh("mkdir a b; touch a/open b/flag")
	refused(t, w.Dir, "touch a/late", "touch b/other")
}

func TestBadRules(t *testing.T) {
	for _, c := range [][]string{{"--deny", "/secrets/**", "OPS:GLOB"}, {"--allow", "read:*.md", "**/*.md"}, {"--default-policy", "ask", "allow or deny"}} {
		harness.New(t, slices.Clip(c[:2])...).TryStart().Fails(t, 2, c[2])
	}
	w := harness.New(t)
	w.Args = []string{"--deny", "rw:" + w.Path("secrets/**")}
	w.Start()
	if status := w.Run("status"); !strings.Contains(status.Stdout+status.Stderr, "write /secrets/**") {
		t.Errorf("no warning of a host path in:\n%s", status.Stdout)
	}
}
