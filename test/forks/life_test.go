//go:build linux

package forks_test

import (
	"path/filepath"
	"testing"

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
	parent.in("a").sh("touch work")

	w.Args = []string{"-r", "/=bolt:another.db"}
	w.Remount()
	contains(t, parent.ok("fork"), "failing", "store.db")
	parent.run("fork", "a", "--delete").Fails(t, 1, "store.db", "--force")
	w.Args = []string{"--no-history"}
	w.Remount()
	parent.run("fork", "b").Fails(t, 1, "history is off")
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
