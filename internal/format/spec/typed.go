package spec

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/deepmount/deepmount/internal/format/text"
)

// This file is the one check of a setting as a person typed or pasted it. What
// cannot be seen at either end is dropped. Any other stray character is an error
// that names it and its place, since a guess could leave a deny rule open or put
// files in the wrong directory.

// Clean checks a word, such as a mode, a size or an address.
func Clean(text string) (string, error) {
	text = Trim(text)
	return text, typed{text: text, fix: "type the value again"}.check(0, len(text))
}

// CleanGlob checks a glob, or a rule that ends in one. A backslash marks the next
// character as meant.
func CleanGlob(text string) (string, error) {
	trimmed := Trim(text)
	if _, rest, _ := strings.Cut(text, trimmed); endsInEscape(trimmed) && rest != "" {
		trimmed += rest[:runeSize(rest)]
	}
	t := typed{text: trimmed, glob: true, fix: `remove or retype it, or put \ before it if the name really has it`}
	return trimmed, t.check(0, len(trimmed))
}

// CleanMatch checks a route's MATCH, as [CleanGlob] does. A prefix has no escapes
// of its own, so it loses the backslashes that mark characters as meant.
func CleanMatch(text string) (string, error) {
	text, err := CleanGlob(text)
	if err != nil || strings.ContainsAny(text, globCharacters) {
		return text, err
	}
	var prefix strings.Builder
	for i, r := range text {
		if r != '\\' || endsInEscape(text[:i]) {
			prefix.WriteString(text[i : i+runeSize(text[i:])])
		}
	}
	return prefix.String(), nil
}

// CleanPath checks a path on this machine. As far as it exists, it is meant.
func CleanPath(text string, exists func(path string) bool) (string, error) {
	if _, err := Clean(text); err == nil && text == Trim(text) || exists(text) {
		return text, nil
	}
	text = Trim(text)
	return text, checkPath(text, 0, len(text), exists)
}

// CleanSpec checks a SPEC. Its secrets are taken as they are, and never shown.
func CleanSpec(text string, exists func(path string) bool) (string, error) {
	text = Trim(text)
	shown := Redact(text)
	head := shown
	if i := strings.LastIndexByte(shown, '?'); i >= 0 {
		head = shown[:i]
	}
	kind, _, _ := strings.Cut(head, ":")
	err := typed{text: shown, fix: "remove or retype it"}.check(0, len(kind))
	if err == nil && kind != head {
		err = checkPath(shown, len(kind)+1, len(head), exists)
	}
	options := typed{text: shown, fix: "remove or retype it, or percent-encode it if it is meant"}
	for from := len(head) + 1; err == nil && from < len(shown); {
		length := strings.IndexAny(shown[from:]+"&", "=&")
		if part := shown[from : from+length]; !exists(part) {
			err = options.check(from, from+length)
		}
		from += length + 1
	}
	return text, err
}

func checkPath(text string, from, to int, exists func(string) bool) error {
	t := typed{text: text, fix: "remove or retype it, or make the file or directory first if its name really has it"}
	if t.check(from, to) == nil {
		return nil
	}
	for end := to; end > from; end = strings.LastIndexByte(text[:end], '/') {
		if exists(text[from:end]) {
			return t.check(end, to)
		}
	}
	return t.check(from, to)
}

// Trim drops the spaces, line ends and invisible characters around a text.
func Trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// typed is a setting under check.
type typed struct {
	text string
	fix  string // what to do about a stray character
	glob bool
}

// check refuses the first stray character in one part of the text.
func (t typed) check(from, to int) error {
	part := t.text[from:to]
	for i, r := range part {
		before, after := part[:i], part[i+runeSize(part[i:]):]
		if t.glob && endsInEscape(before) {
			continue
		}
		what := describeStray(before, r, after)
		if what == "" && t.glob {
			what = describeInGlob(before, r, after)
		}
		if what != "" {
			place := utf8.RuneCountInString(t.text[:from+i]) + 1
			return fmt.Errorf("character %d of %q is %s: %s", place, t.text, what, t.fix)
		}
	}
	return nil
}

