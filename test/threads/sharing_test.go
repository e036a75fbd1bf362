//go:build linux

package threads_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/test/internal/postgres"
)

func TestSharedStores(t *testing.T) {
	t.Parallel()
	d := prepare(t, "--exec", "sandbox", "-r", "/bolt/=bolt:users/{user}.db", "-r", "/disk/=disk:shared", "-r", "/overlay/=overlay:lower",
		"-r", "/rows/="+newDatabase(t)+"&namespace=users.{user}")
	harness.Sh(t, d.Base, "mkdir lower").OK(t)
	d.Start()
	a, b := d.thread("a", "user", "ann"), d.thread("b", "user", "ann")
	b.write("/own", "")
	for _, route := range []string{"bolt", "disk", "overlay", "rows"} {
		// Each look leaves the kernel a cached answer that the next change outdates.
		equal(t, route+" at first", names(t, d.Path("b", route)), "")
		_, err := os.Stat(d.Path("b", route, "note"))
		equal(t, route+": a miss", os.IsNotExist(err), true)
		a.write("/"+route+"/note", "one")
		equal(t, route+" after a write", d.Read("b/"+route+"/note"), "one")
		a.write("/"+route+"/note", "two")
		equal(t, route+" after another", d.Read("b/"+route+"/note"), "two")
		a.execute("cd /" + route + "; printf ' more' >>note; mv note moved")
		equal(t, route+" after a command", names(t, d.Path("b", route))+": "+d.Read("b/"+route+"/moved"), "moved: two more")
		a.must("POST", "/v1/tools/delete", args{"file_path": "/" + route + "/moved"}, nil)
		equal(t, route+" after a removal", names(t, d.Path("b", route)), "")

		var wg sync.WaitGroup
		for _, c := range []caller{a, b} {
			wg.Go(func() {
				for range 5 {
					c.must("POST", "/v1/tools/append", args{"file_path": "/" + route + "/log", "content": c.id}, nil)
				}
			})
		}
		wg.Wait()
		equal(t, route+": appends of both", len(b.read("/"+route+"/log")), 10)
	}
	d.thread("c", "user", "bob").lacks("/bolt/log")
}

// query returns one column of all rows, in one line.
func query(t testing.TB, database, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), database)
	harness.Check(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	harness.Check(t, err)
	return strings.Join(values, " ")
}

func TestTwoDaemonsOnOnePostgres(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	flags := []string{"-r", "/=" + database + "&namespace=users.{user}.{thread}", "-r", "/memories/=" + database + "&namespace=users.{user}"}
	one, two := start(t, flags...), start(t, flags...)
	here, there := one.thread("t", "user", "ann"), two.thread("t", "user", "ann")
	here.write("/dir/plan", "step 1")
	here.write("/memories/note", "tea")
	equal(t, "on the second daemon", there.read("/dir/plan")+" "+there.read("/memories/note"), "step 1 tea")
	equal(t, "through the first mount", one.Read("t/dir/plan"), "step 1")
	there.write("/dir/plan", "step 2")
	harness.Eventually(t, "the first mount shows the change", func() bool { return one.Read("t/dir/plan") == "step 2" })

	// The second daemon has no record of this thread, and the template keeps it safe.
	one.thread("s", "user", "ann").write("/secret", "ann's")
	two.thread("s", "user", "bob").lacks("/secret")

	one.delete("t")
	equal(t, "the namespaces", query(t, database, `SELECT DISTINCT replace(prefix, 'deepmount-meta.', '') FROM store ORDER BY 1`), "users.ann users.ann.s")
	harness.Eventually(t, "the second daemon shows the deletion", func() bool { return names(t, two.Path("t")) == "memories" })
}

func TestAgeLimitSparesAThreadThatMovedToAnotherDaemon(t *testing.T) {
	t.Parallel()
	database := newDatabase(t)
	route := "/=" + database + "&namespace=threads.{thread}"
	one, two := start(t, "-r", route), start(t, "-r", route)
	one.thread("moved").write("/note", "old")
	one.thread("left").write("/note", "old")
	one.Unmount()
	harness.Sh(t, one.State, "touch -d '2 days ago' threads/*.json").OK(t)
	harness.Check(t, postgres.Exec(database, `DELETE FROM store WHERE prefix LIKE 'deepmount-meta.%';
		UPDATE store SET updated_at = '2020-01-01', value = value || '{"modified_at": "2020-01-01T00:00:00+00:00"}'`))
	two.thread("moved").write("/new", "new")

	one.Args = append(one.Args, "--threads-max-age", "24h")
	one.Start()
	harness.Eventually(t, "one thread has expired", func() bool { return len(one.ids()) < 2 })
	equal(t, "the thread that moved", one.thread("moved").read("/note"), "old")
	equal(t, "the threads", fmt.Sprint(one.ids()), "[moved]")
}

func TestARemoteSandboxForEachThread(t *testing.T) {
	t.Parallel()
	service := standin.Start(t, "e2b", standin.Options{})
	d := prepare(t, "-r", "/box/=e2b:{thread}", "--exec", "/box/", "--threads-idle", "20ms")
	d.Env = service.Env()
	d.Start()
	equal(t, "sandboxes at the start", len(service.Boxes()), 0)
	a, b := d.thread("a"), d.thread("b")
	a.write("/box/note", "a's")
	b.write("/box/note", "b's")
	d.awaitOpen(0)
	d.Remount()
	equal(t, "what commands see", a.execute("cat /box/note")+" "+b.execute("cat /box/note"), "a's b's")
	equal(t, "sandboxes", len(service.Boxes()), 2)
	d.delete("a")
	equal(t, "sandboxes after a deletion", len(service.Boxes()), 1)
	equal(t, "b's file", b.read("/box/note"), "b's")
}

func TestAFailedStartLeavesASharedSandbox(t *testing.T) {
	t.Parallel()
	service := standin.Start(t, "e2b", standin.Options{})
	d := prepare(t, "-r", "/box/=e2b:")
	d.Env = service.Env()
	d.Start()
	d.thread("a").write("/box/note", "kept")
	d.Kill()
	sound := d.Args
	d.Args, d.AllowErrors = append(slices.Clone(sound), "-r", "/skills/=disk:mistyped?ro"), true
	d.TryStart().Fails(t, 1, "mistyped")
	d.Args = sound
	d.Start()
	equal(t, "the file", d.thread("a").read("/box/note"), "kept")
	d.Unmount()
	equal(t, "sandboxes after an unmount", len(service.Boxes()), 0)
}
