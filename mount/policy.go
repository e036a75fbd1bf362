package mount

import (
	"context"
	"fmt"
	"strings"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/backends/policy"
	"github.com/deepmount/deepmount/internal/format/spec"
)

// Policy holds the permission rules.
type Policy struct {
	// Rules are like "deny read,write:/secrets/**" or "allow read:/docs/**". The
	// first that matches decides. One that starts with "ask" denies all but the
	// API's calls that a person has approved.
	Rules []string `toml:"rules"`
	// Default decides where no rule does. It is "allow", if empty, or "deny".
	Default string `toml:"default"`
}

// compile returns nil if everything is allowed.
func (p Policy) compile() (*policy.Policy, error) {
	if p.Default != "" && p.Default != "allow" && p.Default != "deny" {
		return nil, fmt.Errorf("the default policy is %q: use allow or deny", p.Default)
	}
	rules := make([]policy.Rule, len(p.Rules))
	for i, text := range p.Rules {
		text, err := spec.CleanGlob(text)
		if err != nil {
			return nil, fmt.Errorf("policy rule: %w", err)
		}
		verb, rest, _ := strings.Cut(text, " ")
		if verb != "allow" && verb != "deny" && verb != "ask" {
			return nil, fmt.Errorf(`rule %q must start with allow or deny, or with ask: write it like "deny read,write:/secrets/**"`, text)
		}
		rule, err := policy.ParseRule(verb == "allow", rest)
		if err != nil {
			return nil, err
		}
		rule.Ask = verb == "ask"
		rules[i] = rule
	}
	return policy.Compile(rules, p.Default == "deny")
}

// checkPolicy refuses bad rules before anything is opened.
func (w *Workspace) checkPolicy() (err error) {
	w.policy, err = w.config.Policy.compile()
	for _, text := range w.config.Policy.Rules {
		if _, glob, _ := strings.Cut(text, ":"); w.mounted && strings.HasPrefix(glob, w.config.Dir+"/") {
			w.warnings = append(w.warnings, fmt.Sprintf("rule %q seems to name a host path, but rules match workspace paths: write %s",
				text, strings.TrimPrefix(glob, w.config.Dir)))
		}
	}
	return err
}

// wrapPolicy puts the rules around the history.
func (w *Workspace) wrapPolicy(_ context.Context, b backends.Backend) (backends.Backend, error) {
	opts := policy.Options{Denied: w.recordDenied}
	if _, hasPast := b.(backends.Wrapper); hasPast {
		opts.Alias = history.Alias
	}
	return policy.New(b, w.policy, opts)
}
