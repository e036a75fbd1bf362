package tree

import "strings"

// Within reports whether a clean path is dir or lies below it.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return path == dir || found && strings.HasPrefix(rest, "/")
}
