package history

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

const (
	build = `mkdir -p src/deep locked; seq 50000 > src/big; echo text > src/deep/f; printf '\0\1\2' > 'bin ary'; echo run > run; chmod 755 run
		ln -s src/big link; ln src/deep/f hard; echo x > locked/x; chmod 555 locked; echo ro > ro; chmod 444 ro; echo odd > $'odd\n\xff"'
		sqlite3 db 'pragma journal_mode=wal; create table t(x); insert into t values (1)' > /dev/null`
	wreck = `sed -i 's/^777$/changed/' src/big; echo more >> hard; printf '\0\3' | dd of='bin ary' conv=notrunc status=none; chmod 644 run
		ln -sfn run link; mv src lib; chmod 755 locked; rm -r locked; mkdir new; echo new > new/f; rm odd*; sed -i s/ro/rw/ ro
		sqlite3 db 'insert into t values (2)'`
)

func onEachRoute(w *harness.Workspace, script string) {
	for _, name := range harness.LocalNames {
		w.Sh("cd " + name + "\n" + script)
	}
}

func TestRealWorkCanBeSeenComparedAndRestored(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	w := harness.Mount(t, harness.LocalRoutes...)
	onEachRoute(w, build)
	w.Sh(not + "not [ -e .deepmount/at/good ]; cp -r . ../copy; chmod -R u+w ../copy") // a miss that must not be cached
	w.Run("checkpoint", "good").OK(t)
	good := w.Sh(inventory)
	onEachRoute(w, wreck)
	bad := w.Sh(inventory)

	w.Sh(not + `diff -r --no-dereference .deepmount/at/good ../copy; not touch .deepmount/at/good/new; not rm .deepmount/at/good/bolt/run`)
	equal(t, w.Sh("ls -A; ls .deepmount/at"), "bolt\ndisk\nmemory\ngood\n")
	w.Sh(`"$DEEPMOUNT" diff good > ../patch; cd ../copy; git apply ../patch; diff -r --no-dereference . "$OLDPWD"`)

	contains(t, w.Run("restore", "good", "--dry-run").OK(t), "removed  /disk/new/f", "Nothing was changed")
	equal(t, w.Sh(inventory), bad)
	open, err := os.Open(w.Path("bolt/bin ary"))
	harness.Check(t, err)
	defer open.Close()
	w.Run("restore", "good").OK(t)
	equal(t, w.Sh(inventory), good)
	seen := make([]byte, 3)
	_, err = open.Read(seen)
	harness.Check(t, err)
	equal(t, string(seen), "\x00\x01\x02")
	equal(t, w.Run("diff", "good").OK(t), "")

	w.Run("undo").OK(t)
	equal(t, w.Sh(inventory), bad)
	w.Sh(not + `cd disk/new; "$DEEPMOUNT" restore good ../run; [ -x ../run ]; not [ -x ../../bolt/run ]`)
}

func TestWhatWasAcknowledgedCanBeUndoneAfterAKill(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	for _, route := range []string{"disk", "bolt"} {
		w.Run("write", "/"+route+"/tool", "first").OK(t)
		w.Sh("echo first > " + route + "/saved; sync " + route + "/saved")
		w.Run("checkpoint", route).OK(t)

		w.Run("write", "/"+route+"/tool", "second").OK(t)
		w.Kill()
		w.Start()
		w.Run("undo").OK(t)
		equal(t, w.Read(route+"/tool"), "first")

		f, err := os.Create(w.Path(route, "saved"))
		harness.Check(t, err)
		harness.Check(t, f.Sync())
		harness.Check(t, f.Close())
		w.Kill()
		w.Start()
		equal(t, w.Read(route+"/saved"), "")
		result := w.Run("restore", route)
		result.OK(t)
		contains(t, result.Stderr, "not unmounted cleanly")
		equal(t, w.Read(route+"/saved"), "first\n")
	}
}

func TestAMemoryRoutesContentStaysOutOfTheState(t *testing.T) {
	w := harness.Mount(t, "--exec", "shell")
	w.Run("write", "/tmp/f", "ephemeral-one").OK(t)
	w.Run("edit", "/tmp/f", "ephemeral-one", "ephemeral-two").OK(t)
	w.Run("edit", "/tmp/f", "ephemeral-one", "x").Fails(t, 1)
	w.Run("write", "/results/f", "durable-one").OK(t)
	w.Sh("ln -s ../tmp/f results/link")
	for _, args := range [][]string{{"read", "/results/link"}, {"grep", "ephemeral"}, {"exec", "--", "cat tmp/f; rm results/f"}} {
		contains(t, w.Run(args...).OK(t), "ephemeral-two")
	}
	w.Run("exec", "--", "sed -i s/two/three/ tmp/f").OK(t)
	contains(t, w.Run("diff", "1").OK(t), "-ephemeral-one", "+ephemeral-three")
	w.Unmount()
	found := harness.Sh(t, w.State, "grep -rahoE '(ephemeral|durable)-[a-z]+' .").OK(t)
	contains(t, found, "durable-one")
	lacks(t, found, "ephemeral")
}

