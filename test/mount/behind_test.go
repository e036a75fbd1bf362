//go:build linux

package mount_test

import (
	"os"
	"strconv"
	"testing"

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
