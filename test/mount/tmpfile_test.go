//go:build linux

package mount_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func openTmpfile(t *testing.T, dir, content string) *os.File {
	t.Helper()
	f, err := os.OpenFile(dir, unix.O_TMPFILE|os.O_RDWR, 0o640)
	check(t, err)
	t.Cleanup(func() { f.Close() })
	_, err = f.WriteString(content)
	check(t, err)
	return f
}

func linkTo(f *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, fmt.Sprintf("/proc/self/fd/%d", f.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}

func TestATmpfileIsOneFileBeforeAndAfterItsLink(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		w := harness.New(t, append(harness.LocalRoutes, "-r", "/overlay/=overlay:lower", "-r", "**/*.log=bolt:logs.db")...)
		check(t, os.Mkdir(filepath.Join(w.Base, "lower"), 0o755))
		w.Start()
		var paths []string
		for _, name := range []string{"memory/f", "disk/f", "bolt/f", "overlay/f", "disk/by-rule.log"} {
			path, dir := w.Path(name), filepath.Dir(w.Path(name))
			before := harness.Sh(t, dir, "ls -A").OK(t)
			f := openTmpfile(t, dir, "one ")
			equal(t, "the listing", harness.Sh(t, dir, "ls -A").OK(t), before)
			check(t, unix.Fsetxattr(int(f.Fd()), "user.k", []byte("v"), 0))
			check(t, unix.Flock(int(f.Fd()), unix.LOCK_EX))
			check(t, linkTo(f, path))
			fails(t, "a taken name", linkTo(openTmpfile(t, dir, "other"), path), unix.EEXIST)
			harness.Sh(t, dir, "flock -n "+path+" true").Fails(t, 1)

			_, err := f.WriteString("two")
			check(t, err)
			equal(t, "for the tools", w.Run("grep", "one two", "/"+name).OK(t), "/"+name+":1:one two\n")
			w.Run("edit", "/"+name, "one", "ONE").OK(t)
			content := make([]byte, 7)
			_, err = f.ReadAt(content, 0)
			check(t, err)
			equal(t, "by the descriptor", string(content), "ONE two")
			check(t, f.Close())
			equal(t, "by the name", harness.Sh(t, dir, `cat `+path+`; getfattr --only-values -n user.k `+path+`; stat -c ' %a %h' `+path).OK(t), "ONE twov 640 1\n")
			paths = append(paths, name)
		}
		w.Kill()
		w.Start()
		equal(t, "after a crash", w.Sh("cat "+strings.Join(paths[1:], " ")+"; find . -name '.tmpfile*'"), strings.Repeat("ONE two", 4))
	})
}

func TestATmpfileGivesItsSpaceBack(t *testing.T) {
	w := harness.Mount(t, "-r", "/small/=memory?max-size=1M")
	for i := range 4 {
		f := openTmpfile(t, w.Path("small"), strings.Repeat("x", 400<<10))
		if i%2 == 0 {
			check(t, linkTo(f, w.Path("small/a")))
			check(t, linkTo(f, w.Path("small/b")))
			equal(t, "links", w.Sh("stat -c %h small/a; rm small/a small/b"), "2\n")
		}
		check(t, f.Close())
		harness.Eventually(t, "the space is back", func() bool { return w.Sh("stat -f -c %a small") == "256\n" })
	}
}

func TestATmpfileObeysTheRulesAndCanBeUndone(t *testing.T) {
	w := harness.Mount(t, "-r", "/=bolt:db", "--deny", "write:/locked/*", "--deny", "read:/drop/**")
	w.Sh("mkdir open drop; echo old >open/kept")
	w.Run("checkpoint", "before").OK(t)
	f := openTmpfile(t, w.Path("open"), "new")
	w.Sh("mkdir locked")
	_, err := os.OpenFile(w.Path("locked"), unix.O_TMPFILE|os.O_RDWR, 0o600)
	fails(t, "in a locked directory", err, unix.EACCES)
	fails(t, "into a locked directory", linkTo(f, w.Path("locked/f")), unix.EACCES)
	check(t, linkTo(f, w.Path("open/f")))
	check(t, os.Rename(w.Path("open/f"), w.Path("open/kept")))
	if diff := w.Run("diff", "before").Stdout; !strings.Contains(diff, "+new") || strings.Contains(diff, ".tmpfile") {
		t.Errorf("the diff is:\n%s", diff)
	}
	w.Run("restore", "before").OK(t)
	equal(t, "after a restore", w.Sh("ls -A open; cat open/kept"), "kept\nold\n")
}
