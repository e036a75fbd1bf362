// Package text reads, edits and searches text as people save it: UTF-8 or UTF-16,
// with or without a byte order mark, and with any mixture of line endings.
package text

import (
	"bytes"
	"encoding/binary"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

// SniffSize is how much of a file's start tells text from other bytes.
const SniffSize = 8 << 10

const utf8BOM = "\uFEFF"

// Encoding is how a file stores its text.
type Encoding struct {
	bom   string
	order byteOrder // nil for UTF-8
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

// Detect tells the encoding from a file's first four bytes or more.
func Detect(head []byte) Encoding {
	switch has := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }; {
	case has(utf8BOM):
		return Encoding{bom: utf8BOM}
	case has("\xFF\xFE") && !has("\xFF\xFE\x00\x00"): // the latter is UTF-32
		return Encoding{"\xFF\xFE", binary.LittleEndian}
	case has("\xFE\xFF"):
		return Encoding{"\xFE\xFF", binary.BigEndian}
	}
	return Encoding{}
}

// Encode converts UTF-8 to the encoding, without a byte order mark.
func (e Encoding) Encode(text []byte) []byte {
	if e.order == nil {
		return text
	}
	out := make([]byte, 0, 2*len(text))
	var units [2]uint16
	for _, r := range string(text) {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			out = e.order.AppendUint16(out, unit)
		}
	}
	return out
}

// decode converts a file, or its start, to UTF-8 without the byte order mark.
func (e Encoding) decode(data []byte, whole bool) []byte {
	data = data[len(e.bom):]
	if e.order == nil {
		return data
	}
	out := make([]byte, len(data)*3/2+utf8.UTFMax)
	n, _, _ := utf16Decoder{order: e.order}.Transform(out, data, whole) // at worst a last character is left out
	return out[:n]
}

// Sniff reports whether a file is text, by its first [SniffSize] bytes.
func Sniff(head []byte) bool {
	whole := len(head) < SniffSize
	text := Detect(head).decode(head[:min(len(head), SniffSize)], whole)
	if !whole {
		text = TrimPartial(text)
	}
	return utf8.Valid(text)
}

// LooksBinary reports whether a file's first [SniffSize] bytes hold a NUL
// character, which is how grep tells what is not worth searching.
func LooksBinary(head []byte) bool {
	return bytes.IndexByte(Detect(head).decode(head, false), 0) >= 0
}

// TrimPartial drops a last character that was cut short.
func TrimPartial(text []byte) []byte {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax+1, 0); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				return text[:i]
			}
			break
		}
	}
	return text
}

// FirstInvalidLine returns the first line, from 1, that is not UTF-8, or 0.
func FirstInvalidLine(text []byte) int {
	if utf8.Valid(text) {
		return 0
	}
	number := 1
	for line := range bytes.Lines(text) {
		if !utf8.Valid(line) {
			break
		}
		number++
	}
	return number
}

// NewReader returns the text of a file that starts with head, as UTF-8 with LF
// for CRLF and CR, and no byte order mark. With verbatim, only UTF-16 is changed.
// What is not valid in the file is not valid in the result.
func NewReader(file io.Reader, head []byte, verbatim bool) io.Reader {
	e := Detect(head)
	if e.order != nil || e.bom != "" && !verbatim {
		file = &skipReader{file, int64(len(e.bom))}
	}
	if e.order != nil {
		file = transform.NewReader(file, utf16Decoder{order: e.order})
	}
	if verbatim {
		return file
	}
	return &newlineReader{r: file}
}

type skipReader struct {
	r    io.Reader
	skip int64
}

func (s *skipReader) Read(p []byte) (int, error) {
	if s.skip > 0 {
		n, err := io.CopyN(io.Discard, s.r, s.skip)
		s.skip -= n
		if err != nil {
			return 0, err
		}
	}
	return s.r.Read(p)
}

// newlineReader turns CRLF and CR into LF.
type newlineReader struct {
	r       io.Reader
	afterCR bool
}

func (r *newlineReader) Read(p []byte) (int, error) {
	for {
		n, err := r.r.Read(p)
		if n == 0 {
			return 0, err
		}
		src := p[:n]
		if r.afterCR && src[0] == '\n' {
			src = src[1:]
		}
		r.afterCR = p[n-1] == '\r'
		n = len(appendLF(p[:0], src))
		if n > 0 || err != nil {
			return n, err
		}
	}
}

// appendLF appends src with LF for each line ending. The two may overlap.
func appendLF(dst, src []byte) []byte {
	for {
		line, rest, found := bytes.Cut(src, []byte{'\r'})
		dst = append(dst, line...)
		if !found {
			return dst
		}
		src = bytes.TrimPrefix(rest, []byte{'\n'})
		dst = append(dst, '\n')
	}
}

// utf16Decoder gives the byte 0xFF for what is not UTF-16. The usual U+FFFD
// would pass for text, and an edit would then write it back.
type utf16Decoder struct {
	transform.NopResetter
	order byteOrder
}

func (d utf16Decoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for nSrc < len(src) {
		if len(dst)-nDst < utf8.UTFMax {
			return nDst, nSrc, transform.ErrShortDst
		}
		rest := src[nSrc:]
		r, size := rune(-1), min(len(rest), 2)
		if size == 2 {
			r = rune(d.order.Uint16(rest))
		}
		if !utf8.ValidRune(r) && len(rest) < 4 && !atEOF {
			return nDst, nSrc, transform.ErrShortSrc
		}
		if utf16.IsSurrogate(r) && len(rest) >= 4 {
			if pair := utf16.DecodeRune(r, rune(d.order.Uint16(rest[2:]))); pair != utf8.RuneError {
				r, size = pair, 4
			}
		}
		nSrc += size
		if utf8.ValidRune(r) {
			nDst += utf8.EncodeRune(dst[nDst:], r)
		} else {
			dst[nDst] = 0xFF
			nDst++
		}
	}
	return nDst, nSrc, nil
}
