//go:build linux

package exec

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/app/doctor"
	"github.com/deepmount/deepmount/test/internal/harness"
)

// finding runs doctor under a launcher, if one is given, and returns one check's result.
func finding(t *testing.T, check string, launcher ...string) doctor.Finding {
	t.Helper()
	args := slices.Concat(launcher, []string{harness.Binary(), "doctor", "--json"})
	r := harness.Exec(t, exec.Command(args[0], args[1:]...))
	var report doctor.Report
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || report.OK != (r.Status == 0) {
		t.Fatalf("status %d, %v:\n%s%s", r.Status, err, r.Stdout, r.Stderr)
	}
	i := slices.IndexFunc(report.Checks, func(f doctor.Finding) bool { return f.Check == check })
	if i < 0 || report.Checks[i].Status == doctor.Problem && report.OK {
		t.Fatalf("%s in:\n%s", check, r.Stdout)
	}
	return report.Checks[i]
}

func TestDoctorOnAHealthyMachine(t *testing.T) {
	if harness.AsUserAfter(t, `echo user_allow_other >"$SCRATCH/conf"; mount --bind "$SCRATCH/conf" /etc/fuse.conf`) {
		if out := harness.Run(t, "/", "doctor").OK(t); strings.Count("\n"+out, "\nok ") != 8 {
			t.Errorf("doctor said:\n%s", out)
		}
	}
}

func TestDoctorTriesTheDirectoryThatIsMeant(t *testing.T) {
	if !harness.AsUser(t) {
		return
	}
	base := harness.TempDir(t)
	harness.Sh(t, base, "mkdir empty full; touch full/f; mkdir -m 555 closed").OK(t)
	harness.Run(t, base, "doctor").Fails(t, 0, "a trial mount in "+base+" worked")
	for _, dir := range []string{"empty", "new/deep"} {
		harness.Run(t, base, "doctor", dir).Fails(t, 0, "a trial mount on "+base+"/"+dir+" worked")
	}
	harness.Run(t, base, "doctor", "full").Fails(t, 1, "is not empty")
	harness.Run(t, base, "doctor", "closed").Fails(t, 1, "may not write to "+base+"/closed")
	harness.Run(t, base, "doctor", "closed/new").Fails(t, 1, "permission denied")
	if left := harness.Sh(t, base, "find . | sort | xargs").OK(t); left != ". ./closed ./empty ./full ./full/f\n" {
		t.Errorf("doctor left %s", left)
	}
}

// Each machine is broken in a mount namespace of its own.
func TestDoctorOnBrokenMachines(t *testing.T) {
	const cover = `cover() { mount --bind "$SCRATCH/file" "$(command -v "$1" || echo "$1")"; }; touch "$SCRATCH/file"; `
	for name, c := range map[string]struct {
		script   string
		launcher []string
		root     bool
		want     doctor.Finding
	}{
		"gVisor": {script: `echo 'Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016' >"$SCRATCH/file"; cover /proc/version`,
			want: doctor.Finding{Check: "kernel", Detail: "gVisor", Fix: "deepmount serve"}},
		"old kernel": {script: `echo 'Linux version 5.4.0-216-generic #236' >"$SCRATCH/file"; cover /proc/version`,
			want: doctor.Finding{Check: "kernel", Detail: "older than 5.10", Fix: "upgrade"}},
		"AppArmor": {script: `printf '#!/bin/sh\necho "fusermount3: mount failed: Permission denied" >&2; exit 1' >"$SCRATCH/file"
			chmod 755 "$SCRATCH/file"; cover fusermount3`,
			want: doctor.Finding{Check: "mount", Detail: "AppArmor", Fix: "/etc/apparmor.d/local/fusermount3"}},
		"no device": {script: `mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3`,
			want: doctor.Finding{Check: "fuse", Detail: "no /dev/fuse", Fix: "--device /dev/fuse"}},
		"closed device": {script: `chmod 600 "$SCRATCH/dev/fuse"`, want: doctor.Finding{Check: "fuse", Detail: "permission denied", Fix: "chmod 666"}},
		"no fusermount": {script: `cover fusermount3`, want: doctor.Finding{Check: "fusermount3", Detail: "not on the PATH", Fix: "install fuse3"}},
		"no setuid": {script: `install -m 755 "$(command -v fusermount3)" "$SCRATCH/file"; cover fusermount3`,
			want: doctor.Finding{Check: "fusermount3", Detail: "not setuid", Fix: "u+s"}},
		"no new privileges": {launcher: []string{"setpriv", "--no-new-privs"},
			want: doctor.Finding{Check: "fusermount3", Detail: "may not gain", Fix: "NoNewPrivileges"}},
		"no capability": {root: true, launcher: []string{"setpriv", "--bounding-set", "-sys_admin", "--inh-caps", "-sys_admin"},
			want: doctor.Finding{Check: "mount", Detail: "not permitted", Fix: "--cap-add SYS_ADMIN"}},
		"no allow_other": {script: `echo '#user_allow_other' >"$SCRATCH/file"; cover /etc/fuse.conf`,
			want: doctor.Finding{Check: "user_allow_other", Status: doctor.Note, Fix: "/etc/fuse.conf"}},
		"no namespaces": {launcher: []string{"bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"},
			want: doctor.Finding{Check: "user_namespaces", Detail: "none can be made", Fix: "user namespaces"}},
		"no bubblewrap": {script: `cover bwrap`, want: doctor.Finding{Check: "bubblewrap", Detail: "not on the PATH", Fix: "install bubblewrap"}},
		"masked proc":   {script: `cover /proc/uptime`, want: doctor.Finding{Check: "bubblewrap", Detail: "proc", Fix: "systempaths=unconfined"}},
	} {
		t.Run(name, func(t *testing.T) {
			enter := harness.AsUserAfter
			if c.root {
				enter = harness.Isolated
			}
			if !enter(t, cover+c.script) {
				return
			}
			got := finding(t, c.want.Check, c.launcher...)
			if (got.Status == doctor.Problem) != (c.want.Status == "") || got.Status == doctor.OK ||
				!strings.Contains(got.Detail, c.want.Detail) || !strings.Contains(got.Fix, c.want.Fix) {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
			if c.want.Check == "bubblewrap" {
				prepare(t, "--exec", "sandbox").TryStart().Fails(t, 1, "the sandbox cannot start", c.want.Fix)
			}
		})
	}
}

func TestDoctorsFixClearsAStaleMount(t *testing.T) {
	if !harness.AsUserAfter(t, "") {
		return
	}
	w := mount(t)
	if live := finding(t, "stale_mounts"); live.Status != doctor.OK {
		t.Errorf("a live mount: got %+v", live)
	}
	w.Kill()
	harness.Run(t, "/", "doctor").Fails(t, 1, "problem", "has died", "fix: deepmount unmount "+w.Dir)
	harness.Sh(t, "/", `PATH=${DEEPMOUNT%/*}:$PATH; `+finding(t, "stale_mounts").Fix).OK(t)
	if after := finding(t, "stale_mounts"); after.Status != doctor.OK {
		t.Errorf("after the fix: got %+v", after)
	}
}
