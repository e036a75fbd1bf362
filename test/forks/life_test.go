//go:build linux

package forks_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestForksSurviveACrash(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"bolt", "disk"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w, parent := mountKind(t, kind)
			parent.sh("seq 9 >file; echo start >other")
			a := parent.fork("a")
			a.sh("sed -i s/1/one/ file")
			parent.ok("merge", "a")
			parent.sh("sed -i s/one/uno/ file; echo later >other; sync file other")
			a.sh("sed -i s/9/nine/ file; sync file")
			w.Kill()
			w.Start()

			a.prints("cat other file", "start one 2 3 4 5 6 7 8 nine")
			parent.ok("merge", "a")
			parent.prints("cat other file", "later uno 2 3 4 5 6 7 8 nine")
		})
	}
}

func TestForkAtAnEarlierPoint(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "disk")
	parent.sh("seq 9 >file")
	parent.ok("checkpoint", "early")
	parent.sh("sed -i s/1/one/ file; touch late")
	old := parent.fork("old", "--at", "early")
	parent.ok("checkpoint", "--delete", "early")
	old.prints("ls; head -1 file; sed -i s/9/nine/ file", "file 1")
	parent.ok("merge", "old")
	parent.prints("ls; cat file", "file late one 2 3 4 5 6 7 8 nine")

	parent.run("fork", "never", "--at", "missing").Fails(t, 1, "no checkpoint")
	parent.prints("ls .deepmount/forks", "old")
}

func TestDeletingUnmergedWorkNeedsForce(t *testing.T) {
	t.Parallel()
	w, parent := mountKind(t, "bolt")
	parent.fork("a").sh("head -c 2000000 /dev/urandom >big; touch small")
	if f := parent.forks()[0]; f.Changes != 2 || f.Bytes < 2000000 {
		t.Errorf("the list has %+v", f)
	}
	contains(t, parent.ok("fork"), "2 changes", "MiB", "old")
	parent.run("fork", "a", "--delete").Fails(t, 1, "not merged", "--force")
	parent.ok("fork", "a", "--delete", "--force")
	place{t, w.State}.prints("ls -A forks", "")
	parent.prints("ls .deepmount/forks", "")
	parent.run("ls", "--fork", "a").Fails(t, 1, "no such fork")

	parent.fork("a").prints("ls; touch new", "")
	parent.ok("merge", "a")
	parent.ok("fork", "a", "--delete")
	parent.ok("forget", "--all") // which no pin of a fork may outlast
}

func TestWhatCannotBeForkedSaysSo(t *testing.T) {
	t.Parallel()
	w, parent := mountKind(t, "bolt", "--history-exclude", "cache")
	for _, name := range []string{"a/b", "..", "parent", "-a.", "a b", "a..b"} {
		parent.run("fork", "--", name).Fails(t, 1, "cannot name a fork")
	}
	contains(t, parent.run("fork", "a").Stderr, "lacks", "cache")
	parent.run("fork", "a").Fails(t, 1, "exists")
	parent.in("a").sh("touch work; mkdir cache; touch cache/entry")
	parent.run("merge", "a", "/cache/entry").Fails(t, 1, "excludes")
	contains(t, parent.run("merge", "a").Stderr, "/cache is not merged")
	parent.run("fork", "a", "--delete").Fails(t, 1, "/cache", "--force")
	parent.in("a").run("merge", "a").Fails(t, 1, "in its parent")

	w.Args = []string{"-r", "/=bolt:another.db", "--history-exclude", "cache"}
	w.Remount()
	contains(t, parent.ok("fork"), "failing", "store.db")
	parent.run("fork", "a", "--delete").Fails(t, 1, "store.db", "--force")
	parent.ok("fork", "a", "--delete", "--force")
	w.Args = []string{"--no-history"}
	w.Remount()
	parent.run("fork", "b").Fails(t, 1, "history is off")
}

