//go:build linux

package mount_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestAStartThatFailsLateSparesARecoveredSandbox(t *testing.T) {
	s := standin.Start(t, "e2b", standin.Options{})
	w := harness.New(t, "-r", "/box/=e2b:")
	w.Env = s.Env()
	w.Start()
	w.Sh("echo survives >box/f; sync box/f")
	w.Kill()

	check(t, os.Remove(w.Socket))
	check(t, os.MkdirAll(filepath.Join(w.Socket, "in the way"), 0o700))
	w.TryStart().Fails(t, 1, "listening")
	check(t, os.RemoveAll(w.Socket))
	equal(t, "sandboxes after a failure to listen", len(s.Boxes()), 1)

	unheard := exec.Command("sh", "-c", `exec "$@" >/dev/full`, "sh", harness.Binary(), "mount", w.Dir, "--state", w.State, "-f", "--json", "-r", "/box/=e2b:")
	unheard.Env = append(os.Environ(), w.Env...)
	harness.Exec(t, unheard).Fails(t, 1, "no space")
	equal(t, "mounted", mounted(w.Dir), false)

	w.Start()
	equal(t, "the file", w.Read("box/f"), "survives\n")
	equal(t, "the sandbox is called empty", strings.Contains(w.Unmount(), "/box/: it was empty"), false)
}
