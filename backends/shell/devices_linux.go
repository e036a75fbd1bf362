package shell

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/host/process"
)

// devices is a directory of device nodes for the sandbox, or empty if the
// host's will do. They will not for root, who owns them: with no capability at
// all, a command could chmod the host's /dev/null.
type devices string

var deviceNames = []string{"null", "zero", "full", "random", "urandom", "tty"}

func newDevices(scratch string) (devices, error) {
	var null unix.Stat_t
	if err := unix.Stat("/dev/null", &null); err != nil || int(null.Uid) != os.Geteuid() {
		return "", err
	}
	var failures []error
	for _, parent := range []string{scratch, "/dev"} { // scratch may be mounted nodev
		dir, err := os.MkdirTemp(parent, "deepmount-")
		if err == nil {
			err = copyDevices(dir)
			if err == nil {
				return devices(dir), nil
			}
			err = errors.Join(err, os.RemoveAll(dir))
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("as root it needs device nodes of its own: run as an ordinary user, or grant CAP_MKNOD (%w)", errors.Join(failures...))
}

func copyDevices(dir string) error {
	for _, name := range deviceNames {
		var st unix.Stat_t
		if err := unix.Stat("/dev/"+name, &st); err != nil {
			return err
		}
		node := filepath.Join(dir, name)
		if err := errors.Join(unix.Mknod(node, unix.S_IFCHR, int(st.Rdev)), os.Chmod(node, 0o666)); err != nil {
			return err
		}
	}
	_, err := os.ReadFile(filepath.Join(dir, "null"))
	return err
}

func (d devices) options(program process.Bubblewrap) (args []string) {
	if d == "" {
		return nil
	}
	for _, name := range deviceNames {
		if name == "tty" && !program.Has("--clearenv") {
			// Before 0.5, bubblewrap opens what it covers, and this cannot be opened
			// without a terminal. So the host's stays, where nobody can change it.
			args = append(args, "--remount-ro", "/dev/tty")
			continue
		}
		args = append(args, "--dev-bind", filepath.Join(string(d), name), "/dev/"+name)
	}
	return args
}
