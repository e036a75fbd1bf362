//go:build linux

package bolt_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func TestCompact(t *testing.T) {
	w, want := filled(t)
	w.Start()
	w.Sh("head -c 20M /dev/zero > bloat; sync bloat; rm bloat")
	harness.Run(t, w.Base, "compact", "bolt:store.db").Fails(t, 1, "in use", "unmount")
	w.Unmount()
	if o := runJSON(t, w.Base, 0, "compact", "bolt:store.db"); !o.Compacted || o.Before < 20<<20 || o.After > 2<<20 {
		t.Errorf("got %+v", o)
	}
	w.Start()
	equal(t, w.Sh(describe), want)

	if out := harness.Run(t, w.Base, "compact", "disk:.").OK(t); !strings.Contains(out, "Nothing to do") {
		t.Errorf("got %q", out)
	}
}

func TestMigrateOutAndBack(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	w, want := filled(t)
	if o := runJSON(t, w.Base, 0, "migrate", "bolt:store.db", "disk:out"); !o.OK || o.Copied != 7 || len(o.Lost) > 0 {
		t.Errorf("got %+v", o)
	}
	equal(t, harness.Sh(t, filepath.Join(w.Base, "out"), describe).OK(t), want)
	harness.Run(t, w.Base, "check", "disk:out").OK(t)
	harness.Run(t, w.Base, "migrate", "disk:out", "bolt:back.db").OK(t)
	w.Args = []string{"-r", "/=bolt:back.db"}
	w.Start()
	equal(t, w.Sh(describe), want)
	w.Unmount()

	harness.Sh(t, w.Base, "echo mine > out/numbers").OK(t)
	if o := runJSON(t, w.Base, 1, "migrate", "bolt:store.db", "disk:out"); o.Present != 6 || len(o.Failed) != 1 {
		t.Errorf("got %+v", o)
	}
	equal(t, harness.Sh(t, w.Base, "cat out/numbers").OK(t), "mine\n")
}

func TestMigrateThroughPostgres(t *testing.T) {
	w, _ := filled(t)
	store := postgres.Start(t).Database(t) + "&namespace=a.b"
	r := harness.Run(t, w.Base, "migrate", "bolt:store.db", store)
	for _, want := range []string{`not kept by the target: holes, for 1 path such as "/sparse"`, "not kept by the target: hard links"} {
		if r.Status != 0 || !strings.Contains(r.Stdout, want) || strings.Contains(r.Stdout+r.Stderr, postgres.Password) {
			t.Errorf("got %+v, want %q", r, want)
		}
	}
	harness.Run(t, w.Base, "check", store).OK(t)
	harness.Run(t, w.Base, "migrate", store, "disk:out").OK(t)
	equal(t, harness.Sh(t, w.Base, "cd out; seq 100000 | cmp - numbers; cat twin link; tail -c4 sparse").OK(t), "precious-text\nprecious-text\nend\n")
}

func TestMigrateResumesAfterKill(t *testing.T) {
	dir := harness.TempDir(t)
	harness.Sh(t, dir, "mkdir -p from/{1..12}; for d in from/*; do seq 1000 | split -l 10 - $d/; done").OK(t)
	cmd := exec.Command(harness.Binary(), "migrate", "disk:from", "disk:to")
	cmd.Dir = dir
	harness.Check(t, cmd.Start())
	harness.Eventually(t, "the first files are there", func() bool {
		_, err := os.Stat(filepath.Join(dir, "to/10/aa"))
		return err == nil
	})
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if o := runJSON(t, dir, 0, "migrate", "disk:from", "disk:to"); o.Present == 0 || o.Present+o.Copied != 1200 {
		t.Errorf("got %+v", o)
	}
	harness.Sh(t, dir, `diff -r from to; diff <(cd from; stat -c '%n %a %y' * */*) <(cd to; stat -c '%n %a %y' * */*)`).OK(t)
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	dir := harness.TempDir(t)
	harness.Sh(t, dir, "mkdir from; ln -s from alias").OK(t)
	for _, c := range []struct {
		line   string
		status int
		says   string
	}{
		{"check bolt:absent.db", 1, "does not exist"},
		{"check results.db", 2, "bolt:results.db"},
		{"check memory", 2, "keeps nothing"},
		{"compact bolt:absent.db", 1, "does not exist"},
		{"compact bolt:absent.db?ro", 2, "leave out ro"},
		{"compact results.db", 2, "bolt:results.db"},
		{"migrate disk:absent bolt:new.db", 1, "does not exist"},
		{"migrate disk:from memory", 2, "keeps nothing"},
		{"migrate disk:from bolt:new.db?ro", 2, "leave out its ro"},
		{"migrate disk:from disk:alias", 2, "outside the source"},
		{"migrate disk:from bolt:from/new.db", 2, "outside the source"},
		{"migrate disk:from blot:new.db", 2, "bolt"},
	} {
		harness.Run(t, dir, strings.Fields(c.line)...).Fails(t, c.status, c.says)
	}
	equal(t, harness.Sh(t, dir, "find . | sort").OK(t), ".\n./alias\n./from\n")
}
