package globs

import "testing"

func TestTrees(t *testing.T) {
	for _, c := range []struct {
		pattern, path       string
		tree, whole, parent bool
	}{
		{"/a", "/a/b", true, false, false},
		{"/a", "/ab", false, false, false},
		{"/a/**", "/a", true, true, true},
		{"/a/*", "/a", false, false, true},
		{"**/.env", "/x", false, false, false},
		{"**/.git/hooks", "/x/.git", false, false, true},
		{"/{a/b,c/**}", "/a", false, false, true},
		{"/{a/b,c/**}", "/c/d", true, true, false},
	} {
		p := must(t, c.pattern, false)
		got := [3]bool{p.Tree().Match(c.path), p.MatchesTree(c.path), p.NamesParent(c.path)}
		if want := [3]bool{c.tree, c.whole, c.parent}; got != want {
			t.Errorf("%q on %q: got %v, want %v", c.pattern, c.path, got, want)
		}
	}
}
