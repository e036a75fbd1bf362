package tools_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/tools"
)

func hits(r tools.GrepResult) string {
	var all []string
	for _, m := range r.Matches {
		all = append(all, fmt.Sprintf("%s:%d", m.Path, m.Line))
	}
	return strings.Join(all, " ")
}

func TestGlob(t *testing.T) {
	for name, open := range stores {
		t.Run(name, func(t *testing.T) {
			f := setup(t, config{routes: []router.Route{{Match: "/results/", Backend: open(t)}}})
			f.files("/a.md", "", "/.b.md", "", "/.git/c.md", "", "/results/D.md", "", "/results/x/1.md", "")
			for want, cases := range map[string][]tools.GlobArgs{
				"/.git/c.md /a.md /results/D.md /results/x/1.md": {{Pattern: "*.md"}},
				"/a.md /results/D.md":                            {{Pattern: "**/[a-zA-Z].md"}, {Pattern: "{a,results/{D,E}}.md"}},
				"/results/D.md": {
					{Pattern: "results/*.md"}, {Pattern: "/*", Path: "/results"}, {Pattern: "./*.md", Path: "results"},
					{Pattern: mountpoint + "/results/*.md"}, {Pattern: mountpoint + "/results/*.md", Path: "/results"},
				},
				"/.b.md /a.md":              {{Pattern: "*.md", Dialect: tools.JavaScript}, {Pattern: "/*.md", Hidden: true}},
				"/results/D.md /results/x/": {{Pattern: "results/*", IncludeDirs: true}},
				"":                          {{Pattern: "*", Path: "/nope"}, {Pattern: "*", Path: "/a.md"}, {Pattern: "a.md/**"}, {Pattern: "a.md/"}},
			} {
				for _, args := range cases {
					if r := must(f.Glob(ctx, args)); paths(r.Matches) != want || r.Truncated {
						t.Errorf("%+v: got %+v, want %s", args, r, want)
					}
				}
			}
			fails(t, errorOf(f.Glob(ctx, tools.GlobArgs{Pattern: "../*"})), tools.CodeInvalidArgument, "traversal")
			fails(t, errorOf(f.Glob(ctx, tools.GlobArgs{Pattern: "[a"})), tools.CodeInvalidArgument, "not closed")
		})
	}
}

func TestGrep(t *testing.T) {
	for name, open := range stores {
		t.Run(name, func(t *testing.T) {
			f := setup(t, config{routes: []router.Route{{Match: "/results/", Backend: open(t)}}})
			f.files("/.a", "a.c\n", "/results/b.md", "abc\r\nA.C\ra.c a.c\r\n", "/results/wide.txt", "\xfe\xff\x00a\x00.\x00c", "/bin", "\x00a.c")
			for want, args := range map[string]tools.GrepArgs{
				"/.a:1 /results/b.md:3 /results/wide.txt:1": {Pattern: "a.c"},
				"/results/b.md:3":                 {Pattern: "a.c", Glob: "results/*.md"},
				"/results/b.md:2":                 {Pattern: "a.c", Glob: "*.md", Dialect: tools.JavaScript},
				"/results/b.md:2 /results/b.md:3": {Pattern: "a.C", Path: "/results/b.md", IgnoreCase: true},
				"/results/b.md:1":                 {Pattern: "^a[^.]c$", Regex: true},
				"":                                {Pattern: "a", Path: "/nope"},
			} {
				equal(t, hits(must(f.Grep(ctx, args))), want)
			}
			equal(t, must(f.Grep(ctx, tools.GrepArgs{Pattern: "A.C", ContextLines: 5})).Matches, []tools.GrepMatch{{
				Path: "/results/b.md", Line: 2, Text: "A.C",
				ContextBefore: []tools.ContextLine{{Line: 1, Text: "abc"}}, ContextAfter: []tools.ContextLine{{Line: 3, Text: "a.c a.c"}},
			}})
			f.files("/latin1", "caf\xe9")
			equal(t, must(f.Grep(ctx, tools.GrepArgs{Pattern: "caf"})).Matches[0].Text, "caf\uFFFDE9")
			for words, args := range map[string]tools.GrepArgs{
				"RE2": {Pattern: "(?=a)", Regex: true}, "newline": {Pattern: "a\nb"}, "context_lines": {ContextLines: -1}, "max_count": {MaxCount: new(-1)},
			} {
				fails(t, errorOf(f.Grep(ctx, args)), tools.CodeInvalidArgument, words)
			}
		})
	}
}

