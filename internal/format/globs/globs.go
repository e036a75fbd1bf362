// Package globs matches slash-separated paths against glob patterns. It is the
// one dialect of routes, permission rules and searches:
//
//	?  *            one character, or any run of them, within a name
//	[a-z] [!a-z]    a character in, or not in, a set; [[:digit:]] and its like work
//	{a,b} {1..9}    alternatives, which nest and may hold slashes
//	**              as a whole segment, zero or more names
//	\x              x itself
//
// Leading, trailing and repeated slashes count for nothing, in a pattern or in a
// path. A byte that is not UTF-8 is one character. A match takes at most time
// proportional to the path's length times that of the expanded pattern.
package globs

import (
	"errors"
	"fmt"
	"strings"
)

const (
	maxLength = 4096
	// maxCompiled bounds the memory of a pattern whose braces multiply its sets.
	maxCompiled = 1 << 20
)

// Pattern is a compiled glob. It is safe for concurrent use.
type Pattern struct {
	source       string
	alternatives []sequence
}

// Compile returns a pattern whose wildcards match dotfiles too.
func Compile(pattern string) (*Pattern, error) { return compile(pattern, false) }

// CompileShell returns a pattern under the shell's rule: a name that starts
// with a dot is matched only by a segment that starts with one, never by **.
func CompileShell(pattern string) (*Pattern, error) { return compile(pattern, true) }

func compile(pattern string, hideDots bool) (*Pattern, error) {
	switch {
	case pattern == "":
		return nil, errors.New("the glob is empty: use * for any name, or ** for any path")
	case len(pattern) > maxLength:
		return nil, fmt.Errorf("the glob has %d bytes, and the limit is %d", len(pattern), maxLength)
	}
	expanded, err := expand(pattern)
	if err != nil {
		return nil, fmt.Errorf("invalid glob %q: %w", pattern, err)
	}
	p := &Pattern{source: pattern}
	segments, size := map[string]segment{}, 0
	for _, text := range expanded {
		var seq sequence
		for part, rest := nextName(text); part != ""; part, rest = nextName(rest) {
			seg, known := segments[part]
			if !known {
				seg, err = compileSegment(part, hideDots)
				if err != nil {
					return nil, fmt.Errorf("invalid glob %q: %w", pattern, err)
				}
				seg.literal = literalOf(part)
				segments[part] = seg
				size += len(seg.pattern.String())
			}
			if size > maxCompiled {
				return nil, fmt.Errorf("the glob %q is too large once its braces and sets are spelled out: use * for some", pattern)
			}
			seq = append(seq, seg)
		}
		p.alternatives = append(p.alternatives, seq)
	}
	return p, nil
}

// Quote returns a pattern that matches exactly the given path.
func Quote(path string) string {
	var b strings.Builder
	for i := range len(path) {
		if strings.IndexByte(`\*?[]{},`, path[i]) >= 0 {
			b.WriteByte('\\')
		}
		b.WriteByte(path[i])
	}
	return b.String()
}

// String returns the pattern as it was written.
func (p *Pattern) String() string { return p.source }

// Match reports whether the whole path matches. "/a/**" matches "/a" too.
func (p *Pattern) Match(path string) bool {
	for _, seq := range p.alternatives {
		if seq.match(path) {
			return true
		}
	}
	return false
}

// MayMatchBelow reports whether some path strictly below dir could match.
func (p *Pattern) MayMatchBelow(dir string) bool {
	for _, seq := range p.alternatives {
		if seq.run(dir, true) {
			return true
		}
	}
	return false
}

// sequence is a pattern without braces.
type sequence []segment

func (q sequence) match(path string) bool {
	// Most paths fail on their last name, and "**/name" needs nothing else.
	if n := len(q); n > 1 && !q[n-1].globstar {
		path = strings.TrimRight(path, "/")
		name := path[strings.LastIndexByte(path, '/')+1:]
		if name == "" || !q[n-1].match(name) {
			return false
		}
		if n == 2 && q[0].globstar && !q[0].hideDots {
			return true
		}
	}
	return q.run(path, false)
}

// run matches path or, with below, some path that continues it. After a mismatch
// only the latest ** takes one more name, as an earlier one could gain nothing.
func (q sequence) run(path string, below bool) bool {
	at, star, resume := 0, -1, ""
	for {
		if at < len(q) && q[at].globstar {
			if !q[at].hideDots && (below || at == len(q)-1) {
				return true
			}
			star, resume = at, path
			at++
			continue
		}
		name, rest := nextName(path)
		if name == "" {
			if below {
				return at < len(q) || star >= 0 && q[star:].absorbs(resume)
			}
			return at == len(q)
		}
		if at < len(q) && q[at].match(name) {
			at, path = at+1, rest
			continue
		}
		if star < 0 {
			return false
		}
		name, resume = nextName(resume)
		if !q[star].match(name) {
			return false
		}
		at, path = star+1, resume
	}
}

// absorbs reports whether the leading ** can take the first name of path and
// still leave a way to match below it.
func (q sequence) absorbs(path string) bool {
	name, rest := nextName(path)
	return name == "" || q[0].match(name) && q.run(rest, true)
}

// nextName cuts the first name off a path. It is empty at the end.
func nextName(path string) (name, rest string) {
	for path != "" && path[0] == '/' {
		path = path[1:]
	}
	if i := strings.IndexByte(path, '/'); i >= 0 {
		return path[:i], path[i:]
	}
	return path, ""
}
