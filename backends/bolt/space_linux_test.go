package bolt

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/deepmount/deepmount/backends"
)

const diskSize = 6 << 20

// inNamespace reports whether the test may mount. If not, it runs the test again
// in a process that may.
func inNamespace(t *testing.T) bool {
	const marker = "BOLT_TEST_IN_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

// onSmallDisk returns a path on a new filesystem of diskSize bytes.
func onSmallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=6m"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return filepath.Join(dir, "store.db")
}

// hog fills the disk that path is on, until it is released.
func hog(t *testing.T, path string) (release func()) {
	name := filepath.Join(filepath.Dir(path), "hog")
	if err := os.WriteFile(name, make([]byte, diskSize+1), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return func() { _ = os.Remove(name) }
}

func TestFullDisk(t *testing.T) {
	if inNamespace(t) {
		fillAndRecover(t, diskSize, func(t *testing.T) *rig { return openRig(t, onSmallDisk(t), Options{}) })
	}
}

func TestDiskFilledByOthers(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	r := openRig(t, onSmallDisk(t), Options{})
	r.add("old", noise(1, 1<<20))
	r = r.reopen()
	release := hog(t, r.path)
	r.fill("a", 100_000)
	r.delete("old")
	r.add("new", noise(2, 900<<10))
	r.sync()
	release()
	r.add("more", noise(3, 1<<20))
	r.reopen().holds("new", noise(2, 900<<10))
}

// overcommit accepts a file as if the disk had filled right after the call.
func overcommit(t *testing.T) (r *rig, release func()) {
	r = openRig(t, onSmallDisk(t), Options{})
	r.add("old", []byte("old"))
	r.sync()
	release = hog(t, r.path)
	id := r.add("new", nil)
	r.spare = nearDiskFull
	must(r.WriteAt(t.Context(), id, noise(1, 5<<19), 0))
	if err := r.Sync(t.Context(), id); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("Sync: got %v, want ENOSPC", err)
	}
	if report := r.Report(); !strings.Contains(report.Error, "free some space") || report.PendingFiles != 1 || report.PendingBytes != 5<<19 {
		t.Errorf("the report is %+v", report)
	}
	if _, err := r.Append(t.Context(), id, []byte("x")); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Append: got %v, want ENOSPC", err)
	}
	r.holds("new", noise(1, 5<<19))
	return r, release
}

func TestAcceptedDataWaitsForSpace(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) { // until there is some
		r, release := overcommit(t)
		release()
		time.Sleep(retryDelay)
		synctest.Wait()
		if report := r.Report(); report.Error != "" || report.PendingBytes != 0 {
			t.Errorf("the report is %+v", report)
		}
		r.crash().holds("new", noise(1, 5<<19))
		r.sound()
	})
	synctest.Test(t, func(t *testing.T) { // or it is deleted
		r, _ := overcommit(t)
		r.delete("new")
		r.add("small", []byte("text"))
		r.reopen().sound()
	})
	synctest.Test(t, func(t *testing.T) { // or Close says that it is lost
		r, _ := overcommit(t)
		if err := r.Close(); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "lost") {
			t.Errorf("Close: got %v", err)
		}
		r = r.reopen()
		r.holds("old", []byte("old"))
		r.sound()
	})
}

func TestCreatingAndCompactingOnAFullDisk(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	path := onSmallDisk(t)
	release := hog(t, path)
	if _, err := Open(path, Options{}); backends.Errno(err) != syscall.ENOSPC {
		t.Errorf("Open: got %v, want ENOSPC", err)
	}
	release()
	r := openRig(t, path, Options{})
	r.add("large", noise(1, diskSize/2))
	want := r.dump()
	if _, _, err := r.Compact(t.Context()); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "unchanged") {
		t.Errorf("Compact: got %v", err)
	}
	if !maps.Equal(r.reopen().dump(), want) || len(must(os.ReadDir(filepath.Dir(path)))) != 1 {
		t.Error("the store changed, or its copy was left behind")
	}
}
