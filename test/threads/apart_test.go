//go:build linux

package threads_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

var marker = regexp.MustCompile(`MARK-\d+-(own|user)`)

// Each thread plants markers on every route, and then looks for markers through
// every door. More threads run than may be open, so they are closed in between.
func TestThreadsAreApart(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	d := prepare(t, "--exec", "sandbox", "--threads-max-open", "4",
		"-r", "/=bolt:stores/bolt/{thread}.db", "-r", "/tmp/=memory", "-r", "/disk/=disk:stores/disk/{thread}",
		"-r", "/rows/="+database+"&namespace=users.{user}.{thread}", "-r", "/memories/="+database+"&namespace=users.{user}")
	d.Args = append(d.Args, "--exec-path", d.Base) // which holds the stores, the state and the mount
	d.Start()
	// Unescaped, these would be each other's namespaces, or a prefix of one.
	callers := []caller{d.thread("t1", "user", "u1"), d.thread("t10", "user", "u10"), d.thread("t", "user", "u1.t1"), d.thread("t1.db", "user", "u%"), d.thread("T1", "user", "u1:t1"), d.thread("x?ro&a=b", "user", "../u1'--")}
	all := func(f func(i int, c caller)) {
		var wg sync.WaitGroup
		for i, c := range callers {
			wg.Go(func() { f(i, c) })
		}
		wg.Wait()
	}
	all(func(i int, c caller) {
		for _, dir := range []string{"", "/tmp", "/disk", "/rows"} {
			c.write(dir+"/note", fmt.Sprintf("MARK-%d-own\n", i))
		}
		c.write("/memories/note", fmt.Sprintf("MARK-%d-user\n", i))
		c.must("POST", "/v1/history/checkpoints", args{"name": "planted"}, nil)
	})
	search := func(i int, c caller) {
		other := callers[(i+1)%len(callers)].id
		seen := c.execute(fmt.Sprintf(`ln -sfn '../%s' /up; ln -sfn '%s' /host; cat /up/note /host/note /../*/note /.deepmount/at/planted/note
			grep -rsa MARK- /note /tmp /disk /rows /memories '%s'; find '%[3]s' -type s | sed s/^/SOCKET/`, other, d.Path(other), d.Base))
		if strings.Contains(seen, "SOCKET") {
			t.Errorf("the sandbox of %s shows a socket: %s", c.id, seen)
		}
		seen += c.tool("grep", args{"pattern": "MARK-", "hidden": true})
		for _, path := range []string{"/up/note", "/host/note", "../" + other + "/note", d.Path(other, "note"), d.Path(c.id) + "/../" + other + "/note", "/.deepmount/at/planted/note"} {
			seen += c.tool("read_file", args{"file_path": path})
		}
		for _, route := range []string{"/v1/history/steps", "/v1/history/steps/1", "/v1/history/diff?step=1"} {
			_, answer := c.try("GET", route, nil)
			seen += answer
		}
		found := slices.Compact(slices.Sorted(slices.Values(marker.FindAllString(seen, -1))))
		equal(t, "what "+c.id+" found", strings.Join(found, " "), fmt.Sprintf("MARK-%d-own MARK-%[1]d-user", i))
		equal(t, "by its host path", c.read(d.Path(c.id, "rows/note")), c.read("/disk/note"))
	}
	all(search)
	d.restartAfterKill()
	all(search)
	equal(t, "the stores' directory", names(t, filepath.Join(d.Base, "stores")), "bolt disk")
	equal(t, "a person's view", d.Read("t10/memories/note"), "MARK-1-user\n")
}

func TestNothingMovesBetweenThreads(t *testing.T) {
	t.Parallel()
	d := start(t)
	d.thread("a").write("/file", "a's")
	d.thread("b").write("/other", "b's")
	for _, err := range []error{os.Rename(d.Path("a/file"), d.Path("b/file")), os.Link(d.Path("a/file"), d.Path("b/file"))} {
		contains(t, fmt.Sprint(err), "cross-device")
	}
	for _, err := range []error{os.Rename(d.Path("a"), d.Path("c")), os.Mkdir(d.Path("c"), 0o755)} {
		contains(t, fmt.Sprint(err), "read-only")
	}
	d.thread("b").must("POST", "/v1/history/undo", args{}, nil)
	d.thread("b").lacks("/other")
	equal(t, "a's file after b's undo", d.Read("a/file"), "a's")
}

