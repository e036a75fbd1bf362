//go:build linux

package store_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
)

// deployment is a LangGraph Server with per-user auth, whose store is in PostgreSQL.
type deployment struct{ url, database string }

func (d deployment) try(t *testing.T, user string, opts store.Options) (*pathtest.Tree, error) {
	opts.Poll, opts.Timeout = time.Hour, time.Minute
	b, err := store.OpenLangGraph(t.Context(), d.url, store.LangGraphOptions{Options: opts, Authorization: "Bearer " + user + "-secret"})
	if err != nil {
		return nil, err
	}
	return pathtest.New(t, b), nil
}

func (d deployment) open(t *testing.T, user, namespace string) *pathtest.Tree {
	t.Helper()
	tree, err := d.try(t, user, store.Options{Namespace: namespace})
	check(t, err)
	return tree
}

func TestADeployedServer(t *testing.T) {
	t.Parallel()
	database := cluster.get(t).Database(t)
	dir, err := filepath.Abs("server")
	check(t, err)
	s, err := startServer(fmt.Sprintf(`, "auth": {"path": %q, "disable_studio_auth": true}, "store": {"path": %q}`,
		dir+"/handlers.py:auth", dir+"/postgres_store.py:store"), "STORE_URL="+database)
	check(t, err)
	defer s.Close()
	d := deployment{s.url, database}

	for _, c := range []struct{ user, namespace, stored string }{
		{"unless1", "memories", "unless1.memories"},
		{"unless2", "unless2.memories", "unless2.memories"},
		{"always1", "memories", "always1.memories"},
		{"always2", "always2", "always2.always2"},
		{"checked", "checked.memories", "checked.memories"},
	} {
		t.Run("auth/"+c.user, func(t *testing.T) { d.testAuth(t, c.user, c.namespace, c.stored) })
	}
	t.Run("all of a user's namespaces", d.testAllNamespaces)
	t.Run("refusals", d.testRefusals)
	t.Run("ties", d.testTies)
	t.Run("time to live", d.testTTL)
}

func (d deployment) testAuth(t *testing.T, user, namespace, stored string) {
	for _, other := range []string{stored + ".below", stored + "." + namespace, stored + "2", "someone.memories"} {
		stockPut(t, d.database, other, "/other.md", "not ours")
	}
	pathtest.Equal(t, "before there is a file", len(d.open(t, user, namespace).Names("/")), 0)
	stockPut(t, d.database, stored, "/prefs.md", "tea\n")

	tree := d.open(t, user, namespace)
	_, err := tree.Append(t.Context(), tree.Attr("/prefs.md").ID, []byte("milk\n"))
	check(t, err)
	for name, node := range map[string]backends.Node{
		"/d": {Mode: backends.TypeDir | 0o755}, "/empty": {Mode: backends.TypeDir | 0o755},
		"/link": {Mode: backends.TypeSymlink | 0o777, Target: "prefs.md"},
	} {
		_, err := tree.Make(name, node)
		check(t, err)
	}
	_, err = tree.Make("/d/run.sh", backends.Node{Mode: backends.TypeFile | 0o755, Content: strings.NewReader("true")})
	check(t, err)
	tree.Flush()
	check(t, tree.Move("/d", "/bin"))
	check(t, tree.Close())

	tree = d.open(t, user, namespace)
	pathtest.Equal(t, "names", tree.Names("/"), []string{"bin/", "empty/", "link", "prefs.md"})
	pathtest.Equal(t, "a mode", tree.Attr("/bin/run.sh").Mode, backends.TypeFile|0o755)
	pathtest.Equal(t, "a search", find(t, tree, backends.Query{Literal: "milk"}), []string{"prefs.md"})
	pathtest.Equal(t, "what the agent sees", query(t, d.database, `SELECT value->>'content' FROM store WHERE prefix = $1 ORDER BY key`, stored), []string{"true", "tea\nmilk\n"})

	dropper, _ := backends.As[remote.Dropper](tree.Backend)
	check(t, dropper.Drop(t.Context()))
	pathtest.Equal(t, "after a drop", query(t, d.database, `SELECT key FROM store WHERE starts_with(prefix, $1)`, user), []string{"/other.md", "/other.md", "/other.md"})
}

func (d deployment) testAllNamespaces(t *testing.T) {
	for _, user := range []string{"unless3", "always3"} {
		stockPut(t, d.database, user+".notes.work", "/a.md", "a")
		tree := d.open(t, user, "")
		tree.Write("/memories/d/b.md", "b")
		check(t, tree.Close())
		tree = d.open(t, user, "")
		pathtest.Equal(t, "namespaces", tree.Names("/"), []string{"memories/", "notes.work/"})
		pathtest.Equal(t, "files", tree.Read("/notes.work/a.md")+tree.Read("/memories/d/b.md"), "ab")
	}
}

func (d deployment) testRefusals(t *testing.T) {
	_, err := store.OpenLangGraph(t.Context(), d.url, store.LangGraphOptions{Authorization: "Bearer mistaken"})
	if err == nil || !strings.Contains(err.Error(), "option authorization") || strings.Contains(err.Error(), "mistaken") {
		t.Errorf("with a wrong token: %v", err)
	}
	if _, err := d.try(t, "checked", store.Options{Namespace: "checked"}); err == nil || !strings.Contains(err.Error(), "checked.files") {
		t.Errorf("with no room for metadata: %v", err)
	}
}

