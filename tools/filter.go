package tools

import (
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/globs"
)

// filter picks paths, relative to where a search starts. The zero value picks all.
type filter struct {
	pattern *globs.Pattern
	byName  bool // the pattern is for the last name, at any depth
	noFiles bool // it ends in a slash
	// literal is the filter with its brackets escaped, if it has any that are not.
	literal *filter
}

// newFilter compiles a glob for a search that starts at dir. With anyDepth, one
// without a slash is for names.
func (t *Toolbox) newFilter(glob, dir string, hidden, anyDepth bool) (filter, error) {
	glob = format.UnescapePath(glob)
	f := filter{byName: anyDepth && !strings.Contains(glob, "/"), noFiles: strings.HasSuffix(glob, "/")}
	if slices.Contains(split(glob), "..") {
		return f, fail(CodeInvalidArgument, `path traversal with ".." is not allowed in the glob %q: set path to the directory to search`, glob)
	}
	if rest, ok := t.cutMountpoint(glob); ok {
		glob = "/" + strings.TrimPrefix(rest, strings.TrimSuffix(dir, "/")+"/")
	}
	for strings.HasPrefix(glob, "./") {
		glob = strings.TrimLeft(glob[1:], "/")
	}
	if strings.HasSuffix(glob, "/**") {
		glob += "/*" // what is below the directory, not a file of its name
	}
	compile := globs.CompileShell
	if hidden {
		compile = globs.Compile
	}
	var err error
	if escaped := escapeBrackets.Replace(glob); escaped != glob {
		literal := f
		literal.pattern, err = compile(escaped)
		if err == nil {
			f.literal = &literal
		}
	}
	f.pattern, err = compile(glob)
	switch {
	case err != nil && f.literal != nil:
		return f, fail(CodeInvalidArgument, "%v; for a name with brackets, escape them: %s", err, f.literal.pattern)
	case err != nil:
		return f, fail(CodeInvalidArgument, "%v", err)
	}
	return f, nil
}

var escapeBrackets = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, `\]`, `\]`, "[", `\[`, "]", `\]`)

func (f filter) match(rel string) bool {
	if f.byName {
		rel = rel[strings.LastIndexByte(rel, '/')+1:]
	}
	return f.pattern == nil || f.pattern.Match(rel)
}

func (f filter) matchFile(dir, name string) bool {
	if f.noFiles {
		return false
	}
	if f.pattern == nil || f.byName {
		return f.match(name)
	}
	return f.match(dir + "/" + name)
}

func (f filter) mayMatchBelow(rel string) bool {
	return f.pattern == nil || f.byName || f.pattern.MayMatchBelow(rel)
}
