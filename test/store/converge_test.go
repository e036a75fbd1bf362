//go:build linux

package store_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/internal/tree"
)

// meddle makes random changes among a few names. Many of them fail, as the other
// writers get in the way.
func meddle(t *testing.T, store *pathtest.Tree, seed uint64) {
	ctx, dice := t.Context(), rand.New(rand.NewPCG(seed, 0))
	pick := func() (dir backends.ID, name string) {
		parent, err := tree.Resolve(ctx, store, []string{"/", "/a", "/b", "/a/b"}[dice.IntN(4)])
		if err != nil {
			parent.ID = backends.Root
		}
		return parent.ID, string(rune('a' + dice.IntN(3)))
	}
	for i := range 400 {
		dir, name := pick()
		node, _ := store.Lookup(ctx, dir, name)
		switch dice.IntN(10) {
		case 0:
			_, _ = store.Create(ctx, dir, name, backends.Node{Mode: backends.TypeDir | 0o755})
		case 1:
			_, _ = store.Create(ctx, dir, name, backends.Node{Mode: backends.TypeFile | 0o644, Content: strings.NewReader(fmt.Sprint(seed, i))})
		case 2:
			_, _ = store.Create(ctx, dir, name, backends.Node{Mode: backends.TypeSymlink | 0o777, Target: fmt.Sprint(i)})
		case 3:
			_, _ = store.Append(ctx, node.ID, fmt.Append(nil, i))
		case 4:
			_, _ = store.SetAttr(ctx, node.ID, backends.Update{Perm: new(backends.Mode(i))})
		case 5:
			_ = store.Unlink(ctx, dir, name)
		case 6:
			_ = store.Rmdir(ctx, dir, name)
		case 7:
			newDir, newName := pick()
			_ = store.Rename(ctx, dir, name, newDir, newName, backends.RenameMode(dice.IntN(3)))
		default:
			_ = store.Sync(ctx, backends.All)
		}
	}
}

// describe lists a tree with its modes and content.
func describe(t *testing.T, store *pathtest.Tree, p string, into map[string]string) map[string]string {
	node, err := tree.Resolve(t.Context(), store, p)
	if err != nil {
		return nil
	}
	content, _ := store.Content(node.ID)
	target, _ := store.Readlink(t.Context(), node.ID)
	into[p] = fmt.Sprintf("%o %s%s", node.Mode, content, target)
	entries, _ := store.List(t.Context(), node.ID)
	for _, e := range entries {
		describe(t, store, path.Join(p, e.Name), into)
	}
	return into
}

func TestDaemonsThatFightComeToAgree(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	trees := []*pathtest.Tree{open(t, url, "n"), open(t, url, "n"), open(t, url, "n")}
	var writers sync.WaitGroup
	for i, tree := range trees {
		writers.Go(func() { meddle(t, tree, uint64(i)) })
	}
	writers.Wait()
	for _, tree := range trees {
		pathtest.Eventually(t, "Sync", "<nil>", func() string { return fmt.Sprint(tree.Sync(t.Context(), backends.All)) })
	}
	want := describe(t, open(t, url, "n"), "/", map[string]string{})
	if len(want) < 5 {
		t.Fatalf("little was stored: %v", want)
	}
	for _, tree := range trees {
		pathtest.Eventually(t, "a daemon's tree", nil, func() (differences []string) {
			got := describe(t, tree, "/", map[string]string{})
			for _, p := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
				if got[p] != want[p] {
					differences = append(differences, fmt.Sprintf("%s is %q, not %q", p, got[p], want[p]))
				}
			}
			return differences
		})
	}
}
