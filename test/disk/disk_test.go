// Package disk_test uses disk routes through the real binary.
package disk_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const snapshot = `find . -printf '%p %y %m %s %l\n' | sort; find . -type f -print0 | sort -z | xargs -0r cksum`

func mountDisk(t *testing.T) (w *harness.Workspace, backing string) {
	t.Helper()
	w = harness.Mount(t, "-r", "/disk/=disk:backing")
	return w, filepath.Join(w.Base, "backing")
}

// Each comparison fills the kernel's caches for the next change to prove wrong.
func TestOutsideChangesShow(t *testing.T) {
	w, backing := mountDisk(t)
	for _, change := range []string{
		"mkdir -p a/b c; echo one >a/b/file; echo x >top",
		"printf t | dd of=a/b/file conv=notrunc status=none",
		"chmod 600 top; chmod 700 c",
		"sed -i s/x/y/ top",
		"mv a c/moved; echo more >>c/moved/b/file",
		"rm -r c/moved/b; mkdir c/moved/b; echo again >c/moved/b/file",
		"mv c/moved ../away; ln -s /etc c/moved",
		"rm c/moved top; mv ../away top",
		"ln top/b/file ../elsewhere; touch top/b/file",
		"echo through another name >../elsewhere",
	} {
		want := harness.Sh(t, backing, change+"; "+snapshot).OK(t)
		harness.Eventually(t, "the mount shows "+change, func() bool { return harness.Sh(t, w.Path("disk"), snapshot).Stdout == want })
	}
}

func TestAnOrdinaryUser(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	w, backing := mountDisk(t)
	got := w.Sh(`cd disk; git init -q repo; cd repo; seq 1000 >numbers; git add -A; git commit -qm first; git gc -q; git fsck --strict; cd ..
(umask 0; touch open; mkdir wide); (umask 777; exec 3>closed; sleep 1.2; echo late >&3); mkdir -m 0 locked; chmod 500 locked
exec 4<>gone; chmod 0 gone; rm -f gone; echo still >&4
stat -c '%n %a %s' open closed; stat -c '%n %a' wide locked`)
	if want := "open 666 0\nclosed 0 5\nwide 777\nlocked 500\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
	harness.Sh(t, backing, `git -C repo fsck --strict; test "$(ls -A | xargs)" = "closed locked open repo wide"`).OK(t)
}

func TestWithinFewDescriptors(t *testing.T) {
	w, backing := mountDisk(t)
	harness.Sh(t, backing, `seq 1200 | xargs mkdir; for d in *; do echo $d >$d/file; done`).OK(t)
	w.Unmount()
	limited := filepath.Join(w.Base, "limited")
	harness.Sh(t, w.Base, fmt.Sprintf(`ulimit -n 1024; $DEEPMOUNT mount %s --state %s -r /=disk:backing`, limited, w.State)).OK(t)
	t.Cleanup(func() { harness.Run(t, w.Base, "unmount", "--force", limited).OK(t) })
	var files []*os.File
	defer func() {
		for _, f := range files {
			harness.Check(t, f.Close())
		}
	}()
	for i := range 1200 {
		f, err := os.OpenFile(filepath.Join(limited, fmt.Sprint(i+1), "file"), os.O_RDWR, 0)
		harness.Check(t, err)
		files = append(files, f)
	}
	harness.Sh(t, limited, "rm -r *").OK(t)
	for i, f := range files {
		_, err := f.WriteAt([]byte("+"), 10)
		harness.Check(t, err)
		content := make([]byte, 11)
		if _, err = f.ReadAt(content, 0); err != nil || !strings.HasPrefix(string(content), fmt.Sprintln(i+1)) {
			t.Fatalf("unlinked file %d holds %q: %v", i+1, content, err)
		}
	}
}

func TestAVanishedDirectoryFailsOnlyItsRoute(t *testing.T) {
	w, backing := mountDisk(t)
	w.AllowErrors = true
	w.Write("disk/dir/file", "text")
	harness.Check(t, os.RemoveAll(backing))
	harness.Eventually(t, "the file is gone", func() bool {
		_, err := os.Stat(w.Path("disk/dir/file"))
		return err != nil
	})
	harness.Sh(t, w.Dir, "echo x >disk/new").Fails(t, 1, "No such file")
	w.Sh("echo fine >other; ls; cat other")
	w.Run("status").Fails(t, 0, "is gone")
}

