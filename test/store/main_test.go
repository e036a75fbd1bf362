//go:build linux

// Package store_test tries the store backend on real servers, beside the stock
// StoreBackend of both languages. setup.sh installs them.
package store_test

import (
	"fmt"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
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

// eventually fails the test unless got comes to print as want does.
func eventually[T any](t testing.TB, what string, want T, got func() T) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		last := got()
		if fmt.Sprint(last) == fmt.Sprint(want) {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s: got %v, want %v", what, last, want)
		}
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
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
