//go:build linux

// Package docs holds the manual to the product: it runs the pages' commands, and follows their links.
package docs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/manual"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestREADME(t *testing.T) {
	if reader := newReader(t); reader != nil {
		reader.FollowREADME(os.ExpandEnv("$SCRATCH/repository/README.md"))
	}
}

func TestPages(t *testing.T) {
	for _, page := range []string{"run", "mount", "threads", "debugging", "forks", "api", "disk", "execute", "maintenance", "overlay", "permissions", "python", "tools"} {
		t.Run(page, func(t *testing.T) {
			if reader := newReader(t); reader != nil {
				reader.Follow(os.ExpandEnv("$SCRATCH/repository/docs/" + page + ".md"))
			}
		})
	}
}

// install shows an ordinary user the repository, and a Python with the client,
// wherever those lie.
const install = `
cd "$SCRATCH" && mkdir bin repository python packages
mount --bind '%s' repository; mount --bind '%s' python; mount --bind '%s' packages
touch bin/deepmount && mount --bind deepmount bin/deepmount
cat > bin/python <<END
#!/bin/sh
export DEEPMOUNT_BIN=$SCRATCH/bin/deepmount LD_LIBRARY_PATH=$SCRATCH/python/lib
PYTHONPATH=$SCRATCH/repository/clients/python/src:$SCRATCH/packages exec $SCRATCH/python/bin/python%s "\$@"
END
chmod 755 bin/python
`

// newReader returns nil once the test has been run again, as an ordinary user.
func newReader(t *testing.T) *manual.Reader {
	script := ""
	if os.Geteuid() == 0 {
		root := harness.Root(t)
		python := exec.Command(filepath.Join(root, ".cache/clients-python/bin/python"), "-c",
			`import sys, sysconfig; print(sys.base_prefix, sysconfig.get_path("purelib"), sysconfig.get_python_version(), sep="\n")`)
		facts := strings.Split(harness.Exec(t, python).OK(t), "\n")
		script = fmt.Sprintf(install, root, facts[0], facts[1], facts[2])
	}
	if !harness.AsUserAfter(t, script) {
		return nil
	}
	scratch := os.Getenv("SCRATCH")
	reader := manual.NewReader(t, scratch+"/bin")
	reader.Sh("cp -r " + scratch + "/repository/examples .")
	return reader
}
