package mcp

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// defaults are limits that suit a model's context, where the API's own suit a program.
var defaults = map[string]int{"max_count": 1000, "max_bytes": 64 << 10, "max_binary_bytes": 10 << 20}

// prepare adds the defaults, and takes the quotes off numbers and booleans, which
// some models put there. Whatever else is wrong is left for the tool to name.
func prepare(schema *jsonschema.Schema, raw json.RawMessage) any {
	var args map[string]json.RawMessage
	if json.Unmarshal(raw, &args) != nil || args == nil {
		return raw
	}
	for name, property := range schema.Properties {
		value, hasDefault := defaults[name]
		switch given := args[name]; {
		case given != nil && string(given) != "null":
			args[name] = unquote(given, property.Type)
		case hasDefault:
			args[name] = fmt.Append(nil, value)
		}
	}
	return args
}

func unquote(raw json.RawMessage, want string) json.RawMessage {
	var quoted string
	if want == "string" || json.Unmarshal(raw, &quoted) != nil {
		return raw
	}
	bare := json.RawMessage(strings.ToLower(strings.TrimSpace(quoted))) // Python writes True
	var value any
	_ = json.Unmarshal(bare, &value) // other text leaves it nil
	switch value.(type) {
	case bool, float64:
		return bare
	}
	return raw
}