func TestCapKeepsTheFirstMatches(t *testing.T) {
	store := &remote{Backend: newMemory()}
	f := setup(t, config{root: store})
	for i := range 1000 {
		f.files(fmt.Sprintf("/%d%s%d", i%10, []string{"/", "-", "0/x/"}[i%3], i), "x\nx\n")
	}
	all := must(f.Grep(ctx, tools.GrepArgs{Pattern: "x"})).Matches
	files := must(f.Glob(ctx, tools.GlobArgs{Pattern: "*"})).Matches
	equal(t, []int{len(all), len(files)}, []int{2000, 1000})
	for _, limit := range []int{0, 1, 77, 1999, 2000} {
		r := must(f.Grep(ctx, tools.GrepArgs{Pattern: "x", MaxCount: &limit}))
		equal(t, r.Matches, all[:limit])
		equal(t, r.Truncated, limit < 2000)
		equal(t, must(f.Glob(ctx, tools.GlobArgs{Pattern: "*", MaxCount: new(limit / 2)})).Matches, files[:limit/2])
	}
}

// remote is a store behind a network, whose reads can be made to wait or fail.
type remote struct {
	backends.Backend
	onRead func() error
	lists  atomic.Int32
}

func (r *remote) Info() backends.Info { return backends.Info{Kind: "remote", Remote: true} }

func (r *remote) List(ctx context.Context, dir backends.ID) ([]backends.Entry, error) {
	r.lists.Add(1)
	return r.Backend.List(ctx, dir)
}

func (r *remote) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if r.onRead != nil {
		if err := r.onRead(); err != nil {
			return 0, err
		}
	}
	return r.Backend.ReadAt(ctx, id, p, off)
}

func TestBadRouteIsNamedBesideTheOthersResults(t *testing.T) {
	for words, onRead := range map[string]func() error{
		"route /far/ failed at /far/a: server gone": func() error { return backends.Errorf(syscall.EIO, "server gone") },
		"route /far/ did not finish within 8s":      func() error { time.Sleep(time.Hour); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := setup(t, config{routes: []router.Route{{Match: "/far/", Backend: &remote{Backend: newMemory(), onRead: onRead}}}})
			f.files("/a", "x", "/far/a", "x", "/z/a", "x")
			r, err := f.Grep(ctx, tools.GrepArgs{Pattern: "x"})
			fails(t, err, tools.CodeIO, words)
			equal(t, hits(r), "/a:1 /z/a:1")
			equal(t, r.TruncationReason, tools.TruncatedByFailure)
		})
	}
}

type local struct{ *remote }

func (local) Info() backends.Info { return backends.Info{Kind: "local"} }

func TestDeadlineTruncates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup(t, config{root: local{&remote{Backend: newMemory(), onRead: func() error { time.Sleep(3 * time.Second); return nil }}}})
		f.files("/a", "x", "/b", "x")
		r := must(f.Grep(ctx, tools.GrepArgs{Pattern: "x"}))
		equal(t, []any{hits(r), r.Truncated, r.TruncationReason}, []any{"/a:1", true, tools.TruncatedByBudget})
	})
}

func TestRemoteRouteIsReadWideOfTheCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		f := setup(t, config{root: &remote{Backend: newMemory(), onRead: func() error { time.Sleep(time.Second); return nil }}})
		for i := range 128 {
			f.files(fmt.Sprintf("/d/%d", i), "y")
		}
		equal(t, must(f.Grep(ctx, tools.GrepArgs{Pattern: "x"})).Truncated, false)
	})
}

// finding answers each query with the same files.
type finding struct {
	*remote
	paths []string
	query backends.Query
}

func (b *finding) Find(ctx context.Context, _ backends.ID, q backends.Query) (found []backends.Found, _ error) {
	b.query = q
	for _, p := range b.paths {
		attr := must(tree.Resolve(ctx, b.Backend, p))
		attr.ID = 0
		found = append(found, backends.Found{Path: p, Attr: attr})
	}
	return found, nil
}

func TestFinderSavesTheWalk(t *testing.T) {
	for _, deny := range [][]string{nil, {"read:**/*.key"}} {
		store := &finding{remote: &remote{Backend: newMemory()}, paths: []string{"d/e/a", "d/miss", "d/z.key"}}
		f := setup(t, config{routes: []router.Route{{Match: "/far/", Backend: store}}, deny: deny})
		f.files("/a", "x", "/far/d/e/a", "x", "/far/d/miss", "", "/far/d/z.key", "x")
		wantHits, wantPaths := "/a:1 /far/d/e/a:1", "/far/d/miss"
		if deny == nil {
			wantHits, wantPaths = wantHits+" /far/d/z.key:1", wantPaths+" /far/d/z.key"
		}
		equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "X", IgnoreCase: true}))), wantHits)
		equal(t, store.query, backends.Query{Content: true, Literal: "X", IgnoreCase: true})
		equal(t, paths(must(f.Glob(ctx, tools.GlobArgs{Pattern: "far/d/*"})).Matches), wantPaths)
		equal(t, store.lists.Load(), 0)
	}
}
