package globs

import "strings"

// literalOf returns the one name that a segment matches, or "" if it has a wildcard.
func literalOf(segment string) string {
	var name strings.Builder
	for i := 0; i < len(segment); i++ {
		if strings.IndexByte("*?[", segment[i]) >= 0 {
			return ""
		}
		if segment[i] == '\\' && i+1 < len(segment) {
			i++
		}
		name.WriteByte(segment[i])
	}
	return name.String()
}

// Subtrees returns the paths at or below dir that the pattern matches with all
// below them. It reports false if the pattern may match anything else there.
func (p *Pattern) Subtrees(dir string) (tops []string, exact bool) {
	for _, seq := range p.alternatives {
		switch {
		case seq.open() && seq.match(dir):
			return []string{dir}, true
		case !seq.match(dir) && !seq.run(dir, true):
			continue
		case !seq.open():
			return nil, false
		}
		top, depth := strings.TrimSuffix(dir, "/"), strings.Count(strings.TrimSuffix(dir, "/"), "/")
		for i, seg := range seq[:len(seq)-1] {
			if seg.globstar || i >= depth && seg.literal == "" {
				return nil, false
			}
			if i >= depth {
				top += "/" + seg.literal
			}
		}
		tops = append(tops, top)
	}
	return tops, true
}
