package cli

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/internal/format/spec"
)

// decodeConfig reads a TOML file into s. Errors give the line but never quote
// it, since it may hold a password.
func decodeConfig(name string, text []byte, s *settings) error {
	if name == "-" {
		name = "standard input"
	}
	// Windows editors add a byte order mark, and PowerShell writes UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return fmt.Errorf("%s: %w: save it as UTF-8", name, err)
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(s)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ := first.Position()
		word, known := firstUnknown(reflect.TypeFor[settings](), first.Key())
		if _, err := spec.Clean(word); err != nil {
			return fmt.Errorf("%s, line %d: unknown key: %w", name, line, err)
		}
		return fmt.Errorf("%s, line %d: unknown key %q. %s", name, line, strings.Join(first.Key(), "."), format.Hint(word, known))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := bad.Position()
		if what := oddAt(text, line, column); what != "" {
			return fmt.Errorf("%s, line %d, column %d: %s: remove or retype it", name, line, column, what)
		}
		return fmt.Errorf("%s, line %d, column %d: %s", name, line, column, explainTOML(bad))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for i, route := range s.Routes {
		if route.Match == "" || route.Spec == "" {
			return fmt.Errorf(`%s: [[route]] number %d needs both keys, such as match = "/results/" and spec = "bolt:results.db"`, name, i+1)
		}
	}
	return nil
}

// oddAt names the character at a place in a file, if it is not what it looks like.
func oddAt(text []byte, line, column int) string {
	lines := bytes.Split(text, []byte("\n"))
	if line < 1 || line > len(lines) || column < 1 || column > len(lines[line-1]) {
		return ""
	}
	r, size := utf8.DecodeRune(lines[line-1][column-1:])
	if size == 1 {
		return "" // TOML's own message is the better one
	}
	return spec.DescribeOdd(r)
}

// explainTOML words a mismatch of types for people who do not read our source.
func explainTOML(err *toml.DecodeError) string {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	_, wanted, mismatch := strings.Cut(message, " of type ")
	if !mismatch {
		return message
	}
	switch {
	case wanted == "bool":
		wanted = "true or false, without quotes"
	case wanted == "string":
		wanted = "text in quotes"
	case wanted == "[]string":
		wanted = `a list, such as ["a", "b"]`
	case strings.HasPrefix(wanted, "int"):
		wanted = "a whole number, without quotes"
	case strings.HasPrefix(wanted, "[]"):
		wanted = "tables, each under a [[header]]"
	case strings.HasPrefix(wanted, "mount."), strings.HasPrefix(wanted, "cli."):
		wanted = "a table, under a [header]"
	}
	return "this key takes " + wanted
}

// firstUnknown follows a dotted key through a type, and returns the first word
// that is not there, and those that are.
func firstUnknown(t reflect.Type, key []string) (word string, known []string) {
	for _, word = range key {
		for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			break
		}
		fields, found := reflect.VisibleFields(t), false
		known = nil
		for _, field := range fields {
			if tag, _, _ := strings.Cut(field.Tag.Get("toml"), ","); tag != "" && tag != "-" && !slices.Contains(known, tag) {
				known = append(known, tag)
				if tag == word {
					t, found = field.Type, true
				}
			}
		}
		if !found {
			break
		}
	}
	return word, known
}
