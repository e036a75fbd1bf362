//go:build linux

package store_test

import (
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

// relay passes connections on to a cluster, and can hold all traffic up.
type relay struct {
	port     int
	hold     sync.RWMutex
	received atomic.Int64 // bytes from the server
	requests atomic.Int64 // small ones, each of which arrives in one piece
}

func startRelay(t *testing.T, c *postgres.Cluster) *relay {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	addr, _ := l.Addr().(*net.TCPAddr)
	r := &relay{port: addr.Port}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(c.Port))
			if err != nil {
				_ = client.Close()
				continue
			}
			go r.pass(server, client, func(int) { r.requests.Add(1) })
			go r.pass(client, server, func(n int) { r.received.Add(int64(n)) })
		}
	}()
	return r
}

func (r *relay) pass(to io.WriteCloser, from io.Reader, count func(bytes int)) {
	defer func() { _ = to.Close() }()
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		r.hold.RLock()
		count(n)
		r.hold.RUnlock()
		if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
			return
		}
	}
}

func TestAHungServerFailsItsCallsAndIsForgiven(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	direct, r, opts := c.Database(t), startRelay(t, c), in("n")
	seed(t, direct, "n", map[string]string{"/unread": `{"content": "x"}`})
	opts.Timeout = 5 * time.Second
	tree := pathtest.New(t, connect(t, onPort(t, direct, r.port), opts))
	idle := pathtest.New(t, connect(t, onPort(t, direct, r.port), opts))

	r.hold.Lock()
	tree.Write("/accepted", "precious")
	finder, _ := backends.As[backends.Finder](idle.Backend)
	_, err := finder.Find(t.Context(), backends.Root, backends.Query{Literal: "x"})
	pathtest.Equal(t, "a search", backends.Errno(err), syscall.ETIMEDOUT)
	pathtest.Equal(t, "Sync", backends.Errno(tree.Sync(t.Context(), backends.All)), syscall.ETIMEDOUT)
	pathtest.Equal(t, "a further write", backends.Errno(tree.TryWrite("/more", "")), syscall.ETIMEDOUT)
	if got := tree.Read("/unread"); !strings.Contains(got, "does not answer") {
		t.Errorf("a read gave %q", got)
	}
	pathtest.Equal(t, "pending bytes", tree.Report().PendingBytes, 8)
	r.hold.Unlock()

	pathtest.Eventually(t, "the error", "", func() string { return tree.Report().Error })
	pathtest.Equal(t, "the accepted file", open(t, direct, "n").Read("/accepted"), "precious")
}

func TestListingCostsTheSameInALargeStore(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	direct := c.Database(t)
	fillStore(t, direct, "small", 200)
	fillStore(t, direct, "large", 10_000)
	cost := map[string]int64{}
	for _, namespace := range []string{"small", "large"} {
		r := startRelay(t, c)
		tree := unpolled(t, onPort(t, direct, r.port), namespace)
		before := r.received.Load()
		pathtest.Equal(t, "files", len(tree.Names("/p0/d1")), 100)
		cost[namespace] = r.received.Load() - before
	}
	if cost["large"] > 2*cost["small"] {
		t.Errorf("bytes received for one directory: %v", cost)
	}
}

func TestPollingAnIdleStoreReadsNoTable(t *testing.T) {
	t.Parallel()
	c := postgres.Start(t) // in which no other test writes
	direct, r, opts := c.Database(t), startRelay(t, c), in("n")
	for _, statement := range []string{`ALTER SYSTEM SET autovacuum = off`, `SELECT pg_reload_conf()`} {
		check(t, postgres.Exec(direct, statement))
	}
	opts.Poll, opts.Timeout = time.Millisecond, time.Hour
	pathtest.New(t, connect(t, onPort(t, direct, r.port), opts))
	conn, err := pgx.Connect(t.Context(), direct)
	check(t, err)
	defer func() { check(t, conn.Close(t.Context())) }()
	_, err = conn.Exec(t.Context(), `BEGIN; LOCK store`)
	check(t, err)
	before := r.received.Load()
	pathtest.Eventually(t, "many polls, with the table locked", true, func() bool { return r.received.Load() > before+5000 })
}

