package policy

import (
	"fmt"
	"slices"

	"github.com/deepmount/deepmount/internal/tree"
)

// Subtree is a path with all below it, but for the subtrees that lie within.
//
// Deprecated: exported only for wiring. See [Policy.Subtrees].
type Subtree struct {
	Path    string
	Allowed Op
	// Rule is what sets it apart, in words.
	Rule string
}

// Subtrees divides a directory into the parts in each of which the same is allowed
// everywhere, outer ones first. If no list of paths can say what a rule does there,
// the error names it.
//
// Deprecated: exported only for wiring. mount.Mount makes mounts of them for a direct route.
func (p *Policy) Subtrees(dir string) ([]Subtree, error) {
	if p == nil {
		return []Subtree{{Path: dir, Allowed: Read | Write}}, nil
	}
	paths := []string{dir}
	for _, op := range []Op{Read, Write} {
		for _, rule := range p.deciders(op, dir) {
			tops, exact := rule.pattern.Subtrees(dir)
			if !exact {
				return nil, fmt.Errorf("the rule %q does not name whole subtrees by their paths", rule.Rule)
			}
			paths = append(paths, tops...)
		}
	}
	slices.Sort(paths)
	var all []Subtree
	for _, path := range slices.Compact(paths) {
		s := p.subtreeAt(path)
		around := -1
		for i := range all {
			if tree.Within(path, all[i].Path) {
				around = i
			}
		}
		if around < 0 || all[around].Allowed != s.Allowed {
			all = append(all, s)
		}
	}
	return all, nil
}

// deciders returns the rules that may make a difference within dir.
func (p *Policy) deciders(op Op, dir string) []compiled {
	var rules []compiled
	restAllowed := !p.defaultDeny
	for _, rule := range p.rules {
		if rule.Ops&op == 0 {
			continue
		}
		if rule.pattern.MatchesTree(dir) {
			restAllowed = rule.Allow
			break
		}
		if rule.pattern.Match(dir) || rule.pattern.MayMatchBelow(dir) {
			rules = append(rules, rule)
		}
	}
	for len(rules) > 0 && rules[len(rules)-1].Allow == restAllowed {
		rules = rules[:len(rules)-1]
	}
	return rules
}

func (p *Policy) subtreeAt(path string) Subtree {
	s := Subtree{Path: path, Rule: "the default policy"}
	for _, op := range []Op{Write, Read} {
		rule := p.decider(op, path)
		if p.allows(op, path) {
			s.Allowed |= op
		}
		if rule != nil && (!rule.Allow || s.Allowed&Write != 0 || op == Write) {
			s.Rule = fmt.Sprintf("the rule %q", rule.Rule)
		}
	}
	return s
}
