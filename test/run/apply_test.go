//go:build linux

package run

import "testing"

func TestBothSidesBuild(t *testing.T) {
	asPerson(t, func(p *person) {
		const build = "mkdir -p out; [ out/a -nt a ] || cp a out/a"
		p.sh(`printf 'out/\ndeps/\n' > .gitignore; git add -A; git commit -qm ignore`)
		p.sees("echo agent >> a; "+build+"; touch out/extra; mkdir deps; touch -d 2001-01-01 deps/old", "")
		p.sh(build)
		p.try("dm apply out").Fails(t, 1, "out/a  (also changed")
		p.try("dm apply").Fails(t, 0, "Still pending:\n  out: git ignores it, and both sides have changed it\nKeep yours")
		p.prints("ls out; date -r deps/old +%Y; "+build+"; cat out/a", "a 2001 a agent")
		p.try("dm apply --discard out >&2; dm apply").Fails(t, 0, "Nothing is pending")
	})
}
