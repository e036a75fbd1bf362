package tools_test

import (
	"context"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/tools"
)

func TestSearchAtItsLimitGivesTheProjectsOwnFilesFirst(t *testing.T) {
	test := func(t *testing.T, f *fixture) {
		f.files("/p/.gitignore", "/build/\n*.log\n", "/p/.git/x", "hit", "/p/a.log", "hit", "/p/build/x", "hit",
			"/p/src/.gitignore", "gen\n", "/p/src/a.log", "hit", "/p/src/gen/x", "hit", "/p/src/x", "hit", "/p/z", "hit")
		for _, c := range []struct {
			dir   string
			limit int
			want  string
		}{
			{"/", 2, "/p/src/x /p/z"},
			{"/", 5, "/p/src/x /p/z /p/.git/x /p/a.log /p/build/x"},
			{"/", 7, "/p/.git/x /p/a.log /p/build/x /p/src/a.log /p/src/gen/x /p/src/x /p/z"},
			{"/p/src", 2, "/p/src/x /p/src/a.log"},
		} {
			found := must(f.Grep(ctx, tools.GrepArgs{Pattern: "hit", Path: c.dir, MaxCount: &c.limit}))
			equal(t, strings.ReplaceAll(hits(found), ":1", ""), c.want)
			equal(t, paths(must(f.Glob(ctx, tools.GlobArgs{Pattern: "*", Path: c.dir, MaxCount: &c.limit})).Matches), c.want)
		}
	}
	onEachStore(t, test)
	t.Run("remote", func(t *testing.T) { test(t, setup(t, config{root: &remote{Backend: newMemory()}})) })
}

// Close waits for all of a search's work, which here would take hours.
func TestSearchEndsWithItsLimitOrItsCaller(t *testing.T) {
	args := tools.GrepArgs{Pattern: "^hit|" + strings.Repeat("(.?){1000}", 8) + "[bc]", Regex: true}
	long := strings.Repeat("a", 8<<20)
	for _, content := range []string{long, strings.Repeat(long[:100]+"\n", 80_000)} {
		f := setup(t, config{Options: tools.Options{SearchTimeout: 50 * time.Millisecond}})
		f.files("/a", content)
		equal(t, must(f.Grep(ctx, args)).TruncationReason, tools.TruncatedByBudget)
		f.Close()
	}
	f := setup(t, config{Options: tools.Options{SearchTimeout: time.Hour}})
	f.files("/a/x", "hit\nhit\n", "/b/x", long)
	leaving, leave := context.WithCancel(ctx)
	time.AfterFunc(50*time.Millisecond, leave)
	fails(t, errorOf(f.Grep(leaving, args)), tools.CodeCancelled, "")
	args.MaxCount = new(1)
	equal(t, hits(must(f.Grep(ctx, args))), "/a/x:1")
}

func TestPausedUploadHoldsNoLock(t *testing.T) {
	f := setup(t, config{deny: []string{"rw:/secrets"}})
	f.files("/d/big", "old")
	content, client := io.Pipe()
	done := make(chan error)
	go func() { done <- errorOf(f.Upload(ctx, tools.UploadArgs{Path: "/d/big"}, content)) }()
	must(client.Write(make([]byte, 9<<20)))
	check(f.edit("/d/big", "old", "edited"))
	check(f.move("/d", "/e"))
	check(client.Close())
	check(<-done)
	equal(t, []any{f.content("/e/big"), f.stat("/d/big").Size}, []any{"edited", int64(9 << 20)})
}

func TestCopiesKeepHoles(t *testing.T) {
	for name, open := range stores {
		t.Run(name, func(t *testing.T) {
			f := setup(t, config{root: open(t), routes: []router.Route{{Match: "/r/", Backend: open(t)}}})
			f.files("/d/sparse", "start", "/r/old", "old")
			must(f.b.WriteAt(ctx, f.stat("/d/sparse").ID, []byte("end"), 16<<20))
			want := f.content("/d/sparse")
			check(f.copy("/d/sparse", "/r/new"))
			must(f.Copy(ctx, tools.MoveArgs{Source: "/d/sparse", Destination: "/r/old", Overwrite: true}))
			check(f.copy("/d", "/twin"))
			check(f.move("/d", "/r/d"))
			for _, p := range []string{"/r/new", "/r/old", "/twin/sparse", "/r/d/sparse"} {
				equal(t, []any{p, f.stat(p).Used < 1<<20, f.content(p) == want}, []any{p, true, true})
			}
		})
	}
}

// bare holds no extended attributes.
type bare struct{ backends.Backend }

func (bare) SetXattr(context.Context, backends.ID, string, []byte) error { return syscall.ENOTSUP }

func TestMoveThatARouteCannotStoreKeepsTheSource(t *testing.T) {
	f := setup(t, config{routes: []router.Route{{Match: "/r/", Backend: bare{newMemory()}}}})
	f.files("/d/a", "a")
	check(f.b.SetXattr(ctx, f.stat("/d/a").ID, "user.tag", []byte("red")))
	before := f.tree()
	fails(t, f.move("/d", "/r/d"), tools.CodeUnsupported, "user.tag")
	equal(t, f.tree(), before)
	check(f.copy("/d", "/r/d"))
}

func TestCutOutputKeepsTheEndOfEachStream(t *testing.T) {
	run := &scripted{stdout: "first\n" + strings.Repeat("o\n", 9999) + "3 failed\n", stderr: strings.Repeat("e\n", 9999) + "fatal", code: 1}
	box := tools.New(newMemory(), tools.Options{Executor: run, MaxOutputBytes: 200})
	r := must(box.Execute(ctx, tools.ExecuteArgs{Command: "x"}))
	for _, want := range []string{"first\n", "3 failed\n\n[stderr] e", "[stderr] fatal\n\nExit code: 1"} {
		equal(t, []any{want, strings.Contains(r.Output, want), r.Truncated, len(r.Output) < 350}, []any{want, true, true, true})
	}
}