func TestRemoteSandboxCannotBeForked(t *testing.T) {
	t.Parallel()
	service := standin.Start(t, "e2b", standin.Options{})
	w := harness.New(t, "-r", "/box/=e2b:")
	w.Env = service.Env()
	w.Start()
	w.Run("fork", "a").Fails(t, 1, "/box/", "remote sandbox")
}

func TestNothingInTheParentTakesAForksStartAway(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"bolt", "disk"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w, parent := mountKind(t, kind)
			parent.sh("echo start >key")
			a := parent.fork("a")
			parent.sh("mv key moved; echo later | tee moved new")
			parent.run("forget", "/key").Fails(t, 1, "fork a", "delete")
			parent.run("forget", "/moved").Fails(t, 1, "fork a", "delete")
			parent.run("forget", "--all").Fails(t, 1, "fork a", "delete")
			parent.ok("forget", "/new")

			w.Unmount()
			args := w.Args
			for _, setting := range []string{"--no-history", "--history-exclude=key"} {
				w.Args = append(slices.Clip(args), setting)
				w.TryStart().Fails(t, 1, "fork a", "delete the forks")
			}
			w.Args = args
			w.Start()
			a.prints("ls; cat key", "key start")
			parent.ok("fork", "a", "--delete")
			parent.ok("forget", "/key")
		})
	}
}

func TestForkAndItsBaseOutlastTheHistorysSteps(t *testing.T) {
	t.Parallel()
	_, parent := mountKind(t, "bolt", "--history-max-size", "1MiB")
	parent.sh("echo start >file")
	a, b := parent.fork("a"), parent.fork("b")
	a.sh("touch merged")
	b.sh("touch undone")
	parent.ok("merge", "a")
	parent.ok("merge", "b")
	parent.ok("undo")
	parent.sh("rm merged file")
	harness.Eventually(t, "the history has dropped those steps", func() bool {
		parent.sh("for i in $(seq 10); do head -c 50000 /dev/urandom >churn; done")
		return !strings.Contains(parent.ok("log", "--json", "--limit", "1000"), `"/undone"`)
	})

	a.prints("cat file", "start")
	parent.ok("merge", "a")
	parent.ok("merge", "b")
	parent.prints("ls", "churn undone")
}

func TestForksAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	if !harness.AsUser(t) {
		return
	}
	_, parent := mountKind(t, "disk", "--exec", "sandbox")
	parent.sh("mkdir locked; echo one | tee locked/file readonly; chmod a-w locked/file locked readonly")
	a := parent.fork("a")
	a.ok("exec", "--", "sh", "-ec", "chmod u+w locked readonly; echo two | tee locked/new readonly; mkdir made; touch made/f; chmod a-w locked readonly made")
	parent.ok("merge", "a")
	parent.prints("cat locked/* readonly; stat -c %a locked readonly made; ls made", "one two two 555 444 555 f")
	parent.ok("undo")
	parent.prints("cat locked/* readonly; ls", "one one locked readonly")
	parent.ok("fork", "a", "--delete", "--force")
}

// The fixture has a fork that was merged once and has gone on, one that was never
// used, and what crashes left of one that was being made and one being deleted.
func TestRecordsOfVersion1(t *testing.T) {
	t.Parallel()
	w := harness.New(t, "-r", "/=bolt:store.db")
	base := place{t, w.Base}
	base.sh("tar -xzf " + filepath.Join(harness.Root(t), "test/fixtures/forks/v1.tar.gz") + " --no-same-owner; sed -i s,/BASE,$PWD, state/forks/*.json")
	w.Start()
	parent := place{t, w.Dir}
	parent.prints("ls .deepmount/forks; cat .deepmount/forks/unused/file", "try.1 unused 1 2 3 4 5")
	base.prints("ls state/forks", "try+2E1 try+2E1.json unused unused.json")
	parent.ok("merge", "try.1")
	parent.prints("cat file", "uno 2 3 4 five")
	w.Unmount()

	base.sh(`echo '{"version":2,"name":{}}' >state/forks/next.json`)
	w.AllowErrors = true
	w.TryStart().Fails(t, 1, "next.json", "version 2", "upgrade")
}
