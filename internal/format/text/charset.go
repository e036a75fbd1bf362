package text

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/transform"
)

// Lookup returns the encoding that has a name at IANA or on the web. As in Python,
// latin-1 and utf_8 will do for latin1 and utf-8.
func Lookup(name string) (Encoding, error) {
	typed := strings.ToLower(strings.TrimSpace(name))
	dashed := strings.ReplaceAll(typed, "_", "-")
	bare := strings.ReplaceAll(dashed, "-", "")
	switch bare {
	case "utf8":
		return Encoding{}, nil
	case "utf16":
		return Encoding{name: typed, bom: utf16LE.bom, order: utf16LE.order}, nil
	case "utf16le":
		return Encoding{name: typed, order: utf16LE.order}, nil
	case "utf16be":
		return Encoding{name: typed, order: utf16BE.order}, nil
	case "cp932": // Python's name, which neither index has
		bare = "ms932"
	}
	// IANA comes first, since to the web Latin-1 and ASCII mean Windows-1252.
	for _, index := range []func(string) (encoding.Encoding, error){ianaindex.IANA.Encoding, htmlindex.Get} {
		for _, spelling := range []string{typed, dashed, bare} {
			charset, _ := index(spelling) // nil for a name that it lacks
			if charset != nil && charset != encoding.Replacement {
				return Encoding{name: typed, charset: charset}, nil
			}
		}
	}
	return Encoding{}, fmt.Errorf("there is no encoding %+.40q: give a standard name, such as utf-8, latin-1, windows-1252, gbk, shift_jis or utf-16le", name)
}

// encodeCharset names the first character that the character set lacks.
func (e Encoding) encodeCharset(text []byte) ([]byte, error) {
	out, done, err := transform.Bytes(e.charset.NewEncoder(), text)
	if err != nil {
		r, _ := utf8.DecodeRune(text[done:])
		return nil, fmt.Errorf("%s has no %q (%[2]U)", e, r)
	}
	return out, nil
}

// strictDecoder turns the U+FFFD that a decoder gives for bad input into bytes
// that are not UTF-8, so that it does not pass for text.
type strictDecoder struct{ transform.Transformer }

func (d strictDecoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = d.Transformer.Transform(dst, src, atEOF)
	for rest := dst[:nDst]; ; {
		at := bytes.Index(rest, []byte("\uFFFD"))
		if at < 0 {
			return nDst, nSrc, err
		}
		rest = rest[at:]
		copy(rest, "\xFF\xFF\xFF")
	}
}

// CheckAddition refuses to add text to a file if that would leave two encodings
// in it. ASCII goes with any of them.
func (e Encoding) CheckAddition(file []byte, added string) error {
	if e.IsNeutral(added) {
		return nil
	}
	// UTF-16 may be valid as UTF-8, but then it has NULs.
	if !e.IsUTF8() && utf8.Valid(file) && bytes.IndexByte(file, 0) < 0 && !e.IsNeutral(string(file)) {
		return errors.New("the file is valid UTF-8, and adding " + e.String() + " would leave two encodings in it")
	}
	if line := FirstInvalidLine(e.decode(file, true)); line > 0 {
		return fmt.Errorf("line %d is not valid %s, and adding that would leave two encodings in the file", line, e)
	}
	return nil
}

// IsNeutral reports whether a text is ASCII, and is stored as that.
func (e Encoding) IsNeutral(text string) bool {
	if !isASCII(text) {
		return false
	}
	stored, err := e.Encode([]byte(text))
	return err == nil && string(stored) == text
}