func TestAFullDiskRecovers(t *testing.T) {
	if !harness.Isolated(t, `mkdir "$HOME/small" && mount -t tmpfs -o size=1m none "$HOME/small"`) {
		return
	}
	w := harness.Mount(t, "-r", "/=disk:"+filepath.Join(os.Getenv("HOME"), "small"))
	harness.Sh(t, w.Dir, "head -c 2M /dev/zero >big").Fails(t, 1, "No space left")
	w.Sh("rm big")
	harness.Eventually(t, "writing resumes", func() bool { return harness.Sh(t, w.Dir, "head -c 900K /dev/zero >next").Status == 0 })
}

func TestAnotherDeviceInside(t *testing.T) {
	if !harness.Isolated(t, `for d in a b; do mkdir -p "$HOME/top/$d" && mount -t tmpfs none "$HOME/top/$d"; done`) {
		return
	}
	w := harness.Mount(t, "-r", "/=disk:"+filepath.Join(os.Getenv("HOME"), "top"))
	got := w.Sh(`echo one >a/f; echo two >b/f; stat -c %i . a b a/f b/f | sort -u | wc -l; mv a/f b/g; sync b/g; cat b/f b/g`)
	if got != "5\ntwo\none\n" {
		t.Errorf("got %q", got)
	}
}

func TestTheRouteFollowsItsPath(t *testing.T) {
	w, backing := mountDisk(t)
	w.AllowErrors = true
	w.Write("disk/dir/file", "old")
	open, err := os.OpenFile(w.Path("disk/dir/file"), os.O_WRONLY, 0)
	harness.Check(t, err)
	defer open.Close()
	before := harness.Sh(t, backing, snapshot).OK(t)
	harness.Sh(t, w.Base, "mv backing aside").OK(t)
	if _, err := open.WriteString("late"); err == nil {
		t.Error("a write to an open file succeeded")
	}
	harness.Sh(t, w.Dir, "echo x >disk/new").Fails(t, 1, "No such file")
	w.Run("status").Fails(t, 0, "is gone")

	harness.Sh(t, w.Base, "cp -a aside fresh; echo x >fresh/new; mv fresh backing").OK(t)
	want := harness.Sh(t, backing, snapshot).OK(t)
	harness.Eventually(t, "the mount shows the new directory", func() bool { return harness.Sh(t, w.Path("disk"), snapshot).Stdout == want })
	w.Write("disk/dir/file", "new")
	if got := harness.Sh(t, w.Base, "cat backing/dir/file; cd aside; "+snapshot).OK(t); got != "new"+before {
		t.Errorf("the two directories hold %q", got)
	}
}

func TestMvKeepsATreeWhoseCopyCannotBeCommitted(t *testing.T) {
	w := harness.Mount(t, "-r", "/disk/=disk:backing", "-r", "/bolt/=bolt:store.db")
	w.AllowErrors = true
	w.Write("disk/dir/file", "text")
	harness.Sh(t, w.Base, "mv store.db aside.db").OK(t)
	harness.Sh(t, w.Dir, "mv disk/dir bolt/").Fails(t, 1, "Input/output error")
	if got := w.Read("disk/dir/file"); got != "text" {
		t.Errorf("the source holds %q", got)
	}
	harness.Sh(t, w.Base, "mv aside.db store.db").OK(t)
	w.Sh("rm -rf bolt/dir; mv disk/dir bolt/; test ! -e disk/dir -a -s bolt/dir/file")
}

func TestStatusGivesTheFreeSpaceAndNotTheFilesystemsUse(t *testing.T) {
	status := harness.Mount(t, harness.LocalRoutes...).Run("status").OK(t)
	if strings.Count(status, " free ") != 1 || strings.Count(status, " used ") != 3 {
		t.Errorf("the status is:\n%s", status)
	}
}
