package tools_test

import (
	"strings"
	"testing"

	"github.com/deepmount/deepmount/tools"
)

func TestEditNamesALookalike(t *testing.T) {
	f := setup(t, config{})
	f.files("/a", "top\r\nWe’re open\r\nsize:\u00a012\r\nmenu cafe\u0301\r\n\u200bze\u200bro\r\nit's 1–2\r\nра\r\n")
	for typed, want := range map[string]string{
		"top\nWe're": `line 2 looks the same, but has "’" (U+2019) in place of "'" (U+0027)`,
		"size: 12":   `line 3 looks the same, but has "\u00a0" (U+00A0) in place of " " (U+0020)`,
		"menu café":  "line 4 looks the same, but has \"e\u0301\" (U+0065 U+0301) in place of \"é\" (U+00E9)",
		"zero":       `line 5 looks the same, but has an invisible "\u200b" (U+200B)`,
		"it’s":       `line 6 looks the same, but has "'" (U+0027) in place of "’" (U+2019)`,
		"1-2":        "(U+2013)",
		"pa":         "(U+0440)",
		"t\u00adop":  `line 1 looks the same, but has no invisible "\u00ad"`,
		"other":      "read the file again",
	} {
		fails(t, f.edit("/a", typed, "x"), tools.CodeNoMatch, want)
	}
	f.files("/empty", "")
	fails(t, f.edit("/empty", "a", "x"), tools.CodeNoMatch, "the file is empty")
}

func TestMissingPathNamesALookalike(t *testing.T) {
	f := setup(t, config{deny: []string{"rw:/d/it’s"}})
	f.files("/d/Shot 9.41\u202fAM/a", "x", "/d/it’s", "")
	const dir, want = "/d/Shot 9.41 AM", "/d/Shot 9.41\u202fAM looks the same, but has \"\\u202f\" (U+202F)"
	for _, err := range []error{
		errorOf(f.read(dir + "/a")), f.edit(dir+"/a", "x", "y"), f.delete(dir), f.move(dir, "/e"), f.copy(dir, "/e"),
		errorOf(f.Ls(ctx, tools.LsArgs{Path: dir})), errorOf(f.Ls(ctx, tools.LsArgs{Path: dir, Dialect: tools.JavaScript})),
		errorOf(f.Grep(ctx, tools.GrepArgs{Pattern: "x", Path: dir})), errorOf(f.Glob(ctx, tools.GlobArgs{Pattern: "*", Path: dir})),
	} {
		fails(t, err, tools.CodeNotFound, want)
	}
	if err := errorOf(f.read("/d/it's")); strings.Contains(err.Error(), "’") {
		t.Errorf("a denied name was given away: %v", err)
	}
}

func TestGlobSaysHowToEscapeBrackets(t *testing.T) {
	f := setup(t, config{})
	f.files("/pages/[item]/view.tsx", "hello", "/pages/[user-id].tsx", "", "/pages/[id].ts", "")
	for typed, want := range map[string]string{
		"pages/[item]/*.tsx": `pages/\[item\]/*.tsx`, "**/[item]/**": `**/\[item\]/**/*`, "[id].*": `\[id\].*`, "[user-id].tsx": `\[user-id\].tsx`,
	} {
		fails(t, errorOf(f.Glob(ctx, tools.GlobArgs{Pattern: typed})), tools.CodeInvalidArgument, "escape them: "+want)
		equal(t, len(must(f.Glob(ctx, tools.GlobArgs{Pattern: want})).Matches), 1)
	}
	fails(t, errorOf(f.Grep(ctx, tools.GrepArgs{Pattern: "hello", Glob: "pages/[item]/*"})), tools.CodeInvalidArgument, `\[item\]`)
	equal(t, paths(must(f.Glob(ctx, tools.GlobArgs{Pattern: "pages/[other]/*"})).Matches), "")
}

func TestGrepSearchesANamedFileWithANUL(t *testing.T) {
	f := setup(t, config{})
	f.files("/run.log", "start\nname\x00\nERROR disk full\n")
	equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "ERROR", Path: "/run.log"}))), "/run.log:3")
	equal(t, hits(must(f.Grep(ctx, tools.GrepArgs{Pattern: "ERROR"}))), "")
}
