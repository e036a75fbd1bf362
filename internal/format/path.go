package format

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const mark = "\uFFFD"

// EscapePath gives a path that is not UTF-8 a reversible form that JSON can carry
// and a model can read and type: each stray byte becomes U+FFFD and two
// upper-case hex digits. Other paths are their own form.
func EscapePath(path string) string {
	if !strings.ContainsRune(path, utf8.RuneError) { // which finds stray bytes too
		return path
	}
	var b strings.Builder
	for path != "" {
		r, size := utf8.DecodeRuneInString(path)
		// A real U+FFFD is spelled out only where it would read as an escape.
		if _, clash := escaped(path); clash || r == utf8.RuneError && size == 1 {
			for i := range size {
				fmt.Fprintf(&b, "%s%02X", mark, path[i])
			}
		} else {
			b.WriteString(path[:size])
		}
		path = path[size:]
	}
	return b.String()
}

// UnescapePath undoes [EscapePath].
func UnescapePath(text string) string {
	if !strings.Contains(text, mark) {
		return text
	}
	var b strings.Builder
	for text != "" {
		c, ok := escaped(text)
		size := len(mark) + 2
		if !ok {
			c, size = text[0], 1
		}
		b.WriteByte(c)
		text = text[size:]
	}
	return b.String()
}

// escaped returns the byte whose escape starts text. ASCII has none, so no
// escape can smuggle in a slash, a dot or a NUL.
func escaped(text string) (byte, bool) {
	rest, ok := strings.CutPrefix(text, mark)
	if !ok || len(rest) < 2 || strings.ContainsAny(rest[:2], "abcdef") {
		return 0, false
	}
	n, err := strconv.ParseUint(rest[:2], 16, 8)
	return byte(n), err == nil && n >= utf8.RuneSelf
}
