package text

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Document is a text file to edit.
type Document struct {
	encoding Encoding
	raw      []byte // as UTF-8, without the byte order mark
	shown    []byte // raw with LF for each line ending, as a reader sees it
}

// Parse returns a file's text. It fails if an edit could not keep its bytes.
func (e Encoding) Parse(data []byte) (*Document, error) {
	d := &Document{encoding: e, raw: e.decode(data, true)}
	line := e.Sniff(data) // stray bytes further on in UTF-8 can stay as they are
	if !e.IsUTF8() {
		line = FirstInvalidLine(d.raw)
	}
	if line > 0 {
		return nil, fmt.Errorf("line %d is not valid %s, and an edit could damage the file", line, e)
	}
	if e.charset != nil {
		// Some character sets have two codes for one character.
		again, _ := e.Encode(d.raw) // a failure gives no bytes, and so differs
		if !bytes.Equal(again, data) {
			same, _ := commonEnds(again, data)
			return nil, fmt.Errorf("line %d has bytes that %s would store otherwise, and an edit would change them", 1+bytes.Count(data[:same], newline), e)
		}
	}
	d.shown = withLF(d.raw)
	return d, nil
}

func withLF(text []byte) []byte {
	if bytes.IndexByte(text, '\r') < 0 {
		return text
	}
	return appendLF(make([]byte, 0, len(text)), text)
}

// IsEmpty reports whether there is no text at all.
func (d *Document) IsEmpty() bool { return len(d.raw) == 0 }

// HasSuffix reports whether the text, as a reader sees it, ends in suffix.
func (d *Document) HasSuffix(suffix string) bool { return bytes.HasSuffix(d.shown, []byte(suffix)) }

// FindLoosely returns the first line, from 1, at which old occurs if white space
// is left out of both, or 0.
func (d *Document) FindLoosely(old string) int {
	squeeze := func(text []byte) []byte {
		return slices.DeleteFunc(slices.Clone(text), func(c byte) bool { return c <= ' ' })
	}
	needle := squeeze([]byte(old))
	at := bytes.Index(squeeze(d.shown), needle)
	if at < 0 || len(needle) == 0 {
		return 0
	}
	number := 1
	for line := range bytes.Lines(d.shown) {
		at -= len(squeeze(line))
		if at < 0 {
			break
		}
		number++
	}
	return number
}

// Edit is a replacement that is ready to be made.
type Edit struct {
	// Count is the number of matches, which do not overlap.
	Count int

	doc      *Document
	from, to []byte
	exact    bool // from is sought in raw, not in shown
}

// Find looks for a text that is not empty, in which any line ending matches any
// other. A byte-for-byte match comes first if the text has a CR, or with exact.
func (d *Document) Find(from, to string, exact bool) *Edit {
	// A reader may have been shown the byte order mark, which stays in any case.
	if rest, ok := strings.CutPrefix(from, utf8BOM); ok && rest != "" && d.encoding.bom != "" && !bytes.Contains(d.raw, []byte(utf8BOM)) {
		from, to = rest, strings.TrimPrefix(to, utf8BOM)
	}
	e := &Edit{doc: d, from: []byte(from), to: []byte(to)}
	hasCR := strings.Contains(from, "\r")
	if exact || hasCR {
		e.Count = bytes.Count(d.raw, e.from)
		if e.Count > 0 {
			e.exact = true
			return e
		}
	}
	if hasCR {
		e.from, e.to = withLF(e.from), withLF(e.to)
	}
	e.Count = bytes.Count(d.shown, e.from)
	return e
}

func (e *Edit) haystack() []byte {
	if e.exact {
		return e.doc.raw
	}
	return e.doc.shown
}

// matches yields the start of each match in the haystack.
func (e *Edit) matches() iter.Seq[int] {
	return func(yield func(int) bool) {
		for text, at := e.haystack(), 0; ; at += len(e.from) {
			i := bytes.Index(text[at:], e.from)
			at += i
			if i < 0 || !yield(at) {
				return
			}
		}
	}
}

// Lines returns the lines, from 1, of the first n matches.
func (e *Edit) Lines(n int) []int {
	var lines []int
	line, counted := 1, 0
	for at := range e.matches() {
		line += bytes.Count(e.haystack()[counted:at], newline)
		lines, counted = append(lines, line), at
		if len(lines) == n {
			break
		}
	}
	return lines
}

// Apply returns the file with every match replaced. Lines that the replacement
// leaves alone keep their endings, and new lines end like their neighbours. It
// fails if the encoding lacks a character.
func (e *Edit) Apply() ([]byte, error) {
	d := e.doc
	var out []byte
	if e.exact || bytes.IndexByte(d.raw, '\r') < 0 {
		out = bytes.ReplaceAll(d.raw, e.from, e.to)
	} else {
		out = e.splice()
	}
	return d.encoding.EncodeFile(out)
}

// splice is Apply for a text whose line endings are not all LF.
func (e *Edit) splice() []byte {
	head, tail := commonEnds(e.from, e.to)
	removed, added := len(e.from)-head-tail, e.to[head:len(e.to)-tail]
	s := splicer{raw: e.doc.raw, out: make([]byte, 0, len(e.doc.raw)+len(e.to)), ending: "\r"}
	done := 0
	for at := range e.matches() {
		s.out = append(s.out, s.advance(at+head-done)...)
		local := s.localEnding()
		s.add(added, s.advance(removed), local)
		done = at + head + removed
	}
	return append(s.out, s.raw[s.at:]...)
}

// commonEnds returns how many bytes a and b share at the start and at the end.
func commonEnds(a, b []byte) (head, tail int) {
	most := min(len(a), len(b))
	for head < most && a[head] == b[head] {
		head++
	}
	for head+tail < most && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	return head, tail
}

type splicer struct {
	raw, out []byte
	at       int    // in raw
	ending   string // of the line that ends before lineEnd
	lineEnd  int
}

// advance returns the raw bytes that are shown as the next n.
func (s *splicer) advance(n int) []byte {
	start := s.at
	for ; n > 0; n-- {
		s.at++
		if s.raw[s.at-1] == '\r' && s.at < len(s.raw) && s.raw[s.at] == '\n' {
			s.at++
		}
	}
	return s.raw[start:s.at]
}

// localEnding returns the next LF or CRLF, or else the last. Only a text with
// neither gets CR, which elsewhere is a progress bar's and not a line's.
func (s *splicer) localEnding() string {
	if s.at < s.lineEnd {
		return s.ending
	}
	i := bytes.IndexByte(s.raw[s.at:], '\n')
	if i >= 0 {
		i += s.at
		s.lineEnd = i + 1
	} else {
		i = bytes.LastIndexByte(s.raw, '\n')
		s.lineEnd = len(s.raw) + 1
	}
	switch {
	case i > 0 && s.raw[i-1] == '\r':
		s.ending = "\r\n"
	case i >= 0:
		s.ending = "\n"
	}
	return s.ending
}

// add appends text, giving its newlines the endings in old and then local.
func (s *splicer) add(text, old []byte, local string) {
	for line := range bytes.Lines(text) {
		body, ended := bytes.CutSuffix(line, newline)
		if !ended || bytes.HasSuffix(body, []byte{'\r'}) {
			s.out = append(s.out, line...)
			continue
		}
		ending := []byte(local)
		if i := bytes.IndexAny(old, "\r\n"); i >= 0 {
			ending = old[i : i+1]
			if bytes.HasPrefix(old[i:], []byte("\r\n")) {
				ending = old[i : i+2]
			}
			old = old[i+len(ending):]
		}
		s.out = append(append(s.out, body...), ending...)
	}
}
