package tools_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/tools"
)

func TestWriteKeepsModeAndLinks(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		check(f.write("/d/e/a", "one\r\n"))
		equal(t, []backends.Mode{f.stat("/d/e").Mode.Perm(), f.stat("/d/e/a").Mode.Perm()}, []backends.Mode{0o755, 0o644})
		f.chmod("/d/e/a", 0o750)
		must(f.b.Link(ctx, f.stat("/d/e/a").ID, backends.Root, "link"))
		check(f.write("/d/e/a", "two\r\n"))
		check(f.edit("/d/e/a", "two", "three"))
		equal(t, f.content("/link"), "three\r\n")
		equal(t, f.stat("/d/e/a").Mode.Perm(), 0o750)
	})
}

func TestEncodings(t *testing.T) {
	f := setup(t, config{})
	must(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/a", Content: "/wA=", Encoding: "base64"}))
	must(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/js.png", Content: "/wA=", Dialect: tools.JavaScript}))
	check(f.write("/py.png", "/wA="))
	fails(t, errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/a", Content: "?", Encoding: "base64"})), tools.CodeInvalidArgument, "base64")
	fails(t, errorOf(f.Append(ctx, tools.AppendArgs{FilePath: "/a", Encoding: "hex"})), tools.CodeInvalidArgument, "utf-8 or base64")
	f.files("/wide", "\xff\xfea\x00")
	must(f.Append(ctx, tools.AppendArgs{FilePath: "/wide", Content: "é"}))
	check(f.edit("/wide", "a", "b"))
	equal(t, must(f.read("/wide")).FileData.Content, "bé")
	equal(t, f.tree(), map[string]string{"/a": "\xff\x00", "/js.png": "\xff\x00", "/py.png": "/wA=", "/wide": "\xff\xfeb\x00\xe9\x00"})
}

func TestFailedEditSaysWhy(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		const text = "x = 1\r\n\tif y {\r\nx = 1\r\nend"
		f.files("/a", text, "/empty", "")
		fails(t, f.edit("/a", "x = 1", "z"), tools.CodeMultipleMatches, "multiple matches: it appears 2 times, on lines 1, 3")
		fails(t, f.edit("/a", "nope", "z"), tools.CodeNoMatch, "not found")
		fails(t, f.edit("/a", "    if y {", "z"), tools.CodeNoMatch, "line 2 differs from it only in white space")
		fails(t, f.edit("/a", "end\n", "z"), tools.CodeNoMatch, "ends with a newline")
		fails(t, f.edit("/empty", "", "z"), tools.CodeInvalidArgument, "cannot be empty")
		equal(t, f.content("/a"), text)
		equal(t, must(f.EditFile(ctx, tools.EditArgs{FilePath: "/a", OldString: "x = 1\n", ReplaceAll: true})).Occurrences, 2)
		equal(t, f.content("/a"), "\tif y {\r\nend")
		must(f.EditFile(ctx, tools.EditArgs{FilePath: "/empty", NewString: "z", Dialect: tools.JavaScript}))
		equal(t, f.content("/empty"), "z")
	})
}

func TestVersions(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		text := strings.Repeat("line\n", 100_000) + "one"
		version := must(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/a", Content: text})).Version
		equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/a", Limit: new(1)})).Version, version)
		f.chmod("/a", 0o600)
		version = must(f.EditFile(ctx, tools.EditArgs{FilePath: "/a", OldString: "one", NewString: "two", Version: version})).Version
		version = must(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/a", Content: "three", Version: version})).Version
		must(f.b.WriteAt(ctx, f.stat("/a").ID, []byte("T"), 0))
		for _, err := range []error{
			errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/a", Version: version})),
			errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/deleted", Version: version})),
			errorOf(f.EditFile(ctx, tools.EditArgs{FilePath: "/a", OldString: "ee", Version: version})),
			errorOf(f.Upload(ctx, tools.UploadArgs{Path: "/a", Version: version}, strings.NewReader(""))),
		} {
			fails(t, err, tools.CodeStaleVersion, "read it again")
		}
		equal(t, f.tree(), map[string]string{"/a": "Three"})
	})
}

// Two toolboxes share no lock, just as two daemons on one store do not.
func TestParallelChangesAllLand(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		var text, want string
		for i := range 50 {
			text, want = text+fmt.Sprintf("<%d>\n", i), want+fmt.Sprintf("[%d]\n", i)
		}
		f.files("/a", text)
		boxes := []*tools.Toolbox{f.Toolbox, tools.New(f.b, tools.Options{})}
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() {
				box := boxes[i%2]
				equal(t, errorOf(box.EditFile(ctx, tools.EditArgs{FilePath: "/a", OldString: fmt.Sprintf("<%d>", i), NewString: fmt.Sprintf("[%d]", i)})), nil)
				equal(t, errorOf(box.Append(ctx, tools.AppendArgs{FilePath: "/new/dir/log", Content: "entry\n"})), nil)
			})
		}
		wg.Wait()
		equal(t, f.content("/a"), want)
		equal(t, f.content("/new/dir/log"), strings.Repeat("entry\n", 50))
	})
}

