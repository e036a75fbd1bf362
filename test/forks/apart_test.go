//go:build linux

package forks_test

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func TestForkIsApartUntilItIsMerged(t *testing.T) {
	t.Parallel()
	w, parent := mountKind(t, "disk", "-r", "/notes/=bolt:notes.db", "-r", "/skills/=disk:"+harness.TempDir(t)+"?ro", "-r", "/old/=memory?encoding=latin-1")
	store := place{t, filepath.Join(w.Base, "store")}
	parent.sh(`echo one >file; echo key >.env; echo note >notes/a; printf 'caf\351\n' >old/menu`)
	a, b := parent.fork("a"), parent.fork("b")

	parent.sh("echo later >>notes/a; touch new")
	store.sh("echo behind >.env")
	a.sh("echo two >>file; rm notes/a; mkdir made")
	parent.ok("write", "/.deepmount/forks/a/by-tool", "x")

	a.prints("cat .env file; ls . notes", "key one two .: by-tool file made notes old skills notes:")
	b.prints("cat .env file notes/a; ls", "key one note file notes old skills")
	store.prints("cat file; ls", "one file new")
	contains(t, a.ok("read", "/old/menu"), "café")
	contains(t, parent.ok("--fork", "a", "log"), "/by-tool")
	lacks(t, parent.ok("log", "--json"), "/made")
	harness.Sh(t, a.dir, "touch skills/new").Fails(t, 1, "Read-only")
	a.run("apply", "/").Fails(t, 1, "not an overlay")
	parent.prints("ls .deepmount .deepmount/forks", ".deepmount: at forks .deepmount/forks: a b")

	a.ok("undo")
	a.prints("ls by-tool 2>/dev/null || echo gone", "gone")
}

func TestForkReachesNeitherParentNorSibling(t *testing.T) {
	t.Parallel()
	w, parent := mountKind(t, "bolt", "--exec", "sandbox")
	a, b := parent.fork("a"), parent.fork("b")
	parent.sh("echo secret >parents")
	b.sh("echo secret >siblings")
	a.sh("ln -s ../../../parents up; ln -s ../b/siblings beside; ln -s " + parent.dir + "/parents by-host")

	for _, path := range []string{"/up", "/beside", "/by-host", "/.deepmount/forks/b/siblings", "/.deepmount/at/1/parents"} {
		a.run("read", path).Fails(t, 1)
	}
	lacks(t, a.ok("exec", "--", "sh", "-c", "cat /up /beside /by-host /../../../parents /.deepmount/forks/*/*; echo ran >/mine"), "secret")
	a.prints("cat mine", "ran")
	parent.prints("ls", "parents")
	a.run("merge", "b").Fails(t, 1, "no such fork")

	for _, header := range []string{"", "a/..", "a/../b", "a/", "a/b"} {
		request, _ := http.NewRequest(http.MethodGet, "http://deepmount/v1/files?path=/parents", nil)
		request.Header.Set("Deepmount-Fork", header)
		response, err := w.HTTP().Do(request)
		harness.Check(t, err)
		body, _ := io.ReadAll(response.Body)
		harness.Check(t, response.Body.Close())
		contains(t, string(body), "fork_not_found")
	}
	parent.run("ls", "--fork", "").Fails(t, 2, "empty")
}

func TestPolicyHoldsInForksAndMerges(t *testing.T) {
	t.Parallel()
	w, parent := mountKind(t, "bolt")
	parent.sh("mkdir secrets docs; echo key >secrets/key; echo text >docs/a; echo text >docs/b")
	a := parent.fork("a")
	a.sh("echo early >docs/b; echo other >secrets/key; touch free")
	w.Args = append(w.Args, "--deny", "read,write:/secrets/**", "--deny", "write:/docs/a", "--deny", "write:/docs/b")
	w.Remount()

	harness.Sh(t, a.dir, "cat secrets/key").Fails(t, 1, "denied")
	harness.Sh(t, a.dir, "cat docs/a && ! (echo more >>docs/a) && echo fine >>free").OK(t)
	a.run("read", "/secrets/key").Fails(t, 1, "denied")
	parent.run("read", "/.deepmount/forks/a/secrets/key").Fails(t, 1, "denied")
	parent.run("delete", "/.deepmount/forks/a/docs").Fails(t, 1, "denied")
	lacks(t, parent.ok("diff", "--fork", "a", "--against", "parent"), "secrets", "other")
	parent.run("merge", "a").Fails(t, 1, "policy", "nothing was changed")
	parent.prints("cat docs/b; ls", "text docs")
	parent.ok("merge", "a", "/free")
	parent.prints("cat free", "fine")
}

