// Package process knows about running processes, this one included, and about
// bubblewrap, which confines them.
package process

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// State is the letter by which ps shows what a process is doing.
type State byte

// The states that callers ask for.
const (
	Stopped State = 'T'
	Zombie  State = 'Z'
)

// Info describes a process. One that is gone, or has no /proc, has only a PID.
type Info struct {
	PID, Parent uint32
	Name        string
	State       State
}

// OfThread returns the process that a thread belongs to.
func OfThread(tid uint32) Info {
	p := Read(tid)
	if p.PID != tid {
		p.Name = Read(p.PID).Name // threads have names of their own
	}
	return p
}

// Read returns the process with an id.
func Read(pid uint32) Info {
	p := Info{PID: pid}
	fd, err := syscall.Open("/proc/"+strconv.FormatUint(uint64(pid), 10)+"/status", os.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return p
	}
	defer syscall.Close(fd)
	var buf [256]byte // the fields that matter come first
	n, _ := syscall.Read(fd, buf[:])
	for line := range bytes.Lines(buf[:max(n, 0)]) {
		field, value, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(":\t"))
		if len(value) == 0 {
			continue
		}
		number, _ := strconv.ParseUint(string(value), 10, 32)
		switch string(field) {
		case "Name":
			p.Name = string(value)
		case "State":
			p.State = State(value[0])
		case "Tgid":
			p.PID = uint32(number)
		case "PPid":
			p.Parent = uint32(number)
			return p
		}
	}
	return p
}

// Lineage returns a process's id and those of its ancestors.
func (p Info) Lineage() []uint32 {
	const deepest = 256
	pids := []uint32{p.PID}
	for parent := p.Parent; parent > 0 && len(pids) < deepest; parent = Read(parent).Parent {
		pids = append(pids, parent)
	}
	return pids
}

// Args returns a process's command line, or nil if it has ended.
func Args(pid uint32) []string {
	text, _ := os.ReadFile("/proc/" + strconv.FormatUint(uint64(pid), 10) + "/cmdline")
	if len(text) == 0 {
		return nil
	}
	// One that has set its title pads it with NULs.
	return strings.Split(strings.TrimRight(string(text), "\x00"), "\x00")
}

// HasExited reports whether a process is known to be gone.
func HasExited(pid uint32) bool {
	return pid != 0 && errors.Is(syscall.Kill(int(pid), 0), syscall.ESRCH)
}

// Descendants returns the processes below pid, parents first, and the number of
// their threads.
func Descendants(pid int) (pids []int, threads int) {
	pids = []int{pid}
	for i := 0; i < len(pids); i++ {
		dir := "/proc/" + strconv.Itoa(pids[i]) + "/task/"
		tasks, _ := os.ReadDir(dir)
		if i > 0 {
			threads += len(tasks)
		}
		for _, task := range tasks {
			children, _ := os.ReadFile(dir + task.Name() + "/children")
			for field := range strings.FieldsSeq(string(children)) {
				if child, err := strconv.Atoi(field); err == nil {
					pids = append(pids, child)
				}
			}
		}
	}
	return pids[1:], threads
}
