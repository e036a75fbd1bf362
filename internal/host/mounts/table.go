package mounts

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// Mount is one line of the mount table.
type Mount struct {
	Dir, Type    string
	Major, Minor uint32
}

// All returns the mounts, outermost first. Without /proc there are none.
func All() []Mount {
	text, _ := os.ReadFile("/proc/self/mountinfo")
	var all []Mount
	for line := range strings.Lines(string(text)) {
		head, tail, _ := strings.Cut(line, " - ")
		fields := strings.Split(head, " ")
		if len(fields) < 5 {
			continue
		}
		m := Mount{Dir: unescape.Replace(fields[4])}
		m.Type, _, _ = strings.Cut(tail, " ")
		if _, err := fmt.Sscanf(fields[2], "%d:%d", &m.Major, &m.Minor); err == nil {
			all = append(all, m)
		}
	}
	return all
}

// At returns the topmost mount on dir, an absolute path without symlinks.
func At(dir string) (Mount, bool) {
	for _, m := range slices.Backward(All()) {
		if m.Dir == dir {
			return m, true
		}
	}
	return Mount{}, false
}
