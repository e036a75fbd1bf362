//go:build linux

package reliability_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// The store and the state, history included, share the disk that fills up.
func TestAFullDisk(t *testing.T) {
	for name, spec := range map[string]string{"disk": "disk:small/store", "bolt": "bolt:small/store"} {
		t.Run(name, func(t *testing.T) {
			if !harness.Isolated(t, "") {
				return
			}
			w := harness.New(t, "-r", "/r="+spec)
			w.AllowErrors, w.State = true, filepath.Join(w.Base, "small/state")
			harness.Sh(t, w.Base, "mkdir small; mount -t tmpfs -o size=64m none small").OK(t)
			defer harness.Sh(t, w.Base, "umount -l small")
			w.Start()
			w.Write("r/early", "from before")
			for range 3 {
				if err := os.WriteFile(w.Path("r/big"), []byte(strings.Repeat(version(3), 3000)), 0o644); !errors.Is(err, syscall.ENOSPC) {
					t.Fatalf("filling the disk gave %v", err)
				}
				check(t, os.Remove(w.Path("r/big")))
				harness.Eventually(t, "writing resumes", func() bool {
					return errors.Join(os.WriteFile(w.Path("r/late"), make([]byte, 4<<20), 0o644), syncPath(w.Path("r/late"))) == nil
				})
			}
			w.Remount()
			if early, late := w.Read("r/early"), w.Read("r/late"); early != "from before" || len(late) != 4<<20 {
				t.Errorf("the files hold %q and %d bytes", early, len(late))
			}
			w.Unmount()
		})
	}
}

func TestDeletingOnAFullDiskDoesNotFillItWithHistory(t *testing.T) {
	if !harness.Isolated(t, "") {
		return
	}
	w := harness.New(t, "-r", "/r=disk:small/store")
	w.AllowErrors, w.State = true, filepath.Join(w.Base, "small/state")
	harness.Sh(t, w.Base, "mkdir small; mount -t tmpfs -o size=16m none small").OK(t)
	defer harness.Sh(t, w.Base, "umount -l small")
	w.Start()
	for range 3 {
		w.Sh("i=0; while head -c 200K /dev/urandom >r/$i; do i=$((i+1)); done 2>/dev/null")
		w.Run("status").Fails(t, 0, "is nearly full")
		w.Sh("rm r/*")
		harness.Eventually(t, "most of the disk is free again", func() bool { return os.WriteFile(w.Path("r/late"), make([]byte, 10<<20), 0o644) == nil })
	}
	w.Run("log", "/r/0").Fails(t, 0, "/r/0")
	w.Unmount()
}

func TestAVanishedDirectoryFailsOnlyItsRoute(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	w.AllowErrors = true
	w.Write("disk/d/f", "x")
	check(t, os.RemoveAll(filepath.Join(w.Base, "disk")))
	harness.Eventually(t, "the route fails", func() bool { _, err := os.ReadFile(w.Path("disk/d/f")); return err != nil })
	if err := os.WriteFile(w.Path("disk/new"), nil, 0o644); err == nil {
		t.Error("a file was made in a directory that is gone")
	}
	w.Write("bolt/f", "still here")
	w.Run("grep", "still").Fails(t, 0, "/bolt/f")
	w.Run("status").Fails(t, 0, "route /disk/ is failing")
	w.Remount()
	if got := w.Read("bolt/f"); got != "still here" {
		t.Errorf("the other route holds %q", got)
	}
}
