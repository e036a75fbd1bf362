//go:build linux

package store_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

// unpolled opens a namespace that hears of changes only by notification.
func unpolled(t *testing.T, url, namespace string) *pathtest.Tree {
	opts := in(namespace)
	opts.Poll = time.Hour
	return pathtest.New(t, connect(t, url, opts))
}

func TestDaemonsNotifyOneAnother(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	a, b := open(t, url, "n"), unpolled(t, url, "n")
	pathtest.Eventually(t, "listening", "notified and polled", func() string { return b.Report().Details["changes"] })
	a.Write("/d/file", "one")
	pathtest.Eventually(t, "a new file", "one", reads(b, "/d/file"))
	_, err := a.SetAttr(t.Context(), a.Attr("/d/file").ID, backends.Update{Perm: new(backends.Mode(0o600))})
	check(t, err)
	pathtest.Eventually(t, "a new mode", 0o600, func() backends.Mode { return b.Attr("/d/file").Mode.Perm() })
	a.Remove("/d")
	pathtest.Eventually(t, "a removal", true, func() bool { return b.Saw(backends.Removed, "d") })
}

// appendLine edits as the edit tool does: it reads, and replaces that version.
func appendLine(t *testing.T, tree *pathtest.Tree, id backends.ID, line string) error {
	for {
		attr, err := tree.Stat(t.Context(), id)
		if err != nil {
			return err
		}
		content, err := tree.Content(id)
		if err != nil {
			return err
		}
		if _, err := tree.Replace(t.Context(), id, strings.NewReader(content+line+"\n"), attr.Version); !errors.Is(err, backends.ErrChanged) {
			return err
		}
	}
}

func TestEditsAreNeverLost(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	direct := c.Database(t)
	pooled := onPort(t, direct, c.Bouncer(t))
	open(t, direct, "n").Save("/list", "")
	var want []string
	var editors sync.WaitGroup
	for i, url := range []string{direct, direct, pooled, pooled} {
		tree := open(t, url, "n")
		id := tree.Attr("/list").ID
		for j := range 25 {
			want = append(want, fmt.Sprint(i, "-", j))
		}
		lines := slices.Clone(want[25*i:])
		editors.Go(func() {
			for _, line := range lines {
				if err := appendLine(t, tree, id, line); err != nil {
					t.Error(err)
				}
			}
		})
	}
	editors.Wait()
	fresh := open(t, direct, "n")
	pathtest.Equal(t, "the lines", slices.Sorted(strings.FieldsSeq(fresh.Read("/list"))), slices.Sorted(slices.Values(want)))
	pathtest.Equal(t, "the files", fresh.Names("/"), []string{"list"})
}

func TestTheLosingSaveIsKept(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(*testing.T, *pathtest.Tree){
		"in place": func(_ *testing.T, tree *pathtest.Tree) { tree.Save("/plan.md", "later") },
		"by rename": func(t *testing.T, tree *pathtest.Tree) {
			check(t, tree.Move("/tmp/plan.md", "/plan.md"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Behind a pooler and without polling, a daemon hears of nothing.
			c := cluster.get(t)
			url := onPort(t, c.Database(t), c.Bouncer(t))
			a := unpolled(t, url, "n")
			a.Write("/tmp/plan.md", "later")
			a.Save("/plan.md", "base")
			b := unpolled(t, url, "n")
			pathtest.Equal(t, "before", b.Read("/plan.md"), "base")
			a.Save("/plan.md", "earlier")
			save(t, b)
			fresh := open(t, url, "n")
			names := fresh.Names("/")
			pathtest.Equal(t, "names", len(names), 3)
			pathtest.Equal(t, "the two versions", []string{fresh.Read(names[0]), fresh.Read("/plan.md")}, []string{"earlier", "later"})
		})
	}
}

func TestASlowTransactionIsNotMissed(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	seed(t, url, "n", map[string]string{"/slow": `{"content": "old"}`})
	tree := open(t, url, "n")
	pathtest.Equal(t, "before", tree.Read("/slow"), "old")
	conn, err := pgx.Connect(t.Context(), url)
	check(t, err)
	defer func() { check(t, conn.Close(t.Context())) }()
	_, err = conn.Exec(t.Context(), `BEGIN; UPDATE store SET value = '{"content": "new"}'`)
	check(t, err)
	seed(t, url, "n", map[string]string{"/fast": `{"content": "x"}`})
	pathtest.Eventually(t, "a later write", "x", reads(tree, "/fast"))
	_, err = conn.Exec(t.Context(), `COMMIT`)
	check(t, err)
	pathtest.Eventually(t, "the earlier one", "new", reads(tree, "/slow"))
}

func TestRenameIsOneTransaction(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	tree := open(t, url, "n")
	for i := range 20 {
		tree.Save(fmt.Sprintf("/a/%d/file", i), "x")
	}
	check(t, tree.Move("/a", "/b"))
	pathtest.Equal(t, "rows and transactions", query(t, url, `SELECT count(*) || ' ' || count(DISTINCT xmin::text) FROM store WHERE key LIKE '/b%'`), []string{"41 1"})
}

func TestARenameKeepsFilesThatItHasNotSeen(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	tree := unpolled(t, url, "n")
	tree.Save("/draft/plan.md", "ours")
	seed(t, url, "n", map[string]string{"/final/plan.md": `{"content": "theirs"}`})
	check(t, tree.Move("/draft", "/final"))
	fresh := open(t, url, "n")
	names := fresh.Names("/")
	pathtest.Equal(t, "directories", len(names), 2)
	pathtest.Equal(t, "the two versions", []string{fresh.Read("/final/plan.md"), fresh.Read("/" + names[0] + "plan.md")}, []string{"ours", "theirs"})
}

func TestAnAnnouncedRemovalHidesNoOther(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	seed(t, url, "n", map[string]string{"/announced": `{"content": "x"}`, "/silent": `{"content": "x"}`, "/kept": `{"content": "x"}`})
	a, b := open(t, url, "n"), unpolled(t, url, "n")
	pathtest.Eventually(t, "listening", "notified and polled", func() string { return b.Report().Details["changes"] })
	query(t, url, `DELETE FROM store WHERE key = '/silent' RETURNING key`)
	a.Remove("/announced")
	pathtest.Eventually(t, "what is left", "kept", func() string { return strings.Join(b.Names("/"), " ") })
}

func TestANewDirectoryMeetsAFileOfItsName(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	tree := unpolled(t, url, "n")
	seed(t, url, "n", map[string]string{"/notes": `{"content": "theirs"}`})
	tree.Save("/notes/sub/today.md", "ours")
	fresh := open(t, url, "n")
	names := fresh.Names("/")
	pathtest.Equal(t, "names", len(names), 2)
	pathtest.Equal(t, "the two", []string{fresh.Read("/notes/sub/today.md"), fresh.Read("/" + names[0])}, []string{"ours", "theirs"})
}
