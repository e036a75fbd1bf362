//go:build linux

package fusefs

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/process"
)

// helperName is the argv[0] that makes this program a helper.
const helperName = "deepmount-helper"

// orphanSignal tells a helper that the thread that started it has ended.
const orphanSignal = unix.SIGUSR1

// init runs on the main thread, whose id is the pid that the daemon looks for.
func init() {
	if len(os.Args) == 3 && os.Args[0] == helperName {
		minor, _ := strconv.ParseUint(os.Args[2], 10, 32)
		serveHelper(os.Args[1], uint32(minor))
		os.Exit(0)
	}
}

// helper is the daemon's end of a helper process, which does what the daemon
// must not: make system calls on the mount.
type helper struct {
	cmd     *exec.Cmd
	calls   *gob.Encoder
	answers *gob.Decoder
}

// call is a system call for the helper to make. Its paths are workspace paths.
type call struct {
	Op            callOp
	Mode          backends.Mode
	Path, NewPath string
}

type callOp uint8

const (
	callCreate callOp = iota
	callModify
	callRemove
	callRename
)

func startHelper(dir string) (*helper, error) {
	m, ok := mounts.At(dir)
	if !ok {
		return nil, fmt.Errorf("%s is not in the mount table", dir)
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName, dir, strconv.Itoa(int(m.Minor))},
		Dir: "/", Env: []string{"GOMAXPROCS=2"}, SysProcAttr: &unix.SysProcAttr{Setsid: true, Pdeathsig: orphanSignal},
	}
	calls, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &helper{cmd, gob.NewEncoder(calls), gob.NewDecoder(answers)}, cmd.Start()
}

func (h *helper) pid() uint32 { return uint32(h.cmd.Process.Pid) }

// do returns the result of a call, or an error if the helper is gone.
func (h *helper) do(c call) (result unix.Errno, err error) {
	if err := h.calls.Encode(c); err != nil {
		return 0, err
	}
	err = h.answers.Decode(&result)
	return result, err
}

func (h *helper) stop() {
	_ = h.cmd.Process.Kill()
	_ = h.cmd.Wait()
}

// serveHelper is the helper's main.
func serveHelper(dir string, minor uint32) {
	go abortWhenOrphaned(os.Getppid(), dir, minor)
	calls, answers := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var c call
		if err := calls.Decode(&c); err != nil {
			return
		}
		if err := answers.Encode(backends.Errno(c.make(dir, minor))); err != nil {
			return
		}
	}
}

func (c call) make(dir string, minor uint32) error {
	at, name, err := openParent(dir, minor, c.Path)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	switch {
	case c.Op == callRename:
		newAt, newName, err := openParent(dir, minor, c.NewPath)
		if err != nil {
			return err
		}
		defer unix.Close(newAt)
		return unix.Renameat2(at, name, newAt, newName, unix.RENAME_NOREPLACE)
	case c.Op == callRemove && c.Mode.IsDir():
		return unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	case c.Op == callRemove:
		return unix.Unlinkat(at, name, 0)
	case c.Op == callModify:
		return touch(at, name, c.Mode)
	case c.Mode.IsDir():
		return unix.Mkdirat(at, name, 0o700)
	case c.Mode.IsSymlink():
		return unix.Symlinkat(".", at, name)
	}
	return unix.Mknodat(at, name, uint32(c.Mode), 0)
}

// openParent opens the way down to a path one name at a time, so that no symlink
// and no other mount can lead a call out of the workspace.
func openParent(dir string, minor uint32, path string) (at int, name string, err error) {
	names := append([]string{dir}, strings.Split(path, "/")[1:]...)
	at = unix.AT_FDCWD
	for _, step := range names[:len(names)-1] {
		next, err := unix.Openat(at, step, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if at != unix.AT_FDCWD {
			_ = unix.Close(at)
		}
		if err != nil {
			return -1, "", unix.ESTALE
		}
		at = next
	}
	var st unix.Statx_t
	err = unix.Statx(at, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st)
	if err != nil || st.Dev_major != 0 || st.Dev_minor != minor {
		_ = unix.Close(at)
		return -1, "", unix.EXDEV
	}
	return at, names[len(names)-1], nil
}

// touch raises IN_MODIFY, and IN_CLOSE_WRITE unless the file is a program,
// which cannot be started while it is open for writing.
func touch(dir int, name string, mode backends.Mode) error {
	err := unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}, unix.AT_SYMLINK_NOFOLLOW)
	if mode.IsFile() && mode&0o111 == 0 {
		if fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); err == nil {
			_ = unix.Close(fd)
		}
	}
	return err
}

// abortWhenOrphaned ends the FUSE connection of a daemon that has been killed.
// The kernel does so itself when the daemon's last thread ends, but a thread in
// a notification may be waiting for a process that is waiting for the daemon.
// Such a daemon shows as a zombie that does not go away.
func abortWhenOrphaned(daemon int, dir string, minor uint32) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, orphanSignal)
	// The signal may have come before now, and comes while other threads are still ending.
	for ; ; <-signals {
		if !becomesZombie(daemon) {
			continue
		}
		// Either way may be closed to us: fusectl need not be mounted, and only
		// root may force an unmount.
		if os.WriteFile(fmt.Sprintf("/sys/fs/fuse/connections/%d/abort", minor), []byte("1"), 0) != nil {
			if m, ok := mounts.At(dir); ok && m.Minor == minor {
				_ = unix.Unmount(dir, unix.MNT_FORCE|unix.UMOUNT_NOFOLLOW)
			}
		}
	}
}

// becomesZombie watches a process for a few seconds, less and less often.
func becomesZombie(pid int) bool {
	for pause := 100 * time.Millisecond; pause < 10*time.Second; pause *= 2 {
		time.Sleep(pause)
		if process.Read(uint32(pid)).State == process.Zombie {
			return true
		}
	}
	return false
}
