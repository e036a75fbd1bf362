package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/deepmount/deepmount/tools"
)

// decode returns a pointer to the tool's arguments. It is stricter than
// encoding/json, which would let a misspelt "content" empty a file, and would
// put U+FFFD for what is not Unicode.
func (t Tool) decode(body []byte) (any, error) {
	if !utf8.Valid(body) {
		return nil, badArgument("the request is not valid UTF-8: send other bytes as base64, or upload them")
	}
	var given map[string]json.RawMessage
	if len(bytes.TrimSpace(body)) > 0 {
		err := json.Unmarshal(body, &given)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, badArgument("the request is not valid JSON: %v, at byte %d", err, syntax.Offset)
		} else if err != nil {
			return nil, badArgument("the request has to be a JSON object; %s", t.usage())
		}
	}
	args, missing := reflect.New(t.args), ""
	for field, value := range args.Elem().Fields() {
		name, optional := jsonName(field)
		raw := given[name]
		delete(given, name)
		if raw != nil && string(raw) != "null" {
			if err := decodeValue(name, raw, value); err != nil {
				return nil, err
			}
		} else if !optional && missing == "" {
			missing = name
		}
	}
	switch {
	case len(given) > 0:
		return nil, badArgument("unknown argument %.100q; %s", slices.Min(slices.Collect(maps.Keys(given))), t.usage())
	case missing != "":
		return nil, badArgument("the argument %q is missing; %s", missing, t.usage())
	}
	return args.Interface(), nil
}

var typeNames = map[reflect.Kind]string{
	reflect.String: "a string", reflect.Bool: "true or false", reflect.Float64: "a number",
	reflect.Int: "a whole number", reflect.Int64: "a whole number",
}

func decodeValue(name string, raw []byte, into reflect.Value) error {
	if raw[0] != '"' {
		raw = bytes.TrimSuffix(raw, []byte(".0")) // some models write whole numbers so
	}
	if json.Unmarshal(raw, into.Addr().Interface()) != nil {
		want := into.Type()
		if want.Kind() == reflect.Pointer {
			want = want.Elem()
		}
		return badArgument("the argument %q has to be %s, not %.40s", name, typeNames[want.Kind()], raw)
	}
	if into.Kind() == reflect.String && strings.Contains(into.String(), "\uFFFD") && hasLoneSurrogate(raw) {
		return badArgument(`the argument %q holds half of a surrogate pair (\ud800 to \udfff), which is not text: send such bytes as base64`, name)
	}
	return nil
}

// hasLoneSurrogate examines a valid JSON string.
func hasLoneSurrogate(raw []byte) bool {
	unit := func(at int) rune {
		if !bytes.HasPrefix(raw[at:], []byte(`\u`)) {
			return 0
		}
		n, _ := strconv.ParseUint(string(raw[at+2:at+6]), 16, 16) // four hex digits, in valid JSON
		return rune(n)
	}
	for i := 0; i < len(raw); i++ {
		if raw[i] != '\\' {
			continue
		}
		if first := unit(i); utf16.IsSurrogate(first) {
			i += 6
			if utf16.DecodeRune(first, unit(i)) == utf8.RuneError {
				return true
			}
		}
		i++
	}
	return false
}

// usage names the tool's arguments.
func (t Tool) usage() string {
	var names []string
	for field := range t.args.Fields() {
		name, optional := jsonName(field)
		if !optional {
			name += " (required)"
		}
		names = append(names, name)
	}
	return t.Name + " takes " + strings.Join(names, ", ")
}

// Failure is the part of every answer that tells of an error.
type Failure struct {
	Error string     `json:"error,omitzero" jsonschema:"What went wrong and how to mend it, for a model or a person."`
	Code  tools.Code `json:"code,omitzero" jsonschema:"The same for programs."`
}

func failureOf(err error) Failure {
	if e, ok := errors.AsType[*tools.Error](err); ok {
		return Failure{e.Message, e.Code}
	} else if err != nil {
		return Failure{err.Error(), tools.CodeIO}
	}
	return Failure{}
}

// EncodeResult returns an answer: every field of the result, which may be nil, and
// then of the [Failure]. What is unset is null, as it is None in Deep Agents.
func EncodeResult(result any, err error) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	separator := `{"`
	for _, part := range []any{result, failureOf(err)} {
		if part == nil {
			continue
		}
		for field, value := range reflect.Indirect(reflect.ValueOf(part)).Fields() {
			name, optional := jsonName(field)
			out.WriteString(separator + name + `":`)
			separator = `,"`
			if optional && value.IsZero() {
				out.WriteString("null")
				continue
			}
			_ = encoder.Encode(value.Interface()) // results hold nothing that JSON cannot
			out.Truncate(out.Len() - len("\n"))
		}
	}
	out.WriteString("}\n")
	return out.Bytes()
}