// interrupted runs a function just before its first Replace.
type interrupted struct {
	backends.Backend
	before func()
}

func (b *interrupted) Replace(ctx context.Context, id backends.ID, r io.Reader, version uint64) (backends.Attr, error) {
	if before := b.before; before != nil {
		b.before = nil
		before()
	}
	return b.Backend.Replace(ctx, id, r, version)
}

func TestEditSurvivesASaveInItsMidst(t *testing.T) {
	for name, save := range map[string]func(*fixture){
		"in place": func(f *fixture) { must(f.b.Append(ctx, f.stat("/a").ID, []byte(" saved"))) },
		"by rename": func(f *fixture) {
			f.files("/a.tmp", "old saved")
			check(f.b.Rename(ctx, backends.Root, "a.tmp", backends.Root, "a", backends.RenameReplace))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, config{})
			f.files("/a", "old")
			box := tools.New(&interrupted{f.b, func() { save(f) }}, tools.Options{})
			must(box.EditFile(ctx, tools.EditArgs{FilePath: "/a", OldString: "old", NewString: "new"}))
			equal(t, f.content("/a"), "new saved")
		})
	}
}

func TestReadersSeeWholeWrites(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		texts := []string{strings.Repeat("a", 900_000), strings.Repeat("b", 700_000), "c"}
		f.files("/a", texts[0])
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := range 30 {
				equal(t, f.write("/a", texts[i%3]), nil)
			}
		})
		for range 30 {
			must(f.Copy(ctx, tools.MoveArgs{Source: "/a", Destination: "/copy", Overwrite: true}))
			for _, got := range []string{must(f.read("/a")).FileData.Content, f.content("/copy")} {
				equal(t, got, texts[got[0]-'a'])
			}
		}
		wg.Wait()
	})
}

func TestTransfers(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		for _, size := range []int{0, 3, 3 << 20} {
			data := strings.Repeat("\x00\xff\r", size)
			version := must(f.Upload(ctx, tools.UploadArgs{Path: "/d/a"}, strings.NewReader(data))).Version
			cut := io.MultiReader(strings.NewReader(data+"x"), iotest.ErrReader(io.ErrUnexpectedEOF))
			fails(t, errorOf(f.Upload(ctx, tools.UploadArgs{Path: "/d/a", Version: version}, cut)), tools.CodeIO, "cut off")
			var got bytes.Buffer
			equal(t, must(f.Download(ctx, tools.DownloadArgs{Path: "/d/a"}, &got)).Size, int64(len(data)))
			equal(t, got.String(), data)
		}
		for p, code := range map[string]tools.Code{"d/a": tools.CodeInvalidPath, "/d/a/b": tools.CodeInvalidPath, "/d": tools.CodeIsDirectory} {
			fails(t, errorOf(f.Download(ctx, tools.DownloadArgs{Path: p}, io.Discard)), code, "")
			fails(t, errorOf(f.Upload(ctx, tools.UploadArgs{Path: p}, strings.NewReader(""))), code, "")
		}
	})
}

func TestFullRouteLosesNothing(t *testing.T) {
	f := setup(t, config{root: memory.New(memory.Options{MaxSize: 1 << 20})})
	f.files("/a", "kept")
	for _, p := range []string{"/a", "/new/dir/a"} {
		fails(t, f.write(p, strings.Repeat("x", 2<<20)), tools.CodeNoSpace, "no space")
	}
	equal(t, f.tree(), map[string]string{"/a": "kept"})
}

type unsyncable struct{ backends.Backend }

func (unsyncable) Sync(context.Context, backends.ID) error { return syscall.EIO }

func TestFailedSyncIsReported(t *testing.T) {
	box := tools.New(unsyncable{newMemory()}, tools.Options{})
	fails(t, errorOf(box.WriteFile(ctx, tools.WriteArgs{FilePath: "/a"})), tools.CodeIO, "not safely stored")
}
