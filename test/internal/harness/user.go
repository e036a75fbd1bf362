package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// UserID is the ordinary user and group that tests run as: nobody.
const UserID = 65534

const isolatedVariable = "DEEPMOUNT_TEST_ISOLATED"

// openDevice gives a mount namespace a /dev/fuse that all may open.
const openDevice = `
mkdir "$SCRATCH/dev" && mount -t tmpfs -o dev none "$SCRATCH/dev"
mknod -m 666 "$SCRATCH/dev/fuse" c 10 229 && mount --bind "$SCRATCH/dev/fuse" /dev/fuse
`

// AsUser makes the calling test run as an ordinary user. Under root it runs the
// test again in a child process and returns false, and the test then returns:
//
//	if !harness.AsUser(t) {
//		return
//	}
//
// The child has its own HOME, and starts there, not in the package's directory.
func AsUser(t *testing.T) bool {
	t.Helper()
	return os.Geteuid() != 0 || AsUserAfter(t, "")
}

// AsUserAfter is AsUser in a private mount namespace that a script, run as root,
// prepares first. It may use the directory $SCRATCH. The test needs root.
func AsUserAfter(t *testing.T, script string) bool {
	t.Helper()
	return isolate(t, openDevice+script, fmt.Sprintf("setpriv --reuid %d --regid %[1]d --clear-groups", UserID))
}

// Isolated is AsUserAfter for a test that stays root.
func Isolated(t *testing.T, script string) bool {
	t.Helper()
	return isolate(t, script, "")
}

func isolate(t *testing.T, script, launcher string) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		return true
	}
	if os.Geteuid() != 0 {
		t.Fatal("this test sets up a mount namespace, so it must be started as root")
	}
	scratch := TempDir(t)
	self, err := os.Executable()
	Check(t, err)
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	// The namespace starts with copies of other tests' mounts, which would keep
	// those from ending. The binaries may lie where the user cannot reach them.
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", fmt.Sprintf(`
grep ' fuse\.' /proc/self/mounts | cut -d' ' -f2 | while read -r dir; do umount -cl "$dir" 2>/dev/null || true; done
install -d -o %d -g %[1]d "$HOME"
touch "$SCRATCH/test" "$SCRATCH/deepmount"
mount --bind "$0" "$SCRATCH/test" && mount --bind "$1" "$SCRATCH/deepmount"
%s
cd "$HOME" && exec %s "$SCRATCH/test" -test.v -test.run "$2"`, UserID, script, launcher), self, binary, strings.Join(pattern, "/"))
	home := filepath.Join(scratch, "home")
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "SCRATCH="+scratch, "HOME="+home, "TMPDIR=/tmp",
		"DEEPMOUNT_BIN="+filepath.Join(scratch, "deepmount"), "XDG_CACHE_HOME="+home+"/.cache", "XDG_CONFIG_HOME="+home+"/.config",
		"GOCACHE="+home+"/.cache/go", "GOPATH="+home+"/go", "GOCOVERDIR=")
	result := Exec(t, cmd)
	if result.Status != 0 || !strings.Contains(result.Stdout, "--- PASS: "+t.Name()+" ") {
		t.Fatalf("in its own namespace, the test failed with status %d:\n%s%s", result.Status, result.Stdout, result.Stderr)
	}
	if testing.Verbose() {
		t.Log(result.Stdout)
	}
	return false
}
