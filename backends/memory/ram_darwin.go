package memory

import "golang.org/x/sys/unix"

// totalRAM returns the machine's memory, or a modest guess.
func totalRAM() int64 {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return 8 << 30
	}
	return int64(total)
}
