//go:build linux

package exec

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

const canary = "canary-51c9"

func writeCanary(t *testing.T, path string) string {
	harness.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Check(t, os.WriteFile(path, []byte(canary), 0o644))
	return path
}

// fails checks that a command fails, says why, and shows no canary.
func (w *workspace) fails(command, why string) {
	w.t.Helper()
	if r := w.execute(command); r.ExitCode == 0 || !strings.Contains(r.Output, why) || strings.Contains(r.Output, canary) {
		w.t.Errorf("%s: got %+v, want %q", command, r, why)
	}
}

func TestSystemProgramsWork(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mount(t, "--exec", "sandbox")
		harness.Check(t, w.writeFile("/results/run.py", "import getpass, multiprocessing, socket, ssl, tempfile\n"+
			"multiprocessing.Lock(); getpass.getuser(); socket.gethostbyname('localhost'); print(tempfile.gettempdir())\n"))
		w.prints("/usr/bin/python3 /results/run.py", "/tmp\n")
		w.prints(`echo 'int main() { return 7; }' >a.c && cc a.c && ./a.out; echo $?`, "7\n")
		w.prints("test -s /etc/ssl/certs/ca-certificates.crt && script -qec tty /dev/null", "/dev/pts/0\r\n")
		w.prints("git init -q r && tar c r | tar x -C /results && git -C /results/r status --short && echo a b | awk '{print $2}'", "b\n")
	})
}

func TestMountPointsStayOutOfTheWorkspace(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		toolchain := harness.TempDir(t)
		harness.Check(t, os.Mkdir(toolchain+"/bin", 0o755))
		harness.Check(t, os.WriteFile(toolchain+"/bin/mytool", []byte("#!/bin/sh\necho mine\n"), 0o755))
		w := mount(t, "--exec", "sandbox", "--exec-path", toolchain, "-r", "/=disk:root")
		w.prints("mytool; mkdir made; ls -A /; echo $TMPDIR", "mine\nmade\n/dev/shm\n")
		w.fails("touch "+toolchain+"/x", "Read-only")
		w.fails("touch /usr/x", "Read-only")
		if got := w.Sh("ls -A . ../root") + w.Run("ls", "/").OK(t); strings.Count(got, "made") != 3 || strings.Contains(got, "usr") || strings.Contains(got, "tmp") {
			t.Errorf("the listings show:\n%s", got)
		}
		harness.Sh(t, w.Dir, "mkdir -p etc/app").Fails(t, 1, "Read-only")
		if err := w.writeFile("/lib/util.py", ""); err == nil || !strings.Contains(err.Error(), "/project/lib") {
			t.Errorf("a tool's write to /lib: got %v", err)
		}
		// The workspace may have the directories above a mount point.
		harness.Check(t, w.writeFile("/tmp/f", "shared"))
		w.prints("mytool; cat /tmp/f; echo $TMPDIR", "mine\nshared/tmp\n")
		w.fails("mv /tmp /moved", "Read-only")
	})
}

func TestCollisionIsReported(t *testing.T) {
	w := mount(t, "--exec", "sandbox", "-r", "/=disk:root")
	w.prints("echo ok", "ok\n")
	writeCanary(t, filepath.Join(w.Base, "root/etc/app.conf"))
	if _, err := w.try(tools.ExecuteArgs{Command: "true"}); err == nil || !strings.Contains(err.Error(), "its own /etc") {
		t.Errorf("got %v", err)
	}
	harness.Eventually(t, "the entry can be moved away", func() bool { return os.Rename(w.Path("etc"), w.Path("config")) == nil })
	w.prints("cat /config/app.conf", canary)
	w.Unmount()
	writeCanary(t, filepath.Join(w.Base, "root/lib/util.py"))
	w.TryStart().Fails(t, 1, "its own /lib", "/project/")
}

func TestHostIsOutOfReach(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		other := mount(t)
		other.Write("canary", canary)
		w := prepare(t, "--exec", "sandbox", "-r", "/d/=disk:store", "--deny", "rw:/d/secret")
		home := harness.TempDir(t)
		w.Env = []string{"HOME=" + home, "TOKEN=" + canary}
		// Both workspaces lie in directories that the sandbox is told to show.
		w.Args = append(w.Args, "--exec-path", w.Base, "--exec-path", other.Base)
		shown := writeCanary(t, w.Base+"/shown")
		secret := writeCanary(t, w.Base+"/store/secret")
		w.Start()
		w.prints("cat "+shown, canary)
		for _, path := range []string{
			writeCanary(t, home+"/.ssh/key"), writeCanary(t, harness.TempDir(t)+"/file"), writeCanary(t, w.State+"/canary"),
			secret, w.Socket, other.Path("canary"), other.Socket,
		} {
			for _, prefix := range []string{"", "/..", "/proc/1/root"} {
				w.fails("ls "+prefix+path, "No such file")
			}
		}
		neighbour := exec.Command("sleep", "600")
		neighbour.Env = []string{"TOKEN=" + canary}
		harness.Check(t, neighbour.Start())
		defer func() { _, _ = neighbour.Process.Kill(), neighbour.Wait() }()
		w.fails("kill -0 "+strconv.Itoa(neighbour.Process.Pid), "No such process")
		w.prints("grep -c "+canary[:7]+"[0-9] /proc/1/environ /proc/self/environ; echo /proc/[0-9]*; grep CapEff /proc/self/status",
			"/proc/1/environ:0\n/proc/self/environ:0\n/proc/1 /proc/2\nCapEff:\t0000000000000000\n")
		// This asks for the id of the command's own process keyring, and creates none.
		w.prints(fmt.Sprintf(`perl -e 'syscall(%d, 0, -2, 0); print $!'`, unix.SYS_KEYCTL), "Function not implemented")
	})
}

