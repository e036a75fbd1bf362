package tools_test

import (
	"bytes"
	"encoding/base64"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/tools"
)

func TestReadWindows(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		f.files("/a", "\uFEFF1\r\n2\n3\r4", "/empty", "")
		type page struct {
			content                 string
			start, end, next, total int
			none                    bool
		}
		for _, c := range []struct {
			args tools.ReadArgs
			want page
		}{
			{tools.ReadArgs{FilePath: "/a", Offset: -3}, page{"1\n2\n3\n4", 1, 4, 0, 4, false}},
			{tools.ReadArgs{FilePath: "/a", Offset: 1, Limit: new(2)}, page{"2\n3\n", 2, 3, 3, 4, false}},
			{tools.ReadArgs{FilePath: "/a", Offset: 3, Limit: new(1<<63 - 1)}, page{"4", 4, 4, 0, 4, false}},
			{tools.ReadArgs{FilePath: "/a", Offset: 9, Limit: new(0)}, page{none: true}},
			{tools.ReadArgs{FilePath: "/a", Limit: new(2), Dialect: tools.JavaScript}, page{"\uFEFF1\r\n2", 1, 2, 2, 3, false}},
			{tools.ReadArgs{FilePath: "/empty", Offset: 5}, page{}},
		} {
			r := must(f.ReadFile(ctx, c.args))
			equal(t, page{r.FileData.Content, r.StartLine, r.EndLine, r.NextOffset, r.TotalLines, r.NoLinesRequested}, c.want)
			equal(t, r.FileData.Encoding, "utf-8")
		}
		fails(t, errorOf(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/a", Offset: 4})), tools.CodeInvalidArgument, "offset 4 exceeds file length (4 lines)")
	})
}

func TestOtherBytesAreNeverAltered(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		good := strings.Repeat("0123456789\n", 1000)
		f.files("/latin1.txt", "caf\xe9\n", "/a.PNG", png, "/bytes", "\xe9\x00\r\n", "/log", good+"\xff\nend\n")
		for p, mime := range map[string]string{"/bytes": "application/octet-stream", "/a.PNG": "image/png"} {
			r := must(f.read(p))
			equal(t, []string{r.FileData.Content, r.FileData.Encoding, r.MimeType}, []string{base64.StdEncoding.EncodeToString([]byte(f.content(p))), "base64", mime})
		}
		fails(t, errorOf(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/a.PNG", MaxBinaryBytes: 5})), tools.CodeTooLarge, "size of 5 bytes")
		fails(t, f.edit("/latin1.txt", "caf", "é"), tools.CodeNotText, "iconv")
		fails(t, errorOf(f.read("/log")), tools.CodeNotText, "line 1001")
		equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/log", Offset: 1001})).FileData.Content, "end\n")
		check(f.edit("/log", "end", "fin"))
		equal(t, f.content("/log"), good+"\xff\nfin\n")
	})
}

func TestCharactersOnBufferEdges(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		for _, pad := range []string{"a", "ab", "abc"} {
			text := pad + strings.Repeat("😀", 150_000) + "\nneedle"
			f.files("/"+pad, text)
			equal(t, must(f.read("/"+pad)).FileData.Content, text)
		}
		equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "needle"}))), "/a:2 /ab:2 /abc:2")
	})
}

func TestHugeLogTakesConstantMemory(t *testing.T) {
	f := setup(t, config{})
	f.files("/log", strings.Repeat("line\n", 5000))
	must(f.b.WriteAt(ctx, f.stat("/log").ID, []byte("\nlast\n"), 5<<30))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/log", Offset: 10, Limit: new(100)}))
	runtime.ReadMemStats(&after)
	equal(t, []int{len(r.FileData.Content), r.NextOffset, r.TotalLines}, []int{500, 110, 0})
	if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 {
		t.Errorf("100 lines took %d bytes", used)
	}
	r = must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/log", Offset: 5000}))
	equal(t, []any{len(r.FileData.Content), r.Truncated, r.NextOffset}, []any{16 << 20, true, 5001})
	fails(t, f.edit("/log", "last", "x"), tools.CodeTooLarge, "128 MiB")
	must(f.Append(ctx, tools.AppendArgs{FilePath: "/log", Content: "more"}))
	fails(t, errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/log", Version: r.Version})), tools.CodeStaleVersion, "changed")
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// A remote store may learn only while reading that a file is newer than it said.
func TestRemoteFileThatChangedIsReadAgain(t *testing.T) {
	store := &remote{Backend: newMemory()}
	f := setup(t, config{root: store})
	replaceAtNextRead := func(content string) {
		id := must(store.Lookup(ctx, backends.Root, "a")).ID
		store.onRead = sync.OnceValue(func() error {
			return errorOf(store.Replace(ctx, id, strings.NewReader(content), backends.AnyVersion))
		})
	}
	long := strings.Repeat("a", 300_000)
	f.files("/a", long)
	replaceAtNextRead(long + "b")
	equal(t, must(f.read("/a")).FileData.Content, long+"b")
	replaceAtNextRead(long + "bc")
	check(f.edit("/a", "bc", "d"))
	equal(t, f.content("/a"), long+"d")
	store.onRead = func() error { return syscall.ESTALE }
	equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "a"}))), "")
}

func TestLongDownloadIsNeverAMixture(t *testing.T) {
	f := setup(t, config{})
	f.files("/big", strings.Repeat("a", 9<<20))
	_, err := f.Download(ctx, tools.DownloadArgs{Path: "/big"}, writerFunc(func(p []byte) (int, error) {
		equal(t, bytes.Contains(p, []byte("b")), false)
		return len(p), f.write("/big", strings.Repeat("b", 9<<20))
	}))
	fails(t, err, tools.CodeIO, "replaced meanwhile")
}
