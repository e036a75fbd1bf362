//go:build soak && linux && amd64

// Package oldkernel_test runs end-to-end tests on the oldest kernel and bubblewrap
// that are supported, which are Debian 11's, under software emulation.
package oldkernel_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestMain(m *testing.M) {
	harness.Patience = time.Hour
	harness.Main(m)
}

// suites names the tests to run in the guest, by package.
var suites = map[string][]string{
	"mount": {
		"TestTheMainJob", "TestTheSameCommandWorksAfterAKill", "TestWarmReadsSendNoRequest", "TestRenameAcrossRoutes",
		"TestCopyFileRangeKeepsHoles", "TestAFileOpenedAsAnEditorSavesItCanBeUsed", "TestWatchersSeeAToolsRenameAsAMove",
	},
	"tools":   {"TestMountShowsEachCallAtOnce", "TestOpenDescriptorsShareTheView", "TestWatchersHearOfChanges"},
	"policy":  {"TestNothingGetsAroundTheRules"},
	"overlay": {"TestDiscardRefreshesTheKernel", "TestAShellCarriesOnAcrossApply"},
	"exec":    {"TestToolsAndCommandsShareTheirPaths", "TestCommandsMakeNoUserNamespace", "TestACommandKeepsItsPlaceAcrossAnApply"},
}

var only = flag.String("only", "", "run only the tests that match this `regexp` in the guest")

// The guest's console is in .cache/oldkernel/console while it runs.
func TestSoakOldKernel(t *testing.T) {
	root, job := harness.Root(t), harness.TempDir(t)
	guest := filepath.Join(root, ".cache/oldkernel")
	harness.Exec(t, exec.Command("bash", "fetch.sh", guest)).OK(t)
	harness.Exec(t, exec.Command("cp", harness.Binary(), job+"/deepmount")).OK(t)
	script := "uname -r; bwrap --version; export DEEPMOUNT_BIN=/job/deepmount\n"
	var chosen []string
	pattern := regexp.MustCompile(*only)
	for name, tests := range suites {
		tests = slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return !pattern.MatchString(test) })
		if len(tests) == 0 {
			continue
		}
		chosen = append(chosen, tests...)
		harness.Exec(t, exec.Command("go", "test", "-c", "-tags", "nosdks", "-o", filepath.Join(job, name), "../"+name)).OK(t)
		script += fmt.Sprintf("/job/%s -test.v -test.run '^(%s)$'\n", name, strings.Join(tests, "|"))
	}
	harness.Check(t, os.WriteFile(job+"/run", []byte(script), 0o644))

	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-no-reboot", "-nic", "none", "-display", "none", "-serial", "file:"+guest+"/console",
		"-kernel", guest+"/vmlinuz", "-initrd", guest+"/initrd", "-append", "console=ttyS0 quiet panic=-1 mitigations=off")
	for tag, dir := range map[string]string{"usr": "/usr", "etc": "/etc", "job": job} {
		qemu.Args = append(qemu.Args, "-virtfs", fmt.Sprintf("local,path=%s,mount_tag=%s,security_model=none,readonly=on,multidevs=remap", dir, tag))
	}
	harness.Exec(t, qemu).OK(t)
	console, err := os.ReadFile(guest + "/console")
	harness.Check(t, err)
	t.Logf("%s", console)
	for _, name := range chosen {
		if !strings.Contains(string(console), "\n--- PASS: "+name+" ") {
			t.Errorf("%s did not pass", name)
		}
	}
}
