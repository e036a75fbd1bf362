//go:build linux

package mount_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestClearingADeadMountSparesTheNextUserOfItsState(t *testing.T) {
	dead, live := harness.Mount(t), harness.New(t)
	dead.Kill()
	live.State = dead.State
	live.Start()
	live.Write("tmp/f", "still here")
	dead.Unmount()
	equal(t, "the dead one is mounted", mounted(dead.Dir), false)
	equal(t, "content", live.Read("tmp/f"), "still here")
}

func TestACommandInADeadMountGoesToNoOtherWorkspace(t *testing.T) {
	dead, live := harness.Mount(t), harness.Mount(t)
	live.Write("f", "of another workspace")
	harness.Sh(t, dead.Dir, fmt.Sprintf(`kill -9 %d; while stat -f . &>/dev/null; do sleep 0.01; done
		"$DEEPMOUNT" read /f`, dead.PID())).Fails(t, 1, dead.Dir, "died")
	dead.AwaitExit()
}

func TestDotDotMeansWhatItDoesToOtherPrograms(t *testing.T) {
	w := harness.New(t)
	t.Cleanup(func() { harness.Run(t, "/", "unmount", "--force", filepath.Join(w.Base, "real/ws")) })
	equal(t, "content", harness.Sh(t, w.Base, `
		mkdir -p real/in real/data; echo mine > real/data/f; ln -s real/in link; cd link
		"$DEEPMOUNT" mount ../ws --state ../state -r /=disk:../data >/dev/null
		cat ../ws/f || true
		"$DEEPMOUNT" unmount ../ws >/dev/null`).OK(t), "mine\n")
}

func TestNohupKeepsAForegroundDaemonFromHangingUp(t *testing.T) {
	w := harness.New(t)
	daemon := exec.Command("nohup", harness.Binary(), "serve", w.Dir, "--state", w.State, "-f", "--json")
	output, err := daemon.StdoutPipe()
	check(t, err)
	check(t, daemon.Start())
	defer func() { _ = daemon.Process.Signal(syscall.SIGTERM); _ = daemon.Wait() }()
	_, err = bufio.NewReader(output).ReadString('\n')
	check(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.Process.Pid))
	check(t, err)
	_, mask, _ := strings.Cut(string(status), "SigIgn:\t")
	ignored, err := strconv.ParseUint(mask[:16], 16, 64)
	check(t, err)
	equal(t, "SIGHUP is ignored", ignored&(1<<(syscall.SIGHUP-1)) != 0, true)
}

func TestTheDaemonKeepsNoDescriptorOfItsCaller(t *testing.T) {
	w := harness.New(t)
	t.Cleanup(func() { harness.Run(t, "/", "unmount", "--force", w.Dir) })
	harness.Sh(t, w.Base, `(flock 9; "$DEEPMOUNT" mount ws --state state) 9>lock; flock --nonblock lock true`).OK(t)
}

func TestMountingTheCurrentDirectorySaysHowToEnterIt(t *testing.T) {
	w := harness.New(t)
	t.Cleanup(func() { harness.Run(t, "/", "unmount", "--force", w.Dir) })
	harness.Sh(t, w.Base, `mkdir ws; cd ws; "$DEEPMOUNT" mount . --state ../state; cd "$PWD"; test -d results`).Fails(t, 0, `cd "$PWD"`)
}

func TestAStoreThatAnotherRouteShowsIsWarnedOf(t *testing.T) {
	w := harness.Mount(t, "-r", "/results/=bolt:project/results.db", "-r", "/project/=disk:project")
	w.Run("status").Fails(t, 0, "route /project/ shows", "the store of route /results/")
}
