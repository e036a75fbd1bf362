//go:build bench && linux

package bench_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/deepmount/deepmount/internal/host/mounts"
	"github.com/deepmount/deepmount/test/internal/harness"
)

// subject is a directory to work in.
type subject struct {
	name, dir string
	// remount is nil if there is no mount, or nothing would be left after it.
	remount func()
}

var routes = map[string]string{"memory": "memory", "bolt": "bolt:bolt.db", "disk": "disk:disk", "deny rw": "disk:disk", "deny w": "disk:disk"}

// rules are those of the subjects that have one, which is about other files than the workloads'.
var rules = map[string][]string{"deny rw": {"--deny", "read,write:**/.env"}, "deny w": {"--deny", "write:**/.env"}}

// route mounts a workspace with default settings and one route.
func route(t *testing.T, name string) subject {
	w := harness.Mount(t, append([]string{"-r", "/work/=" + routes[name]}, rules[name]...)...)
	s := subject{name: name, dir: w.Path("work")}
	if name != "memory" {
		s.remount = w.Remount
	}
	return s
}

// peer mounts another filesystem over a plain directory.
func peer(t *testing.T, name string, command func(backing, dir string) []string) subject {
	base := harness.TempDir(t)
	backing, dir := filepath.Join(base, "backing"), filepath.Join(base, "mount")
	check(t, os.Mkdir(backing, 0o755))
	check(t, os.Mkdir(dir, 0o755))
	var daemon *exec.Cmd
	start := func() {
		argv := command(backing, dir)
		daemon = exec.Command(argv[0], argv[1:]...)
		check(t, daemon.Start())
		harness.Eventually(t, name+" is mounted", func() bool { _, ok := mounts.At(dir); return ok })
	}
	stop := func() {
		_ = exec.Command("fusermount3", "-uz", dir).Run()
		_ = daemon.Process.Signal(os.Interrupt)
		_ = daemon.Wait()
	}
	start()
	t.Cleanup(stop)
	return subject{name, dir, func() { stop(); start() }}
}

const mergerfsCaches = "cache.files=auto-full,cache.writeback=true,cache.readdir=true,security_capability=false," +
	"cache.attr=3600,cache.entry=3600,cache.negative_entry=3600,minfreespace=1M"

func subjects(t *testing.T, loopback string) []subject {
	all := []subject{
		{name: "plain", dir: harness.TempDir(t)},
		peer(t, "mergerfs", func(backing, dir string) []string {
			return []string{"mergerfs", "-f", "-o", mergerfsCaches, backing, dir}
		}),
	}
	for _, name := range []string{"memory", "bolt", "disk", "deny rw", "deny w"} {
		if wanted("BENCH_SUBJECTS", name) {
			all = append(all, route(t, name))
		}
	}
	if loopback == "" {
		return all
	}
	if wanted("BENCH_SUBJECTS", "loopback") {
		all = append(all, peer(t, "loopback", func(backing, dir string) []string { return []string{loopback, "-q", dir, backing} }))
	}
	if wanted("BENCH_SUBJECTS", "rclone") {
		all = append(all, peer(t, "rclone", func(backing, dir string) []string {
			return []string{"rclone", "mount", backing, dir, "--config=", "--vfs-cache-mode=writes", "--cache-dir=" + backing + "-cache",
				"--attr-timeout=1h", "--dir-cache-time=1h"}
		}))
	}
	return all
}