// describeStray names a character that is out of place, and gives "" for any other.
func describeStray(before string, r rune, after string) string {
	previous, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	switch {
	case r == ' ' && (before == "" || after == "" || previous == '/' || next == '/'):
		return "a stray space"
	case (r == '"' || r == '\'') && before == "", r == '"' && after == "":
		return "a quotation mark that has become part of the value"
	case r < utf8.RuneSelf:
		return DescribeOdd(r)
	case unicode.In(r, unicode.Cyrillic, unicode.Greek) && !isASCIILetter(previous) && !isASCIILetter(next):
		return "" // it is stray only in a Latin word
	case before != "" && utf8.RuneCountInString(norm.NFC.String(string(previous)+string(r))) == 1:
		return fmt.Sprintf("%U, an accent stored apart from its letter (%s)", r, norm.NFC.String(string(previous)+string(r)))
	case isOtherScript(previous) && isOtherScript(next) && (r == '\u3000' || unicode.Is(unicode.Join_Control, r)),
		isOtherScript(previous) && unicode.In(r, unicode.P, unicode.N) && !strings.ContainsAny(lookalike(r), "/*?:=&"):
		return "" // Chinese, Japanese and Persian names have spaces, joiners, marks and digits of their own
	}
	return DescribeOdd(r)
}

// describeInGlob is describeStray for what makes a glob match nothing.
func describeInGlob(before string, r rune, after string) string {
	next, _ := utf8.DecodeRuneInString(after)
	inBraces := strings.LastIndexByte(before, '{') > strings.LastIndexByte(before, '}')
	switch {
	case r == ' ' && strings.HasSuffix(before, "**"), r == ' ' && next == '#',
		r == ' ' && inBraces && (strings.ContainsAny(before[len(before)-1:], "{,") || next == ',' || next == '}'):
		return "a stray space"
	case (r == ';' || r == ',' || r == '\'') && after == "", r == '.' && after == "" && strings.HasSuffix(before, "*"):
		return fmt.Sprintf("a stray %q", r)
	case r == '\\' && (isASCIILetter(next) || strings.HasPrefix(after, "**")):
		return "a backslash, where a workspace path has a slash"
	}
	return ""
}

// DescribeOdd names a character that cannot be seen, or that looks like another
// on the keyboard. It gives "" for any other.
func DescribeOdd(r rune) string {
	switch {
	case r == ' ', r == utf8.RuneError:
		return ""
	case r == '\t':
		return "a tab"
	case r == '\n', r == '\r':
		return "a line break"
	case unicode.IsSpace(r):
		return fmt.Sprintf("%U, which looks like a space", r)
	case unicode.In(r, unicode.Cc, unicode.Cf, unicode.Other_Default_Ignorable_Code_Point):
		return fmt.Sprintf("%U, which is invisible", r)
	case lookalike(r) != "":
		return fmt.Sprintf("%#U, which looks like %s", r, lookalike(r))
	}
	return ""
}

// lookalike returns the ASCII that a character outside it is taken for, or "".
func lookalike(r rune) string {
	plain := text.Skeleton(string(r))
	if r < utf8.RuneSelf || utf8.RuneCountInString(plain) != len(plain) {
		return ""
	}
	return plain
}

func isASCIILetter(r rune) bool { return r < utf8.RuneSelf && unicode.IsLetter(r) }

func isOtherScript(r rune) bool {
	return r != utf8.RuneError && unicode.In(r, unicode.L, unicode.M, unicode.So) && !unicode.Is(unicode.Latin, r)
}

func endsInEscape(text string) bool { return (len(text)-len(strings.TrimRight(text, `\`)))%2 == 1 }

// runeSize is the length of a text's first character, or 1 for a byte that is not UTF-8.
func runeSize(text string) int {
	_, size := utf8.DecodeRuneInString(text)
	return size
}
