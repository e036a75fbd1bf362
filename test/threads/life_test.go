//go:build linux

package threads_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

func TestIdleThreadsAreClosed(t *testing.T) {
	t.Parallel()
	d := start(t, "--threads-idle", "50ms", "-r", "/bolt/=bolt:bolt/{thread}.db", "-r", "/disk/=disk:disk/{thread}")
	c := d.thread("a")
	c.write("/note", "second")
	d.Sh("echo stored >a/bolt/file; find . >/dev/null; test ! -e a/disk/late")
	d.awaitOpen(0)

	opens := d.summary().Opens
	d.Sh("ls -l >/dev/null")
	equal(t, "openings for a listing", d.summary().Opens, opens)
	harness.Sh(t, d.Base, "echo late >disk/a/late").OK(t)
	equal(t, "the files", d.Sh("cat a/disk/late a/bolt/file a/note"), "late\nstored\nsecond")
	d.awaitOpen(0)
	contains(t, d.Run("unmount", "--json").OK(t), `"entries":1,`)
	d.AwaitExit()
}

func TestAProcessKeepsItsThreadOpen(t *testing.T) {
	t.Parallel()
	d := start(t, "--threads-idle", "50ms")
	for _, id := range []string{"file", "cwd", "idle"} {
		d.thread(id).write("/note", "text")
	}
	file, err := os.Open(d.Path("file/note"))
	harness.Check(t, err)
	defer file.Close()
	harness.Check(t, os.Remove(d.Path("file/note")))
	d.Write("file/dir/named", "")
	named, err := os.Open(d.Path("file/dir/named"))
	harness.Check(t, err)
	defer named.Close()
	shell := exec.Command("sh", "-c", `cd "$0"; cat note; touch ready; read -r line; /bin/pwd -P`, d.Path("cwd"))
	input, err := shell.StdinPipe()
	harness.Check(t, err)
	var output strings.Builder
	shell.Stdout, shell.Stderr = &output, &output
	harness.Check(t, shell.Start())
	harness.Eventually(t, "the shell is there", func() bool { return strings.Contains(names(t, d.Path("cwd")), "ready") })

	for range 3 {
		d.thread("idle").read("/note")
		d.awaitOpen(2)
	}
	content := make([]byte, 4)
	_, err = file.Read(content)
	equal(t, "the unlinked file", fmt.Sprint(string(content), err), "text<nil>")
	harness.Check(t, input.Close())
	harness.Check(t, shell.Wait())
	equal(t, "the shell's output", output.String(), "text"+d.Path("cwd")+"\n")
	harness.Check(t, file.Close())
	harness.Check(t, named.Close())
	d.awaitOpen(0)
}

func TestDeletion(t *testing.T) {
	t.Parallel()
	if !harness.AsUser(t) {
		return
	}
	d := prepare(t, "--exec", "sandbox", "-r", "/=bolt:bolt/{thread}.db", "-r", "/disk/=disk:disk/{thread}/files", "-r", "/memories/=disk:users/{user}",
		"-r", "/given/=disk:given/{thread}?ro", "-r", "/repo/=overlay:repo?upper=layers/{thread}.db", "-r", "/tmp/=memory")
	harness.Sh(t, d.Base, "mkdir -p given/a given/ab repo; touch given/a/upload repo/README").OK(t)
	d.Start()
	a, other := d.thread("a", "user", "ann"), d.thread("ab", "user", "ann")
	for _, c := range []caller{a, other} {
		equal(t, "planting", c.execute("mkdir /disk/locked; tee /note /disk/locked/note /repo/note /tmp/note /memories/"+c.id+" </dev/null; chmod 500 /disk/locked; echo done"), "done")
	}
	held, err := os.Open(d.Path("a/note"))
	harness.Check(t, err)
	defer held.Close()
	var wg sync.WaitGroup
	wg.Go(func() { a.tool("execute", args{"command": "sleep 600"}) })
	harness.Eventually(t, "the command runs", func() bool { return d.summary().Commands == 1 })

	d.delete("a")
	wg.Wait()
	for dir, want := range map[string]string{
		"ws": "ab", "bolt": "ab.db", "disk": "ab", "layers": "ab.db", "state/threads": "ab ab.json",
		"users/ann": "a ab", "given/a": "upload", "repo": "README",
	} {
		equal(t, dir, names(t, filepath.Join(d.Base, dir)), want)
	}
	again := d.thread("a", "user", "bob")
	for _, path := range []string{"/note", "/tmp/note", "/repo/note", "/memories/a"} {
		again.lacks(path)
	}
	equal(t, "the new thread's disk", names(t, d.Path("a/disk")), "")
}

