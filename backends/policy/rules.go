// Package policy applies ordered allow and deny rules to a backend, so that
// they bind every door to it alike.
package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/format/globs"
)

// Op is a set of operations.
type Op uint8

// The operations, which combine.
const (
	Read  Op = 1 << iota // content, listings, link targets and xattrs
	Write                // any change, with creating, renaming and deleting
)

// String returns "read", "write" or "read,write".
func (op Op) String() string {
	return [...]string{"", "read", "write", "read,write"}[op&(Read|Write)]
}

// Rule allows or denies operations on the paths that a glob matches. A rule
// that denies also covers everything below those paths, as does any rule whose
// glob ends in a slash.
type Rule struct {
	Allow bool
	Ops   Op
	// Glob starts with "/" or "**". Its wildcards match dotfiles too.
	Glob string
	// Ask makes a rule that denies allow the API's calls that a person has approved.
	Ask bool
}

// ParseRule reads OPS:GLOB, where OPS is read, write or read,write, or for
// short r, w or rw.
func ParseRule(allow bool, text string) (Rule, error) {
	ops, glob, ok := strings.Cut(text, ":")
	if !ok {
		return Rule{}, fmt.Errorf("rule %q is not OPS:GLOB: write it like read,write:/secrets/**", text)
	}
	rule := Rule{Allow: allow, Glob: glob}
	for name := range strings.SplitSeq(ops, ",") {
		op := opNames[strings.TrimSpace(name)]
		if op == 0 {
			return Rule{}, fmt.Errorf("rule %q has the unknown operation %q: use read, write or read,write", text, name)
		}
		rule.Ops |= op
	}
	_, err := rule.compile()
	return rule, err
}

var opNames = map[string]Op{"read": Read, "r": Read, "write": Write, "w": Write, "rw": Read | Write}

// String returns the rule as in "deny read:/secrets/**".
func (r Rule) String() string {
	if r.Allow {
		return fmt.Sprintf("allow %s:%s", r.Ops, r.Glob)
	}
	if r.Ask {
		return fmt.Sprintf("ask %s:%s", r.Ops, r.Glob)
	}
	return fmt.Sprintf("deny %s:%s", r.Ops, r.Glob)
}

func (r Rule) compile() (*globs.Pattern, error) {
	names := strings.Split(r.Glob, "/")
	switch {
	case r.Ops == 0 || r.Ops > Read|Write:
		return nil, fmt.Errorf("the rule for %q needs an operation: read, write or both", r.Glob)
	case r.Glob == "":
		return nil, fmt.Errorf("rule %q has no glob: use /** for everything", r)
	case slices.Contains(names, ".."), slices.Contains(names, "."), names[0] == "~":
		return nil, fmt.Errorf(`rule %q would never match: give a workspace path without ".", ".." or "~"`, r)
	case names[0] != "" && names[0] != "**":
		return nil, fmt.Errorf("rule %q is not absolute: write /%[2]s for the top directory, or **/%[2]s for any", r, r.Glob)
	case isList(r.Glob):
		return nil, fmt.Errorf(`rule %q seems to be a list: give each glob a rule of its own, or write \, for a comma in a name`, r)
	}
	pattern, err := globs.Compile(r.Glob)
	if err != nil {
		return nil, fmt.Errorf("rule %q: %w", r, err)
	}
	if !r.Allow || strings.HasSuffix(r.Glob, "/") {
		return pattern.Tree(), nil
	}
	return pattern, nil
}

var nextInList = regexp.MustCompile(`^, *(/|\*\*|(r|w|rw|read|write):)`)

// isList reports whether a comma outside braces starts another glob or rule. Taken
// as part of a name, it would leave a rule that silently protects nothing.
func isList(glob string) bool {
	for i, depth := 0, 0; i < len(glob); i++ {
		switch glob[i] {
		case '\\':
			i++
		case '{':
			depth++
		case '}':
			depth--
		case ',':
			if depth == 0 && nextInList.MatchString(glob[i:]) {
				return true
			}
		}
	}
	return false
}

// Policy is a list of rules, of which the first that matches decides. It is
// safe for concurrent use. The nil Policy allows everything.
type Policy struct {
	rules       []compiled
	defaultDeny bool
	approved    *Policy // with the rules that ask as rules that allow; nil if none asks
}

type compiled struct {
	Rule
	pattern *globs.Pattern
}

// Compile checks the rules. A path that none of them matches is allowed, unless
// defaultDeny is set. If nothing can be denied, the Policy is nil.
func Compile(rules []Rule, defaultDeny bool) (*Policy, error) {
	p, approved := &Policy{defaultDeny: defaultDeny}, &Policy{defaultDeny: defaultDeny}
	denies := defaultDeny
	for _, rule := range rules {
		if err := p.add(rule); err != nil {
			return nil, err
		}
		denies = denies || !rule.Allow
		if rule.Ask {
			rule.Allow, p.approved = true, approved
		}
		if err := approved.add(rule); err != nil {
			return nil, err
		}
	}
	if !denies {
		return nil, nil
	}
	return p, nil
}

func (p *Policy) add(rule Rule) error {
	pattern, err := rule.compile()
	p.rules = append(p.rules, compiled{rule, pattern})
	return err
}

// Allows reports whether all of ops are allowed on an absolute workspace path.
func (p *Policy) Allows(ops Op, path string) bool {
	if p == nil {
		return true
	}
	return (ops&Read == 0 || p.allows(Read, path)) && (ops&Write == 0 || p.allows(Write, path))
}

// Approved returns the policy for a caller whom a person has approved, in which the rules that ask allow.
func (p *Policy) Approved() *Policy {
	if p == nil || p.approved == nil {
		return p
	}
	return p.approved
}

// Here and below, op is a single operation.
func (p *Policy) allows(op Op, path string) bool {
	if rule := p.decider(op, path); rule != nil {
		return rule.Allow
	}
	return !p.defaultDeny
}

// decider returns the rule that decides, or nil if the default does.
func (p *Policy) decider(op Op, path string) *compiled {
	for i := range p.rules {
		if rule := &p.rules[i]; rule.Ops&op != 0 && rule.pattern.Match(path) {
			return rule
		}
	}
	return nil
}

// leads reports whether op is allowed on dir, or may be on something below it.
func (p *Policy) leads(op Op, dir string) bool {
	for _, rule := range p.rules {
		switch {
		case rule.Ops&op == 0:
		case rule.pattern.Match(dir):
			return rule.Allow
		case rule.Allow && rule.pattern.MayMatchBelow(dir):
			return true
		}
	}
	return !p.defaultDeny
}

// allowsTree reports whether op is sure to be allowed on dir and all below it.
func (p *Policy) allowsTree(op Op, dir string) bool {
	for _, rule := range p.rules {
		switch {
		case rule.Ops&op == 0:
		case rule.Allow && rule.pattern.MatchesTree(dir):
			return true
		case !rule.Allow && (rule.pattern.Match(dir) || rule.pattern.MayMatchBelow(dir)):
			return false
		}
	}
	return !p.defaultDeny
}

// guardsBelow returns a rule that denies writing to something it names below
// dir. A symlink in place of dir would choose what that path holds.
func (p *Policy) guardsBelow(dir string) *compiled {
	if p.allowsTree(Write, dir) {
		return nil
	}
	for i := range p.rules {
		if rule := &p.rules[i]; !rule.Allow && rule.Ops&Write != 0 && rule.pattern.NamesParent(dir) {
			return rule
		}
	}
	return nil
}
