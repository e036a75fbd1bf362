package overlay

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Whatever parts are applied or reverted, and wherever that is cut short, the other
// paths stay as they were on both sides.
func TestPartsOfRandomChanges(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t, project), rand.New(rand.NewPCG(seed, 1))
			for range 6 {
				for range 6 {
					command := randomCommand(random, treeOf(t, r))
					t.Log(command, ": ", run(t.Context(), r, command))
				}
				below, shown := treeOf(t, r.below), treeOf(t, r)
				paths := slices.Concat(slices.Sorted(maps.Keys(below))[1:], slices.Sorted(maps.Keys(shown))[1:])
				choice := Choice{Paths: []string{paths[random.IntN(len(paths))]}}
				from, to, take := shown, below, func() ([]Change, error) { return r.ApplyChoice(t.Context(), choice) }
				reverts := random.IntN(2) == 0
				if reverts {
					from, to, take = below, shown, func() ([]Change, error) { return r.Revert(t.Context(), choice, r.Backend, "/") }
				}
				t.Log("reverts ", reverts, choice.Paths)
				r.lives.Store(random.Int64N(60))
				_, err := take()
				r.lives.Store(1 << 60)
				if err != nil {
					t.Log("cut short: ", err)
					r.reopen()
					_, err = take()
					check(t, err)
				}
				copyPart(from, to, choice.Paths[0])
				below.expect(t, "the directory", r.below)
				shown.expect(t, "the overlay", r)
			}
			shown := treeOf(t, r)
			_, err := r.Apply(t.Context(), false)
			check(t, err)
			shown.expect(t, "the directory at the end", r.below)
		})
	}
}

// copyPart gives a snapshot another's entries at and below top, with the directories that they need.
func copyPart(from, to snapshot, top string) {
	maps.DeleteFunc(to, func(path, _ string) bool { return tree.Within(path, top) })
	for path, entry := range from {
		if tree.Within(path, top) || from[top] != "" && tree.Within(top, path) && !strings.HasPrefix(to[path], "40") {
			to[path] = entry
		}
	}
}

func TestWhatIsAppliedShowsTheDirectoryAgain(t *testing.T) {
	r := newRig(t, project)
	r.do("write readme new; rm licence; mv src code; new code/more text; write docs/guide kept")
	_, err := r.ApplyChoice(t.Context(), Choice{Paths: []string{"readme", "licence", "src", "code"}})
	check(t, err)
	sh(t, r.dir, "mkdir src; for f in readme licence src/main code/main code/more; do echo later >$f; done")
	r.reopen()
	r.pending("~docs/guide")
	want := treeOf(t, r.below)
	want["docs/guide"] = treeOf(t, r)["docs/guide"]
	want.expect(t, "the overlay", r)
}

func TestAHeldChangeHoldsWhatNeedsIt(t *testing.T) {
	r := newRig(t, project)
	r.do("rm docs/guide; rmdir docs; new docs text; mkdir out; new out/a text; write readme new")
	_, err := r.ApplyChoice(t.Context(), Choice{Hold: func(_ backends.Backend, c Change) string {
		return map[string]string{"docs/guide": "held", "out": "held"}[c.Path]
	}})
	check(t, err)
	r.pending("-docs/guide -docs +docs +out +out/a")
}

// A repository in the least that is taken for one.
const gitProject = `mkdir -p .git/objects .git/refs/heads; echo ref: refs/heads/main >.git/HEAD; echo one >.git/refs/heads/main; seq 9 >text`

func TestACrashLeavesNoHalfOfASnapshot(t *testing.T) {
	for lives, done := int64(0), false; !done; lives += 3 {
		r := newRig(t, gitProject)
		r.lives.Store(lives)
		done = run(t.Context(), r, "new .git/refs/heads/agent two") == nil
		sh(t, r.dir, "echo ref: refs/heads/topic >.git/HEAD; echo three | tee .git/refs/heads/main >.git/refs/heads/topic")
		r.reopen()
		got := r.content(r.resolve(".git/HEAD").ID) + r.content(r.resolve(".git/refs/heads/main").ID) + treeOf(t, r)[".git/refs/heads/topic"]
		if want := map[bool]string{true: "ref: refs/heads/main\none\n", false: "ref: refs/heads/topic\nthree\n100644 \"three\\n\" map[]"}[done]; got != want {
			t.Fatalf("after %d steps: got %q, want %q", lives, got, want)
		}
	}
}

func TestAMergeResumesAfterEachStep(t *testing.T) {
	for lives, done := int64(0), false; !done; lives += 2 {
		r := newRig(t, gitProject)
		_, err := r.Append(t.Context(), r.resolve("text").ID, []byte("agent\n"))
		check(t, err)
		r.do("write .git/refs/heads/main two; new .git/objects/two object; new other text")
		sh(t, r.dir, "sed -i '1i person' text; echo three >.git/refs/heads/main")
		choice := Choice{Paths: []string{"text", ".git"}}
		r.lives.Store(lives)
		_, err = r.ApplyChoice(t.Context(), choice)
		done = err == nil
		r.reopen()
		_, err = r.ApplyChoice(t.Context(), choice)
		check(t, err)
		sh(t, r.dir, `test "$(cat text .git/refs/heads/* .git/objects/* | xargs)" = "person 1 2 3 4 5 6 7 8 9 agent three two object"`)
		r.pending("+other")
	}
}

// Without its additions, a layer is as the migration from format 1 leaves it.
func TestALayerWithoutPreImagesConflicts(t *testing.T) {
	r := newRig(t, gitProject)
	_, err := r.Append(t.Context(), r.resolve("text").ID, []byte("agent\n"))
	check(t, err)
	r.do("write .git/refs/heads/main two")
	check(t, tree.RemoveAll(t.Context(), r.above, r.layer.top, preImagesName))
	check(t, tree.RemoveAll(t.Context(), r.above, r.layer.top, snapshotsName))
	r.reopen()
	sh(t, r.dir, "sed -i '1i person' text; echo three >.git/refs/heads/main")
	r.do("new .git/refs/heads/more two")
	r.pending("~.git/refs/heads/main! +.git/refs/heads/more ~text!")
}
