//go:build linux

package mount_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// The daemon is stopped meanwhile, so that it hears of each write only when the
// name that it was made by is gone.
func TestAWriteBehindADiskRouteShowsAfterItsNameHasGone(t *testing.T) {
	w := harness.Mount(t, "-r", "/=disk:disk")
	w.Sh("printf old | tee renamed >unlinked; ln unlinked link")
	for _, name := range []string{"renamed", "link"} {
		open, err := os.Open(w.Path(name))
		check(t, err)
		defer open.Close()
		equal(t, name, w.Read(name), "old")
	}
	harness.Sh(t, w.Base, `cd disk; pid=`+strconv.Itoa(w.PID())+`
		kill -STOP $pid; trap 'kill -CONT $pid' EXIT
		while grep -h State: /proc/$pid/task/*/status | grep -v stopped >/dev/null; do sleep 0.01; done
		printf new | tee renamed >unlinked; mv renamed moved; rm unlinked`).OK(t)
	for _, name := range []string{"moved", "link"} {
		harness.Eventually(t, name+" shows the write", func() bool {
			content, _ := os.ReadFile(w.Path(name))
			return string(content) == "new"
		})
	}
}

// The file is opened first, which is what the kernel does on its own until it has
// heard of the save. The store has no descriptor of it.
func TestAFileOpenedAsAnEditorSavesItCanBeUsed(t *testing.T) {
	w := harness.New(t, "-r", "/=disk:disk")
	backing := filepath.Join(w.Base, "disk")
	harness.Sh(t, w.Base, "mkdir disk; cd disk; for f in shorter longer huge described appended; do echo 'old content' >$f; done").OK(t)
	w.Start()
	openThenSave := func(name string, flags int, content string) *os.File {
		f, err := os.OpenFile(w.Path(name), flags, 0)
		check(t, err)
		t.Cleanup(func() { f.Close() })
		check(t, os.WriteFile(backing+"/saved", []byte(content), 0o644))
		check(t, os.Rename(backing+"/saved", filepath.Join(backing, name)))
		return f
	}
	for name, content := range map[string]string{"shorter": "new", "longer": "the new content", "huge": strings.Repeat("new", 300_000)} {
		got, err := io.ReadAll(openThenSave(name, os.O_RDONLY, content))
		check(t, err)
		equal(t, name+" has the new content", string(got) == content, true)
	}
	described := openThenSave("described", os.O_RDONLY, "new")
	var st unix.Statx_t
	check(t, unix.Statx(int(described.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_SIZE, &st))
	equal(t, "the size", st.Size, 3)

	appended := openThenSave("appended", os.O_WRONLY|os.O_APPEND, "new")
	_, err := appended.WriteString(" and more")
	check(t, errors.Join(err, appended.Sync()))
	harness.Eventually(t, "the mount shows the append", func() bool { return w.Read("appended") == "new and more" })
}

func TestReadersOfAFileThatIsSavedOverAndOverSeeWholeVersions(t *testing.T) {
	w := harness.Mount(t, "-r", "/=disk:disk")
	backing := filepath.Join(w.Base, "disk")
	version := func(i int) string { return strings.Repeat(strconv.Itoa(i)+" ", 1+i*7%5) }
	for i := range 300 {
		check(t, os.WriteFile(backing+"/saved", []byte(version(i)), 0o644))
		check(t, os.Rename(backing+"/saved", backing+"/f"))
		if i%2 == 0 {
			// The kernel comes to know this version, and not its content.
			harness.Eventually(t, "the save shows", func() bool {
				ours, err := os.Stat(w.Path("f"))
				theirs, _ := os.Stat(backing + "/f")
				return err == nil && ours.Size() == theirs.Size()
			})
		} else if got := w.Read("f"); got != version(i) {
			t.Fatalf("after save %d, the file holds %q", i, got)
		}
	}
}

func TestAWriterOfAFileThatWasSavedOverDoesNotDamageTheNewOne(t *testing.T) {
	w := harness.New(t, "-r", "/=disk:disk")
	harness.Sh(t, w.Base, "mkdir disk; echo old >disk/f").OK(t)
	w.Start()
	f, err := os.OpenFile(w.Path("f"), os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	harness.Sh(t, w.Base, "sed -i s/old/new/ disk/f").OK(t)
	_, err = f.WriteAt([]byte("#"), 1)
	fails(t, "a write", err, unix.ESTALE)
	equal(t, "the new file", harness.Sh(t, w.Base, "cat disk/f").OK(t), "new\n")
}
