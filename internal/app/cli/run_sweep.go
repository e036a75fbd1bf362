package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/deepmount/deepmount/fusefs"
	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/internal/host/project"
)

// sweepName is the unlisted command that is [clearMounts].
const sweepName = "sweep"

// startSweeper leaves a shell waiting, which clears a run's mounts if this process
// ends without calling dismiss. So none stays even if `run` is killed along with
// its daemon. (fusermount's auto_unmount works for neither root nor, before 3.15, others.)
func startSweeper(mountpoint string) (dismiss func(), err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program: %w", err)
	}
	cmd := exec.Command("/bin/sh", "-c", `read -r line || exec "$@"`, "sweeper", program, sweepName, mountpoint)
	cmd.Dir = "/"
	pipe, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting /bin/sh: %w", err)
	}
	return func() {
		_, _ = io.WriteString(pipe, "\n") // someone may have ended it
		_ = cmd.Wait()
	}, nil
}

// clearMounts takes away what a run's daemon has left by dying.
func clearMounts(mountpoint string) error {
	var all error
	for _, dir := range []string{mountpoint, project.CacheMountpoint(mountpoint)} {
		_, err := fusefs.ClearStale(dir)
		// Another process may have been quicker.
		if _, stays := mounts.At(dir); stays {
			all = errors.Join(all, err)
		}
	}
	return all
}
