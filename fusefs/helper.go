//go:build linux

package fusefs

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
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
	calls   io.WriteCloser
	answers io.Reader
	failed  bool
}

// call is a change for the helper to repeat.
type call struct {
	Op   backends.ChangeOp
	Mode backends.Mode
	Path string
}

func startHelper(dir string, log *slog.Logger) *helper {
	m, ok := mounts.At(dir)
	if !ok {
		return &helper{failed: true}
	}
	h := &helper{cmd: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName, dir, strconv.Itoa(int(m.Minor))},
		Dir: "/", Env: []string{"GOMAXPROCS=2"}, SysProcAttr: &unix.SysProcAttr{Setsid: true, Pdeathsig: orphanSignal},
	}}
	var err error
	h.calls, err = h.cmd.StdinPipe()
	if err == nil {
		h.answers, err = h.cmd.StdoutPipe()
	}
	if err == nil {
		err = h.cmd.Start()
	}
	if err != nil {
		h.failed = true
		log.Warn("watchers will not hear of changes made outside the mount: the helper process did not start", "error", err)
	}
	return h
}

func (h *helper) pid() uint32 { return uint32(h.cmd.Process.Pid) }

// do sends a call: its kind, mode, and path up to a NUL. The answer is one byte.
func (h *helper) do(c call) (final, alive bool) {
	message := binary.NativeEndian.AppendUint32([]byte{byte(c.Op)}, uint32(c.Mode))
	if _, err := h.calls.Write(append(append(message, c.Path...), 0)); err != nil {
		return false, false
	}
	var answer [1]byte
	_, err := io.ReadFull(h.answers, answer[:])
	return answer[0] == 1, err == nil
}

func (h *helper) stop() {
	if h != nil && !h.failed {
		_ = h.cmd.Process.Kill()
		_ = h.cmd.Wait()
	}
}

// serveHelper is the helper's main.
func serveHelper(dir string, minor uint32) {
	go abortWhenOrphaned(os.Getppid(), dir, minor)
	calls := bufio.NewReader(os.Stdin)
	for {
		var head [5]byte
		if _, err := io.ReadFull(calls, head[:]); err != nil {
			return
		}
		path, err := calls.ReadString(0)
		if err != nil {
			return
		}
		c := call{backends.ChangeOp(head[0]), backends.Mode(binary.NativeEndian.Uint32(head[1:])), path[:len(path)-1]}
		answer := []byte{1}
		if errors.Is(c.make(dir, minor), unix.ENOENT) {
			answer[0] = 0
		}
		if _, err := os.Stdout.Write(answer); err != nil {
			return
		}
	}
}

// make opens the way down one name at a time, so that no symlink and no other
// mount can lead the call out of the workspace.
func (c call) make(dir string, minor uint32) error {
	names := append([]string{dir}, strings.Split(c.Path, "/")[1:]...)
	at, name := unix.AT_FDCWD, names[len(names)-1]
	for _, step := range names[:len(names)-1] {
		next, err := unix.Openat(at, step, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return unix.ESTALE
		}
		defer unix.Close(next)
		at = next
	}
	var st unix.Statx_t
	if unix.Statx(at, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st) != nil || st.Dev_major != 0 || st.Dev_minor != minor {
		return unix.EXDEV
	}
	switch {
	case c.Op == backends.Removed && c.Mode.IsDir():
		return unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	case c.Op == backends.Removed:
		return unix.Unlinkat(at, name, 0)
	case c.Op == backends.Modified:
		return touch(at, name, c.Mode)
	case c.Mode.IsDir():
		return unix.Mkdirat(at, name, 0o700)
	case c.Mode.IsSymlink():
		return unix.Symlinkat(".", at, name)
	}
	return unix.Mknodat(at, name, uint32(c.Mode), 0)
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
	for range signals {
		time.Sleep(100 * time.Millisecond)
		if process.Read(uint32(daemon)).State != process.Zombie {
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
