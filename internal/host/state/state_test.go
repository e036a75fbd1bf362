package state

import (
	"os"
	"path/filepath"
	"testing"
)

// Users' default stores are found by this name.
func TestTheDefaultDirectoryNeverChanges(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", "/nonexistent")
	if got, err := Default("/home/user/workspace"); got != "/nonexistent/deepmount/workspace-286aeae258ac" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestCanonical(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, target := range map[string]string{"near": "real/../real", "far": dir + "/near", "loop": "loop"} {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Canonical(dir + "/far/missing/"); got != dir+"/real/missing" {
		t.Errorf("got %s, %v", got, err)
	}
	if got, err := Canonical(dir + "/loop"); err == nil {
		t.Errorf("a loop resolved to %s", got)
	}
}
