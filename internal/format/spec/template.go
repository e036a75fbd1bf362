package spec

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"runtime"
	"strings"
)

// A template is text with placeholders, such as users/{user}/{thread}.db. Values
// are escaped as they are filled in, so that different values give different
// text, and none adds a separator. Users' stores are found by the result, so the
// escaping must never change.

// LabelName is the pattern of a placeholder's name.
const LabelName = `[A-Za-z_][A-Za-z0-9_-]{0,63}`

var placeholder = regexp.MustCompile(`\{(` + LabelName + `)\}`)

// escapeMark leads a byte's two hex digits. Deep Agents allows it in a
// namespace, where a percent sign would be a wildcard.
const escapeMark = '+'

// Escaping says which values stay as they are in some kind of text.
type Escaping struct {
	// keep is the punctuation that is left alone, beside letters and digits.
	keep string
	// limit, if set, is the length beyond which a value ends in its hash.
	limit int
	// foldsCase is true where names that differ only in case are the same.
	foldsCase bool
}

// The kinds of text that take values.
var (
	InPath       = Escaping{keep: "-_~@:", limit: 100, foldsCase: runtime.GOOS == "darwin"}
	InNamespace  = Escaping{keep: "-_~@"} // JavaScript's store joins labels by colons
	InIdentifier = Escaping{keep: "-_", limit: 40}
)

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// Escape returns the text that stands for a value.
func (e Escaping) Escape(value string) string {
	var text []byte
	for _, c := range []byte(value) {
		folded := e.foldsCase && 'A' <= c && c <= 'Z'
		if isAlphanumeric(c) && !folded || strings.IndexByte(e.keep, c) >= 0 {
			text = append(text, c)
		} else {
			text = fmt.Appendf(text, "%c%02X", escapeMark, c)
		}
	}
	if e.limit == 0 || len(text) <= e.limit {
		return string(text)
	}
	// No value's own text has two marks in a row.
	hash := fmt.Sprintf("%c%[1]c%.16x", escapeMark, sha256.Sum256([]byte(value)))
	return string(text[:e.limit-len(hash)]) + hash
}

// Placeholders returns the names in a template, or says why it is not one.
func Placeholders(template string) ([]string, error) {
	if strings.ContainsAny(placeholder.ReplaceAllString(template, ""), "{}") {
		return nil, fmt.Errorf("%q has a brace that is no placeholder: write {thread}, or a label such as {user}", template)
	}
	var names []string
	found := placeholder.FindAllStringSubmatchIndex(template, -1)
	for i, at := range found {
		names = append(names, template[at[2]:at[3]])
		if i == len(found)-1 {
			break
		}
		between := template[at[1]:found[i+1][0]]
		if !strings.ContainsAny(between, "./") && (between == "" || between[0] == escapeMark || isAlphanumeric(between[0])) {
			return nil, fmt.Errorf("in %q, two placeholders could run together: put a dot, a slash or a hyphen after the first", template)
		}
	}
	return names, nil
}

// IsTemplate reports whether text has a placeholder.
func IsTemplate(text string) bool { return placeholder.MatchString(text) }

// Expand fills in a template that [Placeholders] accepts.
func (e Escaping) Expand(template string, values map[string]string) string {
	var text strings.Builder
	found, from := placeholder.FindAllStringSubmatchIndex(template, -1), 0
	for i, at := range found {
		here := e
		if i < len(found)-1 {
			// In {a}-{b}, the first value gives up its hyphens.
			if between := template[at[1]:found[i+1][0]]; !strings.ContainsAny(between, "./") {
				here.keep = strings.ReplaceAll(e.keep, between[:1], "")
			}
		}
		text.WriteString(template[from:at[0]])
		text.WriteString(here.Escape(values[template[at[2]:at[3]]]))
		from = at[1]
	}
	return text.String() + template[from:]
}

// MayEqual reports whether two templates without slashes could give the same
// text, each with values of its own. It may say yes where they could not.
func MayEqual(a, b string) bool {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	if len(as) != len(bs) {
		return false
	}
	for i := range as {
		if !mayCover(as[i], bs[i]) || !mayCover(bs[i], as[i]) {
			return false
		}
	}
	return true
}

// mayCover reports whether b could start and end as a must.
func mayCover(a, b string) bool {
	as, bs := placeholder.Split(a, -1), placeholder.Split(b, -1)
	if len(as) == 1 {
		return len(bs) > 1 || a == b
	}
	head, tail, otherHead, otherTail := as[0], as[len(as)-1], bs[0], bs[len(bs)-1]
	open := len(bs) > 1
	return (strings.HasPrefix(otherHead, head) || open && strings.HasPrefix(head, otherHead)) &&
		(strings.HasSuffix(otherTail, tail) || open && strings.HasSuffix(tail, otherTail))
}

// MayNest reports whether two templates of clean paths could give the same path,
// or one below the other.
func MayNest(a, b string) bool {
	isSlash := func(r rune) bool { return r == '/' }
	as, bs := strings.FieldsFunc(a, isSlash), strings.FieldsFunc(b, isSlash)
	for i := range min(len(as), len(bs)) {
		if !MayEqual(as[i], bs[i]) {
			return false
		}
	}
	return true
}

// FixedPart returns a path up to the name that has its first placeholder.
func FixedPart(template string) string {
	at := placeholder.FindStringIndex(template)
	if at == nil {
		return template
	}
	return template[:max(1, strings.LastIndexByte(template[:at[0]], '/'))]
}
