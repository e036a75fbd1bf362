//go:build linux

// Package mounted_test tries store routes through the real binary and the kernel.
package mounted_test

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/testkit/pathtest"
	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func TestMain(m *testing.M) { harness.Main(m) }

// mountStore mounts a database at /db, beside / in memory.
func mountStore(t testing.TB, url string) *harness.Workspace {
	t.Helper()
	return harness.Mount(t, "-r", "/db/="+url+"&namespace=team.files")
}

func routeStatus(w *harness.Workspace) mount.RouteStatus {
	routes := w.Status().Routes
	return routes[slices.IndexFunc(routes, func(r mount.RouteStatus) bool { return r.Backend == "postgres" })]
}

// save writes a file and syncs it.
func save(path, content string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Sync(), file.Close())
}

func TestGitWorks(t *testing.T) {
	t.Parallel()
	url := postgres.Start(t).Database(t)
	w := mountStore(t, url)
	head := w.Sh(`
		mkdir db/repo && cd db/repo && git init -q -b main
		for i in $(seq 200); do mkdir -p d$((i % 9)); echo "file $i" > d$((i % 9))/f$i; done
		printf '#!/bin/sh\necho ran\n' > run.sh && chmod +x run.sh && ln -s run.sh link
		head -c 300000 /dev/urandom > blob
		git add -A && git commit -qm one
		git checkout -qb side && git mv d1 moved && git rm -rq d2 && git commit -qm two
		git checkout -q main && echo more >> d3/f3 && git commit -qam three
		git merge -q --no-edit side && git gc -q && git clone -q . ../clone
		git rev-parse HEAD`)
	w.Unmount()

	other := mountStore(t, url)
	for _, repo := range []string{"repo", "clone"} {
		pathtest.Equal(t, repo, other.Sh(`cd db/`+repo+` && git fsck --strict --no-dangling && git status --porcelain && git rev-parse HEAD && ./link`), head+"ran\n")
	}
	pathtest.Equal(t, "after rm -rf", other.Sh(`rm -rf db/repo db/clone && sync db && ls -A db`), "")
	pathtest.Equal(t, "warnings", routeStatus(other).Warnings, nil)
	harness.Check(t, postgres.Exec(url, `DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM store), 'rows are left'; END $$`))
}

// awaitEvent waits until an inotify event for a name comes of change.
func awaitEvent(t *testing.T, dir, name string, mask uint32, change func()) {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	harness.Check(t, err)
	defer func() { harness.Check(t, unix.Close(fd)) }()
	_, err = unix.InotifyAddWatch(fd, dir, mask)
	harness.Check(t, err)
	change()
	harness.Eventually(t, "an event for "+name, func() bool {
		events := make([]byte, 4096)
		n, _ := unix.Read(fd, events)
		return n > 0 && strings.Contains(string(events[:n]), name+"\x00")
	})
}

func TestTwoDaemons(t *testing.T) {
	t.Parallel()
	c := postgres.Start(t)
	url := c.Database(t)
	a := mountStore(t, url)
	b := mountStore(t, strings.Replace(url, ":"+strconv.Itoa(c.Port), ":"+strconv.Itoa(c.Bouncer(t)), 1))

	b.Sh(`ls db`)
	awaitEvent(t, b.Path("db"), "list", unix.IN_CREATE, func() { a.Run("write", "/db/list", "END\n").OK(t) })
	pathtest.Equal(t, "the other's file", b.Read("db/list"), "END\n")

	var want []string
	var editors sync.WaitGroup
	for i, w := range []*harness.Workspace{a, b} {
		for j := range 15 {
			line := fmt.Sprint(i, "-", j)
			want = append(want, line)
			editors.Go(func() {
				if r := w.Run("edit", "/db/list", "END", line+"\nEND"); r.Status != 0 {
					t.Errorf("an edit failed: %s", r.Stderr)
				}
			})
		}
	}
	editors.Wait()
	want = append(want, "END")
	slices.Sort(want)
	for _, w := range []*harness.Workspace{a, b} {
		pathtest.Eventually(t, "the lines", want, func() []string { return slices.Sorted(strings.FieldsSeq(w.Read("db/list"))) })
	}

	sql := func(statement string) func() { return func() { harness.Check(t, postgres.Exec(url, statement)) } }
	awaitEvent(t, a.Path("db"), "list", unix.IN_MODIFY|unix.IN_CLOSE_WRITE, sql(`UPDATE store SET value = '{"content": "stock"}' WHERE prefix = 'team.files'`))
	pathtest.Equal(t, "a stock writer's content", a.Read("db/list"), "stock")
	awaitEvent(t, a.Path("db"), "list", unix.IN_DELETE, sql(`DELETE FROM store`))
	pathtest.Equal(t, "after a stock writer's deletion", a.Sh(`ls db`), "")
}

