// Package spec reads the two halves of a route: its MATCH, and its backend's
// SPEC, which is KIND[:TARGET][?key=value&...].
package spec

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Spec is a parsed SPEC.
type Spec struct {
	Kind string
	// Target is what follows the colon, exactly as written.
	Target string
	// Options are percent-decoded. One given without a value has "".
	Options map[string]string
}

// Parse splits a SPEC. The options start at its last question mark, so a path
// that holds one is followed by another.
func Parse(text string) (Spec, error) {
	head, query := text, ""
	if i := strings.LastIndexByte(text, '?'); i >= 0 {
		head, query = text[:i], text[i+1:]
	}
	s := Spec{Options: map[string]string{}}
	s.Kind, s.Target, _ = strings.Cut(head, ":")
	if s.Kind == "" || strings.Contains(s.Kind, "?") {
		return Spec{}, fmt.Errorf("%q is not a backend: write KIND[:TARGET][?OPTIONS], such as memory or bolt:results.db", Redact(text))
	}
	if strings.ContainsRune(text, 0) {
		return Spec{}, errors.New("a backend's SPEC cannot hold a NUL byte")
	}
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		key, raw, _ := strings.Cut(pair, "=")
		if !optionName.MatchString(key) {
			// The text may be the tail of a password, so it is not repeated.
			return Spec{}, fmt.Errorf("%s: what follows the last ? is not a list of options: end a path that holds a ? with another ?, and in a URL write it as %%3F", s.Kind)
		}
		value, err := url.PathUnescape(raw)
		if err != nil {
			return Spec{}, fmt.Errorf("%s: option %s has a bad percent escape: write a literal %% as %%25", s.Kind, key)
		}
		if _, twice := s.Options[key]; twice {
			return Spec{}, fmt.Errorf("%s: option %s is given twice: keep one", s.Kind, key)
		}
		s.Options[key] = value
	}
	return s, nil
}

var (
	optionName = regexp.MustCompile(`^[A-Za-z][\w.-]*$`)
	escapeOpt  = strings.NewReplacer("%", "%25", "&", "%26", "?", "%3F", "\x00", "%00")

	urlPassword  = regexp.MustCompile(`(?s)(//[^/:]*:).*@`)
	secretOption = regexp.MustCompile(`(?i)([?&\s][\w.-]*(?:password|secret|token|key|authorization)=)[^&]*`)
)

// Text returns the SPEC in full, secrets included.
func (s Spec) Text() string {
	text := s.Kind
	if s.Target != "" {
		text += ":" + s.Target
	}
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(s.Options)) {
		if value := s.Options[key]; value != "" {
			key += "=" + escapeOpt.Replace(value)
		}
		pairs = append(pairs, key)
	}
	if len(pairs) > 0 || strings.Contains(s.Target, "?") {
		text += "?" + strings.Join(pairs, "&")
	}
	return text
}

// String returns the SPEC without its secrets.
func (s Spec) String() string { return Redact(s.Text()) }

// Redact hides the passwords and keys in a SPEC, well formed or not.
func Redact(text string) string {
	return urlPassword.ReplaceAllString(secretOption.ReplaceAllString(text, "${1}xxxxx"), "${1}xxxxx@")
}

// Bool reads a switch. It is on if given bare.
func (s Spec) Bool(key string) (bool, error) {
	value, given := s.Options[key]
	switch strings.ToLower(value) {
	case "":
		return given, nil
	case "true", "1", "yes", "on":
		return true, nil
	case "false", "0", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("option %s=%s: write %[1]s alone, or %[1]s=true or %[1]s=false", key, value)
}

// Size reads a size; it is 0 if not given.
func (s Spec) Size(key string) (int64, error) {
	value, given := s.Options[key]
	if !given {
		return 0, nil
	}
	size, err := ParseSize(value)
	if err != nil {
		return 0, fmt.Errorf("option %s: %w", key, err)
	}
	return size, nil
}

// Duration reads a length of time; it is 0 if not given.
func (s Spec) Duration(key string) (time.Duration, error) {
	value, given := s.Options[key]
	if !given {
		return 0, nil
	}
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("option %s: %q is not a length of time: write it like 90s, 30m or 2h", key, value)
	}
	return d, nil
}
