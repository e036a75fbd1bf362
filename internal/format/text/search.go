package text

import (
	"bytes"
	"io"
	"slices"
	"unicode/utf8"
)

const (
	// MaxLineText is how much of a line a search returns.
	MaxLineText = 16 << 10
	// maxLine is how much of a line is held at once. A longer one is searched in
	// pieces that overlap by MaxLineText.
	maxLine = 4 << 20
)

// Line is a line that a search returns.
type Line struct {
	Number int    // from 1
	Text   string // without its LF
	Match  bool   // or else it is context
	Cut    bool   // Text is only the part around the match
}

// Search calls emit, in order and until it returns false, for each line of r
// that matches or is within context lines of one that does. It ends within
// milliseconds of stop returning true, which it must do from then on.
func (m *Matcher) Search(r io.Reader, buf []byte, context int, stop func() bool, emit func(Line) bool) error {
	s := search{Matcher: m, context: context, stop: stop, emit: emit, number: 1}
	for held := 0; !s.stopped && !stop(); {
		n, err := r.Read(buf[held:])
		if err == io.EOF {
			s.block(buf[:held+n])
			return nil
		} else if err != nil {
			return err
		}
		end := 0
		if i := bytes.LastIndexByte(buf[held:held+n], '\n'); i >= 0 {
			end = held + i + 1
			s.block(buf[:end])
		}
		held += n
		switch {
		case end > 0 || held < len(buf):
		case len(buf) < maxLine:
			buf = append(buf, make([]byte, len(buf))...)
		default:
			s.block(buf)
			s.number--
			end = held - MaxLineText
		}
		if end > 0 {
			held = copy(buf, buf[end:held])
		}
	}
	return nil
}

type search struct {
	*Matcher
	context int
	stop    func() bool
	emit    func(Line) bool
	stopped bool

	number    int    // of the next line
	lastMatch int    // its number, or 0
	lastSent  int    // likewise
	before    []Line // the latest lines that were not sent
	folded    []byte
}

// block searches whole lines.
func (s *search) block(text []byte) {
	haystack := text
	if s.fold {
		s.folded = append(s.folded[:0], text...)
		haystack = s.folded
		lower(haystack)
	}
	passed := 0
	for at := 0; at < len(text) && !s.stopped; {
		i := s.index(haystack[at:])
		if i < 0 {
			break
		}
		hit := at + i
		start, end := at+bytes.LastIndexByte(text[at:hit], '\n')+1, hit+lineStart(text[hit:], 1)
		line := bytes.TrimSuffix(text[start:end], newline)
		at = end
		if s.re != nil {
			span := s.find(line, s.stop)
			s.stopped = s.stop()
			if span == nil || s.stopped {
				continue
			}
			hit = start + span[0]
		}
		s.pass(text[passed:start])
		s.match(excerpt(s.number, line, hit-start))
		passed = end
	}
	s.pass(text[passed:])
}

func (s *search) match(line Line) {
	for _, earlier := range s.before {
		if earlier.Number >= s.number-s.context && earlier.Number < s.number {
			s.send(earlier)
		}
	}
	line.Match = true
	s.send(line)
	s.before, s.lastMatch = s.before[:0], s.number
	s.number++
}

// pass goes over lines that do not match.
func (s *search) pass(text []byte) {
	next := s.number + bytes.Count(text, newline)
	if len(text) > 0 && text[len(text)-1] != '\n' {
		next++
	}
	if s.context > 0 {
		for line := range bytes.Lines(text) {
			line = bytes.TrimSuffix(line, newline)
			if s.lastMatch > 0 && s.number-s.lastMatch <= s.context {
				s.send(excerpt(s.number, line, 0))
			} else if next-s.number <= s.context {
				s.before = append(s.before, excerpt(s.number, line, 0))
			}
			s.number++
		}
		s.before = slices.DeleteFunc(s.before, func(l Line) bool { return l.Number < next-s.context-1 })
	}
	s.number = next
}

// send emits a line once, although an overlong one comes by in several pieces.
func (s *search) send(line Line) {
	if s.stopped || line.Number == s.lastMatch || line.Number == s.lastSent && !line.Match {
		return
	}
	s.lastSent, s.stopped = line.Number, !s.emit(line)
}

// excerpt returns a line or, of a long one, the part around a position.
func excerpt(number int, text []byte, around int) Line {
	if len(text) <= MaxLineText {
		return Line{Number: number, Text: string(text)}
	}
	text = text[min(max(around-MaxLineText/2, 0), len(text)-MaxLineText):][:MaxLineText]
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(text[0]); i++ {
		text = text[1:]
	}
	return Line{Number: number, Text: string(TrimPartial(text)), Cut: true}
}