func TestRestartUnderLoad(t *testing.T) {
	t.Parallel()
	c := postgres.Start(t)
	url := c.Database(t)
	w := mountStore(t, url)
	w.AllowErrors = true

	var mu sync.Mutex
	saved := map[string]string{} // what fsync has vouched for
	progress := func(what string) {
		mu.Lock()
		goal := len(saved) + 100
		mu.Unlock()
		harness.Eventually(t, what, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(saved) >= goal
		})
	}
	stop := make(chan struct{})
	var writers sync.WaitGroup
	finish := sync.OnceFunc(func() {
		close(stop)
		writers.Wait()
	})
	defer finish()
	for i := range 3 {
		writers.Go(func() {
			for j := 0; ; j++ {
				name, pause := fmt.Sprintf("db/%d-%d", i, j), time.Duration(0)
				if content := strings.Repeat(name, 100); save(w.Path(name), content) == nil {
					mu.Lock()
					saved[name] = content
					mu.Unlock()
				} else {
					pause = 10 * time.Millisecond
				}
				select {
				case <-stop:
					return
				case <-time.After(pause):
				}
			}
		})
	}
	for range 2 {
		progress("saves")
		c.Crash()
		harness.Eventually(t, "an error in status", func() bool { return routeStatus(w).Error != "" })
		w.Write("local", "the other routes go on")
		harness.Check(t, c.Resume())
	}
	progress("saves after the restarts")
	finish()
	w.Unmount()

	fresh := mountStore(t, url)
	for name, content := range saved {
		pathtest.Equal(t, name, fresh.Read(name), content)
	}
	pathtest.Equal(t, "conflict copies", fresh.Sh(`find db -name '*conflict*'`), "")
}

// strand leaves db/draft accepted and not stored, with the server down. It returns
// the file, still open.
func strand(t *testing.T, c *postgres.Cluster, url string, w *harness.Workspace) *os.File {
	w.AllowErrors = true
	// Commits hang on the trigger, so that none ends before the crash.
	harness.Check(t, postgres.Exec(url, `
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(600); RETURN NEW; END $$;
		CREATE TRIGGER stall BEFORE INSERT ON store FOR EACH ROW EXECUTE FUNCTION stall()`))
	file, err := os.Create(w.Path("db/draft"))
	harness.Check(t, err)
	_, err = file.WriteString("precious")
	harness.Check(t, err)
	c.Crash()
	return file
}

func TestUnmountDropsNothing(t *testing.T) {
	t.Parallel()
	c := postgres.Start(t)
	url := c.Database(t)
	w := mountStore(t, url)
	file := strand(t, c, url, w)
	pathtest.Equal(t, "fsync fails with EIO", errors.Is(file.Sync(), syscall.EIO), true)
	harness.Check(t, file.Close())
	pathtest.Equal(t, "pending bytes", routeStatus(w).PendingBytes, 8)
	harness.Run(t, w.Base, "unmount", w.Dir).Fails(t, 1, "PostgreSQL")

	harness.Run(t, w.Base, "unmount", "--force", w.Dir).Fails(t, 1, "/draft", "rescue")
	w.AwaitExit()
	pathtest.Equal(t, "the rescued file", harness.Sh(t, w.State, `cat rescue/*/files/draft`).OK(t), "precious")
}

