package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// BubblewrapInstall is the fix for a missing bubblewrap.
const BubblewrapInstall = "install it: apt install bubblewrap, or dnf install bubblewrap"

// Bubblewrap is an installed bubblewrap.
type Bubblewrap struct {
	Path string
	help string
}

// FindBubblewrap looks for bubblewrap on the PATH.
func FindBubblewrap() (Bubblewrap, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return Bubblewrap{}, errors.New("bubblewrap (bwrap) is not on the PATH; " + BubblewrapInstall)
	}
	p := Bubblewrap{Path: path}
	p.help, err = p.run("--help")
	if err != nil {
		return Bubblewrap{}, fmt.Errorf("%s does not run (%w); re%s", path, err, BubblewrapInstall)
	}
	return p, nil
}

// Has reports whether this version knows an option.
func (p Bubblewrap) Has(option string) bool { return strings.Contains(p.help, " "+option+" ") }

// Isolation returns the options that cut a sandbox off from the host.
func (p Bubblewrap) Isolation(network bool) []string {
	args := []string{"--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1"}
	if network {
		args = append(args, "--share-net")
	}
	if p.Has("--disable-userns") {
		args = append(args, "--disable-userns")
	}
	return args
}

// Try starts an empty sandbox. The error is what bubblewrap said; see [BubblewrapFix].
func (p Bubblewrap) Try(network bool) error {
	args := p.Isolation(network)
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		args = append(args, "--ro-bind-try", dir, dir)
	}
	_, err := p.run(append(args, "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":")...)
	return err
}

func (p Bubblewrap) run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, p.Path, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", []string{}, time.Second
	out, err := cmd.CombinedOutput()
	out = bytes.TrimSpace(out)
	if err != nil && len(out) > 0 {
		err = errors.New(string(out))
	}
	return string(out), err
}

// BubblewrapFix says how to mend the failure that bubblewrap reported in a message.
func BubblewrapFix(message string) string {
	has := func(text string) bool { return strings.Contains(message, text) }
	switch {
	case has("mount proc"):
		return "part of /proc is masked, as container runtimes do: start the container with --security-opt systempaths=unconfined (Podman: unmask=ALL)"
	case has("namespace"), has("uid map"), has("loopback"), has("pivot_root"), has("Failed to make / slave"):
		return NamespaceFix()
	}
	return "check that bubblewrap is version 0.4.1 or later, and that no security module forbids it to mount"
}

// NamespaceFix says how to permit user namespaces on this machine.
func NamespaceFix() string {
	switch {
	case setting("user/max_user_namespaces") == "0":
		return "user namespaces are turned off: sudo sysctl user.max_user_namespaces=15000"
	case setting("kernel/unprivileged_userns_clone") == "0":
		return "user namespaces are for root only: sudo sysctl kernel.unprivileged_userns_clone=1"
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces: sudo apt install apparmor-profiles, then link " +
			"/usr/share/apparmor/extra-profiles/bwrap-userns-restrict into /etc/apparmor.d and reload AppArmor"
	}
	return "user namespaces are not permitted here; in a container, start it with --security-opt seccomp=unconfined " +
		"--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
}

func setting(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name) // a kernel without the setting does not enforce it
	return strings.TrimSpace(string(value))
}
