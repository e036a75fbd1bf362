//go:build linux

package store_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/format/spec"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

// openMany opens the namespaces u.0, u.1 and so on, many at a time.
func openMany(t testing.TB, url string, count int) []*pathtest.Tree {
	trees := make([]*pathtest.Tree, count)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range trees {
		group.Go(func() error {
			b, err := store.OpenPostgres(t.Context(), url, in(fmt.Sprint("u.", i)))
			if err == nil {
				trees[i] = pathtest.New(t, b)
			}
			return err
		})
	}
	check(t, group.Wait())
	return trees
}

// connections counts those of daemons to a database.
func connections(t testing.TB, url string) int {
	return len(query(t, url, `SELECT '' FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'deepmount'`))
}

func stockPut(t testing.TB, url, namespace, key, content string) {
	query(t, url, `INSERT INTO store (prefix, key, value) VALUES ($1, $2, jsonb_build_object('content', $3::text))
		ON CONFLICT (prefix, key) DO UPDATE SET value = excluded.value RETURNING key`, namespace, key, content)
}

func TestManyNamespacesShareConnectionsAndAPoll(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	trees := openMany(t, url, 1100) // more than one poll looks at
	for i, tree := range trees[:100] {
		tree.Write("/own", strconv.Itoa(i))
	}
	for _, tree := range trees[:100] {
		tree.Flush()
	}
	if n := connections(t, url); n > 9 {
		t.Errorf("%d connections", n)
	}

	query(t, url, `INSERT INTO store (prefix, key, value) SELECT 'u.' || i, '/stock', jsonb_build_object('content', i::text) FROM generate_series(0, 1099) i RETURNING key`)
	for i, tree := range trees {
		pathtest.Eventually(t, "a stock writer's file", strconv.Itoa(i), reads(tree, "/stock"))
	}
	query(t, url, `DELETE FROM store WHERE prefix = 'u.1' RETURNING key`)
	pathtest.Eventually(t, "a stock deletion", missing, reads(trees[1], "/own"))
	pathtest.Equal(t, "the file of u.10", trees[10].Read("/own"), "10")

	for _, tree := range trees {
		check(t, tree.Close())
	}
	pathtest.Eventually(t, "connections after the last Close", 0, func() int { return connections(t, url) })
}

func TestAFurtherNamespaceOpensWithOneQuery(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	r := startRelay(t, c)
	url := onPort(t, c.Database(t), r.port)
	first := unpolled(t, url, "first")
	pathtest.Eventually(t, "listening", "notified and polled", func() string { return first.Report().Details["changes"] })
	before := r.requests.Load()
	for i := range 50 {
		unpolled(t, url, fmt.Sprint("u.", i))
	}
	// The pool pings a connection that has rested for a second.
	if n := r.requests.Load() - before; n > 60 {
		t.Errorf("opening 50 namespaces took %d round trips", n)
	}
}

func TestAStockWriteWakesOnlyItsRoute(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	direct, r := c.Database(t), startRelay(t, c)
	trees := openMany(t, onPort(t, direct, r.port), 300)
	before, began := r.requests.Load(), time.Now()
	stockPut(t, direct, "u.7", "/f", "x")
	pathtest.Eventually(t, "the file", "x", reads(trees[7], "/f"))
	polls := int64(time.Since(began)/(100*time.Millisecond)) + 1
	if n := r.requests.Load() - before; n > 40+3*polls {
		t.Errorf("%d round trips in at most %d polls", n, polls)
	}
}

func TestLockedNamespacesLeaveConnectionsForOthers(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	trees := openMany(t, url, 13)
	locked, free := trees[:12], trees[12]
	for _, tree := range locked {
		tree.Save("/f", "old")
	}
	conn, err := pgx.Connect(t.Context(), url)
	check(t, err)
	defer func() { check(t, conn.Close(t.Context())) }()
	_, err = conn.Exec(t.Context(), `BEGIN; SELECT FROM store FOR UPDATE`)
	check(t, err)
	for _, tree := range locked {
		tree.Write("/f", "new")
	}
	pathtest.Eventually(t, "commits that wait", true, func() bool {
		return len(query(t, url, `SELECT '' FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)) >= 4
	})
	free.Save("/f", "free")
	pathtest.Equal(t, "the error of a route that still waits", locked[0].Report().Error, "")

	_, err = conn.Exec(t.Context(), `ROLLBACK`)
	check(t, err)
	for _, tree := range locked {
		tree.Flush()
	}
	pathtest.Equal(t, "rewritten", len(query(t, url, `SELECT key FROM store WHERE value->>'content' = 'new'`)), len(locked))
}

func TestRoutesToOneServerShareConnections(t *testing.T) {
	t.Parallel()
	var accepted atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"items": []}`)) }))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			accepted.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	for i := range 100 {
		unpolled(t, server.URL, fmt.Sprint("u.", i))
	}
	if n := accepted.Load(); n > 32 {
		t.Errorf("100 routes made %d connections", n)
	}
}

