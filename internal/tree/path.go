package tree

import (
	"iter"
	"path"
	"slices"
	"strings"
)

// Within reports whether a clean path is dir or lies below it. Every relative
// path is within "".
func Within(path, dir string) bool {
	if dir == "" {
		return !strings.HasPrefix(path, "/")
	}
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || strings.HasSuffix(dir, "/"))
}

// Join returns the path of a name in dir, which is "" for the top of relative
// paths. It cleans nothing, so a bad name is left for the store to refuse.
func Join(dir, name string) string {
	if dir == "" || dir == "/" {
		return dir + name
	}
	return dir + "/" + name
}

// Split undoes [Join].
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	if i <= 0 {
		return path[:i+1], path[i+1:]
	}
	return path[:i], path[i+1:]
}

// FromHost returns the workspace path that a host path at or below the
// mountpoint stands for. Any other path comes back cleaned, with false. It goes
// by the text alone: the daemon must not touch its own mount, so symlinks on the
// way there are for the client to resolve.
func FromHost(mountpoint, hostPath string) (string, bool) {
	hostPath = path.Clean(hostPath)
	if mountpoint == "" || !Within(hostPath, mountpoint) {
		return hostPath, false
	}
	return path.Join("/", hostPath[len(mountpoint):]), true
}

// Above yields the directories that hold a path, from its parent to the top.
func Above(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for path != "" && path != "/" {
			path, _ = Split(path)
			if !yield(path) {
				return
			}
		}
	}
}

// Outermost sorts paths, and drops those that lie within another.
func Outermost(paths []string) (kept []string) {
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if !slices.ContainsFunc(kept, func(dir string) bool { return Within(path, dir) }) {
			kept = append(kept, path)
		}
	}
	return kept
}