// An apply has the kernel check all that it holds. An old one would drop the
// names, and with them the command's directory and the mounts below.
func TestACommandKeepsItsPlaceAcrossAnApply(t *testing.T) {
	shown := harness.TempDir(t)
	file := writeCanary(t, shown+"/file")
	w := prepare(t, "--exec", "sandbox", "--exec-path", shown, "-r", "/=overlay:project")
	harness.Sh(t, w.Base, "mkdir -p project/src/deep project"+filepath.Dir(shown)).OK(t)
	w.Start()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.prints(`cd /src/deep; echo x >ready; until [ -e /src/go ]; do sleep 0.05; done; /bin/pwd; cat `+file, "/src/deep\n"+canary)
	}()
	harness.Eventually(t, "the command runs", func() bool {
		content, _ := os.ReadFile(w.Path("src/deep/ready"))
		return len(content) > 0
	})
	w.Run("apply", "/").OK(t)
	w.Write("src/go", "")
	<-done
}

// The error is the filter's, which holds with any version of bubblewrap.
func TestCommandsMakeNoUserNamespace(t *testing.T) {
	w := mount(t, "--exec", "sandbox")
	w.fails("unshare --user true", "Operation not permitted")
	w.prints(fmt.Sprintf(`perl -e 'syscall(%d, %d, 0, 0, 0, 0); print $!'`, unix.SYS_CLONE, unix.CLONE_NEWUSER), "Operation not permitted")
	w.prints(fmt.Sprintf(`perl -e 'syscall(%d, 0, 0); print $!'`, unix.SYS_CLONE3), "Function not implemented")
	w.prints(`perl -Mthreads -e 'print threads->create(sub { "threads work" })->join'`, "threads work")
}

// The test has an /etc/shadow and a /dev of its own.
func TestRootsFilesAreOutOfReach(t *testing.T) {
	if !harness.Isolated(t, `cd "$SCRATCH"; echo `+canary+` >shadow; chmod 600 shadow
mount --bind shadow /etc/shadow; mount --bind shadow /etc/services
for option in dev nodev; do mkdir $option; mount -t tmpfs -o $option none $option; done
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fuse dev; mount --bind dev /dev`) {
		return
	}
	for _, volume := range []string{"dev", "nodev"} {
		w := mount(t, "--exec", "sandbox", "--state", filepath.Join(os.Getenv("SCRATCH"), volume, "state"))
		w.fails("cat /etc/shadow", "No such file")
		w.fails("cat /etc/services", "No such file")
		w.prints("grep -c ' /proc proc ro,' /proc/mounts", "1\n")
		w.prints("chmod 600 /dev/null /dev/stdin; stat -c %a /dev/null", "600\n")
		w.execute("chmod 600 /dev/tty")
		w.Unmount()
		if got := harness.Sh(t, "/dev", "stat -c %a null tty; find . -name 'deepmount-*'").OK(t); got != "666\n666\n" {
			t.Errorf("with the state on a %s volume, /dev now has %q", volume, got)
		}
	}
}

func TestNetworkIsASwitch(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		harness.Check(t, err)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = conn.Write([]byte(canary))
				_ = conn.Close()
			}
		}()
		fetch := fmt.Sprintf("bash -c 'cat </dev/tcp/localhost/%d'", listener.Addr().(*net.TCPAddr).Port)
		mount(t, "--exec", "sandbox").fails(fetch, "Connection refused")
		mount(t, "--exec", "sandbox", "--exec-network").prints(fetch, canary)
	})
}

func TestLimits(t *testing.T) {
	asBoth(t, func(t *testing.T) {
		w := mount(t, "--exec", "sandbox", "--exec-max-memory", "100M", "--exec-max-processes", "20")
		const hold = `/usr/bin/python3 -c 'import time; x = b"x" * (%d << 20); time.sleep(%d)'`
		w.prints(fmt.Sprintf(hold, 50, 0)+"; for i in $(seq 10); do sleep 0.1 & done; wait; echo within", "within\n")
		w.fails(fmt.Sprintf(hold, 200, 0), "MemoryError")
		w.fails(fmt.Sprintf("for i in 1 2 3; do "+hold+" & done; wait", 50, 600), "over 100 MiB")
		w.fails("head -c 200000000 /dev/zero >/dev/shm/f", "No space")
		why := "fork"
		if os.Geteuid() == 0 {
			why = "over 20 processes"
		}
		w.fails("for i in $(seq 40); do sleep 600 & done; wait", why)
	})
}

func TestSandboxNeverFallsBack(t *testing.T) {
	w := prepare(t, "--exec", "sandbox")
	w.Env = []string{"PATH=" + onlyProgram(t, "fusermount3")}
	w.TryStart().Fails(t, 1, "apt install bubblewrap")
}

// onlyProgram returns a PATH that has one program.
func onlyProgram(t *testing.T, name string) string {
	dir := harness.TempDir(t)
	path, err := exec.LookPath(name)
	harness.Check(t, err)
	harness.Check(t, os.Symlink(path, filepath.Join(dir, name)))
	return dir
}
