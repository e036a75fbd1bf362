//go:build linux

package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/host/mounts"
)

const devicePath = "/dev/fuse"

// Available returns an error that wraps [ErrUnavailable], and says what to do,
// if Mount is sure to fail for this user.
//
// Deprecated: exported only for wiring. [Mount] returns the same error.
func Available() error {
	if _, err := os.Stat(devicePath); err != nil {
		return fmt.Errorf("%w: there is no %s; load the module with `sudo modprobe fuse`, "+
			"or start the container with `--device /dev/fuse --cap-add SYS_ADMIN`", ErrUnavailable, devicePath)
	}
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%w: cannot open %s: %w; allow it with `sudo chmod 666 %[2]s`, "+
			"or start the container with `--device /dev/fuse`", ErrUnavailable, devicePath, err)
	}
	_ = unix.Close(fd)
	if os.Geteuid() != 0 {
		_, err = fusermount()
	}
	return err
}

func fusermount() (string, error) {
	for _, name := range []string{"fusermount3", "fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w: fusermount3 is not on the PATH, and only root can mount without it; "+
		"install the fuse3 package (`sudo apt install fuse3`)", ErrUnavailable)
}

// attach mounts dir, and returns the descriptor that its requests arrive on.
func attach(dir string, opts Options) (int, error) {
	if err := Available(); err != nil {
		return -1, err
	}
	options := fmt.Sprintf("default_permissions,max_read=%d", maxTransfer)
	if opts.AllowOther {
		options += ",allow_other"
	}
	if os.Geteuid() == 0 {
		return attachAsRoot(dir, options, opts.ReadOnly)
	}
	if opts.ReadOnly {
		options += ",ro"
	}
	return attachAsUser(dir, options+",noatime,fsname=deepmount,subtype=deepmount")
}

func attachAsRoot(dir, options string, readOnly bool) (int, error) {
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("opening %s: %w", devicePath, err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME)
	if readOnly {
		flags |= unix.MS_RDONLY
	}
	options += fmt.Sprintf(",fd=%d,rootmode=40000,user_id=0,group_id=%d", fd, os.Getegid())
	err = unix.Mount("deepmount", dir, mounts.Type, flags, options)
	if err == nil {
		return fd, nil
	}
	_ = unix.Close(fd)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return -1, fmt.Errorf("%w: root may not mount here: %w; start the container with "+
			"`--cap-add SYS_ADMIN --security-opt apparmor=unconfined`", ErrUnavailable, err)
	}
	return -1, fmt.Errorf("mounting %s: %w", dir, err)
}

// attachAsUser has the setuid fusermount3 mount, and send the descriptor back.
func attachAsUser(dir, options string) (int, error) {
	program, err := fusermount()
	if err != nil {
		return -1, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("making a socket for fusermount3: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer ours.Close()
	cmd := exec.Command(program, "-o", options, "--", dir)
	cmd.Env, cmd.ExtraFiles, cmd.Dir = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}, "/"
	output, err := cmd.CombinedOutput()
	_ = theirs.Close()
	if err != nil {
		return -1, explain(dir, string(bytes.TrimSpace(output)), err)
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("reading from fusermount3: %w", err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, fmt.Errorf("%s sent no descriptor back", program)
}

func explain(dir, output string, err error) error {
	switch {
	case strings.Contains(output, "user_allow_other"):
		return errors.New("letting other users in needs the line `user_allow_other` in /etc/fuse.conf: add it, or mount without --allow-other")
	case strings.Contains(output, "no write access"):
		return fmt.Errorf("you may not write to %s, so you may not mount on it; choose a directory of your own", dir)
	case strings.Contains(output, "mount failed: Permission denied"):
		return fmt.Errorf("a security module keeps fusermount3 from mounting on %s, as AppArmor does from Ubuntu 25.04 on; "+
			"mount below your home directory, /mnt, /media or /tmp, or add mount and umount rules for this one to "+
			"/etc/apparmor.d/local/fusermount3 and run `sudo apparmor_parser -r /etc/apparmor.d/fusermount3`", dir)
	case strings.Contains(output, "Operation not permitted"):
		return fmt.Errorf("%w: %s; fusermount3 must be setuid root, and a container needs `--cap-add SYS_ADMIN`", ErrUnavailable, output)
	}
	return fmt.Errorf("mounting %s: %s (%w)", dir, output, err)
}

// detach unmounts dir. Unless lazy, it fails with EBUSY while dir is in use.
func detach(dir string, lazy bool) error {
	flags, args := unix.UMOUNT_NOFOLLOW, []string{"-u", "--", dir}
	if lazy {
		flags, args[0] = flags|unix.MNT_DETACH, "-uz"
	}
	if os.Geteuid() == 0 {
		if err := unix.Unmount(dir, flags); err != nil {
			return fmt.Errorf("unmounting %s: %w", dir, err)
		}
		return nil
	}
	program, err := fusermount()
	if err != nil {
		return err
	}
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Dir = []string{"LC_ALL=C"}, "/"
	switch output, err := cmd.CombinedOutput(); {
	case err == nil:
		return nil
	case bytes.Contains(output, []byte("busy")):
		return unix.EBUSY
	default:
		return fmt.Errorf("unmounting %s: %s (%w)", dir, bytes.TrimSpace(output), err)
	}
}

// ClearStale unmounts dir if it is a workspace whose daemon has died, and
// reports whether it was.
//
// Deprecated: exported only for wiring. mount.Mount clears a dead mount by itself.
func ClearStale(dir string) (bool, error) {
	m, ok := mounts.At(dir)
	if !ok || m.Type != mounts.Type {
		return false, nil
	}
	// The kernel never answers statfs from its caches.
	if err := unix.Statfs(dir, new(unix.Statfs_t)); !errors.Is(err, unix.ENOTCONN) && !errors.Is(err, unix.ECONNABORTED) {
		return false, nil
	}
	return true, detach(dir, true)
}
