//go:build linux

package forks_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// crashInMerge kills the daemon as soon as a merge has made a file, and mounts again.
func crashInMerge(t *testing.T, w *harness.Workspace, file string, args ...string) {
	merging := exec.Command(harness.Binary(), append([]string{"-C", w.Dir, "merge"}, args...)...)
	harness.Check(t, merging.Start())
	harness.Eventually(t, "the merge has made "+file, func() bool {
		_, err := os.Stat(file)
		return err == nil
	})
	w.Kill()
	t.Log("the merge ended with:", merging.Wait())
	w.Start()
}

func TestMergeThatACrashCutShortIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"disk", "bolt"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w, parent := mountKind(t, kind, "-r", "/d/200-seen/=disk:seen")
			parent.sh(`git init -qb main --template=; echo 200-seen >.gitignore
				for i in $(seq 100 399); do printf '%s\n' 1 2 3 4 5 >d/$i; done; git add .; git commit -qm start`)
			parent.fork("a").sh(`for f in d/???; do printf '%s\n' fork 2 3 4 5 last >$f; done; git commit -qam by-fork; touch d/200-seen/begun`)
			parent.sh(`for f in d/???; do printf '%s\n' parent 2 3 4 5 >$f; done; sync .`)
			crashInMerge(t, w, filepath.Join(w.Base, "seen/begun"), "a", "--markers")

			parent.sh("git fsck --no-dangling")
			parent.ok("merge", "a", "--markers")
			parent.prints("cat d/??? | sort | uniq -c", "300 2 300 3 300 4 300 5 300 <<<<<<< parent 300 ======= 300 >>>>>>> a 300 fork 300 last 300 parent")
			parent.prints("git fsck --full 2>&1; git log --format=%s; git status -s | cut -c1-2 | uniq -c", "by-fork start 300 M")
			lacks(t, parent.ok("status"), "cut short")
			parent.ok("fork", "a", "--delete")
		})
	}
}
