package memory

import (
	"bytes"
	"os"
	"strconv"
	"syscall"
)

// totalRAM returns the machine's memory, or the container's if that is less.
func totalRAM() int64 {
	var info syscall.Sysinfo_t
	_ = syscall.Sysinfo(&info) // fails only on a bad pointer
	total := int64(info.Totalram) * int64(info.Unit)
	if text, err := os.ReadFile("/sys/fs/cgroup/memory.max"); err == nil {
		if limit, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64); err == nil {
			return min(total, limit)
		}
	}
	return total
}
