package wholefile

import (
	"context"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

func TestBackendsShareOneBudget(t *testing.T) {
	t.Parallel()
	shared, content := newBudget(10_000), strings.Repeat("x", 4000)
	var trees []*pathtest.Tree
	for range 10 {
		store := newFake()
		store.write("/f", content)
		f, tree := open(t, store, Options{CacheSize: 1})
		f.budget = shared
		shared.join(f)
		pathtest.Equal(t, "the file", tree.Read("/f"), content)
		trees = append(trees, tree)
	}
	pathtest.Eventually(t, "within the budget", true, func() bool { return shared.used.Load() <= shared.limit })
	for _, tree := range trees {
		pathtest.Equal(t, "the file again", tree.Read("/f"), content)
		check(t, tree.Close())
	}
	pathtest.Equal(t, "in use after the last Close", shared.used.Load(), 0)
}

func TestARenameThatArrivesAfterItsCallerLeftIsReported(t *testing.T) {
	t.Parallel()
	store := newFake()
	store.write("/a", "content")
	_, tree := open(t, store, Options{})
	tree.Attr("/a")
	// The fake does not heed its context, like a store that has the request already.
	store.with(func() {
		ctx, cancel := context.WithTimeout(t.Context(), grace)
		defer cancel()
		err := tree.Rename(ctx, backends.Root, "a", backends.Root, "b", backends.RenameReplace)
		pathtest.Equal(t, "the error", err, context.DeadlineExceeded)
	})
	pathtest.Eventually(t, "both events", true, func() bool { return tree.Saw(backends.Removed, "a") && tree.Saw(backends.Created, "b") })
	pathtest.Equal(t, "the file", tree.Read("/b"), "content")
}
