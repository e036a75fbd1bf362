//go:build linux

package mount_test

import (
	"os"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	const config = `printf '%b' "$text" > c.toml`
	for name, c := range map[string]struct {
		setUp, args string
		status      int
		says        []string
	}{
		"unknown backend":       {"", "-r /a=blot:x.db", 2, []string{`"blot"`, `Did you mean "bolt"`}},
		"a path for a backend":  {"", "-r /a=./dir", 2, []string{"disk:./dir"}},
		"unknown option":        {"", "-r '/a=memory?maxsize=1G'", 2, []string{`"maxsize"`, `Did you mean "max-size"`}},
		"bad size":              {"", "-r /a=bolt:new/a.db -r '/b=memory?max-size=lots'", 1, []string{`"lots"`, "512MiB"}},
		"no target":             {"", "-r /a=disk", 2, []string{"disk:./results"}},
		"no spec":               {"", "-r /a", 2, []string{"MATCH=SPEC"}},
		"unknown flag":          {"", "--readonly", 2, []string{"Did you mean --read-only"}},
		"duplicate route":       {"", "-r /a=memory -r /a/=memory", 2, []string{"duplicate route /a/"}},
		"bad glob":              {"", "-r '**/{a=memory'", 2, []string{"**/{a"}},
		"not empty":             {"mkdir ws; touch ws/mine", "", 1, []string{"not empty", "mine"}},
		"not a directory":       {"touch ws", "", 1, []string{"not a directory"}},
		"store under mount":     {"", "-r /a=bolt:ws/a.db", 1, []string{"under the mountpoint"}},
		"store under by a link": {"mkdir ws; ln -s ws link", "-r /a=disk:link/a", 1, []string{"under the mountpoint"}},
		"state under mount":     {"", "--state ws/state", 1, []string{"under the mountpoint", "--state"}},
		"mount inside disk":     {"", "-r /a=disk:.", 1, []string{"inside its directory"}},
		"one store twice":       {"", "-r /a=bolt:a.db -r /b=bolt:a.db", 1, []string{"both use"}},
		"not our store":         {"seq 10000 > a.db", "-r /a=bolt:a.db", 1, []string{"a.db"}},
		"missing read-only":     {"", "-r '/a=disk:typo?ro'", 1, []string{"typo does not exist"}},
		"missing config":        {"", "-c c.toml", 1, []string{"c.toml", "no such file"}},
		"unknown key":           {`text='\n[[route]]\nmatch = "/a"\nspek = "memory"'; ` + config, "-c c.toml", 1, []string{"c.toml, line 4", `Did you mean "spec"`}},
		"wrong type":            {`text='read-only = "yes"'; ` + config, "-c c.toml", 1, []string{"line 1", "true or false"}},
		"bad TOML":              {`text='\nstate = here'; ` + config, "-c c.toml", 1, []string{"line 2"}},
		"bad level in a flag":   {"", "--log-level loud", 2, []string{"debug, info, warn or error"}},
		"bad level in a file":   {`text='log-level = "loud"'; ` + config, "-c c.toml", 1, []string{"line 1", "debug, info, warn or error"}},
		"no such parent":        {"", "--parent 2147483646", 1, []string{"no such process"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := harness.New(t)
			const snapshot = `find . -type f -exec md5sum {} + -o -print | sort`
			before := harness.Sh(t, w.Base, c.setUp+"\n"+snapshot).OK(t)
			t.Cleanup(func() { harness.Run(t, "/", "unmount", "--force", w.Dir) })
			harness.Sh(t, w.Base, `"$DEEPMOUNT" mount ws --state state `+c.args).Fails(t, c.status, c.says...)
			equal(t, "the directory", harness.Sh(t, w.Base, snapshot).OK(t), before)
		})
	}
}

func TestWhatIsInUseIsRefused(t *testing.T) {
	w := harness.Mount(t, "-r", "/a=bolt:a.db")
	w.Write("a/f", "untouched")
	w.TryStart().Fails(t, 1, "already mounted", "deepmount unmount")
	harness.Run(t, w.Base, "mount", "other", "--state", "other-state", "-r", "/a=bolt:a.db").Fails(t, 1, "a.db", "in use")
	harness.Run(t, w.Base, "mount", "other", "--state", w.State).Fails(t, 1, "in use by a running workspace")
	harness.Run(t, w.Base, "unmount", "ws/a").Fails(t, 1, "inside a workspace")
	harness.Run(t, w.Base, "unmount", "other").Fails(t, 1, "no workspace is running")
	harness.Run(t, w.Base, "mont").Fails(t, 2, `Did you mean "mount"`)
	equal(t, "content", w.Read("a/f"), "untouched")
	equal(t, "left behind", harness.Sh(t, w.Base, "ls | xargs").OK(t), "a.db state ws\n")
}

func refusedWithoutFUSE(t *testing.T, says ...string) {
	w := harness.New(t)
	w.TryStart().Fails(t, 1, append(says, "deepmount serve")...)
	if left, _ := os.ReadDir(w.Base); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
	w.Command = "serve"
	w.Start()
	equal(t, "mounted", w.Status().Mounted, false)
}

func TestWithoutTheDevice(t *testing.T) {
	if harness.Isolated(t, `mount -t tmpfs -o dev none /dev; mknod -m 666 /dev/null c 1 3`) {
		refusedWithoutFUSE(t, "/dev/fuse", "modprobe fuse")
	}
}

func TestWithoutAccessToTheDevice(t *testing.T) {
	if harness.AsUserAfter(t, `chmod 600 "$SCRATCH/dev/fuse"`) {
		refusedWithoutFUSE(t, "/dev/fuse", "chmod 666")
	}
}

func TestWithoutFusermount(t *testing.T) {
	if harness.AsUser(t) {
		t.Setenv("PATH", "/nonexistent")
		refusedWithoutFUSE(t, "fusermount3", "fuse3 package")
	}
}

func TestAllowOtherNeedsTheSystemsLeave(t *testing.T) {
	if harness.AsUserAfter(t, `touch "$SCRATCH/empty"; mount --bind "$SCRATCH/empty" /etc/fuse.conf`) {
		harness.New(t, "--allow-other").TryStart().Fails(t, 1, "user_allow_other", "/etc/fuse.conf")
	}
}
