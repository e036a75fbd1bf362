package process

import (
	"os"
	"strconv"
	"syscall"
)

const firstWithheld = 3

// WithholdDescriptors keeps from children the descriptors that this process
// inherited, apart from the standard three.
func WithholdDescriptors() error {
	if withholdAtOnce() {
		return nil
	}
	open, err := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd >= firstWithheld {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}
