package merge_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/disk"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/internal/tree/merge"
)

// rig is three directories, which scripts have made from one.
type rig struct {
	*testing.T
	dir string
}

func newRig(t *testing.T, base, ours, theirs string) rig {
	r := rig{t, t.TempDir()}
	r.sh(".", "mkdir base; cd base; "+base+"; cp -a . ../ours; cp -a . ../theirs")
	r.sh("ours", ours)
	r.sh("theirs", theirs)
	return r
}

func (r rig) sh(side, script string) string {
	r.Helper()
	cmd := exec.Command("bash", "-euc", `save() { git add -A; git commit -qm "$1"; }; `+script)
	cmd.Dir = filepath.Join(r.dir, side)
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "LC_ALL=C", "GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com")
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) open(side string) backends.Backend {
	b, err := disk.Open(filepath.Join(r.dir, side))
	r.check(err)
	return b
}

func (r rig) paths(side string) []string {
	return strings.Fields(r.sh(".", "find base "+side+` -mindepth 1 -printf '/%P\n'`))
}

// merge applies the first so many changes, or with a negative limit all. It
// returns the paths in conflict, and whether it left any changes out.
func (r rig) merge(request merge.Request, limit int) (conflicts string, cut bool) {
	r.Helper()
	base, ours, theirs := r.open("base"), r.open("ours"), r.open("theirs")
	defer base.Close()
	defer ours.Close()
	defer theirs.Close()
	request.Ours, request.Theirs, request.Base = ours, theirs, func(string) backends.Backend { return base }
	request.Changed, request.OursChanged = r.paths("theirs"), func() ([]string, error) { return r.paths("ours"), nil }
	request.OurName, request.TheirName = "parent", "fork"
	result, err := merge.Plan(r.Context(), request)
	r.check(err)
	defer result.Release()
	for _, c := range result.Conflicts {
		conflicts = strings.TrimSpace(conflicts + " " + c.Path)
	}
	if conflicts != "" {
		return conflicts, false
	}
	cut = limit >= 0 && limit < len(result.Plan.Changes)
	if cut {
		result.Plan.Changes = result.Plan.InOrder()[:limit]
	}
	left, err := result.Plan.Apply(r.Context(), tree.Dir(result.Source, backends.Root, "/"), tree.Dir(ours, backends.Root, "/"), tree.ApplyOptions{})
	r.check(err)
	if len(left) > 0 {
		r.Fatalf("not made:\n%s", tree.Plan{Changes: left})
	}
	return "", cut
}

const listing = `find . -mindepth 1 | sort | while read -r p; do
	if [ -L $p ]; then echo "${p#./}>$(readlink $p)"; elif [ -d $p ]; then echo ${p#./}/
	else echo "${p#./}$([ -x $p ] && echo '*')=$(tr -d '\n\0 ' < $p)"; fi; done`

const files = "mkdir d; seq 5 > d/f; printf 'x\\0' > bin; ln -s a link"

func TestMerges(t *testing.T) {
	const rest = "bin=x d/ d/f=12345 link>a"
	for name, c := range map[string]struct{ ours, theirs, conflicts, forOurs, forTheirs string }{
		"lines and a mode":    {"sed -i s/1/a/ d/f", "sed -i s/5/b/ d/f; chmod +x d/f", "", "bin=x d/ d/f*=a234b link>a", ""},
		"the same change":     {"sed -i s/1/a/ d/f; rm bin", "sed -i s/1/a/ d/f; rm bin", "", "d/ d/f=a2345 link>a", ""},
		"they rename":         {"sed -i s/1/a/ d/f", "mv d e; sed -i s/5/b/ e/f", "", "bin=x e/ e/f=a234b link>a", ""},
		"we rename":           {"mv d/f g", "sed -i s/5/b/ d/f", "", "bin=x d/ g=1234b link>a", ""},
		"both rename alike":   {"mv d/f g; sed -i s/1/a/ g", "mv d/f g; sed -i s/5/b/ g", "", "bin=x d/ g=a234b link>a", ""},
		"a file to directory": {"true", "rm -r bin d; mkdir bin; echo 1 > bin/f; echo 2 > d", "", "bin/ bin/f=1 d=2 link>a", ""},
		"the same lines":      {"sed -i s/1/a/ d/f", "sed -i 's/1/b/;s/5/c/' d/f", "/d/f", "bin=x d/ d/f=a234c link>a", "bin=x d/ d/f=b234c link>a"},
		"binary and symlink":  {"echo 1 >> bin; ln -sf b link", "echo 2 >> bin; ln -sf c link", "/bin /link", "bin=x1 d/ d/f=12345 link>b", "bin=x2 d/ d/f=12345 link>c"},
		"both add":            {"echo 1 > new", "mkdir new; echo 2 > new/f", "/new", rest + " new=1", rest + " new/ new/f=2"},
		"they delete":         {"echo 6 >> d/f", "rm -r d", "/d/f", "bin=x d/ d/f=123456 link>a", "bin=x link>a"},
		"we delete":           {"rm -r d", "echo 6 >> d/f", "/d/f", "bin=x link>a", "bin=x d/ d/f=123456 link>a"},
		"we add to a removed": {"echo 1 > d/new", "rm -r d", "/d", "bin=x d/ d/new=1 link>a", "bin=x link>a"},
		"they add to removed": {"rm -r d", "mkdir d/e; echo 1 > d/e/new", "/d", "bin=x link>a", "bin=x d/ d/e/ d/e/new=1 link>a"},
		"both rename":         {"mv d/f g", "mv d/f h", "/d/f", "bin=x d/ g=12345 link>a", "bin=x d/ h=12345 link>a"},
		"rename and delete":   {"mv d/f g", "rm d/f", "/d/f", "bin=x d/ g=12345 link>a", "bin=x d/ link>a"},
	} {
		t.Run(name, func(t *testing.T) {
			for strategy, want := range map[merge.Strategy]string{merge.Ours: c.forOurs, merge.Theirs: c.forTheirs} {
				// However often it is cut short, merging again finishes it.
				for limit, cut := 0, want != ""; cut; limit++ {
					r := newRig(t, files, c.ours, c.theirs)
					request := merge.Request{}
					if c.conflicts != "" {
						if got, _ := r.merge(request, -1); got != c.conflicts {
							t.Fatalf("the conflicts are %q", got)
						}
						request.Strategy = strategy
					}
					_, cut = r.merge(request, limit)
					again, _ := r.merge(request, -1)
					if got := r.sh("ours", listing); got != want || again != "" {
						t.Fatalf("for %s, cut after %d: got %s, want %s; conflicts: %s", strategy, limit, got, want, again)
					}
				}
			}
		})
	}
}