// It is not parallel, as a child that another test forks would close the file too.
func TestSyncOnClose(t *testing.T) {
	c := postgres.Start(t)
	url := c.Database(t)
	w := mountStore(t, url+"&sync-on-close")
	pathtest.Equal(t, "close fails with EIO", errors.Is(strand(t, c, url, w).Close(), syscall.EIO), true)
	harness.Run(t, w.Base, "unmount", "--force", w.Dir).Fails(t, 1, "/draft")
	w.AwaitExit()
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	c := postgres.Start(t)
	url := c.Database(t)
	bare := strings.Replace(url, ":"+postgres.Password, "", 1)
	passfile := filepath.Join(harness.TempDir(t), "pgpass")
	harness.Check(t, os.WriteFile(passfile, []byte("127.0.0.1:*:*:"+postgres.User+":"+postgres.Password+"\n"), 0o600))
	secret := func(what, text string) {
		if strings.Contains(text, postgres.Password) {
			t.Errorf("%s holds the password: %s", what, text)
		}
	}
	for spec, env := range map[string][]string{
		url:                                     nil,
		bare + "&password=" + postgres.Password: nil,
		strings.Replace(bare, "postgres:", "postgresql:", 1): {"PGPASSFILE=" + passfile},
		"postgres:?sslmode=disable": {
			"PGHOST=127.0.0.1", "PGPORT=" + strconv.Itoa(c.Port), "PGDATABASE=db1", "PGUSER=" + postgres.User, "PGPASSWORD=" + postgres.Password,
		},
	} {
		w := harness.New(t, "-r", "/db/="+spec+"&namespace=n")
		w.Env = env
		w.Start()
		harness.Check(t, save(w.Path("db/file"), "x"))
		secret("status", harness.Run(t, w.Base, "status", w.Dir).OK(t)+harness.Run(t, w.Base, "status", "--json", w.Dir).OK(t))
		secret("the command line", harness.Sh(t, w.Base, fmt.Sprintf("cat /proc/%d/cmdline", w.PID())).OK(t))
		w.Unmount()
		secret("the state", harness.Sh(t, w.State, `find . -type f -exec cat {} +`).OK(t))
	}
	for want, spec := range map[string]string{
		"password authentication failed": strings.Replace(url, postgres.Password, postgres.Password+"x", 1),
		"percent-encoded":                strings.Replace(url, postgres.Password, "a@"+postgres.Password, 1),
		`"namespace"`:                    url + "&namspace=n",
		"namespace is empty":             url + "&namespace=",
		"one ? and then &":               url + "?namespace=n",
		"http or https":                  "langgraph:localhost?api-key=" + postgres.Password,
	} {
		r := harness.New(t, "-r", "/db/="+spec).TryStart()
		if r.Status == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("want an error with %q, got: %s", want, r.Stderr)
		}
		secret("an error", r.Stderr)
	}
}

func TestAForegroundDaemonBlanksItsPassword(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	route := "/db/=" + postgres.Start(t).Database(t) + "&namespace=n"
	daemon := exec.Command(harness.Binary(), "serve", w.Dir, "--state", w.State, "--foreground", "-r", route, "--json")
	output, err := daemon.StdoutPipe()
	harness.Check(t, errors.Join(err, daemon.Start()))
	defer func() { harness.Check(t, errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait())) }()
	_, err = bufio.NewReader(output).ReadString('\n')
	harness.Check(t, err)
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", daemon.Process.Pid))
	harness.Check(t, err)
	if strings.Contains(string(line), postgres.Password) || !strings.Contains(string(line), "agent:xxxxx@") {
		t.Errorf("the command line is %q", line)
	}
}

func TestTheAPIKeyComesFromTheEnvironment(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != "the-key" || r.URL.Path != "/base/store/items/search" {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = w.Write([]byte(`{"items": []}`))
	}))
	t.Cleanup(server.Close)
	w := harness.New(t, "-r", "/db/=langgraph:"+server.URL+"/base?namespace=n")
	w.Env = []string{"LANGGRAPH_API_KEY=the-key"}
	w.Start()
	pathtest.Equal(t, "an empty store", w.Sh(`ls db`), "")
}
