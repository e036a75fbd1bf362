package text

import (
	"bytes"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// Matcher finds the lines that hold a pattern. It is safe for concurrent use.
type Matcher struct {
	// Each matching line holds needle, in lower case if fold; re, if set, decides.
	needle []byte
	fold   bool
	rare   int // the position of the needle's least common byte
	re     *regexp.Regexp
	size   int // of re's program, which each byte of a line may have to run through
}

// NewMatcher compiles a literal or, with regex, an RE2 expression.
func NewMatcher(pattern string, regex, ignoreCase bool) (*Matcher, error) {
	m := &Matcher{}
	needle, fold := pattern, ignoreCase
	if regex || ignoreCase && !isASCII(pattern) {
		if !regex {
			pattern = regexp.QuoteMeta(pattern)
		}
		if ignoreCase {
			pattern = "(?i)" + pattern
		}
		tree, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil {
			return nil, err
		}
		m.re, err = regexp.Compile(pattern)
		if err != nil {
			return nil, err
		}
		program, err := syntax.Compile(tree.Simplify())
		if err != nil {
			return nil, err
		}
		m.size = len(program.Inst)
		needle, fold = requiredText(tree)
	}
	m.fold = fold
	if fold {
		needle = strings.ToLower(needle)
	}
	m.needle = []byte(needle)
	for i, c := range m.needle {
		if strings.IndexByte(byFrequency, c) < strings.IndexByte(byFrequency, m.needle[m.rare]) {
			m.rare = i
		}
	}
	return m, nil
}

// byFrequency lists the bytes that are common in code and prose, the most common last.
const byFrequency = "wk2vy:=1\"_gxh/b.m)(0,fpudclsoainr\tte "

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

// requiredText returns a long literal that every match of an expression holds.
func requiredText(re *syntax.Regexp) (text string, fold bool) {
	switch re.Op {
	case syntax.OpLiteral:
		text, fold = string(re.Rune), re.Flags&syntax.FoldCase != 0
		if fold && !isASCII(text) || strings.ContainsAny(text, "\n\uFFFD") {
			return "", false
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range re.Sub {
			if t, f := requiredText(sub); len(t) > len(text) {
				text, fold = t, f
			}
		}
	default:
	}
	return text, fold
}

// index finds the needle. It hops between occurrences of the rarest byte, which
// is several times faster than bytes.Index for as long as that byte is rare.
func (m *Matcher) index(text []byte) int {
	if len(m.needle) == 0 {
		return 0
	}
	for at, misses := 0, 0; at+len(m.needle) <= len(text); at++ {
		misses++
		if misses > 8+at/16 {
			if i := bytes.Index(text[at:], m.needle); i >= 0 {
				return at + i
			}
			break
		}
		i := bytes.IndexByte(text[at+m.rare:], m.needle[m.rare])
		if i < 0 {
			break
		}
		at += i
		if text[at] == m.needle[0] && bytes.HasPrefix(text[at:], m.needle) {
			return at
		}
	}
	return -1
}

// lower folds ASCII letters, in place.
func lower(text []byte) {
	for i, c := range text {
		text[i] = lowerCase[c]
	}
}

var lowerCase = func() (table [256]byte) {
	for c := range table {
		table[c] = byte(c)
		if 'A' <= c && c <= 'Z' {
			table[c] += 'a' - 'A'
		}
	}
	return table
}()

// RulesOut reports whether a whole file in UTF-8 is sure to hold no match, which is
// quicker to tell than where the matches are. It may overwrite the file.
func (m *Matcher) RulesOut(file []byte) bool {
	if !(Encoding{}).Of(file).IsUTF8() {
		return false
	}
	if m.fold {
		lower(file)
	}
	return m.index(file) < 0
}

// maxSteps is the work of an expression between two calls of stop: some milliseconds.
const maxSteps = 1 << 20

// find returns where the expression matches in a line, or nil. After stop has
// returned true, its answer means nothing.
func (m *Matcher) find(line []byte, stop func() bool) []int {
	if len(line)*m.size <= maxSteps {
		return m.re.FindIndex(line)
	}
	return m.re.FindReaderIndex(&stoppable{RuneReader: bytes.NewReader(line), stop: stop, every: 1 + maxSteps/m.size})
}

// stoppable ends early, which is the only way to interrupt a regular expression.
type stoppable struct {
	io.RuneReader
	stop         func() bool
	every, count int
}

func (r *stoppable) ReadRune() (rune, int, error) {
	r.count++
	if r.count%r.every == 0 && r.stop() {
		return 0, 0, io.EOF
	}
	return r.RuneReader.ReadRune()
}
