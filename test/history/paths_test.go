package history

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestCommandsFollowASymlinkIntoTheMount(t *testing.T) {
	w := harness.Mount(t)
	harness.Check(t, os.Symlink("ws/results", filepath.Join(w.Base, "link")))
	for _, path := range []string{filepath.Join(w.Base, "link", "f"), "link/f"} {
		w.Run("write", path, "old\n").OK(t)
		before := lastStep(t, w)
		w.Run("write", path, "new\n").OK(t)
		w.Run("write", "/results/other", path).OK(t)

		log := w.Run("log", path).OK(t)
		contains(t, log, "modified /results/f")
		lacks(t, log, "other")
		diff := w.Run("diff", before, path).OK(t)
		contains(t, diff, "-old\n+new\n")
		lacks(t, diff, "other")
		w.Run("restore", before, path).OK(t)
		equal(t, w.Read("results/f"), "old\n")
		equal(t, w.Read("results/other"), path)
	}
}