// fillStore adds files of about 1 KB as stock Python writes them, 100 to a
// directory. One in a thousand holds the word "needle".
func fillStore(t testing.TB, url, namespace string, files int) {
	t.Helper()
	check(t, connect(t, url, in(namespace)).Close())
	query(t, url, `WITH added AS (INSERT INTO store (prefix, key, value, updated_at)
		SELECT $1, format('/p%s/d%s/f%s.%s', i / 10000, i / 100, i, CASE WHEN i % 100 = 0 THEN 'py' ELSE 'md' END),
			jsonb_build_object('content', repeat(md5(i::text) || E'\n', 30) || CASE WHEN i % 1000 = 0 THEN 'needle' ELSE '' END,
				'encoding', 'utf-8', 'created_at', '2025-01-01T00:00:00+00:00', 'modified_at', '2025-01-01T00:00:00+00:00'),
			now() - i * interval '1 ms'
		FROM generate_series(0, $2 - 1) i) SELECT ''`, namespace, files)
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	empty, other := c.Database(t), c.Database(t)
	check(t, postgres.Exec(other, `CREATE TABLE store (sku text)`))
	for want, bad := range map[string]struct {
		url  string
		opts store.PostgresOptions
	}{
		"password authentication failed": {url: strings.Replace(empty, postgres.Password, postgres.Password+"x", 1)},
		"percent-encoded":                {url: strings.Replace(empty, postgres.Password, postgres.Password+"%zz", 1)},
		"cannot be used":                 {url: strings.Replace(empty, postgres.Password, "12/"+postgres.Password, 1)},
		"bad sslmode":                    {url: empty + "d"},
		"is not a LangGraph Store":       {url: other},
		"read-only route makes none":     {c.Database(t), store.PostgresOptions{Options: store.Options{ReadOnly: true}}},
		"empty label":                    {empty, in("a..b")},
		"is reserved":                    {empty, in("deepmount-meta.a")},
		"use python or js":               {empty, store.PostgresOptions{Layout: "go"}},
		`"nowhere" does not exist`:       {empty, store.PostgresOptions{Schema: "nowhere"}},
	} {
		if _, err := store.OpenPostgres(t.Context(), bad.url, bad.opts); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), postgres.Password) {
			t.Errorf("want an error with %q and no password, got: %v", want, err)
		}
	}
}

func TestAReadingRoleGetsAReadOnlyRoute(t *testing.T) {
	t.Parallel()
	owner := cluster.get(t).Database(t)
	seed(t, owner, "n", map[string]string{"/file": `{"content": "x"}`})
	u, err := url.Parse(owner)
	check(t, err)
	role := "reader_" + u.Path[1:]
	check(t, postgres.Exec(owner, `CREATE ROLE `+role+` LOGIN PASSWORD 'r'; GRANT SELECT ON store TO `+role))
	u.User = url.UserPassword(role, "r")
	tree := open(t, u.String(), "n")
	pathtest.Equal(t, "a read", tree.Read("/file"), "x")
	pathtest.Equal(t, "a write", backends.Errno(tree.TryWrite("/file", "")), syscall.EROFS)
}

func TestFormatVersion1(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	fixture, err := os.ReadFile(filepath.Join("..", "fixtures", "store", "v1", "store.sql"))
	check(t, err)
	check(t, postgres.Exec(url, string(fixture)))
	tree := open(t, url, "team.docs")
	pathtest.Equal(t, "names", tree.Names("/"), []string{"caf\xe9.bin", "empty/", "link", "plain.txt", "run.sh"})
	pathtest.Equal(t, "bytes", tree.Read("/caf\xe9.bin"), "\x00\xff")
	pathtest.Equal(t, "a directory", tree.Attr("/empty").Mode, backends.TypeDir|0o700)
	target, err := tree.Readlink(t.Context(), tree.Attr("/link").ID)
	check(t, err)
	pathtest.Equal(t, "a symlink", target, "plain.txt")
	script := tree.Attr("/run.sh")
	pathtest.Equal(t, "attributes", []int64{int64(script.Mode), int64(script.UID), script.Mtime.UnixNano(), script.Atime.Unix()},
		[]int64{0o100755, 1234, 1700000000_123456789, 1600000000})
	xattrs, err := tree.Xattrs(t.Context(), script.ID)
	check(t, err)
	pathtest.Equal(t, "xattrs", xattrs, map[string]string{"user.tag": "red"})
	check(t, tree.Close())

	check(t, postgres.Exec(url, `UPDATE store SET value = '{"deepmount": 2, "mode": {}}' WHERE key = '/link'`))
	if _, err := store.OpenPostgres(t.Context(), url, in("team.docs")); err == nil || !strings.Contains(err.Error(), "upgrade deepmount") {
		t.Errorf("opening a newer format: %v", err)
	}
}
