package spec

import (
	"strings"
	"testing"
)

func TestTypedSettings(t *testing.T) {
	exists := func(path string) bool { return path == "Ann’s files" || path == "old " }
	path := func(text string) (string, error) { return CleanPath(text, exists) }
	spec := func(text string) (string, error) { return CleanSpec(text, exists) }
	const same = "="
	for _, c := range []struct {
		clean             func(string) (string, error)
		text, want, words string
	}{
		{Clean, "\ufeff sandbox\u00a0\r\n", "sandbox", ""},
		{Clean, "", "", ""},
		{Clean, "sand\u200bbox", "", "character 5 of \"sand\\u200bbox\" is U+200B, which is invisible"},
		{Clean, "sаndbox", "", "character 2 of \"sаndbox\" is U+0430"},
		{Clean, "１G", "", "looks like 1"},
		{Clean, "'shell'", "", "character 1 "},

		{CleanGlob, "deny read, write:/secrets/** ", "deny read, write:/secrets/**", ""},
		{CleanGlob, "/my files/café/{a b,c}", same, ""},
		{CleanGlob, "/資料（新）/می\u200cخواهم/документы/**", same, ""},
		{CleanGlob, `/Ann\’s/a\  `, `/Ann\’s/a\ `, ""},
		{CleanGlob, "/\xff/**", same, ""},
		{CleanGlob, "/secrets /**", "", "character 9 "},
		{CleanGlob, "/secrets/** # keys", "", "character 12 "},
		{CleanGlob, "/{keys, certs}/**", "", "character 8 "},
		{CleanGlob, "/secrets/**;", "", "stray ';'"},
		{CleanGlob, `/secrets\key`, "", "backslash"},
		{CleanGlob, "/secrets/∗∗", "", "U+2217 '∗', which looks like *"},
		{CleanGlob, "/資料／**", "", "U+FF0F"},
		{CleanGlob, "/api–keys/**", "", "looks like -"},
		{CleanGlob, "/my\u00a0keys/**", "", "U+00A0, which looks like a space"},
		{CleanGlob, "/cafe\u0301/**", "", "U+0301"},

		{CleanMatch, `/Ann\’s/ `, "/Ann’s/", ""},
		{CleanMatch, `/Ann\’s/*`, same, ""},

		{path, " out\r", "out", ""},
		{path, "old ", same, ""},
		{path, "Ann’s files/new", same, ""},
		{path, "Ann’s files/new’", "", "character 16 "},
		{path, "“out”", "", "U+201C"},

		{spec, " bolt:a b.db?max-size=1 G&ro\n", "bolt:a b.db?max-size=1 G&ro", ""},
		{spec, "disk:Ann’s files/{thread}", same, ""},
		{spec, "postgres://u:hunter2’@h/d?namespace=a%20&password=hunter2’", same, ""},
		{spec, "postgres://u:hunter2@h/d?namespace=ann &ro", "", "stray space"},
		{spec, "disk: out", "", "character 6 "},
		{spec, `disk:"out"`, "", "quotation mark"},
		{spec, "disk：out", "", "looks like :"},
		{spec, "disk:out？ro", "", "looks like ?"},
		{spec, "disk:out ?ro", "", "character 9 "},
	} {
		got, err := c.clean(c.text)
		if c.want == same {
			c.want = c.text
		}
		switch {
		case c.words == "" && (err != nil || got != c.want):
			t.Errorf("%q: got %q, %v", c.text, got, err)
		case c.words != "" && (err == nil || !strings.Contains(err.Error(), c.words) || strings.Contains(err.Error(), "hunter2")):
			t.Errorf("%q: got %v, want an error with %q", c.text, err, c.words)
		}
	}
}
