//go:build linux

package mount_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// watchNames returns a function that tells what has happened to names in the
// directories since it was last called. Cookies are numbered from 1.
func watchNames(t *testing.T, dirs ...string) func() string {
	kinds := map[uint32]string{unix.IN_CREATE: "create", unix.IN_DELETE: "delete", unix.IN_MOVED_FROM: "from", unix.IN_MOVED_TO: "to"}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	for _, dir := range dirs {
		_, err := unix.InotifyAddWatch(fd, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE)
		check(t, err)
	}
	return func() string {
		buf, cookies := make([]byte, 1<<16), map[uint32]int{0: 0}
		n, _ := unix.Read(fd, buf)
		var events []string
		for rest := bytes.NewBuffer(buf[:max(n, 0)]); rest.Len() > 0; {
			var e unix.InotifyEvent
			check(t, binary.Read(rest, binary.NativeEndian, &e))
			if _, seen := cookies[e.Cookie]; !seen {
				cookies[e.Cookie] = len(cookies)
			}
			events = append(events, fmt.Sprintf("%s %s %d", kinds[e.Mask&^unix.IN_ISDIR], bytes.TrimRight(rest.Next(int(e.Len)), "\x00"), cookies[e.Cookie]))
		}
		return strings.Join(events, ", ")
	}
}

func TestWatchersSeeAToolsRenameAsAMove(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		eachRoute(t, func(t *testing.T, w *harness.Workspace, dir string) {
			harness.Sh(t, dir, "mkdir -p sub d/inner; echo a >a; echo taken >taken").OK(t)
			events := watchNames(t, dir, dir+"/sub", w.Dir)
			for _, names := range [][2]string{{"a", "b"}, {"b", "sub/c"}, {"sub/c", "taken"}, {"taken", "../top"}, {"d", "sub/e"}} {
				from, to := filepath.Join(dir, names[0]), filepath.Join(dir, names[1])
				w.Run("move", "--overwrite", from, to).OK(t)
				equal(t, "events", events(), fmt.Sprintf("from %s 1, to %s 1", filepath.Base(from), filepath.Base(to)))
				_, err := os.Lstat(from)
				fails(t, "the old name", err, unix.ENOENT)
			}
			equal(t, "the tree", harness.Sh(t, dir, "cat ../top; rm ../top; find . | sort | xargs").OK(t), "a\n. ./sub ./sub/e ./sub/e/inner\n")
			equal(t, "a working directory", harness.Sh(t, dir+"/sub/e/inner", `$DEEPMOUNT move `+dir+`/sub `+dir+`/moved >/dev/null; /bin/pwd`).OK(t), dir+"/moved/e/inner\n")
		})
	})
}
