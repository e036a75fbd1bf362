package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/deepmount/deepmount/internal/tree"
)

// Holder is a process that keeps a mount busy.
type Holder struct {
	PID     int
	Command string
	// How says what it holds, such as "has /work/a.txt open".
	How string
}

func (h Holder) String() string { return fmt.Sprintf("%q (pid %d) %s", h.Command, h.PID, h.How) }

// Holders returns the processes, of those that we may inspect, that use dir.
func Holders(dir string) []Holder {
	var holders []Holder
	procs, _ := os.ReadDir("/proc")
	for _, proc := range procs {
		pid, err := strconv.Atoi(proc.Name())
		if err != nil {
			continue
		}
		base := filepath.Join("/proc", proc.Name())
		if how := holds(base, dir); how != "" {
			command, _ := os.ReadFile(filepath.Join(base, "comm"))
			holders = append(holders, Holder{pid, strings.TrimSpace(string(command)), how})
		}
	}
	return holders
}

// IsWorkedIn reports whether a process that we may inspect has its current
// directory at or below dir. It is much quicker than [Holders].
func IsWorkedIn(dir string) bool {
	procs, _ := os.ReadDir("/proc")
	for _, proc := range procs {
		if cwd, err := os.Readlink(filepath.Join("/proc", proc.Name(), "cwd")); err == nil && tree.Within(cwd, dir) {
			return true
		}
	}
	return false
}

func holds(proc, dir string) string {
	links := [][2]string{{"cwd", "works in %q"}, {"root", "has %q as its root"}, {"exe", "runs %q"}}
	fds, _ := os.ReadDir(filepath.Join(proc, "fd"))
	for _, fd := range fds {
		links = append(links, [2]string{"fd/" + fd.Name(), "has %q open"})
	}
	for _, link := range links {
		if path, err := os.Readlink(filepath.Join(proc, link[0])); err == nil && tree.Within(path, dir) {
			return fmt.Sprintf(link[1], path)
		}
	}
	maps, _ := os.ReadFile(filepath.Join(proc, "maps"))
	for line := range strings.Lines(string(maps)) {
		if i := strings.Index(line, " "+dir+"/"); i >= 0 {
			return fmt.Sprintf("has %q mapped", strings.TrimSpace(line[i:]))
		}
	}
	return ""
}
