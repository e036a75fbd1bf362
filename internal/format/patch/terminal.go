package patch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Quote returns a path as git writes it: unchanged if it is plain, else in
// double quotes with C escapes. The result is safe to show on a terminal.
func Quote(path string) string {
	quoted := escape(path, func(r rune) bool { return r != '"' && r != '\\' && unicode.IsPrint(r) })
	if quoted == path {
		return path
	}
	return `"` + quoted + `"`
}

// Printable escapes all that a terminal would act on, except tabs and newlines.
func Printable(text string) string {
	return escape(text, func(r rune) bool {
		return r == '\t' || r == '\n' || !unicode.IsControl(r) && !unicode.Is(unicode.Bidi_Control, r)
	})
}

func escape(text string, plain func(rune) bool) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch short := strings.IndexRune("\t\n\r\"\\", r); {
		case plain(r) && (r != utf8.RuneError || size > 1):
			out.WriteString(text[:size])
		case short >= 0:
			out.Write([]byte{'\\', `tnr"\`[short]})
		default:
			for _, b := range []byte(text[:size]) {
				fmt.Fprintf(&out, `\%03o`, b)
			}
		}
		text = text[size:]
	}
	return out.String()
}

// Show copies a patch to a terminal, made [Printable] and, if asked, coloured.
func Show(w io.Writer, patch io.Reader, colour bool) error {
	in, out := bufio.NewReader(patch), bufio.NewWriter(w)
	inHunk := false
	for {
		line, err := in.ReadString('\n')
		if line != "" {
			inHunk = line[0] == '@' || inHunk && strings.IndexByte(" +-\\", line[0]) >= 0
			text := Printable(strings.TrimSuffix(line, "\n"))
			if code := colourOf(line[0], inHunk); colour && code != "" {
				text = "\x1b[" + code + "m" + text + "\x1b[m"
			}
			_, _ = out.WriteString(text + "\n") // Flush reports the error
		}
		if errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
}

func colourOf(first byte, inHunk bool) string {
	switch {
	case first == '#':
		return "33"
	case !inHunk:
		return "1"
	case first == '@':
		return "36"
	case first == '+':
		return "32"
	case first == '-':
		return "31"
	}
	return ""
}
