//go:build linux && bench

package mounted_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

// TestBenchStore gives bench.py a cluster and the binary.
func TestBenchStore(t *testing.T) {
	c, root := postgres.Start(t), harness.Root(t)
	cmd := exec.Command(filepath.Join(root, ".cache/store/py/bin/python"), "bench.py", harness.TempDir(t), c.Database(t), c.Database(t))
	cmd.Env = append(os.Environ(), "PYTHONPATH="+filepath.Join(root, "clients/python/src"), "DEEPMOUNT_BIN="+harness.Binary(), "LANGSMITH_TRACING=false")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	harness.Check(t, cmd.Run())
}
