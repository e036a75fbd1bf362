package patch

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff/lcs"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// Merged is a text that two sides have changed.
type Merged struct {
	parts    []mergedPart
	newline  string
	encoding encoding.Encoding
}

// mergedPart is some whole lines. If the sides have different ones, it is a conflict.
type mergedPart struct{ ours, theirs string }

// Merge joins two sides' changes to base, by lines, and changes no byte of a
// line. As in git, changes that overlap or touch conflict unless they are the
// same. It reports false for what is not text in one encoding.
//
// No Go library both merges as git does and stays fast on repeated lines, so this
// builds on the comparison that patches use.
func Merge(base, ours, theirs []byte) (Merged, bool) {
	m := Merged{newline: "\n", encoding: encodingOf(ours)}
	var texts [3][]string
	for i, data := range [][]byte{base, ours, theirs} {
		decoded, _ := m.encoding.NewDecoder().Bytes(data)
		if isBinary(decoded) || len(data) > 0 && !bytes.Equal(m.encode(string(decoded)), data) {
			return m, false
		}
		texts[i] = slices.Collect(strings.Lines(string(decoded)))
	}
	if !isASCII(ours) && !isASCII(theirs) && utf8.Valid(ours) != utf8.Valid(theirs) {
		return m, false
	}
	if len(texts[1]) > 0 && strings.HasSuffix(texts[1][0], "\r\n") {
		m.newline = "\r\n"
	}
	m.parts = mergeLines(texts[0], [2][]string{texts[1], texts[2]})
	return m, true
}

// encodingOf is UTF-16 for text that says so. Other encodings end a line as ASCII does.
func encodingOf(data []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM)
	}
	return encoding.Nop
}

func (m Merged) encode(text string) []byte {
	data, _ := m.encoding.NewEncoder().Bytes([]byte(text)) // it came from this encoding
	return data
}

func isASCII(data []byte) bool {
	return !slices.ContainsFunc(data, func(b byte) bool { return b >= utf8.RuneSelf })
}

// Conflicts counts the places at which the sides disagree.
func (m Merged) Conflicts() (count int) {
	for _, p := range m.parts {
		if p.ours != p.theirs {
			count++
		}
	}
	return count
}

// Ours returns the text with each conflict settled for our side.
func (m Merged) Ours() []byte { return m.join(func(p mergedPart) string { return p.ours }) }

// Theirs returns the text with each conflict settled for their side.
func (m Merged) Theirs() []byte { return m.join(func(p mergedPart) string { return p.theirs }) }

// Marked returns the text with both sides of each conflict, between git's markers.
func (m Merged) Marked(ourName, theirName string) []byte {
	ended := func(lines string) string {
		if lines == "" || strings.HasSuffix(lines, "\n") {
			return lines
		}
		return lines + m.newline
	}
	return m.join(func(p mergedPart) string {
		if p.ours == p.theirs {
			return p.ours
		}
		return ended("<<<<<<< "+ourName) + ended(p.ours) + ended("=======") + ended(p.theirs) + ended(">>>>>>> "+theirName)
	})
}

func (m Merged) join(textOf func(mergedPart) string) []byte {
	var text strings.Builder
	for _, p := range m.parts {
		text.WriteString(textOf(p))
	}
	return m.encode(text.String())
}

// sideEdit is one side's edit. It could as well have been found anywhere from
// line first to line last of the base, since the lines around it repeat its own.
type sideEdit struct {
	lcs.Diff
	side, first, last int
}

func sideEdits(base, changed []string, side int) []sideEdit {
	var all []sideEdit
	for _, d := range edits(base, changed) {
		e := sideEdit{d, side, d.Start, d.End}
		for _, lines := range [][]string{base[d.Start:d.End], changed[d.ReplStart:d.ReplEnd]} {
			up, down := 0, 0
			for len(lines) > 0 && up < d.Start && base[d.Start-1-up] == lines[len(lines)-1-up%len(lines)] {
				up++
			}
			for len(lines) > 0 && d.End+down < len(base) && base[d.End+down] == lines[down%len(lines)] {
				down++
			}
			e.first, e.last = min(e.first, d.Start-up), max(e.last, d.End+down)
		}
		all = append(all, e)
	}
	// A side's edits stay in order, so that a stretch holds all that lie within it.
	for i := len(all) - 2; i >= 0; i-- {
		all[i].first = min(all[i].first, all[i+1].first)
	}
	return all
}

func mergeLines(base []string, sides [2][]string) (parts []mergedPart) {
	agreed := func(lines []string) {
		text := strings.Join(lines, "")
		parts = append(parts, mergedPart{text, text})
	}
	rest := slices.Concat(sideEdits(base, sides[0], 0), sideEdits(base, sides[1], 1))
	slices.SortStableFunc(rest, func(a, b sideEdit) int { return cmp.Compare(a.first, b.first) })
	var shift [2]int // how much longer each side is than the base, so far
	done := 0
	for len(rest) > 0 {
		first, last, before := rest[0].first, rest[0].last, shift
		for ; len(rest) > 0 && rest[0].first <= last; rest = rest[1:] {
			last = max(last, rest[0].last)
			shift[rest[0].side] = rest[0].ReplEnd - rest[0].End
		}
		agreed(base[done:first])
		done = last
		ours, theirs := sides[0][first+before[0]:last+shift[0]], sides[1][first+before[1]:last+shift[1]]
		switch {
		case slices.Equal(theirs, base[first:last]):
			agreed(ours)
		case slices.Equal(ours, base[first:last]):
			agreed(theirs)
		default:
			head, tail := commonEnds(ours, theirs)
			agreed(ours[:head])
			parts = append(parts, mergedPart{strings.Join(ours[head:len(ours)-tail], ""), strings.Join(theirs[head:len(theirs)-tail], "")})
			agreed(ours[len(ours)-tail:])
		}
	}
	agreed(base[done:])
	return parts
}

func commonEnds(a, b []string) (head, tail int) {
	shorter := min(len(a), len(b))
	for head < shorter && a[head] == b[head] {
		head++
	}
	for head+tail < shorter && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	return head, tail
}
