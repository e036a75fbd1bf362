// Package text reads, edits and searches text as people save it: in UTF-8, UTF-16
// or a character set that the caller names, with or without a byte order mark, and
// with any mixture of line endings. It guesses no encoding.
package text

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

// SniffSize is how much of a file's start tells text from other bytes.
const SniffSize = 8 << 10

const utf8BOM = "\uFEFF"

// Encoding is how a file stores its text. The zero value is UTF-8.
type Encoding struct {
	name    string
	bom     string
	order   byteOrder         // for UTF-16
	charset encoding.Encoding // for what is neither that nor UTF-8
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

var (
	utf16LE = Encoding{name: "utf-16", bom: "\xFF\xFE", order: binary.LittleEndian}
	utf16BE = Encoding{name: "utf-16", bom: "\xFE\xFF", order: binary.BigEndian}
)

func (e Encoding) String() string { return cmp.Or(e.name, "UTF-8") }

// IsUTF8 reports whether the text is stored as it is.
func (e Encoding) IsUTF8() bool { return e.order == nil && e.charset == nil }

// HasMark reports whether the file starts with a byte order mark.
func (e Encoding) HasMark() bool { return e.bom != "" }

// Of returns the encoding of a file, given its first four bytes or more: that of
// its byte order mark, or else e. The methods that are given a file need this one.
func (e Encoding) Of(head []byte) Encoding {
	switch has := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }; {
	case has(utf8BOM):
		return Encoding{bom: utf8BOM}
	case has(utf16LE.bom) && !has("\xFF\xFE\x00\x00"): // the latter is UTF-32
		return utf16LE
	case has(utf16BE.bom):
		return utf16BE
	}
	e.bom = ""
	return e
}

// Encode converts UTF-8 to the encoding, without a byte order mark.
func (e Encoding) Encode(text []byte) ([]byte, error) {
	if e.charset != nil {
		return e.encodeCharset(text)
	}
	if e.order == nil {
		return text, nil
	}
	out := make([]byte, 0, 2*len(text))
	var units [2]uint16
	for _, r := range string(text) {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			out = e.order.AppendUint16(out, unit)
		}
	}
	return out, nil
}

// EncodeFile is Encode with the byte order mark, if the encoding has one.
func (e Encoding) EncodeFile(text []byte) ([]byte, error) {
	data, err := e.Encode(text)
	if err != nil || e.bom == "" {
		return data, err
	}
	return append([]byte(e.bom), data...), nil
}

// decoder is for an encoding other than UTF-8. What is not valid in its input is
// not valid in its output.
func (e Encoding) decoder() transform.Transformer {
	if e.charset != nil {
		return strictDecoder{e.charset.NewDecoder()}
	}
	return utf16Decoder{order: e.order}
}

// convert returns a file, or its start, as UTF-8 without the byte order mark, and
// how many of its bytes that stands for.
func (e Encoding) convert(data []byte, whole bool) (text []byte, used int) {
	rest := data[len(e.bom):]
	if e.IsUTF8() {
		if !whole {
			rest = TrimPartial(rest)
		}
		return rest, len(e.bom) + len(rest)
	}
	text = make([]byte, 3*len(rest)+utf8.UTFMax)
	n, used, _ := e.decoder().Transform(text, rest, whole) // at worst a last character is left out
	return text[:n], len(e.bom) + used
}

func (e Encoding) decode(data []byte, whole bool) []byte {
	text, _ := e.convert(data, whole)
	return text
}

// TrimPartial drops a last character that was cut short from the start of a file.
func (e Encoding) TrimPartial(head []byte) []byte {
	_, used := e.convert(head, false)
	return head[:used]
}

// Sniff returns the first line, from 1, that is not valid within a file's first
// [SniffSize] bytes, or 0.
func (e Encoding) Sniff(head []byte) int {
	return FirstInvalidLine(e.decode(head[:min(len(head), SniffSize)], len(head) < SniffSize))
}

// LooksBinary reports whether a file's first [SniffSize] bytes hold a NUL
// character, which is how grep tells what is not worth searching.
func (e Encoding) LooksBinary(head []byte) bool {
	return bytes.IndexByte(e.decode(head, false), 0) >= 0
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

// NewReader returns the text of a file as UTF-8, with LF for CRLF and CR, and no
// byte order mark. With verbatim, the line endings and a UTF-8 mark stay. What is
// not valid in the file is not valid in the result.
func (e Encoding) NewReader(file io.Reader, verbatim bool) io.Reader {
	if e.bom != "" && (!verbatim || !e.IsUTF8()) {
		file = &skipReader{file, int64(len(e.bom))}
	}
	if !e.IsUTF8() {
		file = transform.NewReader(file, e.decoder())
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