func TestAgeLimit(t *testing.T) {
	t.Parallel()
	d := start(t, "-r", "/=bolt:threads/{thread}.db")
	d.thread("old").write("/note", "")
	d.thread("recent").write("/note", "")
	d.Kill()
	long := time.Now().Add(-48 * time.Hour)
	harness.Check(t, os.Chtimes(filepath.Join(d.State, "threads/old.json"), long, long))
	d.Args = append(d.Args, "--threads-max-age", "24h")
	d.Start()
	harness.Eventually(t, "a thread has expired", func() bool { return len(d.ids()) < 2 })
	equal(t, "the stores", names(t, filepath.Join(d.Base, "threads")), "recent.db")

	d.Args = append(d.Args, "--threads-max-age", "300ms")
	d.Remount()
	d.thread("new").write("/note", "")
	harness.Eventually(t, "all have expired", func() bool { return len(d.ids()) == 0 })
}

func TestAgeLimitSparesWhatAPersonUses(t *testing.T) {
	t.Parallel()
	d := start(t, "-r", "/=disk:threads/{thread}")
	d.thread("edited").write("/dir/note", "old")
	d.thread("left").write("/dir/note", "old")
	d.Unmount()
	harness.Sh(t, d.Base, "find threads state/threads -exec touch -d '2 days ago' {} +; printf new >threads/edited/dir/note").OK(t)
	d.Args = append(d.Args, "--threads-max-age", "24h")
	d.Start()
	harness.Eventually(t, "a thread has expired", func() bool { return len(d.ids()) < 2 })
	equal(t, "the file that was edited beside the mount", d.thread("edited").read("/dir/note"), "new")

	d.Args = append(d.Args, "--threads-max-age", "1s")
	d.Remount()
	var file *os.File
	harness.Eventually(t, "a file is open", func() bool {
		d.thread("held").write("/note", "text")
		file, _ = os.Open(d.Path("held/note"))
		return file != nil
	})
	defer file.Close()
	for range 2 {
		d.thread("later").write("/note", "")
		harness.Eventually(t, "a later thread has expired", func() bool { return !slices.Contains(d.ids(), "later") })
	}
	equal(t, "the threads", fmt.Sprint(d.ids()), "[held]")
	harness.Check(t, file.Close())
	harness.Eventually(t, "all have expired", func() bool { return len(d.ids()) == 0 })
}

// The fixture has a thread, and one whose deletion a crash cut short.
func TestRecordsOfVersion1(t *testing.T) {
	t.Parallel()
	d := prepare(t, "-r", "/=disk:files/{user}/{thread}")
	harness.Sh(t, d.Base, "cp -r '"+filepath.Join(harness.Root(t), "test/fixtures/threads/v1")+"'/* .").OK(t)
	d.Start()
	equal(t, "the file", d.thread("plan v1.2", "user", "ann@example.com").read("/note.txt"), "kept\n")
	harness.Eventually(t, "the deletion is finished", func() bool { return len(d.ids()) == 1 })
	equal(t, "the stores", names(t, filepath.Join(d.Base, "files/ann@example+2Ecom")), "plan+20v1+2E2")
	d.Unmount()

	harness.Check(t, os.WriteFile(filepath.Join(d.State, "threads/next.json"), []byte(`{"version":2,"id":{}}`), 0o600))
	d.AllowErrors = true
	d.TryStart().Fails(t, 1, "next.json", "version 2", "upgrade")
}

func TestDamageFailsOneThread(t *testing.T) {
	t.Parallel()
	d := start(t, "-r", "/=bolt:threads/{thread}.db")
	d.AllowErrors = true
	for _, id := range []string{"store", "record", "sound"} {
		d.thread(id).write("/note", id)
	}
	d.Unmount()
	harness.Sh(t, d.Base, "head -c 65536 /dev/urandom >threads/store.db; echo '{' >state/threads/record.json").OK(t)
	d.Start()
	contains(t, d.thread("store").tool("ls", args{"path": "/"}), "thread_unavailable", "store.db")
	contains(t, d.thread("record").tool("ls", args{"path": "/"}), "thread_unavailable", "record.json")
	harness.Sh(t, d.Dir, "ls -l; cat sound/note; cat store/note").Fails(t, 1, "sound", "store/note")
	equal(t, "failing threads", d.summary().Failing, 2)
	contains(t, strings.Join(d.Status().Warnings, "\n"), "store.db", "record.json")

	d.delete("store")
	d.thread("store").write("/note", "anew")
	equal(t, "the sound thread", d.thread("sound").read("/note"), "sound")
}

