package text

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// lookalikes holds, by the ASCII character that they pass for, those that Unicode
// does not decompose into it. The letters are Cyrillic and Greek.
var lookalikes = func() map[rune]rune {
	table := map[rune]rune{}
	for plain, others := range map[rune]string{
		'\'': "‘’‚‛′ʼ", '"': "“”„‟«»", '-': "‐‒–—―−", '/': "⁄∕⧸", '*': "∗⁎✱", ':': "∶꞉", 'x': "×х",
		'a': "а", 'c': "с", 'e': "е", 'i': "і", 'o': "оο", 'p': "р", 's': "ѕ", 'y': "у",
		'A': "АΑ", 'B': "ВΒ", 'C': "С", 'E': "ЕΕ", 'H': "НΗ", 'K': "КΚ", 'M': "МΜ",
		'O': "ОΟ", 'P': "РΡ", 'T': "ТΤ", 'X': "ХΧ",
	} {
		for _, other := range others {
			table[other] = plain
		}
	}
	return table
}()

// appendSkeleton appends what a character has in common with its look-alikes,
// which is nothing for an invisible one.
func appendSkeleton(dst []byte, r rune) []byte {
	if r < utf8.RuneSelf {
		return append(dst, byte(r))
	}
	for _, part := range norm.NFKD.String(string(r)) {
		if plain, ok := lookalikes[part]; ok {
			part = plain
		}
		if !unicode.In(part, unicode.Cf, unicode.Variation_Selector) {
			dst = utf8.AppendRune(dst, part)
		}
	}
	return dst
}

// Skeleton returns the same for two texts that differ only by look-alikes: curly
// quotes, dashes, special spaces, invisible characters and Unicode forms.
func Skeleton(text string) string {
	if isASCII(text) {
		return text
	}
	out := make([]byte, 0, len(text))
	for _, r := range text {
		out = appendSkeleton(out, r)
	}
	return string(out)
}

// Difference is the first place at which a text is not as it was typed.
type Difference struct {
	At            int // in bytes
	Actual, Typed string
}

// Differ compares the starts of two texts.
func Differ(actual, typed string) Difference {
	for at := 0; ; {
		a, b := firstCharacter(actual[at:]), firstCharacter(typed[at:])
		if a != b || a == "" {
			return Difference{at, a, b}
		}
		at += len(a)
	}
}

// firstCharacter includes the accents that combine with it.
func firstCharacter(text string) string {
	return text[:max(0, norm.NFC.NextBoundaryInString(text, true))]
}

// String returns a phrase such as `"’" (U+2019) in place of "'" (U+0027)`.
func (d Difference) String() string {
	switch {
	case d.Actual != "" && Skeleton(d.Actual) == "":
		return "an invisible " + spell(d.Actual)
	case d.Typed != "" && Skeleton(d.Typed) == "":
		return "no invisible " + spell(d.Typed)
	}
	return spell(d.Actual) + " in place of " + spell(d.Typed)
}

func spell(character string) string {
	return fmt.Sprintf("%q (%s)", character, strings.Trim(fmt.Sprintf("%U", []rune(character)), "[]"))
}

// FindLookalike looks for a text that differs from old only by look-alikes. It
// returns the first of them and its line, from 1, or else 0.
func (d *Document) FindLookalike(old string) (line int, first Difference) {
	shown, old := string(d.shown), string(withLF([]byte(old)))
	needle := Skeleton(old)
	before := strings.Index(Skeleton(shown), needle)
	if before < 0 || needle == "" {
		return 0, Difference{}
	}
	var part []byte
	for start, r := range shown {
		part = appendSkeleton(part[:0], r)
		before -= len(part)
		if before < 0 {
			first = Differ(shown[start:], old)
			return 1 + strings.Count(shown[:start+first.At], "\n"), first
		}
	}
	return 0, Difference{}
}
