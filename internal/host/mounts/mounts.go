// Package mounts reads the mount table, without touching any mount.
package mounts

import (
	"os"
	"strings"
)

// Type is the filesystem type of a mounted workspace.
const Type = "fuse.deepmount"

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Workspaces returns the mountpoints of all workspaces, live or stale.
func Workspaces() ([]string, error) {
	table, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return nil, err
	}
	var dirs []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 && fields[2] == Type {
			dirs = append(dirs, unescape.Replace(fields[1]))
		}
	}
	return dirs, nil
}
