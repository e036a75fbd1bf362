//go:build linux

package store_test

import (
	"crypto/rand"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/store"
	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

const (
	text   = "naïve ✓ \"quoted\" \\ <b>\r\nsecond line\n"
	binary = "\x89PNG\x00\xff\xfe\x00"
)

func TestBesideStockPython(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, url string) {
		namespace := newNamespace()
		theirs := startStock(t, "python", url, namespace)
		ours := open(t, url, namespace)
		besideStock(t, ours, theirs)

		for _, content := range []string{binary, "nul\x00in text", "\xe9"} {
			ours.Save("/ours.bin", content)
			pathtest.Equal(t, "their download", theirs.download("/ours.bin"), content)
		}
		theirs.do("upload", "/theirs.png", []byte(binary))
		pathtest.Eventually(t, "their upload", binary, reads(ours, "/theirs.png"))
		theirs.do("write", "/ours.bin", "text over base64!")
		pathtest.Eventually(t, "their text over our bytes", "text over base64!", reads(ours, "/ours.bin"))
	})
}

func TestBesideStockJS(t *testing.T) {
	t.Parallel()
	url, namespace := cluster.get(t).Database(t), newNamespace()
	theirs := startStock(t, "js", url, namespace)
	ours := open(t, url, namespace)
	pathtest.Equal(t, "layout", ours.Report().Details["layout"], "js")
	besideStock(t, ours, theirs)

	theirs.do("upload", "/theirs.png", []byte(binary))
	theirs.do("writeV1", "/lines.txt", "one\ntwo\n")
	pathtest.Eventually(t, "their Uint8Array", binary, reads(ours, "/theirs.png"))
	pathtest.Eventually(t, "their array of lines", "one\ntwo\n", reads(ours, "/lines.txt"))
}

// besideStock checks that each side sees what the other writes, and nothing else.
func besideStock(t *testing.T, ours *pathtest.Tree, theirs stock) {
	ours.Write("/src/ours.txt", text)
	for path, node := range map[string]backends.Node{
		"/src/run.sh": {Mode: backends.TypeFile | 0o755, Content: strings.NewReader("echo one\n")},
		"/src/link":   {Mode: backends.TypeSymlink | 0o777, Target: "ours.txt"},
		"/empty":      {Mode: backends.TypeDir | 0o700},
	} {
		_, err := ours.Make(path, node)
		check(t, err)
	}
	ours.Flush()
	pathtest.Equal(t, "their ls", theirs.do("ls", "/"), []string{"/src/"})
	pathtest.Equal(t, "their glob", theirs.do("glob", "**/*", "/"), []string{"/src/ours.txt", "/src/run.sh"})
	pathtest.Equal(t, "their grep", theirs.do("grep", "second", "/"), []string{"/src/ours.txt"})
	pathtest.Equal(t, "their download", theirs.download("/src/ours.txt"), text)

	theirs.do("edit", "/src/run.sh", "one", "two")
	pathtest.Eventually(t, "an event for their edit", true, func() bool { return ours.Saw(backends.Modified, "run.sh") })
	pathtest.Equal(t, "their edit", ours.Read("/src/run.sh"), "echo two\n")
	pathtest.Equal(t, "the mode after it", ours.Attr("/src/run.sh").Mode.Perm(), 0o755)

	theirs.do("write", "/deep/er/theirs.txt", text)
	pathtest.Eventually(t, "an event for their file", true, func() bool { return ours.Saw(backends.Created, "deep") })
	pathtest.Equal(t, "its size", ours.Attr("/deep/er/theirs.txt").Size, int64(len(text)))
	pathtest.Equal(t, "their file", ours.Read("/deep/er/theirs.txt"), text)

	check(t, ours.Move("/deep/er", "/src/moved"))
	pathtest.Equal(t, "their download after a rename", theirs.download("/src/moved/theirs.txt"), text)
	pathtest.Equal(t, "the directory that it emptied", ours.Names("/"), []string{"deep/", "empty/", "src/"})

	theirs.do("delete", "/src/run.sh")
	pathtest.Eventually(t, "an event for their deletion", true, func() bool { return ours.Saw(backends.Removed, "run.sh") })
	theirs.do("write", "/src/run.sh", "another file")
	pathtest.Eventually(t, "a new file of that name", "another file", reads(ours, "/src/run.sh"))
	pathtest.Equal(t, "its mode", ours.Attr("/src/run.sh").Mode.Perm(), 0o644)
}

