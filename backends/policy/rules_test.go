package policy_test

import (
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/policy"
)

// compile takes rules such as "deny rw:/a/**", and "default deny".
func compile(t testing.TB, texts ...string) *policy.Policy {
	t.Helper()
	var rules []policy.Rule
	defaultDeny := false
	for _, text := range texts {
		verb, rest, _ := strings.Cut(text, " ")
		if verb == "default" {
			defaultDeny = true
			continue
		}
		rule, err := policy.ParseRule(verb == "allow", rest)
		if err != nil {
			t.Fatal(err)
		}
		rules = append(rules, rule)
	}
	p, err := policy.Compile(rules, defaultDeny)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestFirstMatchDecides(t *testing.T) {
	const none, read, write, both = 0, policy.Read, policy.Write, policy.Read | policy.Write
	for rules, paths := range map[string]map[string]policy.Op{
		"deny read,write:/secrets/**":         {"/secrets": none, "/secrets/.env": none, "/secrets/a/.b/c": none, "/secretsx": both},
		"allow r:/a/open;deny rw:/a/**":       {"/a/open": read, "/a/open/x": none, "/a/x": none},
		"deny rw:/a/**;allow r:/a/open":       {"/a/open": none},
		"deny write:/a;deny read:**/*.key":    {"/a/b": read, "/x.key": write, "/d/x.key/y": write, "/a/x.key": none},
		"allow rw:/a/;allow w:/b/*;default d": {"/a/x/y": both, "/b/x": write, "/b/x/y": none, "/c": none},
		`deny w:/a,b;deny r:/c\,/d{,/e}`:      {"/a,b": read, "/c,/d": write},
		"deny w:/{a,b/c}/**":                  {"/a/x": read, "/b/c/x": read, "/b/x": both},
	} {
		p := compile(t, strings.Split(rules, ";")...)
		for path, want := range paths {
			for _, op := range []policy.Op{read, write, both} {
				if got := p.Allows(op, path); got != (want&op == op) {
					t.Errorf("%s: %s on %s: got %v", rules, op, path, got)
				}
			}
		}
	}
}

func TestBadRulesNameTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"/secrets/**": "not OPS:GLOB", "exec:/a": `unknown operation "exec"`, ":/a": "unknown operation", "read:": "use /**",
		"read:*.key": "**/*.key", "read:/a/../b": "never match", "read:~/x": "never match", "read:/a[": "not closed",
		"rw:/a/**,/b/**": "a list", "rw:**/*.{key,pem}, **/.env": "a list", "read:/a/**,write:/b/**": "a list",
	} {
		if _, err := policy.ParseRule(false, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := policy.Compile([]policy.Rule{{Glob: "/a"}}, false); err == nil {
		t.Error("a rule with no operation was taken")
	}
}

func TestNothingToDenyInstallsNothing(t *testing.T) {
	inner := memory.New(memory.Options{})
	if b, err := policy.New(inner, compile(t, "allow rw:/a/**"), policy.Options{}); err != nil || b != inner {
		t.Errorf("got %T, %v", b, err)
	}
	if _, err := policy.New(inner, compile(t, "default deny"), policy.Options{}); err == nil {
		t.Error("a backend that knows no paths was taken")
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{"rw:/a/**", "read,write:**/{a,b}/", "w:/[a-z]:x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := policy.ParseRule(false, text)
		if err != nil {
			return
		}
		if again, err := policy.ParseRule(false, strings.TrimPrefix(rule.String(), "deny ")); err != nil || again != rule {
			t.Errorf("%q came back as %v, %v", text, again, err)
		}
	})
}
