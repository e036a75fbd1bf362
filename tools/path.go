package tools

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/tree"
)

const maxPath = 4096

// clean turns a caller's path into an absolute workspace path, byte for byte.
func (t *Toolbox) clean(given string) (string, error) {
	p := format.UnescapePath(given)
	names := split(p)
	switch {
	case p == "":
		return "", fail(CodeInvalidPath, "the path is empty: give one such as /notes.md")
	case len(p) > maxPath:
		return "", fail(CodeInvalidPath, "the path has %d bytes, and the limit is %d", len(p), maxPath)
	case strings.Contains(p, "\x00"):
		return "", fail(CodeInvalidPath, "%q: a path cannot hold a NUL character", given)
	case slices.Contains(names, ".."):
		return "", fail(CodeInvalidPath, `%s: path traversal with ".." is not allowed; give the full path from /`, given)
	case p == "~" || strings.HasPrefix(p, "~/"):
		return "", fail(CodeInvalidPath, "%s: the workspace has no home directory; give the full path from /", given)
	case len(p) > 2 && p[1] == ':' && (p[2] == '\\' || p[2] == '/') && p[0] != '/':
		return "", fail(CodeInvalidPath, "%s: Windows paths are not supported; give one such as /notes.md", given)
	case slices.ContainsFunc(names, func(name string) bool { return len(name) > backends.MaxName }):
		return "", fail(CodeInvalidPath, "%s: a name may have at most %d bytes", given, backends.MaxName)
	}
	if p[0] != '/' {
		return path.Clean("/" + p), nil
	}
	p, _ = tree.FromHost(t.opts.Mountpoint, p)
	return p, nil
}

func (t *Toolbox) cleanAll(given []string, plainOnly bool) ([]string, error) {
	var paths []string
	for _, g := range given {
		p, err := t.clean(g)
		if err == nil && plainOnly {
			err = t.checkSpelling(g, p)
		}
		if err != nil {
			return paths, err
		}
		paths = append(paths, p)
	}
	return paths, nil
}

// cutMountpoint is [tree.FromHost] for a text that cleaning could spoil: a glob,
// or a symlink's target, in which ".." may follow another symlink.
func (t *Toolbox) cutMountpoint(p string) (string, bool) {
	if t.opts.Mountpoint == "" || !tree.Within(p, t.opts.Mountpoint) {
		return p, false
	}
	return cmp.Or(p[len(t.opts.Mountpoint):], "/"), true
}

// show returns the text that names a workspace path, which clean turns back.
func (t *Toolbox) show(p string) string {
	if _, clash := tree.FromHost(t.opts.Mountpoint, p); clash {
		p = t.opts.Mountpoint + p
	}
	return format.EscapePath(p)
}

// split returns the names in a path, without empty ones and ".".
func split(p string) []string {
	return slices.DeleteFunc(strings.Split(p, "/"), func(name string) bool { return name == "" || name == "." })
}

// checkFilePath refuses a path that, as written, can only name a directory.
func checkFilePath(given string) error {
	if strings.HasSuffix(given, "/") {
		return fail(CodeIsDirectory, "%s: ends in a slash, so it is a directory; name a file in it", given)
	}
	return nil
}
