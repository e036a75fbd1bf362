package cli

import (
	"errors"

	"golang.org/x/sys/unix"
)

// awaitExit sleeps until a process ends, or reports that it cannot.
func awaitExit(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}