func TestLabelsKeepValuesApart(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, url string) {
		top := newNamespace()
		values := []string{"u1", "u10", "u1.notes", "u1+2Enotes", "u1:notes", "u%", "u_", `u\`, "u1'--", "ü1", "u1\x00", "\xff", "*", "U1"}
		for _, value := range values {
			tree := unpolled(t, url, top+"."+spec.InNamespace.Escape(value))
			tree.Write("/d/"+spec.InNamespace.Escape(value), "x")
			check(t, tree.Close())
		}
		pathtest.Equal(t, "the namespace below u1", len(unpolled(t, url, top+".u1.notes").Names("/")), 0)
		for _, value := range values {
			pathtest.Equal(t, "the files of "+value, unpolled(t, url, top+"."+spec.InNamespace.Escape(value)).Names("/d"), []string{spec.InNamespace.Escape(value)})
		}
	})
}

func TestDropDeletesOneNamespaceWithItsMetadata(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, url string) {
		top := newNamespace()
		own, others := top+".u_1", []string{top, top + ".u_10", top + ".ux1", top + ".u_1.below"}
		for _, namespace := range append(slices.Clone(others), own) {
			tree := unpolled(t, url, namespace)
			tree.Write("/d/f", namespace)
			_, err := tree.Make("/link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "d/f"})
			check(t, err)
			check(t, tree.Close())
		}
		drop := func(tree *pathtest.Tree) error {
			dropper, _ := backends.As[remote.Dropper](tree.Backend)
			return dropper.Drop(t.Context())
		}
		readOnly := in(own)
		readOnly.ReadOnly = true
		pathtest.Equal(t, "read-only", backends.Errno(drop(pathtest.New(t, connect(t, url, readOnly)))), syscall.EROFS)
		pathtest.Equal(t, "without a namespace", backends.Errno(drop(unpolled(t, url, ""))), syscall.EINVAL)

		tree := open(t, url, own)
		tree.Write("/pending", "x")
		check(t, drop(tree))
		pathtest.Equal(t, "a later write", backends.Errno(tree.TryWrite("/late", "x")), syscall.ESTALE)
		check(t, tree.Close())
		pathtest.Equal(t, "what is left", len(unpolled(t, url, own).Names("/")), 0)
		for _, namespace := range others {
			pathtest.Equal(t, namespace, unpolled(t, url, namespace).Names("/"), []string{"d/", "link"})
		}
	})
}

func TestCatchUpShowsOthersChangesBeforeAnyPoll(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	tree := unpolled(t, url, "n")
	version := func(tree *pathtest.Tree) string {
		refresher, _ := backends.As[remote.Refresher](tree.Backend)
		check(t, refresher.CatchUp(t.Context()))
		v, err := refresher.StoredVersion(t.Context(), tree.Attr("/d/f").ID)
		check(t, err)
		return v
	}
	tree.Write("/d/f", "one")
	tree.Write("/gone", "x")
	first, attr := version(tree), tree.Attr("/d/f")
	pathtest.Equal(t, "the version in another mount", version(unpolled(t, url, "n")), first)

	// The size and the times stay.
	query(t, url, `UPDATE store SET value = jsonb_set(value, '{content}', '"two"') WHERE prefix = 'n' AND key = '/d/f' RETURNING key`)
	query(t, url, `DELETE FROM store WHERE key = '/gone' RETURNING key`)
	stockPut(t, url, "n", "/new", "x")
	pathtest.Equal(t, "the stored version has changed", version(tree) != first, true)
	pathtest.Equal(t, "and the node's", tree.Attr("/d/f").Version != attr.Version, true)
	pathtest.Equal(t, "the content", tree.Read("/d/f"), "two")
	pathtest.Equal(t, "the names", tree.Names("/"), []string{"d/", "new"})
	pathtest.Equal(t, "the feed has told", tree.Saw(backends.Removed, "gone"), true)
}

func TestAHungDatabaseLetsItsCallersGo(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	direct, r, opts := c.Database(t), startRelay(t, c), in("n")
	seed(t, direct, "n", map[string]string{"/unread": `{"content": "x"}`, "/d/a": `{"content": "a"}`, "/d/b": `{"content": "b"}`})
	opts.Timeout = time.Hour
	tree := pathtest.New(t, connect(t, onPort(t, direct, r.port), opts))
	tree.Save("/d/c", "c")
	unread, edited := tree.Attr("/unread"), tree.Attr("/d/c")
	finder, _ := backends.As[backends.Finder](tree.Backend)
	leaves := func(what string, call func(context.Context) error) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		if err := call(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", what, err)
		}
	}

	r.hold.Lock()
	leaves("a read", func(ctx context.Context) error {
		_, err := tree.ReadAt(ctx, unread.ID, make([]byte, 1), 0)
		return err
	})
	leaves("a search", func(ctx context.Context) error {
		_, err := finder.Find(ctx, backends.Root, backends.Query{Literal: "x"})
		return err
	})
	leaves("a rename", func(ctx context.Context) error {
		return tree.Rename(ctx, backends.Root, "d", backends.Root, "e", backends.RenameReplace)
	})
	leaves("an edit", func(ctx context.Context) error {
		_, err := tree.Replace(ctx, edited.ID, strings.NewReader("edited"), edited.Version)
		return err
	})
	tree.Write("/accepted", "precious")
	leaves("Sync", func(ctx context.Context) error { return tree.Sync(ctx, backends.All) })
	open(t, direct, "other").Save("/f", "another route goes on")
	r.hold.Unlock()

	tree.Flush()
	pathtest.Equal(t, "the store", query(t, direct, `SELECT key || ' ' || (value->>'content') FROM store WHERE prefix = 'n' ORDER BY key`),
		[]string{"/accepted precious", "/d/a a", "/d/b b", "/d/c c", "/unread x"})
	pathtest.Equal(t, "the route", tree.Names("/"), []string{"accepted", "d/", "unread"})
}