func TestMemoryContentStaysOffTheDisk(t *testing.T) {
	t.Parallel()
	w, parent := mountKind(t, "bolt", "-r", "/tmp/=memory", "-r", "*.key=memory")
	parent.sh("mkdir dir; echo volatile-1 | tee tmp/a dir/a.key; echo plain >dir/b")
	a := parent.fork("a")
	a.sh("echo volatile-2 | tee -a tmp/a dir/a.key tmp/b dir/b.key; mv dir moved; echo more >>moved/b")
	a.prints("cat tmp/a moved/a.key; ls . moved", "volatile-1 volatile-2 volatile-1 volatile-2 .: moved tmp moved: a.key b b.key")
	parent.ok("merge", "a")
	parent.prints("cat tmp/b moved/a.key; ls", "volatile-2 volatile-1 volatile-2 moved tmp")
	a.sh("echo volatile-3 >>tmp/a")

	w.Remount()
	place{t, w.Base}.prints("grep -rl volatile- state store.db || echo none", "none")
	a.prints("ls tmp moved; cat moved/b", "moved: b tmp: plain more")
	parent.sh("echo new >tmp/a")
	a.sh("echo new >tmp/c")
	parent.ok("merge", "a")
	parent.prints("ls tmp", "a c")
}

func TestForksNestUnderAThreadAndOutlastItsIdleness(t *testing.T) {
	t.Parallel()
	w := harness.Mount(t, "--per-thread", "--threads-idle", "100ms", "--exec", "sandbox", "-r", "/=bolt:threads/{thread}.db", "-r", "/tmp/=memory")
	host := place{t, w.Dir}
	host.ok("threads", "--add", "t1")
	host.ok("threads", "--add", "t2")
	thread := place{t, w.Path("t1")}
	thread.sh("echo 1 | tee file tmp/file")
	a := thread.fork("a")
	thread.sh("rm tmp/file")
	a.sh("echo 2 | tee -a file tmp/file")
	inner := a.fork("inner")
	inner.ok("exec", "--", "sh", "-c", "echo 3 | tee -a /file /tmp/file")
	harness.Eventually(t, "the thread is closed", func() bool { return w.Status().Threads.Open == 0 })

	inner.prints("cat file tmp/file", "1 2 3 1 2 3")
	contains(t, thread.ok("--fork", "a/inner", "status", "--json"), `"a/inner"`)
	place{t, w.Path("t2")}.run("ls", "--fork", "a").Fails(t, 1, "no such fork")
	a.ok("merge", "inner")
	thread.ok("merge", "a", "--theirs")
	thread.prints("cat file tmp/file", "1 2 3 1 2 3")
	thread.run("fork", "a", "--delete").Fails(t, 1, "inner", "--force")

	host.ok("threads", "--delete", "t1")
	if left := (place{t, w.State}).sh("find threads -path '*t1*'"); strings.TrimSpace(left) != "" {
		t.Errorf("the thread has left %s", left)
	}
}

func TestOtherWritersOfASharedStoreNeverShowInAFork(t *testing.T) {
	t.Parallel()
	database := postgres.Start(t).Database(t) + "&namespace=shared"
	w := harness.Mount(t, "--per-thread", "-r", "/=memory", "-r", "/bolt/=bolt:shared.db", "-r", "/disk/=disk:shared", "-r", "/store/="+database)
	w.Run("threads", "--add", "t1").OK(t)
	w.Run("threads", "--add", "t2").OK(t)
	thread, other := place{t, w.Path("t1")}, place{t, w.Path("t2")}
	client := place{t, harness.Mount(t, "-r", "/store/="+database).Dir}
	thread.sh("seq 5 | tee bolt/f disk/f store/f; sync */f")
	a := thread.fork("a")
	other.sh("sed -i s/1/one/ bolt/f disk/f; touch bolt/new disk/new")
	harness.Eventually(t, "the other client has the file", func() bool { return client.run("read", "/store/f").Status == 0 })
	client.ok("edit", "/store/f", "1", "one")

	a.prints("ls */*; head -qn1 */f; sed -i s/5/five/ */f", "bolt/f disk/f store/f 1 1 1")
	other.prints("tail -qn1 */f", "5 5 5")
	thread.ok("merge", "a")
	other.prints("cat */f", "one 2 3 4 five one 2 3 4 five one 2 3 4 five")
}