func TestThePolicyBindsEveryWayIntoThePast(t *testing.T) {
	for name, rules := range map[string][]string{
		"deny":         {"--deny", "read,write:/secrets/**", "--deny", "write:/open/fixed"},
		"default deny": {"--deny", "write:/open/fixed", "--allow", "read,write:/open/**", "--default-policy", "deny"},
	} {
		t.Run(name, func(t *testing.T) {
			route := []string{"-r", "/=bolt:all.db", "--exec", "shell"}
			w := harness.Mount(t, route...)
			w.Run("write", "/secrets/key", "hunter2").OK(t)
			w.Sh("mkdir open; echo 1 | tee open/f > open/fixed")
			w.Run("checkpoint", "c").OK(t)
			w.Run("exec", "--", "cat secrets/key; echo 2 | tee secrets/key open/f open/fixed").OK(t)
			command := lastStep(t, w)
			w.Args = slices.Concat(route, rules)
			w.Remount()

			equal(t, w.Sh("cat .deepmount/at/c/open/f"), "1\n")
			equal(t, strings.TrimSpace(w.Run("read", "/.deepmount/at/c/open/f").OK(t)), "1")
			harness.Sh(t, w.Dir, "cat .deepmount/at/c/secrets/key").Fails(t, 1, "Permission denied")
			w.Run("read", "/.deepmount/at/c/secrets/key").Fails(t, 1)
			w.Run("diff", "c", "/secrets").Fails(t, 1, "policy")
			status, _ := request(t, w, "GET", "history/content?path=/secrets/key&at=c", "")
			equal(t, status, 403)
			shown := w.Sh("grep -rs . .deepmount/at/c || true") + w.Run("grep", "hunter", "/.deepmount/at/c").Stdout
			for _, args := range [][]string{{"diff", "c"}, {"diff", "1^", "c"}, {"log", "--json"}, {"log", "--step", "1"}, {"log", "--step", command}} {
				shown += w.Run(args...).OK(t)
			}
			lacks(t, shown, "hunter2")
			contains(t, shown, "open/fixed:1", "b/open/f")

			w.Run("restore", "c").Fails(t, 1, "2 paths cannot be restored", "/secrets: the policy denies it", "/open/fixed: the policy denies it")
			equal(t, w.Sh("cat open/f open/fixed"), "1\n2\n")
		})
	}
}

func TestDiffOfAnOverlayShowsWhatIsPending(t *testing.T) {
	w := harness.New(t, "-r", "/repo/=overlay:repo")
	harness.Sh(t, w.Base, "mkdir repo; echo one > repo/f").OK(t)
	w.Start()
	w.Write("repo/f", "two\n")
	w.Run("checkpoint", "c").OK(t)
	w.Write("repo/f", "three\n")
	contains(t, w.Run("diff", "/repo/").OK(t), "-one\n+three\n")
	contains(t, w.Run("diff", "c", "/repo/").OK(t), "-two\n+three\n")
	w.Run("restore", "1^").OK(t)
	equal(t, w.Run("diff", "/repo").OK(t), "")
}

func TestServeKeepsHistoryWithoutAMount(t *testing.T) {
	w := harness.New(t)
	w.Command = "serve"
	w.Start()
	w.Run("write", "/f", "one").OK(t)
	w.Run("delete", "/f").OK(t)
	w.Run("undo").OK(t)
	contains(t, w.Run("read", "/f").OK(t), "one")
}

func TestForgetLeavesNothingInTheStateDirectory(t *testing.T) {
	w := harness.New(t, "-r", "/repo/=overlay:repo", "--exec", "shell")
	harness.Sh(t, w.Base, "mkdir repo").OK(t)
	w.Start()
	for _, path := range []string{"/results/key", "/repo/key"} {
		w.Run("write", path, "hunter2").OK(t)
		w.Run("checkpoint", "with"+path[1:4]).OK(t)
		w.Run("exec", "cat ."+path).OK(t)
		w.Run("delete", path).OK(t)
	}
	w.Run("forget", "/results/key").OK(t)
	w.Run("forget", "/repo/key").OK(t)
	equal(t, harness.Sh(t, w.State, "grep -rl hunter2 . || true").OK(t), "")
}

func TestWhatWasAddedBelowARemovedDirectoryIsNotPassedOver(t *testing.T) {
	for name, c := range map[string]struct {
		theirs, refusal string
		args            []string
		want            string
	}{
		"restore":         {"echo theirs >d/sub/new", "/repo/d/sub/new", []string{"restore", "start"}, "d/made:ours d/sub/old:old"},
		"undo":            {"echo theirs >d/sub/new", "", []string{"undo"}, "d/made:ours d/sub/new:theirs d/sub/old:old"},
		"undo, same name": {"echo theirs >d/made", "/repo/d/made", []string{"undo"}, "d/made:ours d/sub/old:old"},
	} {
		t.Run(name, func(t *testing.T) {
			w := harness.New(t, "-r", "/repo/=overlay:repo")
			harness.Sh(t, w.Base, "mkdir -p repo/d/sub; echo old >repo/d/sub/old").OK(t)
			w.Start()
			w.Run("write", "/repo/d/made", "ours").OK(t)
			w.Run("checkpoint", "start").OK(t)
			w.Sh("rm -r repo/d")
			w.Unmount()
			harness.Sh(t, w.Base+"/repo", c.theirs).OK(t)
			w.Start()
			if c.refusal != "" {
				w.Run(append(c.args, "--dry-run")...).Fails(t, 1, c.refusal)
				w.Run(c.args...).Fails(t, 1, c.refusal, "added behind the mount")
				equal(t, w.Sh("ls repo"), "")
				c.args = append(c.args, "--force")
			}
			w.Run(c.args...).OK(t)
			equal(t, w.Sh("cd repo; grep -r . d | sort | xargs"), c.want+"\n")
			harness.Sh(t, w.Base, "grep -r theirs repo").OK(t)
		})
	}
}
