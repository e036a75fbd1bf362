package history

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"syscall"
)

// process is what /proc says of a thread's process.
type process struct {
	pid, parent uint32
	name        string
}

// readProcess takes a thread that is gone, or has no /proc, for a nameless process.
func readProcess(tid uint32) process {
	p := readStatus(tid)
	if p.pid != tid {
		p.name = readStatus(p.pid).name // threads have names of their own
	}
	return p
}

func readStatus(tid uint32) process {
	p := process{pid: tid}
	fd, err := syscall.Open("/proc/"+strconv.FormatUint(uint64(tid), 10)+"/status", os.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return p
	}
	defer syscall.Close(fd)
	var buf [256]byte // the fields that matter come first
	n, _ := syscall.Read(fd, buf[:])
	for line := range bytes.Lines(buf[:max(n, 0)]) {
		field, value, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(":\t"))
		number, _ := strconv.ParseUint(string(value), 10, 32)
		switch string(field) {
		case "Name":
			p.name = string(value)
		case "Tgid":
			p.pid = uint32(number)
		case "PPid":
			p.parent = uint32(number)
			return p
		}
	}
	return p
}

// lineage returns a process's id and those of its ancestors.
func (p process) lineage() []uint32 {
	const deepest = 256
	pids := []uint32{p.pid}
	for parent := p.parent; parent > 1 && len(pids) < deepest; parent = readStatus(parent).parent {
		pids = append(pids, parent)
	}
	return pids
}

func hasExited(pid uint32) bool {
	return pid != 0 && errors.Is(syscall.Kill(int(pid), 0), syscall.ESRCH)
}
