package cli

import (
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// workspacePath returns the workspace path of an argument that leads into the
// mount, from the current directory or through a symlink, and true. Any other
// argument is a workspace path already. It need not exist.
func workspacePath(c *api.Client, arg string) (path string, inMount bool) {
	host, err := state.Canonical(arg)
	path, inMount = tree.FromHost(c.Mountpoint, host)
	if err != nil || arg == "" || !inMount {
		return nameText(arg), false
	}
	if strings.HasSuffix(arg, "/") && path != "/" {
		path += "/"
	}
	return nameText(path), true
}

// toolPath is workspacePath for the tools. They refuse an absolute path with "..",
// and take the mountpoint off a path themselves, so that is put back.
func toolPath(c *api.Client, arg string) string {
	path, inMount := workspacePath(c, arg)
	if !inMount || filepath.IsAbs(arg) && strings.Contains(arg+"/", "/../") {
		return nameText(arg)
	}
	if tree.Within(path, c.Mountpoint) {
		return c.Mountpoint + path
	}
	return path
}

// nameText takes a name as its bytes, or in the form that the tools print.
func nameText(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return format.EscapePath(name)
}
