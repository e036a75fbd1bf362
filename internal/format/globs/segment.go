package globs

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// segment matches one name.
type segment struct {
	globstar bool
	hideDots bool // a name with a leading dot does not match
	// Without tokens, a name is prefix alone or, if star, prefix*suffix.
	prefix, suffix string
	star           bool
	tokens         []token
}

// token is a *, or one character that is in, or not in, the ranges.
type token struct {
	star, negate bool
	ranges       [][2]rune
}

func (s *segment) match(name string) bool {
	switch {
	case s.hideDots && name[0] == '.':
		return false
	case s.tokens != nil:
		return matchTokens(s.tokens, name)
	case !s.star:
		return name == s.prefix
	}
	return len(name) >= len(s.prefix)+len(s.suffix) &&
		strings.HasSuffix(name, s.suffix) && strings.HasPrefix(name, s.prefix)
}

// matchTokens retries only the latest *, which keeps it from exponential time.
func matchTokens(tokens []token, name string) bool {
	at, star, resume := 0, -1, ""
	for name != "" {
		if at < len(tokens) && tokens[at].star {
			star, resume = at, name
			at++
			continue
		}
		if r, rest := nextChar(name); at < len(tokens) && tokens[at].holds(r) {
			at, name = at+1, rest
			continue
		}
		if star < 0 {
			return false
		}
		_, resume = nextChar(resume)
		at, name = star+1, resume
	}
	for at < len(tokens) && tokens[at].star {
		at++
	}
	return at == len(tokens)
}

func (t *token) holds(r rune) bool {
	for _, span := range t.ranges {
		if span[0] <= r && r <= span[1] {
			return !t.negate
		}
	}
	return t.negate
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

func parseSegment(text string, hideDots bool) (segment, error) {
	s := segment{
		globstar: text == "**",
		hideDots: hideDots && !strings.HasPrefix(strings.TrimPrefix(text, `\`), "."),
	}
	if s.globstar {
		text = "*"
	}
	if !strings.ContainsAny(text, `?[\`) && strings.Count(text, "*") <= 1 && utf8.ValidString(text) {
		s.prefix, s.suffix, s.star = strings.Cut(text, "*")
		return s, nil
	}
	for text != "" {
		var (
			t   token
			err error
		)
		switch text[0] {
		case '*':
			t.star, text = true, text[1:]
		case '?':
			t.negate, text = true, text[1:]
		case '[':
			t, text, err = parseSet(text[1:])
		default:
			var r rune
			r, text, err = parseChar(text)
			t.ranges = [][2]rune{{r, r}}
		}
		if err != nil {
			return segment{}, err
		}
		s.tokens = append(s.tokens, t)
	}
	return s, nil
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
		if low, text, err = parseChar(text); err != nil {
			return token{}, "", err
		}
		high = low
		if len(text) > 1 && text[0] == '-' && text[1] != ']' {
			if high, text, err = parseChar(text[1:]); err != nil {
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
	if text, ok = strings.CutPrefix(text, "[:"); !ok {
		return "", "", false
	}
	rest = strings.TrimLeft(text, "abcdefghijklmnopqrstuvwxyz")
	name = text[:len(text)-len(rest)]
	rest, ok = strings.CutPrefix(rest, ":]")
	return name, rest, ok
}