func TestStockSetupAcceptsOurTable(t *testing.T) {
	t.Parallel()
	for _, language := range []string{"python", "js"} {
		url, opts := cluster.get(t).Database(t), in("fresh")
		opts.Layout = language
		pathtest.New(t, connect(t, url, opts)).Save("/first.txt", text)
		pathtest.Equal(t, language, startStock(t, language, url, "fresh").download("/first.txt"), text)
	}
}

// seed puts values into a Python table, each a key and its JSON.
func seed(t testing.TB, url, namespace string, values map[string]string) {
	t.Helper()
	check(t, connect(t, url, in(namespace)).Close())
	for key, value := range values {
		query(t, url, `INSERT INTO store (prefix, key, value) VALUES ($1, $2, $3::text::jsonb) RETURNING key`, namespace, key, value)
	}
}

func dump(t testing.TB, url, where string) []string {
	t.Helper()
	return query(t, url, `SELECT s::text FROM store s WHERE `+where+` ORDER BY prefix, key`)
}

func TestEveryValueShape(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	shapes := map[string][2]string{
		"/lines":      {`{"content": ["a", "é", ""]}`, "a\né\n"},
		"/no-lines":   {`{"content": []}`, ""},
		"/plain":      {`{"content": "é\n", "mimeType": "text/plain", "modified_at": "2024-05-06T07:08:09.123Z"}`, "é\n"},
		"/base64":     {`{"content": "AP8=", "encoding": "base64", "modified_at": 5}`, "\x00\xff"},
		"/no-bytes":   {`{"content": "", "encoding": "base64"}`, ""},
		"/unpadded":   {`{"content": "AP//", "encoding": "base64"}`, "\x00\xff\xff"},
		"/long":       {`{"content": "` + strings.Repeat("AAAA", 20_000) + `AA==", "encoding": "base64"}`, strings.Repeat("\x00", 60_001)},
		"/accented":   {`{"content": "éé", "encoding": "base64"}`, "éé"},
		"/mismarked":  {`{"content": "AP8=\nAP8=\n\n\n", "encoding": "base64"}`, "AP8=\nAP8=\n\n\n"},
		"/uint8array": {`{"content": {"0": 0, "1": 255, "2": 65}}`, "\x00\xffA"},
		"/buffer":     {`{"content": {"type": "Buffer", "data": [0, 255]}}`, "\x00\xff"},
	}
	for key, shape := range shapes {
		seed(t, url, "n", map[string]string{key: shape[0]})
	}
	tree := open(t, url, "n")
	for key, shape := range shapes {
		pathtest.Equal(t, "the size of "+key, tree.Attr(key).Size, int64(len(shape[1])))
		pathtest.Equal(t, key, tree.Read(key), shape[1])
	}
	pathtest.Equal(t, "mtime", tree.Attr("/plain").Mtime.UTC(), time.Date(2024, 5, 6, 7, 8, 9, 123e6, time.UTC))
}

func TestOtherRowsAreLeftAlone(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	const file = `{"content": "x"}`
	seed(t, url, "n", map[string]string{
		"/d": file, "/d/x": file, "/d/number": `{"content": 7}`, "/only/memory": `{"likes": "tea"}`, "/scalar": `"content"`,
		"relative": file, "/d//b": file, "/d/../up": file, "/d/" + strings.Repeat("n", 256): file,
	})
	before := dump(t, url, `key <> '/d/x'`)
	tree := open(t, url, "n")
	pathtest.Equal(t, "the top", tree.Names("/"), []string{"d/"})
	pathtest.Equal(t, "the directory", tree.Names("/d"), []string{"x"})
	pathtest.Equal(t, "warnings", len(tree.Report().Warnings), 8)
	pathtest.Equal(t, "a write over one", backends.Errno(tree.TryWrite("/d/number", "")), syscall.EPERM)
	check(t, tree.Move("/d", "/e"))
	tree.Remove("/e")
	tree.Flush()
	pathtest.Equal(t, "the rows", dump(t, url, "true"), before)
	pathtest.Eventually(t, "the file that the directory hid", "x", reads(tree, "/d"))
}

