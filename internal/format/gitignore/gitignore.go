// Package gitignore tells which entries of a tree git would ignore, for a caller
// that walks the tree from its top and reads the files itself.
package gitignore

import (
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// File is the name of the file that holds a directory's patterns.
const File = ".gitignore"

// Dir is the patterns in force in one directory. The zero value is the top of a
// tree. After its last Add, it is safe for concurrent use.
type Dir struct {
	parent   *Dir
	name     string
	ignored  bool
	patterns []pattern
}

// pattern adds to go-git's the paths that it is for. Those match everything below
// a match too, with which "!src" would bring back an ignored src/debug.log.
type pattern struct {
	gitignore.Pattern
	anchored bool // it is for a path from its own directory, and not for a name
	depth    int  // the number of names in that path, or 0 with **
}

// Add takes the content of the directory's [File].
func (d *Dir) Add(content []byte) {
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\uFEFF")) {
		line = strings.TrimRight(line, "\r\n")
		glob := strings.TrimRight(strings.TrimPrefix(line, "!"), " /")
		if glob == "" || line[0] == '#' {
			continue
		}
		p := pattern{Pattern: gitignore.ParsePattern(line, nil), anchored: strings.Contains(glob, "/")}
		if !strings.Contains(glob, "**") {
			p.depth = strings.Count(strings.TrimPrefix(glob, "/"), "/") + 1
		}
		d.patterns = append(d.patterns, p)
	}
}

// Enter returns a subdirectory, so far without patterns of its own.
func (d *Dir) Enter(name string) *Dir {
	return &Dir{parent: d, name: name, ignored: d.Ignores(name, true)}
}

// Ignored reports whether the directory is ignored, and so all that is in it.
func (d *Dir) Ignored() bool { return d.ignored }

// Ignores reports whether an entry of the directory is ignored, as .git always is.
func (d *Dir) Ignores(name string, isDir bool) bool {
	if d.ignored || name == ".git" {
		return true
	}
	path := []string{name}
	for at := d; at != nil; at = at.parent {
		for _, p := range slices.Backward(at.patterns) {
			if result := p.match(path, isDir); result != gitignore.NoMatch {
				return result == gitignore.Exclude
			}
		}
		path = slices.Insert(path, 0, at.name)
	}
	return false
}

func (p pattern) match(path []string, isDir bool) gitignore.MatchResult {
	switch {
	case !p.anchored:
		path = path[len(path)-1:]
	case p.depth != 0 && p.depth != len(path):
		return gitignore.NoMatch
	}
	return p.Match(path, isDir)
}
