package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/process"
)

func checks(dir string) []check {
	return []check{
		{"kernel", kernel},
		{"fuse", device},
		{"fusermount3", fusermount},
		{"mount", func() (Status, string, string) { return trialMount(dir) }},
		{"user_allow_other", allowOther},
		{"user_namespaces", userNamespaces},
		{"bubblewrap", bubblewrap},
		{"stale_mounts", staleMounts},
	}
}

// gVisorBuild is how gVisor's /proc/version ends, whatever release it claims.
const gVisorBuild = "#1 SMP Sun Jan 10 15:06:54 PST 2016"

const containerFix = "in a container, start it with --device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined; or " + serveInstead

func isRoot() bool { return os.Geteuid() == 0 }

func kernel() (Status, string, string) {
	version, _ := os.ReadFile("/proc/version") // staleMounts reports a missing /proc
	var release string
	var major, minor int
	_, _ = fmt.Sscanf(string(version), "Linux version %s", &release)
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	switch {
	case strings.Contains(string(version), gVisorBuild):
		return Problem, "this is gVisor, whose FUSE can neither list a workspace nor be told of changes",
			"use a container runtime with a Linux kernel, such as runc; or " + serveInstead
	case err != nil:
		return Note, "/proc/version does not name it", "check that it is Linux 5.10 or later"
	case major < 5 || major == 5 && minor < 10:
		return Problem, "Linux " + release + " is older than 5.10, the oldest that is supported", "upgrade it; or " + serveInstead
	}
	return OK, "Linux " + release, ""
}

func device() (Status, string, string) {
	f, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Problem, "there is no /dev/fuse", "sudo modprobe fuse; " + containerFix
	case errors.Is(err, syscall.EACCES):
		return Problem, err.Error(), "sudo chmod 666 /dev/fuse; " + containerFix
	case err != nil:
		return Problem, err.Error(), "sudo modprobe fuse; " + containerFix
	}
	_ = f.Close()
	return OK, "/dev/fuse can be opened", ""
}

func fusermount() (Status, string, string) {
	const install = "sudo apt install fuse3, or sudo dnf install fuse3"
	path, err := exec.LookPath("fusermount3")
	if err != nil {
		path, err = exec.LookPath("fusermount")
	}
	switch {
	case err != nil && isRoot():
		return Note, "it is not on the PATH, so only root can mount", install
	case err != nil:
		return Problem, "it is not on the PATH", install
	case isRoot():
		return OK, path, ""
	}
	var st unix.Stat_t
	var volume unix.Statfs_t
	noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	switch {
	case unix.Stat(path, &st) != nil || st.Uid != 0 || st.Mode&unix.S_ISUID == 0:
		return Problem, path + " is not setuid root", fmt.Sprintf("sudo chown root %s && sudo chmod u+s %[1]s", format.ShellWord(path))
	case unix.Statfs(path, &volume) == nil && volume.Flags&unix.ST_NOSUID != 0:
		return Problem, path + " is on a filesystem mounted nosuid", "remount that with suid, or install fuse3 on another"
	case noNewPrivileges == 1:
		return Problem, "this process may not gain privileges, so setuid does nothing",
			"drop NoNewPrivileges=yes from the systemd unit, or no-new-privileges from the container's options"
	}
	return OK, path, ""
}

func allowOther() (Status, string, string) {
	if isRoot() {
		return OK, "root does not need it", ""
	}
	conf, _ := os.ReadFile("/etc/fuse.conf") // a missing file allows nothing
	for line := range strings.Lines(string(conf)) {
		if strings.TrimSpace(line) == "user_allow_other" {
			return OK, "--allow-other is available", ""
		}
	}
	return Note, "it is not in /etc/fuse.conf; only --allow-other needs it", "echo user_allow_other | sudo tee -a /etc/fuse.conf"
}

func userNamespaces() (Status, string, string) {
	cmd := exec.Command("/bin/sh", "-c", ":")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	if err := cmd.Run(); err != nil {
		// A security module may still let bubblewrap make one.
		if program, missing := process.FindBubblewrap(); missing != nil || program.Try(false) != nil {
			return Problem, fmt.Sprintf("none can be made (%v), and --exec sandbox needs one", backends.Errno(err)), process.NamespaceFix()
		}
	}
	return OK, "they can be made", ""
}

func bubblewrap() (Status, string, string) {
	program, err := process.FindBubblewrap()
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "; ")
		return Problem, cause + ", and --exec sandbox needs it", process.BubblewrapInstall
	}
	if err := program.Try(false); err != nil {
		return Problem, err.Error(), process.BubblewrapFix(err.Error())
	}
	if !program.Has("--size") {
		return Note, "a trial sandbox worked, but this version cannot hold /dev/shm to the memory limit", "install bubblewrap 0.8 or later"
	}
	return OK, "a trial sandbox worked", ""
}

func staleMounts() (Status, string, string) {
	dirs, err := mounts.Workspaces()
	if err != nil {
		return Problem, err.Error(), "mount /proc"
	}
	var faults, fixes []string
	for _, dir := range slices.Compact(dirs) {
		switch err := ask(dir); {
		case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED):
			faults = append(faults, fmt.Sprintf("the daemon of %q has died", dir))
			fixes = append(fixes, "deepmount unmount "+format.ShellWord(dir))
		case errors.Is(err, unix.ETIMEDOUT):
			faults = append(faults, fmt.Sprintf("the daemon of %q does not answer", dir))
			fixes = append(fixes, "kill that daemon, then deepmount unmount "+format.ShellWord(dir))
		}
	}
	if len(faults) > 0 {
		return Problem, strings.Join(faults, "; "), strings.Join(fixes, "; ")
	}
	return OK, "there are none", ""
}

// ask puts a question to a mount that the kernel never answers from its caches.
func ask(dir string) error {
	answer := make(chan error, 1)
	go func() { answer <- unix.Statfs(dir, new(unix.Statfs_t)) }()
	select {
	case err := <-answer:
		return err
	case <-time.After(5 * time.Second):
		return unix.ETIMEDOUT
	}
}
