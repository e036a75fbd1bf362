package process

import (
	"math"

	"golang.org/x/sys/unix"
)

// withholdAtOnce needs Linux 5.11.
func withholdAtOnce() bool {
	return unix.CloseRange(firstWithheld, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) == nil
}
