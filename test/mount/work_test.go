//go:build linux

package mount_test

import (
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestGit(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		origin := harness.TempDir(t)
		harness.Sh(t, origin, `cp -r --no-preserve=mode "$(go env GOROOT)/src/encoding" .; git init -q; git add -A; git commit -qm first`).OK(t)
		eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
			equal(t, "log", harness.Sh(t, dir, `
				git clone -q `+origin+` repo; cd repo; diff -r -x .git . `+origin+`
				git checkout -qb work; git mv encoding/json json; echo more >> json/tags.go; git commit -qam second
				git checkout -q -; git merge -q work; git gc -q --prune=now; git fsck --strict
				git status --porcelain; git log --format=%s`).OK(t), "second\nfirst\n")
		})
	})
}

func TestGoBuild(t *testing.T) {
	eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
		equal(t, "output", harness.Sh(t, dir, `
			mkdir tmp; export GOTMPDIR=$PWD/tmp GOFLAGS=-buildvcs=false
			go mod init example.com/hello 2>/dev/null
			echo 'package main; func main() { println("one") }' > main.go; go build; ./hello 2>&1
			sed -i s/one/two/ main.go; go build; ./hello 2>&1`).OK(t), "one\ntwo\n")
	})
}

func TestSQLiteWithTwoConnections(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		w := harness.Mount(t, harness.LocalRoutes...)
		const verify = `sqlite3 db 'pragma journal_mode; pragma integrity_check; select count(*) from t' | xargs`
		for _, name := range harness.LocalNames {
			equal(t, name, harness.Sh(t, w.Path(name), `
				sqlite3 db 'pragma journal_mode=wal; create table t(who, what)' >/dev/null
				fill() { { echo .timeout 60000; for i in $(seq 100); do echo "insert into t values($1, randomblob(5000));"; done; } | sqlite3 -bail db; }
				fill 1 & other=$!; fill 2; wait $other; `+verify).OK(t), "wal ok 200\n")
		}
		w.Remount()
		equal(t, "after a remount", w.Sh("cd bolt; "+verify), "wal ok 200\n")
	})
}

func TestEditors(t *testing.T) {
	asRootAndUser(t, func(t *testing.T) {
		eachRoute(t, func(t *testing.T, _ *harness.Workspace, dir string) {
			equal(t, "result", harness.Sh(t, dir, `
				echo one > f; chmod 640 f
				sed -i s/one/two/ f
				vim -Nes -i NONE -u NONE -c 'set backupcopy=no writebackup' -c '%s/two/three/' -c wq f
				exec 3< f
				echo four > .f.new; sync .f.new; chmod --reference f .f.new; mv .f.new f; sync .
				cat - f <&3; stat -c %a f; ls -A`).OK(t), "three\nfour\n640\nf\n")
		})
	})
}