func (d deployment) testTies(t *testing.T) {
	query(t, d.database, `INSERT INTO store (prefix, key, value, updated_at)
		SELECT 'ties', '/d/f' || i, '{"content": ""}', now() - i / 75 * interval '1 s' FROM generate_series(1, 2500) i ORDER BY md5(i::text) RETURNING key`)
	tree := d.open(t, "plain", "ties")
	pathtest.Equal(t, "files", len(tree.Names("/d")), 2500)
}

func (d deployment) testTTL(t *testing.T) {
	tree, err := d.try(t, "plain", store.Options{Namespace: "ttl", TTL: 90 * time.Minute})
	check(t, err)
	tree.Save("/d/a", "first")
	tree.Save("/d/a", "second")
	tree.Save("/b", "moved")
	check(t, tree.Move("/b", "/c"))
	pathtest.Equal(t, "lifetimes", query(t, d.database, `SELECT key || ' ' || ttl_minutes FROM store WHERE prefix LIKE '%ttl' AND expires_at > now() ORDER BY key`),
		[]string{"/c 90", "/d/a 90"})
	if _, err := d.try(t, "plain", store.Options{Namespace: "ttl", TTL: 90 * time.Second}); err == nil || !strings.Contains(err.Error(), "whole minutes") {
		t.Errorf("with part of a minute: %v", err)
	}
}

// tiedServer holds 200 files of one time and gives short pages, in the order that it is told.
func tiedServer(t *testing.T, order func(limit, offset int) []int) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var q struct {
			Prefix        []string `json:"namespace_prefix"`
			Limit, Offset int
		}
		check(t, json.NewDecoder(r.Body).Decode(&q))
		items := []any{}
		if limit := min(q.Limit, 50); q.Prefix[0] == "n" {
			for _, i := range order(limit, q.Offset)[min(q.Offset, 200):min(q.Offset+limit, 200)] {
				items = append(items, map[string]any{"namespace": q.Prefix, "key": fmt.Sprint("/f", i), "value": map[string]any{"content": ""}})
			}
		}
		check(t, json.NewEncoder(w).Encode(map[string]any{"items": items}))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTiesOnAServerThatLimitsItsPages(t *testing.T) {
	t.Parallel()
	shuffled := func(limit, offset int) []int {
		order := make([]int, 200)
		for i := range order {
			order[i] = i
		}
		random := rand.New(rand.NewPCG(uint64(limit), uint64(offset)))
		for tied := range slices.Chunk(order, 15) {
			random.Shuffle(len(tied), func(i, j int) { tied[i], tied[j] = tied[j], tied[i] })
		}
		return order
	}
	pathtest.Equal(t, "files", len(unpolled(t, tiedServer(t, shuffled), "n").Names("/")), 200)

	hopeless := tiedServer(t, func(int, int) []int { return make([]int, 200) })
	if _, err := store.OpenLangGraph(t.Context(), hopeless, store.LangGraphOptions{Options: store.Options{Namespace: "n"}}); err == nil || !strings.Contains(err.Error(), "only 1 of the 200") {
		t.Errorf("with gaps that stay: %v", err)
	}
}

func TestWhatAServerRefusesLosesNothing(t *testing.T) {
	t.Parallel()
	direct, namespace := devServer.get(t).url, newNamespace()
	target, err := url.Parse(direct)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	picky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		body := string(data)
		r.Body = io.NopCloser(strings.NewReader(body))
		isMeta := strings.Contains(body, "deepmount-meta")
		if r.Method == http.MethodPut && (strings.Contains(body, "/e/second") || isMeta && strings.Contains(body, "/plain")) {
			http.Error(w, "not there", http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(picky.Close)
	tree := unpolled(t, picky.URL, namespace)
	tree.Write("/d/first", "1")
	tree.Write("/d/second", "2")
	tree.Write("/plain", "plain")
	_, err = tree.Make("/script", backends.Node{Mode: backends.TypeFile | 0o755, Content: strings.NewReader("script")})
	check(t, err)
	tree.Flush()

	pathtest.Equal(t, "a directory with one refused file", backends.Errno(tree.Move("/d", "/e")), syscall.EACCES)
	pathtest.Equal(t, "a file whose mode is refused", backends.Errno(tree.Move("/script", "/plain")), syscall.EACCES)
	stored := unpolled(t, direct, namespace)
	pathtest.Equal(t, "names", stored.Names("/"), []string{"d/", "plain", "script"})
	pathtest.Equal(t, "content", stored.Read("/d/first")+stored.Read("/d/second")+stored.Read("/plain")+stored.Read("/script"), "12plainscript")

	_, err = tree.Make("/link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "x"})
	check(t, err)
	err = errors.Join(tree.Move("/link", "/plain"), tree.Sync(t.Context(), backends.All))
	pathtest.Equal(t, "a refused symlink over a file", backends.Errno(err), syscall.EACCES)
	pathtest.Equal(t, "that file", unpolled(t, direct, namespace).Read("/plain"), "plain")
	tree.Remove("/plain")
}
