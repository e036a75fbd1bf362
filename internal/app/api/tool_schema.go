package api

import (
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/deepmount/deepmount/tools"
)

var enums = map[reflect.Type]*jsonschema.Schema{
	reflect.TypeFor[tools.Dialect](): enum(tools.Python, tools.JavaScript),
	reflect.TypeFor[tools.Truncation](): enum(
		tools.TruncatedByBudget, tools.TruncatedByMode, tools.TruncatedByFailure),
	reflect.TypeFor[tools.Code](): enum(
		tools.CodeNotFound, tools.CodePermissionDenied, tools.CodeIsDirectory, tools.CodeInvalidPath,
		tools.CodeNotDirectory, tools.CodeInvalidArgument, tools.CodeExists, tools.CodeNoMatch,
		tools.CodeMultipleMatches, tools.CodeStaleVersion, tools.CodeNotText, tools.CodeTooLarge,
		tools.CodeNoSpace, tools.CodeBusy, tools.CodeUnsupported, tools.CodeCancelled, tools.CodeApprovalRequired, tools.CodeIO),
}

func enum[T ~string](values ...T) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "string"}
	for _, v := range values {
		s.Enum = append(s.Enum, string(v))
	}
	return s
}

func schemaOf(t reflect.Type) *jsonschema.Schema {
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: enums})
	if err != nil {
		panic(err) // the types are fixed, and a test takes each through here
	}
	return s
}

// InputSchema describes the tool's arguments, without the named ones. Each has a
// single type, since several model providers refuse more.
func (t Tool) InputSchema(without ...string) *jsonschema.Schema {
	s := schemaOf(t.args)
	for _, name := range without {
		delete(s.Properties, name)
	}
	s.PropertyOrder = slices.DeleteFunc(s.PropertyOrder, func(name string) bool { return s.Properties[name] == nil })
	for _, property := range s.Properties {
		if types := property.Types; types != nil {
			property.Type, property.Types = types[len(types)-1], nil
		}
	}
	return s
}
