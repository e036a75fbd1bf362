package spec

import (
	"fmt"
	"path"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format/globs"
)

// MaxRoutes is the most routes that a workspace can have.
const MaxRoutes = 250

// globCharacters make a MATCH a rule.
const globCharacters = "*?[{"

// Match is the MATCH of a route: a prefix or a glob rule.
type Match struct {
	text string
	// For a rule: the glob, widened to all below what it matches.
	subtree  *globs.Pattern
	dirsOnly bool
	anchored bool
}

// ParseMatch reads one MATCH.
func ParseMatch(text string) (Match, error) {
	if strings.ContainsAny(text, globCharacters) {
		return parseRule(text)
	}
	if !strings.HasPrefix(text, "/") {
		return Match{}, fmt.Errorf("route %q is neither a prefix nor a glob: write %q for a prefix, or %q for that name at any depth",
			text, path.Join("/", text), "**/"+text)
	}
	m := Match{text: "/"}
	for name := range strings.SplitSeq(text, "/") {
		if name == "" {
			continue
		}
		if name == "." || name == ".." || len(name) > backends.MaxName || strings.ContainsRune(name, 0) {
			return Match{}, fmt.Errorf("route %q: %q cannot be the name of a directory; write the prefix as a plain absolute path", text, name)
		}
		m.text += name + "/"
	}
	return m, nil
}

func parseRule(text string) (Match, error) {
	glob := strings.TrimRight(text, "/")
	if _, err := globs.Compile(glob); err != nil {
		return Match{}, fmt.Errorf("route %q: %w", text, err)
	}
	if !strings.Contains(glob, "/") {
		glob = "**/" + glob
	}
	subtree, err := globs.Compile(glob + "/**")
	if err != nil {
		return Match{}, fmt.Errorf("route %q: %w", text, err)
	}
	name, anywhere := strings.CutPrefix(strings.TrimPrefix(glob, "/"), "**/")
	return Match{
		text: text, subtree: subtree,
		dirsOnly: strings.HasSuffix(text, "/"), anchored: !anywhere || strings.Contains(name, "/"),
	}, nil
}

// ParseMatches reads the matches of a workspace, and refuses duplicates.
func ParseMatches(texts []string) ([]Match, error) {
	if len(texts) > MaxRoutes {
		return nil, fmt.Errorf("%d routes are too many: the limit is %d", len(texts), MaxRoutes)
	}
	all := make([]Match, len(texts))
	seen := map[string]bool{}
	for i, text := range texts {
		m, err := ParseMatch(text)
		if err != nil {
			return nil, err
		}
		if seen[m.text] {
			return nil, fmt.Errorf("duplicate route %s: a match can have only one backend, so remove one of the two", m)
		}
		all[i], seen[m.text] = m, true
	}
	return all, nil
}

// String returns a rule as it was written, and a prefix with its final slash.
func (m Match) String() string { return m.text }

// IsRule reports whether m is a glob rule.
func (m Match) IsRule() bool { return m.subtree != nil }

// IsRoot reports whether m is the prefix "/".
func (m Match) IsRoot() bool { return m.text == "/" }

// Anchored reports whether m is a rule that looks at more than one name, so
// that renaming a directory above can change what it takes.
func (m Match) Anchored() bool { return m.anchored }

// MayTakeBelow reports whether a rule could take something below a directory.
func (m Match) MayTakeBelow(dir string) bool { return m.subtree.MayMatchBelow(dir) }

// Segments returns the names in a prefix.
func (m Match) Segments() []string {
	if m.IsRule() {
		return nil
	}
	return strings.FieldsFunc(m.text, func(r rune) bool { return r == '/' })
}

// Takes reports whether a rule takes the entry at an absolute path.
func (m Match) Takes(entry string, isDir bool) bool {
	if m.dirsOnly && !isDir {
		entry = path.Dir(entry)
	}
	return entry != "/" && m.subtree.Match(entry)
}
