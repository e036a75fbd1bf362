package tools_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/format/text"
	"github.com/deepmount/deepmount/internal/tree"
	"github.com/deepmount/deepmount/router"
	"github.com/deepmount/deepmount/tools"
)

// legacy has a word in each encoding. The second byte of 表 is a backslash.
var legacy = []struct{ name, word, stored string }{
	{"latin-1", "café", "caf\xe9"}, {"cp1252", "€5", "\x805"}, {"GBK", "设置", "\xc9\xe8\xd6\xc3"}, {"shift_jis", "表示", "\x95\\\x8e\xa6"},
}

func TestToolsTakeAnEncoding(t *testing.T) {
	onEachStore(t, func(t *testing.T, f *fixture) {
		for _, c := range legacy {
			p := "/" + c.name + "/a.py"
			must(f.WriteFile(ctx, tools.WriteArgs{FilePath: p, Content: "top\r\n# " + c.word + "\r\nn = 3\r\n", Encoding: c.name}))
			fails(t, errorOf(f.read(p)), tools.CodeNotText, "line 2 is not valid UTF-8; set encoding")
			fails(t, f.edit(p, "3", "4"), tools.CodeNotText, "set encoding")
			must(f.EditFile(ctx, tools.EditArgs{FilePath: p, OldString: c.word + "\nn = 3", NewString: "x\nn = " + c.word, Encoding: c.name}))
			must(f.Append(ctx, tools.AppendArgs{FilePath: p, Content: c.word, Encoding: c.name}))
			stored := "top\r\n# x\r\nn = " + c.stored + "\r\n" + c.stored
			equal(t, f.content(p), stored)
			equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: p, Offset: 2, Encoding: c.name})).FileData.Content, "n = "+c.word+"\n"+c.word)
			equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: p, Encoding: "base64"})).FileData.Content, base64.StdEncoding.EncodeToString([]byte(stored)))
			equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: c.word, Path: "/" + c.name, Encoding: c.name}))), p+":3 "+p+":4")
		}
		fails(t, errorOf(f.EditFile(ctx, tools.EditArgs{FilePath: "/shift_jis/a.py", OldString: `\`, Encoding: "sjis"})), tools.CodeNoMatch, "")
		must(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/wide", Content: "é\n", Encoding: "UTF_16_LE"}))
		equal(t, f.content("/wide"), "\xe9\x00\n\x00")
		equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/wide", Encoding: "utf-16le"})).FileData.Content, "é\n")
	})
}

func TestCharactersOfAnEncodingOnBufferEdges(t *testing.T) {
	f := setup(t, config{})
	for _, pad := range []string{"a", "ab"} {
		f.files("/"+pad, pad+strings.Repeat("\xc9\xe8", 200_000))
		equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/" + pad, Encoding: "gbk"})).FileData.Content, pad+strings.Repeat("设", 200_000))
	}
}

func TestRouteHasADefaultEncoding(t *testing.T) {
	in := func(match, name string) router.Route {
		return router.Route{Match: match, Backend: tree.WithEncoding(newMemory(), must(text.Lookup(name)))}
	}
	for _, routes := range [][]router.Route{{in("/old/", "latin1")}, {in("/old/**/*.c", "latin1")}} {
		f := setup(t, config{routes: routes})
		for _, p := range []string{"/old/new/dir/a.c", "/a.c"} {
			check(f.write(p, "café\n"))
			check(f.edit(p, "é", "è"))
			must(f.Append(ctx, tools.AppendArgs{FilePath: p, Content: "ü"}))
			equal(t, must(f.read(p)).FileData.Content, "cafè\nü")
		}
		equal(t, []string{f.content("/old/new/dir/a.c"), f.content("/a.c")}, []string{"caf\xe8\n\xfc", "cafè\nü"})
		equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "cafè"}))), "/a.c:1 /old/new/dir/a.c:1")

		f.files("/old/marked.c", "\uFEFFé", "/old/utf8.c", "é", "/old/image.c", png)
		equal(t, must(f.read("/old/marked.c")).FileData.Content, "é")
		equal(t, must(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/old/utf8.c", Encoding: "utf-8"})).FileData.Content, "é")
		equal(t, must(f.read("/old/image.c")).MimeType, "image/png")
	}
}

func TestNoToolLeavesTwoEncodings(t *testing.T) {
	f := setup(t, config{})
	late := strings.Repeat("0123456789\n", 1000) + "caf\xe9 x\n"
	f.files("/latin", "caf\xe9 x\n", "/late", late, "/utf8", "café x\n", "/twice", "x\n\xed\x40\xfa\x5c")
	before := f.tree()
	for _, c := range []struct {
		path, encoding, added string
		code                  tools.Code
		words                 string
	}{
		{"/latin", "", "é", tools.CodeNotText, "line 1 is not valid UTF-8"},
		{"/late", "", "é", tools.CodeNotText, "line 1001 is not valid UTF-8"},
		{"/latin", "shift_jis", "表", tools.CodeNotText, "line 1 is not valid shift_jis"},
		{"/utf8", "latin1", "é", tools.CodeNotText, "the file is valid UTF-8"},
		{"/latin", "latin1", "a’", tools.CodeInvalidArgument, "latin1 has no '’' (U+2019)"},
		{"/latin", "klingon", "a", tools.CodeInvalidArgument, `no encoding "klingon"`},
	} {
		fails(t, errorOf(f.Append(ctx, tools.AppendArgs{FilePath: c.path, Content: c.added, Encoding: c.encoding})), c.code, c.words)
		fails(t, errorOf(f.EditFile(ctx, tools.EditArgs{FilePath: c.path, OldString: "x", NewString: c.added, Encoding: c.encoding})), c.code, c.words)
	}
	fails(t, errorOf(f.Append(ctx, tools.AppendArgs{FilePath: "/utf8", Content: "a", Encoding: "utf-16le"})), tools.CodeNotText, "valid UTF-8")
	fails(t, errorOf(f.EditFile(ctx, tools.EditArgs{FilePath: "/twice", OldString: "x", Encoding: "cp932"})), tools.CodeNotText, "line 2 has bytes")
	fails(t, errorOf(f.WriteFile(ctx, tools.WriteArgs{FilePath: "/new/a", Content: "😀", Encoding: "gbk"})), tools.CodeInvalidArgument, "U+1F600")
	equal(t, f.tree(), before)
	must(f.Append(ctx, tools.AppendArgs{FilePath: "/latin", Content: "ASCII"}))
	equal(t, f.content("/latin"), "caf\xe9 x\nASCII")
}

const png = "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"

func TestMediaIsTypedByItsContent(t *testing.T) {
	f := setup(t, config{})
	for p, c := range map[string][2]string{
		"/denied.png": {`{"status": 403}`, "utf-8 text/plain"},
		"/empty.png":  {"", "utf-8 text/plain"},
		"/photo.png":  {"\xff\xd8\xff\xe0\x00\x10JFIF\x00", "base64 image/jpeg"},
		"/unnamed":    {png, "base64 image/png"},
		"/plain.pdf":  {"%PDF-1.4\n", "base64 application/pdf"},
		"/noise.mp3":  {"\x00\x01\x02\x03", "base64 application/octet-stream"},
		"/data.bin":   {"\x80\x00\x01", "base64 application/octet-stream"},
	} {
		f.files(p, c[0])
		r := must(f.read(p))
		equal(t, p+" "+r.FileData.Encoding+" "+r.MimeType, p+" "+c[1])
	}
}

func TestPagesOfFewBytesGiveTheWholeFile(t *testing.T) {
	f := setup(t, config{})
	for name, whole := range map[string]string{"/a": "ab\n" + strings.Repeat("é😀x", 9) + "\n\nabcd\nend", "/b": "0123456789\n"} {
		f.files(name, whole)
		for size := 4; size < 12; size++ {
			got := ""
			for args := (tools.ReadArgs{FilePath: name, MaxBytes: size}); ; {
				r := must(f.ReadFile(ctx, args))
				equal(t, len(r.FileData.Content) <= size, true)
				got += r.FileData.Content
				if r.NextByteOffset == 0 && r.NextOffset == 0 {
					break
				}
				args.ByteOffset = r.NextByteOffset
				if r.NextByteOffset == 0 {
					args.Offset = r.NextOffset
				}
			}
			equal(t, got, whole)
		}
	}
	for _, at := range [][2]int{{0, 3}, {1, 1}, {4, 3}, {4, 9}, {0, -1}} {
		fails(t, errorOf(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/a", Offset: at[0], ByteOffset: at[1]})), tools.CodeInvalidArgument, "byte_offset")
	}
	fails(t, errorOf(f.ReadFile(ctx, tools.ReadArgs{FilePath: "/a", MaxBytes: 3})), tools.CodeInvalidArgument, "max_bytes")
}