func TestMarkersChoicesAndPaths(t *testing.T) {
	r := newRig(t, files, "sed -i s/1/a/ d/f; echo 1 >> bin", "sed -i s/1/b/ d/f; echo 2 >> bin; mkdir -p n/m; touch n/m/f n/other")
	if got, _ := r.merge(merge.Request{Strategy: merge.Markers}, -1); got != "/bin" {
		t.Errorf("markers leave %q", got)
	}
	r.merge(merge.Request{Strategy: merge.Markers, Choices: map[string]merge.Strategy{"/bin": merge.Theirs}, Paths: []string{"/bin", "/d", "/n/m/f"}}, -1)
	if got := r.sh("ours", listing); got != "bin=x2 d/ d/f=<<<<<<<parenta=======b>>>>>>>fork2345 link>a n/ n/m/ n/m/f=" {
		t.Error(got)
	}
}

func TestADatabaseComesWholeFromOneSide(t *testing.T) {
	insert := func(value string, keepLog bool) string {
		return fmt.Sprintf(`sqlite3 db '.dbconfig no_ckpt_on_close %v' "insert into t values ('%s')"`, keepLog, value)
	}
	r := newRig(t, `sqlite3 db 'pragma journal_mode=wal' 'create table t (v)'`, insert("ours", false), insert("theirs", true))
	if got, _ := r.merge(merge.Request{}, -1); got != "/db" {
		t.Errorf("the conflicts are %q", got)
	}
	r.merge(merge.Request{Strategy: merge.Theirs}, -1)
	if got := r.sh("ours", `sqlite3 db 'pragma integrity_check' 'select v from t'`); got != "ok theirs" {
		t.Error(got)
	}
}

func TestGitStaysSound(t *testing.T) {
	const (
		project = "git init -q -b main; echo 1 > a; echo 1 > b; save one; git branch old; git tag -am v v"
		report  = `git fsck --no-dangling --strict; git for-each-ref --format '%(HEAD)%(refname:short):%(subject)' refs/heads; git status -s | tr ' ' .`
	)
	for name, c := range map[string]struct{ ours, theirs, want string }{
		"they commit":          {"touch a; git status -s", "echo 2 > b; save theirs", "*main:theirs old:one"},
		"and we have staged":   {"echo 2 > a; git add a", "git rm -q b; echo 1 > c; save theirs", "*main:theirs old:one M..a"},
		"both commit":          {"echo 2 > a; save ours", "echo 2 > b; save theirs", "*main:ours main-fork:theirs old:one .M.b"},
		"both pack":            {"echo 2 > a; save ours; git gc -q", "echo 2 > b; save theirs; git branch -qD old; git gc -q", "*main:ours main-fork:theirs .M.b"},
		"they branch":          {"true", "git switch -qc x/y; echo 2 > b; save theirs", "main:one old:one *x/y:theirs"},
		"and we commit":        {"echo 2 > a; save ours", "git switch -qc x; echo 2 > b; save theirs", "*main:ours old:one x:theirs .M.b"},
		"they move our branch": {"git switch -q old", "git switch -q old; echo 2 > b; save theirs; git switch -q main", "main:one *old:one old-fork:theirs"},
		"they detach":          {"echo 2 > a; save ours", "git switch -q --detach; echo 2 > b; save theirs", "detached-fork:theirs *main:ours old:one .M.b"},
		"names clash":          {"git branch x", "git branch x/y", "*main:one old:one x:one x-y-fork:one"},
		"we prune their base": {"git tag -d v; git branch -qD old; git commit -q --amend -m ours; git reflog expire --expire=now --all; git gc -q --prune=now",
			"echo 2 > b; save theirs", "*main:ours main-fork:theirs .M.b"},
	} {
		t.Run(name, func(t *testing.T) {
			for limit, cut := 0, true; cut; limit += 5 {
				r := newRig(t, project, c.ours, c.theirs)
				_, cut = r.merge(merge.Request{}, limit)
				r.sh("ours", "git for-each-ref; git log --all; git status")
				conflicts, _ := r.merge(merge.Request{}, -1)
				if got := r.sh("ours", report); got != c.want || conflicts != "" {
					t.Fatalf("cut after %d: got %q, want %q; conflicts: %s", limit, got, c.want, conflicts)
				}
			}
		})
	}
}

func TestARemovedRepositoryIsKeptOrGoesWhole(t *testing.T) {
	r := newRig(t, "git init -q; echo 1 > a; save one", "echo 2 > a; save ours", "rm -rf .git")
	if got, _ := r.merge(merge.Request{}, -1); got != "/.git" {
		t.Errorf("the conflicts are %q", got)
	}
	r.merge(merge.Request{Strategy: merge.Ours}, -1)
	if got := r.sh("ours", "git fsck; git log --format=%s"); got != "ours one" {
		t.Error(got)
	}
}
