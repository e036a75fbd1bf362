package compat

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// advice matches what apidiff says besides its findings.
var advice = regexp.MustCompile(`(?m)^Ignoring internal package .*\n`)

func TestGoNames(t *testing.T) {
	const module = "github.com/deepmount/deepmount"
	root := harness.Root(t)
	apidiff := func(t *testing.T, dir string, args ...string) string {
		cmd := exec.Command(filepath.Join(root, ".cache/bin/apidiff"), append([]string{"-m"}, args...)...)
		cmd.Dir = dir
		return harness.Exec(t, cmd).OK(t)
	}
	for version, commit := range releases {
		t.Run(version, func(t *testing.T) {
			released := harness.TempDir(t)
			harness.Sh(t, root, "git archive "+commit+" | tar -xC "+released).OK(t)
			exported := filepath.Join(released, "exported")
			apidiff(t, released, "-w", exported, module)
			if breaks := advice.ReplaceAllString(apidiff(t, root, "-incompatible", exported, module), ""); breaks != "" {
				t.Errorf("these changes break programs written against %s:\n%s", version, breaks)
			}
		})
	}
}
