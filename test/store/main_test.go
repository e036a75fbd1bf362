//go:build linux

// Package store_test tries the store backend on real servers, beside the stock
// StoreBackend of both languages. setup.sh installs them.
package store_test

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

// shared is a server that the first test to need it starts, for all of them.
type shared[T interface{ Close() }] struct {
	start   func() (T, error)
	once    sync.Once
	server  T
	err     error
	started bool
}

func (s *shared[T]) get(t testing.TB) T {
	t.Helper()
	s.once.Do(func() {
		s.server, s.err = s.start()
		s.started = s.err == nil
	})
	check(t, s.err)
	return s.server
}

func (s *shared[T]) close() {
	if s.started {
		s.server.Close()
	}
}

var (
	cluster   = shared[*postgres.Cluster]{start: postgres.New}
	devServer = shared[*server]{start: startDevServer}
)

func TestMain(m *testing.M) {
	code := m.Run()
	cluster.close()
	devServer.close()
	os.Exit(code)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var namespaces atomic.Int64

func newNamespace() string { return fmt.Sprintf("tests.n%d-", namespaces.Add(1)) }

// onPort returns a database's URL for another way to the same server.
func onPort(t testing.TB, database string, port int) string {
	t.Helper()
	u, err := url.Parse(database)
	check(t, err)
	u.Host = "127.0.0.1:" + strconv.Itoa(port)
	return u.String()
}

// query returns the one column of a statement's rows.
func query(t testing.TB, database, sql string, args ...any) []string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), database)
	check(t, err)
	defer func() { check(t, conn.Close(t.Context())) }()
	rows, err := conn.Query(t.Context(), sql, args...)
	check(t, err)
	column, err := pgx.CollectRows(rows, pgx.RowTo[string])
	check(t, err)
	return column
}

// connect opens the store at a PostgreSQL or an HTTP URL. The caller closes it.
func connect(t testing.TB, url string, opts store.PostgresOptions) backends.Backend {
	t.Helper()
	open := func() (backends.Backend, error) { return store.OpenPostgres(t.Context(), url, opts) }
	if url[0] == 'h' {
		open = func() (backends.Backend, error) {
			return store.OpenLangGraph(t.Context(), url, store.LangGraphOptions{Options: opts.Options})
		}
	}
	b, err := open()
	check(t, err)
	return b
}

func in(namespace string) store.PostgresOptions {
	return store.PostgresOptions{Options: store.Options{Namespace: namespace}}
}

// open is connect for a namespace, until the test ends.
func open(t testing.TB, url, namespace string) *pathtest.Tree {
	t.Helper()
	return pathtest.New(t, connect(t, url, in(namespace)))
}

// onBothStores runs a test on PostgreSQL and on a LangGraph Server.
func onBothStores(t *testing.T, test func(t *testing.T, url string)) {
	t.Run("postgres", func(t *testing.T) { test(t, cluster.get(t).Database(t)) })
	t.Run("langgraph", func(t *testing.T) { test(t, devServer.get(t).url) })
}

// reads returns a probe of a file's content, for Eventually.
func reads(tree *pathtest.Tree, path string) func() string {
	return func() string { return tree.Read(path) }
}

// maxFileSize is the limit that the manual states.
const maxFileSize = 64 << 20

const missing = "<no such file or directory>"

func find(t testing.TB, tree *pathtest.Tree, q backends.Query) (paths []string) {
	t.Helper()
	finder, _ := backends.As[backends.Finder](tree.Backend)
	found, err := finder.Find(t.Context(), backends.Root, q)
	check(t, err)
	for _, f := range found {
		paths = append(paths, f.Path)
	}
	slices.Sort(paths)
	return paths
}
