package format

import (
	"testing"
	"unicode/utf8"
)

func TestForms(t *testing.T) {
	for path, text := range map[string]string{
		"/é/100%FF":   "/é/100%FF",
		"caf\xe9.txt": "caf\uFFFDE9.txt",
		"a\uFFFDb":    "a\uFFFDb",
		"\uFFFD2F":    "\uFFFD2F",
		"\uFFFDE9":    "\uFFFDEF\uFFFDBF\uFFFDBDE9",
	} {
		if EscapePath(path) != text || UnescapePath(text) != path {
			t.Errorf("%q escapes to %q, and %q unescapes to %q", path, EscapePath(path), text, UnescapePath(text))
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("\xef\xbf\uFFFD\xffA0")
	f.Fuzz(func(t *testing.T, path string) {
		if text := EscapePath(path); !utf8.ValidString(text) || UnescapePath(text) != path {
			t.Errorf("%q escapes to %q", path, text)
		}
	})
}
