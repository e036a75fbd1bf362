//go:build linux

package bolt_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestKillLosesNothingSynced(t *testing.T) {
	w := harness.Mount(t, "-r", "/=bolt:store.db")
	w.Sh(populate + "\nsync . dir")
	const inodes = "\nls -iR"
	want := w.Sh(describe + inodes)
	w.Kill()
	harness.Run(t, w.Base, "check", "bolt:store.db").OK(t)
	w.Start()
	equal(t, w.Sh(describe+inodes), want)
}

const fillAndRecover = `
	echo first > small
	error=$(head -c 20M /dev/urandom 2>&1 > large) && exit 1
	grep -q 'No space left' <<< "$error"
	sync large
	test "$(stat -c %s large)" -gt 4000000
	rm large
	head -c 3M /dev/zero > again
	sync again
	cat small`

func TestMaxSize(t *testing.T) {
	w := harness.Mount(t, "-r", "/=bolt:store.db?max-size=8M")
	equal(t, w.Sh(fillAndRecover), "first\n")
	w.Unmount()
	harness.Sh(t, w.Base, `test "$(stat -c %s store.db)" -le $((8 << 20)); $DEEPMOUNT check bolt:store.db`).OK(t)
}

func TestFullDisk(t *testing.T) {
	if !harness.Isolated(t, `mount -t tmpfs -o size=8m tmpfs /mnt`) {
		return
	}
	w := harness.Mount(t, "-r", "/=bolt:/mnt/store.db")
	equal(t, w.Sh(fillAndRecover), "first\n")
	w.Unmount()
	harness.Run(t, w.Base, "check", "bolt:/mnt/store.db").OK(t)
}

func TestBadFilesAreRefusedUnchanged(t *testing.T) {
	w, _ := filled(t)
	harness.Sh(t, w.Base, "head -c 20000 store.db > short.db; seq 5000 > notes.txt; md5sum short.db notes.txt > sums").OK(t)
	w.Start()
	for file, cause := range map[string]string{"store.db": "in use", "short.db": "truncated", "notes.txt": "not a deepmount store"} {
		harness.New(t, "-r", "/=bolt:"+filepath.Join(w.Base, file)).TryStart().Fails(t, 1, file, cause)
	}
	harness.Sh(t, w.Base, "md5sum -c sums").OK(t)
}

func TestDamageIsFoundAndTheRestSaved(t *testing.T) {
	w, _ := filled(t)
	path := filepath.Join(w.Base, "store.db")
	data, err := os.ReadFile(path)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(data), "\n54321\n", "\n54320\n")), 0o600))

	w.AllowErrors = true
	w.Start()
	harness.Sh(t, w.Dir, "cat numbers > /dev/null").Fails(t, 1, "Input/output error")
	equal(t, w.Read("twin"), "precious-text\n")
	w.Unmount()

	if o := runJSON(t, w.Base, 1, "check", "bolt:store.db"); o.OK || len(o.Damaged) != 1 || o.Damaged[0].Path != "/numbers" {
		t.Errorf("check: %+v", o)
	}
	harness.Run(t, w.Base, "compact", "bolt:store.db").Fails(t, 1, "unchanged", "migrate")
	if o := runJSON(t, w.Base, 1, "migrate", "bolt:store.db", "bolt:new.db"); o.Copied != 6 || len(o.Failed) != 1 || o.Failed[0].Path != "/numbers" {
		t.Errorf("migrate: %+v", o)
	}
	if o := runJSON(t, w.Base, 0, "check", "bolt:new.db"); !o.OK || o.Files != 6 {
		t.Errorf("check of the copy: %+v", o)
	}
}
