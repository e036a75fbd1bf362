//go:build linux

package mount_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// requestsOf returns the requests that a script makes the kernel send. Those
// that it sends in its own time, or that no filesystem can turn off, are left out.
func requestsOf(t *testing.T, w *harness.Workspace, dir, script string) map[string]uint64 {
	before := w.Status().Requests
	harness.Sh(t, dir, script).OK(t)
	after := w.Status().Requests
	for op := range after {
		after[op] -= before[op]
	}
	maps.DeleteFunc(after, func(op string, n uint64) bool { return n == 0 || op == "forget" || op == "statfs" || op == "ioctl" })
	return after
}

func TestWarmReadsSendNoRequest(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *harness.Workspace, dir string) {
		const read = `find . -ls; grep -r needle . || true; cat link; [ ! -e missing ]`
		harness.Sh(t, dir, `mkdir -p a/b; for i in $(seq 50); do seq $i 3000 > a/b/$i; done; ln -s a/b/1 link; `+read+"; "+read).OK(t)
		equal(t, "requests", fmt.Sprint(requestsOf(t, w, dir, read)), "map[]")
	})
}

func TestARuleThatHidesDoesNotSlowWarmReads(t *testing.T) {
	w := harness.Mount(t, "-r", "/=disk:disk")
	w.Sh("mkdir secrets open; echo needle | tee secrets/key open/.env open/{1..50}")
	w.Args = append(w.Args, "--deny", "rw:/secrets/**", "--deny", "rw:**/.env")
	w.Remount()
	const read = `[ $(grep -r needle . | wc -l) = 50 ]`
	w.Sh(read + "; " + read)
	equal(t, "requests", fmt.Sprint(requestsOf(t, w, w.Dir, read)), "map[]")
	for _, script := range []string{"cat secrets/key", "cat open/.env", "tee open/.env </dev/null", "mv open/1 secrets/", "ln -s .env open/l; cat open/l"} {
		harness.Sh(t, w.Dir, script).Fails(t, 1, "Permission denied")
	}
}

func TestWhatWasWrittenIsReadFromTheCache(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *harness.Workspace, dir string) {
		got := requestsOf(t, w, dir, `dd if=/dev/zero of=f bs=1M count=8 status=none; cmp -n 8M f /dev/zero`)
		equal(t, "reads", got["read"], 0)
		if got["write"] > 16 { // a buffer that is not page-aligned takes two
			t.Errorf("8 MiB took %d writes", got["write"])
		}
	})
}

func TestTheRequestsForANewFile(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *harness.Workspace, dir string) {
		harness.Sh(t, dir, `echo x > first; cat first`).OK(t)
		var total uint64
		got := requestsOf(t, w, dir, `for i in $(seq 100); do echo x > $i; done`)
		for _, n := range got {
			total += n
		}
		// The parent's attributes, the lookup, the create, the check for a
		// capability and the write.
		if total > 5*100+5 || got["open"]+got["flush"]+got["release"] > 100 {
			t.Errorf("100 files took %v", got)
		}
	})
}

func TestAListingBringsItsAttributes(t *testing.T) {
	w := harness.Mount(t)
	w.Sh(`cd results; seq 1000 | xargs touch`)
	w.Remount()
	if got := requestsOf(t, w, w.Path("results"), `find . -ls`); got["lookup"]+got["getattr"] > 5 || got["readdir"] > 60 {
		t.Errorf("listing 1,000 files took %v", got)
	}
}
