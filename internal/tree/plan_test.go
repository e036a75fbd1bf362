package tree_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/internal/tree"
)

// build makes a tree from "dir/", "file=text" and "link>target".
func build(entries ...string) tree.Node {
	root := result(tree.Open(context.Background(), memory.New(memory.Options{}), "/"))
	for _, entry := range entries {
		add(root, entry)
	}
	return root
}

func add(root tree.Node, entry string) {
	ctx := context.Background()
	node := backends.Node{Mode: backends.TypeDir | 0o755}
	path := strings.TrimSuffix(entry, "/")
	if name, text, ok := strings.Cut(entry, "="); ok {
		path, node = name, backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(text)}
	} else if name, target, ok := strings.Cut(entry, ">"); ok {
		path, node = name, backends.Node{Mode: backends.TypeSymlink | 0o777, Target: target}
	}
	dir, name := tree.Split("/" + path)
	result(root.Backend.Create(ctx, result(tree.Resolve(ctx, root.Backend, dir)).ID, name, node))
}

func randomEntries(random *rand.Rand, dir string) (entries []string) {
	for _, name := range []string{"a", "b", "c"} {
		switch path := dir + name; random.IntN(5) {
		case 0:
			entries = append(entries, fmt.Sprint(path, "=", random.IntN(2)))
		case 1:
			entries = append(entries, fmt.Sprint(path, ">", random.IntN(2)))
		case 2, 3:
			entries = append(entries, path+"/")
			if len(path) < 4 {
				entries = append(entries, randomEntries(random, path+"/")...)
			}
		}
	}
	return entries
}

func contents(t *testing.T, root tree.Node) map[string]string {
	t.Helper()
	all := map[string]string{}
	err := tree.Walker{Temps: true, Enter: func(n tree.Node) error {
		data, err := n.Content(t.Context(), 100)
		all[n.Path] = fmt.Sprintf("%o %s", n.Mode, data)
		return err
	}}.Walk(t.Context(), root)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func planOf(have, want tree.Node) tree.Plan {
	return result(tree.Comparison{}.Plan(context.Background(), have, want))
}

func applyAll(t *testing.T, p tree.Plan, have, want tree.Node, opts tree.ApplyOptions) {
	t.Helper()
	if left := result(p.Apply(t.Context(), want, have, opts)); len(left) > 0 {
		t.Fatalf("not made:\n%s", tree.Plan{Changes: left})
	}
}

func TestAPlanAppliedInTwoPartsMakesTheTreesEqual(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		have, want := build(randomEntries(random, "")...), build(randomEntries(random, "")...)
		opts := tree.ApplyOptions{Temp: []string{"", backends.TempPrefix + "test"}[seed%2]}
		before, wanted := contents(t, have), contents(t, want)

		applyAll(t, planOf(have, want).Only("/a/b"), have, want, opts)
		got := contents(t, have)
		for _, path := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(wanted))) {
			if tree.Within(path, "/a/b") && got[path] != wanted[path] || !tree.Within(path, "/a/b") && path != "/a" && got[path] != before[path] {
				t.Fatalf("seed %d: after a part, %s is %q; it was %q, and is to be %q", seed, path, got[path], before[path], wanted[path])
			}
		}
		applyAll(t, planOf(have, want), have, want, opts)
		if got := contents(t, have); !maps.Equal(got, wanted) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, wanted)
		}
	}
}

func TestAPlanPrintsWhatChangedAndIgnoresTimes(t *testing.T) {
	have, want := build("same=1", "edited=1", "gone/", "gone/f=1"), build("same=1", "edited=2", "new>same")
	if got := planOf(have, want).String(); got != "modified /edited\ndeleted /gone/f\ndeleted /gone\nadded /new\n" {
		t.Errorf("the plan is:\n%s", got)
	}
}

func TestAChangeSinceThePlanIsAConflict(t *testing.T) {
	have, want := build(), build("f=planned", "g=planned")
	p := planOf(have, want)
	add(have, "f=came later")
	if failed := p.Check(t.Context(), have); len(failed) != 1 || failed[0].Path != "/f" || !failed[0].IsConflict() {
		t.Errorf("the check gives %v", failed)
	}
	left := result(p.Apply(t.Context(), want, have, tree.ApplyOptions{KeepGoing: true}))
	if got := contents(t, have); len(left) != 1 || got["/f"] != "100644 came later" || got["/g"] != "100644 planned" {
		t.Errorf("left %v, and the tree is %v", left, got)
	}
}

type full struct{ backends.Backend }

func (full) Create(context.Context, backends.ID, string, backends.Node) (backends.Attr, error) {
	return backends.Attr{}, syscall.ENOSPC
}

func TestAFailedMoveKeepsTheOnlyCopy(t *testing.T) {
	have, want := build("a=only copy"), build("b=only copy")
	have.Backend = full{have.Backend}
	left := result(planOf(have, want).Apply(t.Context(), want, have, tree.ApplyOptions{}))
	if len(left) != 2 || !errors.Is(left[1].Err, syscall.ENOSPC) || contents(t, have)["/a"] == "" {
		t.Errorf("left %v, and the tree is %v", left, contents(t, have))
	}
}

func TestAWalkPassesOverWhatVanishes(t *testing.T) {
	root := build("a/", "a/f=1", "b=1", "c=1")
	var visited []string
	err := tree.Walker{Enter: func(n tree.Node) error {
		visited = append(visited, n.Path)
		if n.Path != "/a" {
			return nil
		}
		return errors.Join(tree.RemoveAll(t.Context(), n.Backend, root.ID, "a"), tree.RemoveAll(t.Context(), n.Backend, root.ID, "b"))
	}}.Walk(t.Context(), root)
	if err != nil || !slices.Equal(visited, []string{"/", "/a", "/c"}) {
		t.Errorf("visited %v: %v", visited, err)
	}
}

func TestFromHost(t *testing.T) {
	for given, want := range map[string]string{"/ws": "/", "/ws/a/../b/": "/b", "/ws2/a": "", "/ws/../etc": ""} {
		if got, inside := tree.FromHost("/ws", given); inside != (want != "") || inside && got != want {
			t.Errorf("%s gives %s, %v", given, got, inside)
		}
	}
}