func TestRulesBindEachThread(t *testing.T) {
	t.Parallel()
	for _, operations := range []string{"read,write", "read"} {
		d := prepare(t, "--exec", "sandbox", "--deny", operations+":/skills/secret", "-r", "/skills/=disk:skills")
		harness.Sh(t, d.Base, "mkdir skills; echo hidden >skills/secret; echo shown >skills/public").OK(t)
		d.Start()
		c := d.thread("a")
		contains(t, c.tool("read_file", args{"file_path": "/skills/secret"}), "permission_denied")
		contains(t, c.execute("cat /skills/public /skills/secret"), "shown", "Permission denied")
		_, err := os.OpenFile(d.Path("a/skills/secret"), os.O_RDONLY, 0)
		equal(t, "refused through the mount", os.IsPermission(err), true)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	t.Parallel()
	d := start(t, "-r", "/memories/=disk:users/{user}")
	d.thread("t", "user", "ann").write("/memories/note", "ann's")
	for code, callers := range map[string][]caller{
		"thread_required": {d.thread("")},
		"invalid_thread":  {d.thread("..", "user", "ann"), d.thread("a/b", "user", "ann"), d.thread(strings.Repeat("x", 201), "user", "ann"), d.thread("new", "user", "ann", "thread", "t")},
		"label_required":  {d.thread("new"), d.thread("t"), d.thread("new", "org", "acme")},
		"labels_differ":   {d.thread("t", "user", "bob"), d.thread("t", "user", "ann", "org", "acme")},
	} {
		for _, c := range callers {
			contains(t, c.tool("read_file", args{"file_path": "/memories/note"}), code)
		}
	}
	d.restartAfterKill()
	contains(t, d.thread("t", "user", "bob").tool("ls", args{"path": "/"}), "labels_differ")
	equal(t, "the threads", names(t, d.Dir), "t")
	equal(t, "the users", names(t, filepath.Join(d.Base, "users")), "ann")
}

func TestRoutesThatMixThreadsAreRefused(t *testing.T) {
	t.Parallel()
	const database = "postgres://db.invalid/app"
	keys := harness.TempDir(t)
	harness.Check(t, os.WriteFile(keys+"/tokens", []byte(strings.Repeat("t", 40)+"\n"), 0o600))
	harness.Sh(t, keys, "mkdir -p data/a; ln -s ../../tokens data/a/link").OK(t)
	for words, flags := range map[string][]string{
		"link (a secret)":         {"-r", "/=disk:" + keys + "/data/{thread}", "--listen", "127.0.0.1:0", "--token-file", keys + "/data/a/link"},
		"could overlap":           {"-r", "/=disk:data/{thread}", "-r", "/all/=disk:data"},
		"(route /)":               {"-r", "/=bolt:data/{thread}.db", "-r", "/skills/=bolt:data/skills.db"},
		"the threads' state":      {"-r", "/=disk:{thread}"},
		"same namespace":          {"-r", "/=" + database + "?namespace=x.{thread}", "-r", "/m/=" + database + "?namespace=x.{user}"},
		"a word of its own":       {"-r", "/=" + database + "?namespace=x.{thread}", "-r", "/all/=" + database},
		"(a secret)":              {"-r", "/=disk:" + keys + "/{thread}", "--listen", "127.0.0.1:0", "--token-file", keys + "/tokens"},
		".. after a placeholder":  {"-r", "/=disk:" + keys + "/{thread}/../all"},
		"run together":            {"-r", "/=disk:data/{user}{thread}"},
		"no placeholder":          {"-r", "/=disk:data/{user.id}"},
		"choose the server":       {"-r", "/=postgres://{user}@db.invalid/app"},
		"cannot hold a":           {"-r", "/=" + database + "?search_path={thread}"},
		"sandbox that others use": {"-r", "/box/=e2b:{user}", "--exec", "/box/", "--exec-copy", "/results/"},
	} {
		prepare(t, flags...).TryStart().Fails(t, 1, words)
	}
}

func TestShellModeWarns(t *testing.T) {
	t.Parallel()
	d := start(t, "--exec", "shell")
	contains(t, strings.Join(d.Status().Warnings, "\n"), "keeps no threads apart")
	equal(t, "where a command starts", d.thread("a").execute("pwd"), d.Path("a"))
}