func TestStatusShowsAFailingStore(t *testing.T) {
	t.Parallel()
	d := start(t, "-r", "/=bolt:threads/{thread}.db")
	d.AllowErrors = true
	d.thread("sound").write("/note", "")
	d.thread("struck").write("/note", "")
	harness.Check(t, os.Remove(filepath.Join(d.Base, "threads/struck.db")))
	contains(t, d.Status().Routes[0].Error, "thread struck", "struck.db")
	_, metrics := d.thread("").try("GET", "/metrics", nil)
	contains(t, metrics, `deepmount_route_up{route="/",backend="bolt"} 0`)
	d.delete("struck")
	equal(t, "the route's error afterwards", d.Status().Routes[0].Error, "")
}

func TestUnstoredDataKeepsItsThreadOpen(t *testing.T) {
	t.Parallel()
	d := start(t, "--threads-idle", "50ms", "-r", "/=bolt:threads/{thread}.db")
	d.AllowErrors = true
	d.thread("a").write("/note", "")
	file, err := os.OpenFile(d.Path("a/note"), os.O_WRONLY, 0)
	harness.Check(t, err)
	defer file.Close()
	harness.Check(t, os.Remove(filepath.Join(d.Base, "threads/a.db")))
	_, err = file.WriteString("unstored")
	harness.Check(t, err)
	_ = file.Close() // which may report the failure too
	harness.Eventually(t, "the log says why", func() bool { return strings.Contains(d.Log(), "were not all stored") })
	equal(t, "the file", d.thread("a").read("/note"), "unstored")
}

func TestMemoryBudgets(t *testing.T) {
	t.Parallel()
	d := start(t, "--threads-max-memory", "5MiB", "--threads-max-memory-each", "2MiB")
	fill := func(id, path string) string {
		return d.thread(id).tool("write_file", args{"file_path": path, "content": strings.Repeat("x", 1800<<10)})
	}
	contains(t, fill("a", "/one"), `"path"`)
	contains(t, fill("a", "/tmp/two"), "no_space")
	contains(t, fill("b", "/one"), `"path"`)
	contains(t, fill("c", "/one"), "no_space")
	d.delete("a")
	contains(t, fill("c", "/one"), `"path"`)
}

func TestCommandBudgets(t *testing.T) {
	t.Parallel()
	d := start(t, "--exec", "sandbox", "--threads-max-commands", "2", "--threads-max-commands-each", "1")
	var wg sync.WaitGroup
	block := func(id string, running int) {
		wg.Go(func() { d.thread(id).execute("until test -e /go; do sleep 0.05; done") })
		harness.Eventually(t, "the command runs", func() bool { return d.summary().Commands == running })
	}
	brief := args{"command": "true", "timeout": 0.05}
	block("a", 1)
	contains(t, d.thread("a").tool("execute", brief), "did not start")
	equal(t, "another thread's command", d.thread("b").execute("echo ran"), "ran")
	block("b", 2)
	contains(t, d.thread("c").tool("execute", brief), "did not start")
	wg.Go(func() { equal(t, "a command that waited", d.thread("c").execute("echo ran"), "ran") })
	d.thread("a").write("/go", "")
	d.thread("b").write("/go", "")
	wg.Wait()
}

func TestServeNeedsNoMount(t *testing.T) {
	t.Parallel()
	d := prepare(t)
	d.Command = "serve"
	d.Start()
	d.thread("a").write("/results/note", "kept")
	d.thread("b").lacks("/results/note")
	d.restartAfterKill()
	equal(t, "after a crash", d.thread("a").read("/results/note"), "kept")
}

func TestAReadOnlyStoreThatIsMissingIsEmpty(t *testing.T) {
	t.Parallel()
	if !harness.AsUser(t) {
		return
	}
	d := prepare(t, "-r", "/uploads/=disk:uploads/{thread}?ro", "-r", "/sealed/=disk:sealed/{thread}?ro", "-r", "/bolt/=bolt:bolt/{thread}.db?ro")
	harness.Sh(t, d.Base, "mkdir uploads bolt; mkdir -m 555 sealed").OK(t)
	d.AllowErrors = true
	d.Start()
	a := d.thread("a")
	for _, dir := range []string{"/uploads", "/sealed", "/bolt"} {
		a.lacks(dir + "/file")
		contains(t, a.tool("write_file", args{"file_path": dir + "/file", "content": ""}), "read-only")
	}
	equal(t, "bolt files", names(t, filepath.Join(d.Base, "bolt")), "")
	harness.Sh(t, d.Base, "printf late >uploads/a/file").OK(t)
	harness.Eventually(t, "a later upload shows", func() bool { return names(t, d.Path("a/uploads")) == "file" })

	harness.Check(t, os.Remove(filepath.Join(d.Base, "bolt")))
	contains(t, d.thread("b").tool("ls", args{"path": "/"}), "thread_unavailable", "check the path")
}
