package globs

import "slices"

// Tree returns a pattern that matches what p does, and everything below that.
func (p *Pattern) Tree() *Pattern {
	tree := &Pattern{source: p.source}
	for _, seq := range p.alternatives {
		if !seq.open() {
			seq = append(slices.Clone(seq), segment{globstar: true})
		}
		tree.alternatives = append(tree.alternatives, seq)
	}
	return tree
}

// MatchesTree reports whether a final ** matches dir and everything below it.
func (p *Pattern) MatchesTree(dir string) bool {
	return slices.ContainsFunc(p.alternatives, func(q sequence) bool { return q.open() && q.match(dir) })
}

// NamesParent reports whether the pattern spells dir out on the way to a
// match: "**/.git/hooks" names every ".git", and no directory above one.
func (p *Pattern) NamesParent(dir string) bool {
	for _, seq := range p.alternatives {
		for n := 1; n < len(seq); n++ {
			if !seq[:n].open() && seq[:n].match(dir) {
				return true
			}
		}
	}
	return false
}

// open reports whether the sequence ends in a ** that takes any name.
func (q sequence) open() bool {
	return len(q) > 0 && q[len(q)-1].globstar && !q[len(q)-1].hideDots
}
