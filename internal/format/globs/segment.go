package globs

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gobwas/glob"
)

// segment matches one name. The matching is gobwas/glob's, which is given neither
// separators nor braces, since either can take it exponential time.
type segment struct {
	globstar bool
	hideDots bool   // a name with a leading dot does not match
	literal  string // the one name that it matches, if so
	pattern  *glob.Pattern
	alphabet alphabet // nil if the pattern is for names as they are
}

func (s *segment) match(name string) bool {
	switch {
	case s.hideDots && name[0] == '.':
		return false
	case s.globstar:
		return true
	case s.alphabet != nil:
		name = s.alphabet.spell(name)
	}
	return s.pattern.Match(name)
}

// token is a wildcard, or one character that is in, or not in, the ranges.
type token struct {
	wildcard byte
	negate   bool
	ranges   [][2]rune
}

// alphabet makes up for what gobwas/glob lacks: sets of several ranges, and bytes
// that are not UTF-8. Pattern and name are both spelled in it, with one letter for
// each run of characters that the pattern does not tell apart. It holds the first
// character of each run, in order.
type alphabet []rune

func newAlphabet(tokens []token) alphabet {
	a := alphabet{0}
	for _, t := range tokens {
		for _, span := range t.ranges {
			a = append(a, span[0], span[1]+1)
		}
	}
	slices.Sort(a)
	return slices.Compact(a)
}

// letter lies beyond ASCII, so it never needs quoting.
func (a alphabet) letter(r rune) rune {
	runs, _ := slices.BinarySearch(a, r+1)
	return utf8.RuneSelf + rune(runs)
}

func (a alphabet) spell(name string) string {
	letters := make([]byte, 0, 128)
	for name != "" {
		var r rune
		r, name = nextChar(name)
		letters = utf8.AppendRune(letters, a.letter(r))
	}
	return string(letters)
}

// set returns a token as a list of letters.
func (a alphabet) set(t token) string {
	var letters []rune
	if t.negate {
		letters = append(letters, '!')
	}
	for _, span := range t.ranges {
		for letter := a.letter(span[0]); letter <= a.letter(span[1]); letter++ {
			letters = append(letters, letter)
		}
	}
	return "[" + string(letters) + "]"
}

// nextChar cuts off one character. A stray byte becomes a lone surrogate, which
// no valid text holds.
func nextChar(s string) (r rune, rest string) {
	r, size := utf8.DecodeRuneInString(s)
	if r == utf8.RuneError && size == 1 {
		r = 0xDC00 + rune(s[0])
	}
	return r, s[size:]
}

func compileSegment(text string, hideDots bool) (segment, error) {
	s := segment{
		globstar: text == "**",
		hideDots: hideDots && !strings.HasPrefix(strings.TrimPrefix(text, `\`), "."),
	}
	tokens, err := parseTokens(text)
	if err != nil {
		return s, err
	}
	if strings.ContainsAny(text, "[\x00") || !utf8.ValidString(text) {
		s.alphabet = newAlphabet(tokens)
	}
	var pattern strings.Builder
	for _, t := range tokens {
		switch {
		case t.wildcard != 0:
			pattern.WriteByte(t.wildcard)
		case s.alphabet != nil:
			pattern.WriteString(s.alphabet.set(t))
		default:
			pattern.WriteString(glob.QuoteMeta(string(t.ranges[0][0])))
		}
	}
	s.pattern, err = glob.Compile(pattern.String())
	return s, err
}

func parseTokens(text string) (tokens []token, err error) {
	for text != "" {
		var t token
		switch text[0] {
		case '*', '?':
			t.wildcard, text = text[0], text[1:]
		case '[':
			t, text, err = parseSet(text[1:])
		default:
			var r rune
			r, text, err = parseChar(text)
			t.ranges = [][2]rune{{r, r}}
		}
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, t)
	}
	return tokens, nil
}

func parseChar(text string) (r rune, rest string, err error) {
	if text == `\` {
		return 0, "", errors.New(`a name ends in a backslash: write \\ for the character itself`)
	}
	r, rest = nextChar(strings.TrimPrefix(text, `\`))
	return r, rest, nil
}

// classes holds the bounds of each range of the POSIX classes, in pairs.
var classes = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f",
	"digit": "09", "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~",
	"space": "\t\r  ", "upper": "AZ", "xdigit": "09AFaf",
}

// parseSet reads what follows a [, up to and with its ].
func parseSet(text string) (t token, rest string, err error) {
	if text != "" && (text[0] == '!' || text[0] == '^') {
		t.negate, text = true, text[1:]
	}
	for text != "" {
		if text[0] == ']' && t.ranges != nil {
			return t, text[1:], nil
		}
		if name, after, ok := cutClass(text); ok {
			bounds, known := classes[name]
			if !known {
				return token{}, "", fmt.Errorf("there is no class [:%s:]: use one such as [:alpha:] or [:digit:]", name)
			}
			for i := 0; i < len(bounds); i += 2 {
				t.ranges = append(t.ranges, [2]rune{rune(bounds[i]), rune(bounds[i+1])})
			}
			text = after
			continue
		}
		var low, high rune
		low, text, err = parseChar(text)
		if err != nil {
			return token{}, "", err
		}
		high = low
		if len(text) > 1 && text[0] == '-' && text[1] != ']' {
			high, text, err = parseChar(text[1:])
			if err != nil {
				return token{}, "", err
			}
		}
		if high < low {
			return token{}, "", fmt.Errorf("the range %c-%c runs backwards: write %[2]c-%[1]c", low, high)
		}
		t.ranges = append(t.ranges, [2]rune{low, high})
	}
	return token{}, "", errors.New(`a [ is not closed: add a ], or write \[ for the character itself`)
}

func cutClass(text string) (name, rest string, ok bool) {
	text, ok = strings.CutPrefix(text, "[:")
	if !ok {
		return "", "", false
	}
	rest = strings.TrimLeft(text, "abcdefghijklmnopqrstuvwxyz")
	name = text[:len(text)-len(rest)]
	rest, ok = strings.CutPrefix(rest, ":]")
	return name, rest, ok
}