func TestExpiredItemsAreHiddenOnRequest(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	seed(t, url, "n", map[string]string{"/past": `{"content": "x"}`, "/soon": `{"content": "x"}`, "/later": `{"content": "x"}`})
	expire := func(key, after string) {
		query(t, url, `UPDATE store SET expires_at = now() + $2::text::interval, ttl_minutes = 600 WHERE key = $1 RETURNING key`, key, after)
	}
	expire("/past", "-1 s")
	expire("/later", "1 hour")
	opts := in("n")
	opts.OmitExpired = true
	tree := pathtest.New(t, connect(t, url, opts))
	pathtest.Equal(t, "the files", tree.Names("/"), []string{"later", "soon"})
	tree.Write("/past", "born again")
	tree.Save("/later", "rewritten")
	pathtest.Equal(t, "lifetimes", query(t, url, `SELECT key || ' ' || coalesce((expires_at > now() + '9 hours')::text, 'none') FROM store ORDER BY key`),
		[]string{"/later true", "/past none", "/soon none"})
	expire("/soon", "1 s")
	pathtest.Eventually(t, "the file that expires", missing, reads(tree, "/soon"))
}

func TestAnExpiredItemShowsAsItDoesToTheAgent(t *testing.T) {
	t.Parallel()
	for language, want := range map[string]string{"python": "remember me\nappended", "js": "appended"} {
		url := cluster.get(t).Database(t)
		agent := startStock(t, language, url, "n")
		agent.do("write", "/old.md", "remember me\n")
		query(t, url, `UPDATE store SET expires_at = now() - interval '1 s' RETURNING key`)
		tree := open(t, url, "n")
		pathtest.Equal(t, language+": files", len(tree.Names("/")), len(agent.do("ls", "/")))
		if language == "js" {
			tree.Write("/old.md", "")
		}
		_, err := tree.Append(t.Context(), tree.Attr("/old.md").ID, []byte("appended"))
		check(t, err)
		tree.Flush()
		pathtest.Equal(t, language+": content", agent.download("/old.md"), want)
		pathtest.Equal(t, language+": for the next sweep", len(query(t, url, `SELECT key FROM store WHERE expires_at <= now()`)), 0)
	}
}

func TestTheOptionTTLGivesFilesATimeToLive(t *testing.T) {
	t.Parallel()
	for _, layout := range []string{"python", "js"} {
		url, opts := cluster.get(t).Database(t), in("n")
		opts.Layout, opts.TTL = layout, 2*time.Hour
		tree := pathtest.New(t, connect(t, url, opts))
		tree.Save("/d/new", "x")
		tree.Save("/rewritten", "x")
		query(t, url, `UPDATE store SET expires_at = now() + '1 min' WHERE key = '/rewritten' RETURNING key`)
		tree.Save("/rewritten", "y")
		pathtest.Equal(t, layout, query(t, url, `SELECT key FROM store WHERE expires_at BETWEEN now() + '110 min' AND now() + '2 hours' ORDER BY key`),
			[]string{"/d/new", "/rewritten"})
	}
}

func TestAJSStoreStartsNoNamespaceThatJSCannotRead(t *testing.T) {
	t.Parallel()
	url, opts := cluster.get(t).Database(t), in("users.user_1")
	opts.Layout = "js"
	if _, err := store.OpenPostgres(t.Context(), url, opts); err == nil || !strings.Contains(err.Error(), "'_'") {
		t.Errorf("a new namespace: %v", err)
	}
	pathtest.Equal(t, "a new directory at the top", backends.Errno(open(t, url, "").TryWrite("/100%/f", "")), syscall.EINVAL)

	query(t, url, `INSERT INTO store (namespace_path, key, value) VALUES ('users:user_1', '/f', '{"content": "kept"}') RETURNING key`)
	tree := pathtest.New(t, connect(t, url, opts))
	pathtest.Equal(t, "what was stored before", tree.Read("/f"), "kept")
	pathtest.Equal(t, "a warning", strings.Contains(strings.Join(tree.Report().Warnings, ""), "no agent can read it"), true)
}

func TestNamespacesAreIsolated(t *testing.T) {
	t.Parallel()
	onBothStores(t, func(t *testing.T, url string) {
		others := []string{"u.a-b", "u.a_b2", "u.a_b.sub", "u.a%", "u"}
		for _, namespace := range others {
			other := open(t, url, namespace)
			other.Write("/d/same", namespace)
			other.Write("/d/theirs", namespace)
			check(t, other.Close())
		}
		tree := open(t, url, "u.a_b")
		pathtest.Equal(t, "a new namespace", tree.Names("/"), nil)
		tree.Save("/d/same", "'; DELETE FROM store; --")
		pathtest.Equal(t, "a search", find(t, tree, backends.Query{Content: true}), []string{"d/same"})
		check(t, tree.Move("/d", "/%_'"))
		pathtest.Equal(t, "after a rename", open(t, url, "u.a_b").Names("/%_'"), []string{"same"})
		tree.Remove("/%_'")
		tree.Flush()
		all := open(t, url, "")
		for _, namespace := range others {
			pathtest.Equal(t, namespace, all.Read("/"+namespace+"/d/same")+all.Read("/"+namespace+"/d/theirs"), namespace+namespace)
		}
	})
}

