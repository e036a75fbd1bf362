//go:build linux

package forks_test

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the random changes")
	rounds = flag.Int("rounds", 3, "how often each fork is changed and merged")
)

// file is what a path holds. A symlink's text is its target.
type file struct {
	mode fs.FileMode
	text string
}

func snapshot(t *testing.T, top string) map[string]file {
	files := map[string]file{}
	harness.Check(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		harness.Check(t, err)
		if entry.Type() == fs.ModeSymlink {
			target, err := os.Readlink(path)
			files[path[len(top):]] = file{fs.ModeSymlink, target}
			return err
		}
		data, err := os.ReadFile(path)
		files[path[len(top):]] = file{info.Mode(), string(data)}
		return err
	}))
	return files
}

// side is a workspace, and a plain directory that gets the same changes.
type side struct {
	place
	name, plain string
	// behind is where a second writer makes every other round of changes, if anywhere.
	behind string
	turns  int
	// base is what a fork held at its start or its last merge.
	base map[string]file
	made int
}

const linesEach = 30

// change edits the files that all sides share, and does anything to the side's own.
func (s *side) change(r *rand.Rand) {
	var script []string
	for range 10 {
		s.made++
		own := fmt.Sprintf("d%d/%s-%d", r.IntN(2), s.name, r.IntN(4))
		line := fmt.Sprintf("%d", 1+r.IntN(linesEach/2))
		text := fmt.Sprintf("%s-%d", s.name, s.made)
		shared := fmt.Sprintf("d%d/shared-%d", r.IntN(2), r.IntN(2))
		dir := fmt.Sprintf("d%d/%s-dir%d", r.IntN(2), s.name, r.IntN(2))
		fill := "mkdir -p " + dir + "/sub; echo " + text + " | tee -a " + dir + "/f " + dir + "/sub/f; "
		choices := []string{
			fill, fill + "rm -rf " + dir + "-moved; mv " + dir + " " + dir + "-moved", "rm -rf " + dir, fill + "rm -r " + dir + "/sub",
			fill + "printf " + text + " | dd of=" + dir + "/f bs=1 seek=3 conv=notrunc status=none; truncate -s 2 " + dir + "/sub/f",
			"sed -i '" + line + "i " + text + "' " + shared, "sed -i '" + line + "s/$/ " + text + "/' " + shared,
			"sed -i '" + line + "c " + text + "' " + shared, "sed -i '" + line + "a " + text + "' " + shared, "sed -i " + line + "d " + shared,
			"rm -f " + own + "; echo " + text + " >" + own, "echo " + text + " >>" + own, "rm -f " + own,
			"touch " + own + "; chmod 755 " + own, "ln -sf " + text + " " + own + "-link", "echo " + text + " >>" + own + "; mv " + own + " " + own + "-moved",
		}
		script = append(script, choices[r.IntN(len(choices))])
	}
	s.turns++
	if s.behind == "" || s.turns%2 == 1 {
		s.do(strings.Join(script, "\n"))
		return
	}
	place{s.t, s.behind}.sh(strings.Join(script, "\n"))
	place{s.t, s.plain}.sh(strings.Join(script, "\n"))
}

func (s *side) do(script string) {
	s.sh(script)
	place{s.t, s.plain}.sh(script)
}

func (s *side) check() {
	s.t.Helper()
	got, want := snapshot(s.t, cmp.Or(s.behind, s.dir)), snapshot(s.t, s.plain)
	for _, path := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
		if got[path] != want[path] {
			s.t.Fatalf("%s has %v at %s, and its plain copy %v", s.name, got[path], path, want[path])
		}
	}
}

// gitMerge returns what git merge-file makes of three texts, and whether that was clean.
func gitMerge(t *testing.T, ours, base, theirs string, flags ...string) (string, bool) {
	dir := t.TempDir()
	for name, text := range map[string]string{"ours": ours, "base": base, "theirs": theirs} {
		harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.Command("git", slices.Concat([]string{"merge-file", "-p"}, flags, []string{"ours", "base", "theirs"})...)
	cmd.Dir = dir
	result := harness.Exec(t, cmd)
	return result.Stdout, result.Status == 0
}

// merge merges a fork, and does to the plain copy what that should. It returns
// how many texts git merged cleanly, and in how many it found a conflict.
func (s *side) merge(fork *side) (clean, conflicts int) {
	ours, theirs := snapshot(s.t, s.plain), snapshot(s.t, fork.plain)
	wanted, refused := map[string]file{}, []string{}
	all := maps.Clone(theirs)
	maps.Copy(all, fork.base)
	for path := range all {
		base := fork.base[path]
		switch {
		case theirs[path] == base:
		case ours[path] == base, ours[path] == theirs[path]:
			wanted[path] = theirs[path]
		default:
			text, isClean := gitMerge(s.t, ours[path].text, base.text, theirs[path].text)
			if isClean {
				clean++
			} else {
				refused = append(refused, path)
				text, _ = gitMerge(s.t, ours[path].text, base.text, theirs[path].text, "--theirs")
			}
			wanted[path] = file{base.mode, text}
		}
	}
	if len(refused) > 0 {
		s.run("merge", fork.name).Fails(s.t, 1, refused...)
		s.check()
		s.ok("merge", fork.name, "--theirs")
	} else {
		s.ok("merge", fork.name)
	}
	for path, f := range wanted {
		harness.Check(s.t, os.RemoveAll(s.plain+path))
		harness.Check(s.t, os.MkdirAll(filepath.Dir(s.plain+path), 0o755))
		if f.mode == fs.ModeSymlink {
			harness.Check(s.t, os.Symlink(f.text, s.plain+path))
		} else if f.mode != 0 {
			harness.Check(s.t, os.WriteFile(s.plain+path, []byte(f.text), f.mode))
		}
	}
	fork.base = theirs
	return clean, len(refused)
}

func TestForksEqualPlainCopiesAndMergeAsGitDoes(t *testing.T) {
	t.Parallel()
	runModel(t, *seed, *rounds)
}

func runModel(t *testing.T, seed uint64, rounds int) {
	for i, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := rand.New(rand.NewPCG(seed, uint64(i)))
			w, top := mountKind(t, kind)
			parent := &side{place: top, name: "parent", plain: t.TempDir()}
			if kind == "disk" {
				parent.behind = filepath.Join(w.Base, "store")
			}
			parent.do(fmt.Sprintf("mkdir d0 d1; for f in d0/shared-0 d0/shared-1 d1/shared-0 d1/shared-1; do seq %d >$f; done", linesEach))
			sides := []*side{parent}
			for _, name := range []string{"a", "b", "c"} {
				parent.change(r)
				fork := &side{place: parent.fork(name), name: name, plain: t.TempDir(), base: snapshot(t, parent.plain)}
				place{t, parent.plain}.sh("cp -a . " + fork.plain)
				sides = append(sides, fork)
			}
			var clean, conflicts int
			for round := range rounds {
				for _, s := range sides {
					s.change(r)
				}
				if round == 1 && kind != "memory" {
					w.Remount()
				}
				for _, fork := range sides[1:] {
					more, moreConflicts := parent.merge(fork)
					clean, conflicts = clean+more, conflicts+moreConflicts
					parent.check()
				}
				for _, s := range sides {
					s.check()
				}
			}
			t.Logf("%d clean merges of text, %d conflicts", clean, conflicts)
			if clean == 0 {
				t.Error("no text was merged")
			}
		})
	}
}
