package project

import "testing"

func TestUnwrap(t *testing.T) {
	const before, after = "source /home/me/snapshot.sh || true && { 'eval' 'set -a'; } && eval ", " && pwd -P >| /tmp/claude-1-cwd"
	for _, c := range []struct{ script, want string }{
		{before + `'echo '"'"'a b'"'"' && eval '"'"'c'"'"'' < /dev/null` + after, "echo 'a b' && eval 'c'"},
		{before + "'cat <<EOF\nline\nEOF'" + after, "cat <<EOF\nline\nEOF"},
		{before + `'echo '\''a'\''' \< /dev/null` + after, "echo 'a'"},
		{"make && eval 'make test'", "make && eval 'make test'"},
	} {
		if got := unwrap(c.script); got != c.want {
			t.Errorf("%s: got %q, want %q", c.script, got, c.want)
		}
	}
}