func TestAllNamespacesAsDirectories(t *testing.T) {
	t.Parallel()
	url, opts := cluster.get(t).Database(t), in("a.b")
	opts.Layout = "js"
	one := pathtest.New(t, connect(t, url, opts))
	one.Save("/d/file", "one")
	all := open(t, url, "")
	all.Save("/c/new", "two")
	pathtest.Equal(t, "the top", all.Names("/"), []string{"a.b/", "c/"})
	check(t, all.Move("/c/new", "/a.b/d/moved"))
	pathtest.Eventually(t, "a file from another namespace", "two", reads(one, "/d/moved"))
	pathtest.Equal(t, "a search", find(t, all, backends.Query{Literal: "two"}), []string{"a.b/d/moved"})
	pathtest.Equal(t, "a file at the top", backends.Errno(all.TryWrite("/file", "")), syscall.EPERM)
	pathtest.Equal(t, "a reserved name", backends.Errno(all.TryWrite("/langgraph/file", "")), syscall.EINVAL)
	pathtest.Equal(t, "renaming a namespace", backends.Errno(all.Move("/a.b", "/x")), syscall.EXDEV)
}

func TestSearchLeavesNothingOut(t *testing.T) {
	t.Parallel()
	url := cluster.get(t).Database(t)
	seed(t, url, "n", map[string]string{"/lines": `{"content": ["a", "100%_kilo"]}`})
	tree := open(t, url, "n")
	for path, content := range map[string]string{
		"/exact": "100%_kilo", "/upper": "100%_KILO", "/kelvin": "100%_\u212Ailo", "/binary": "\x00100%_kilo", "/wildcards": "1000 kilo",
	} {
		tree.Write(path, content)
	}
	pathtest.Equal(t, "by case", find(t, tree, backends.Query{Literal: "100%_kilo"}), []string{"binary", "exact", "lines"})
	pathtest.Equal(t, "in any case", find(t, tree, backends.Query{Literal: "100%_Kilo", IgnoreCase: true}), []string{"binary", "exact", "kelvin", "lines", "upper"})
}

func TestLimits(t *testing.T) {
	t.Parallel()
	tree := open(t, cluster.get(t).Database(t), "n")
	tree.Write("/file", "")
	_, err := tree.WriteAt(t.Context(), tree.Attr("/file").ID, []byte("x"), maxFileSize)
	pathtest.Equal(t, "a write past the limit", backends.Errno(err), syscall.EFBIG)
	long := strings.Repeat("/"+strings.Repeat("n", 255), 10)
	tree.Save(long, "fits")
	pathtest.Equal(t, "a long path", backends.Errno(tree.TryWrite(long[:256*9]+"/d"+long[:256]+long[:256], "")), syscall.ENAMETOOLONG)
	tree.Write(strings.Repeat("/p", 100)+"/file", "")
	pathtest.Equal(t, "a rename that makes one", backends.Errno(tree.Move(long[:256], strings.Repeat("/p", 100)+long[:256])), syscall.ENAMETOOLONG)
}

// initdb chooses SQL_ASCII in the C locale. Such a database takes no \u escape beyond ASCII.
func TestADatabaseWithoutAnEncoding(t *testing.T) {
	t.Parallel()
	c := cluster.get(t)
	name := "ascii_" + strings.ToLower(rand.Text())
	check(t, postgres.Exec(postgres.URL(c.Port, "postgres"), "CREATE DATABASE "+name+" TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE_PROVIDER libc LOCALE 'C'"))
	url := postgres.URL(c.Port, name)
	tree := open(t, url, "n")
	tree.Save("/é/kelvin", "\u212aey")
	tree.Save("/other", "text")
	pathtest.Equal(t, "a search", find(t, tree, backends.Query{Literal: "key", IgnoreCase: true}), []string{"é/kelvin"})
	const separators = "\u2028 \u2029 \\u2028 \\\u2028"
	tree.Save("/é/bundle.js", separators)
	check(t, tree.Move("/é", "/ü"))
	pathtest.Equal(t, "line separators", open(t, url, "n").Read("/ü/bundle.js"), separators)
}
