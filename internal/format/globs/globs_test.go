package globs

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func must(t testing.TB, pattern string, shell bool) *Pattern {
	t.Helper()
	p, err := compile(pattern, shell)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern string
		shell   bool
		yes, no []string
	}{
		{"/secrets/**", false, []string{"/secrets", "secrets/", "/secrets/.env", "//secrets/a/b"}, []string{"/secretsx", "/", "/a/secrets"}},
		{"**", false, []string{"/", "a", ".a/b"}, nil},
		{"/", false, []string{"/", ""}, []string{"a"}},
		{"**/*.log", false, []string{"a.log", "/x/.y/.log"}, []string{"a.log/b", "/"}},
		{"*.go", false, []string{"a.go"}, []string{"d/a.go"}},
		{"a/**/b/**/c", false, []string{"a/b/c", "a/x/b/b/y/c"}, []string{"a/c", "a/b/c/d"}},
		{"a**b", false, []string{"ab", "axb"}, []string{"a/b"}},
		{"ab*ba", false, []string{"abba"}, []string{"aba"}},
		{"[a-zA-Z]?", false, []string{"Qé", "a\xff"}, []string{"1a", "a", "aéé"}},
		{"[!a-c][]x][a-]", false, []string{"d]-", "\xffxa"}, []string{"ax-", "dxb"}},
		{"[[:digit:]_][{,]", false, []string{"7{", "_,"}, []string{"a{"}},
		{"{a,b{c,d/e},}.x", false, []string{"a.x", "bc.x", "bd/e.x", ".x"}, []string{"b.x"}},
		{"{08..11}-{{x}}", false, []string{"08-{{x}}", "11-{{x}}"}, []string{"8-{{x}}", "08-x"}},
		{"[!a-zà-ÿ一-龥]*[_a-c]", false, []string{"A_", "\xffb"}, []string{"設a", "éa", "A-"}},
		{"[\xe9]?", false, []string{"\xe9a"}, []string{"\xe8a", "\uFFFDa"}},
		{`\*\[`, false, []string{"*["}, []string{"a["}},
		{"*\xa9", false, []string{"x\xa9"}, []string{"é"}},
		{"**/*.py", true, []string{"a/b.py"}, []string{".a/b.py", "a/.b.py"}},
		{"**/.git/**", true, []string{"a/.git/x"}, []string{".a/.git/x", ".git/.x"}},
		{"{.,}env?", true, []string{".env1", "env1"}, []string{"xenv1"}},
	} {
		p := must(t, c.pattern, c.shell)
		for _, path := range slices.Concat(c.yes, c.no) {
			if got := p.Match(path); got != slices.Contains(c.yes, path) {
				t.Errorf("%q on %q: got %v", p, path, got)
			}
		}
	}
}

func TestErrorsNameTheFault(t *testing.T) {
	for pattern, want := range map[string]string{
		"": "empty", "a[b": "[ is not closed", "{a,b": "{ is not closed", `a\`: "backslash",
		"[z-a]": "write a-z", "[[:vowel:]]": "no class", "{1..5000}": "over 1000",
		strings.Repeat("{a,b}", 40): "over 1000", strings.Repeat("a", 5000): "limit is 4096",
		"{1..1000}" + strings.Repeat("[[:punct:]]", 300): "too large",
	} {
		if _, err := Compile(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", pattern, err, want)
		}
	}
}

// A matcher that backtracks freely would not finish these.
func TestHostilePatternsEnd(t *testing.T) {
	for _, shell := range []bool{false, true} {
		if must(t, strings.Repeat("*a", 100)+"b", shell).Match(strings.Repeat("a", 255)) {
			t.Error("stars matched")
		}
		if must(t, strings.Repeat("*[a-cx-z]", 100)+"[b_]", shell).Match(strings.Repeat("z", 255)) {
			t.Error("sets matched")
		}
		if must(t, strings.Repeat("**/a/", 100)+"b/*", shell).Match(strings.Repeat("a/", 1000)) {
			t.Error("globstars matched")
		}
	}
}

// naive is the definition of a match, with no regard for time.
func naive(q sequence, names []string, below bool) bool {
	switch {
	case len(q) == 0:
		return len(names) == 0 && !below
	case len(names) == 0:
		return below || q[0].globstar && naive(q[1:], nil, false)
	case q[0].globstar:
		return naive(q[1:], names, below) || q[0].match(names[0]) && naive(q, names[1:], below)
	}
	return q[0].match(names[0]) && naive(q[1:], names[1:], below)
}

func agree(t *testing.T, p *Pattern, path string) {
	t.Helper()
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	for below, got := range map[bool]bool{false: p.Match(path), true: p.MayMatchBelow(path)} {
		if got != slices.ContainsFunc(p.alternatives, func(q sequence) bool { return naive(q, names, below) }) {
			t.Fatalf("%q on %q (below: %v): got %v", p, path, below, got)
		}
	}
}

func TestAgreesWithTheDefinition(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	join := func(parts ...string) string {
		path := "/"
		for range rng.IntN(6) {
			path += parts[rng.IntN(len(parts))] + "/"
		}
		return path
	}
	for i := range 50_000 {
		agree(t, must(t, join("**", "**", "*", "a", "b", ".a", ".*"), i%2 == 0), join("a", "b", ".a"))
	}
}

func FuzzMatch(f *testing.F) {
	f.Add("**/{a,[b-d]*}/?", "x/cat/\xff", false)
	f.Add(`.\*/**`, ".*/a", true)
	f.Fuzz(func(t *testing.T, pattern, path string, shell bool) {
		if len(pattern) > 40 || len(path) > 40 {
			return
		}
		if !must(t, "/"+Quote(path), shell).Match(path) {
			t.Fatalf("%q does not match its quoted form", path)
		}
		if p, err := compile(pattern, shell); err == nil {
			agree(t, p, path)
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	for _, pattern := range []string{"**/*.log", "/secrets/**", "**/node_modules/**"} {
		b.Run(pattern, func(b *testing.B) {
			p := must(b, pattern, false)
			for b.Loop() {
				p.Match("/src/net/http/server.go")
			}
		})
	}
}
