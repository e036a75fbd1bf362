package api

import (
	"maps"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/deepmount/deepmount/tools"
)

// answerSchema describes what EncodeResult makes of a result type.
func answerSchema(result reflect.Type) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, part := range []*jsonschema.Schema{schemaOf(result), schemaOf(reflect.TypeFor[Failure]())} {
		for name, p := range part.Properties {
			if !slices.Contains(part.Required, name) && p.Type != "" {
				p.Type, p.Types = "", []string{"null", p.Type}
				if p.Enum != nil {
					p.Enum = append(slices.Clone(p.Enum), nil)
				}
			}
		}
		maps.Copy(s.Properties, part.Properties)
		s.PropertyOrder = append(s.PropertyOrder, part.PropertyOrder...)
		s.AdditionalProperties = part.AdditionalProperties
	}
	s.Required = s.PropertyOrder
	s.Properties["code"] = &jsonschema.Schema{Ref: "#/components/schemas/ToolErrorCode"}
	return s
}

func errorCodes() []any { return append(slices.Clone(enums[reflect.TypeFor[tools.Code]()].Enum), nil) }

func toolsFragment() object {
	ref := func(kind, name string) object { return object{"$ref": "#/components/" + kind + "/" + name} }
	asJSON := func(schema any) object { return object{"application/json": object{"schema": schema}} }
	parameter := func(in, name, description string) object {
		return object{"in": in, "name": name, "description": description, "required": name == "path", "schema": object{"type": "string"}}
	}
	operation := func(id, summary string, body, success object, parameters ...any) object {
		op := object{
			"operationId": id, "summary": summary,
			"parameters": append(parameters, ref("parameters", "ThreadId"), ref("parameters", "Labels"), ref("parameters", "Fork"), ref("parameters", "CallId"), ref("parameters", "PlainPaths"), ref("parameters", "Approved")),
			"responses":  object{"200": success, "default": ref("responses", "ToolRefusal")},
		}
		if body != nil {
			op["requestBody"] = object{"required": true, "content": body}
		}
		return op
	}
	answer := func(description string, result reflect.Type) object {
		return object{"description": description, "content": asJSON(answerSchema(result))}
	}
	raw := object{"application/octet-stream": object{}}
	path := parameter("query", "path", "The file's absolute path.")
	dialect := parameter("query", "dialect", "With js, the path may be relative to /.")
	paths := object{
		"/v1/tools": object{"get": operation("list_tools", "List the tools that the workspace grants.", nil, answer("The tools.", reflect.TypeFor[listing]()))},
		"/v1/files": object{
			"get": operation("download", "Get a file's bytes.", nil, object{"description": "The bytes. If reading fails part of the way, the connection is cut.", "content": raw}, path, dialect),
			"put": operation("upload", "Create or overwrite a file with any bytes, atomically.", raw, answer("The file is stored.", reflect.TypeFor[tools.WriteResult]()),
				path, parameter("query", "version", "Fail if the file has changed since this version."), dialect),
		},
	}
	for _, tool := range catalog {
		paths["/v1/tools/"+tool.Name] = object{"post": operation(tool.Name, tool.Description,
			asJSON(tool.InputSchema()), answer("The result. If the tool failed, error and code are set.", tool.result))}
	}
	refusalCodes := []string{codeNotPerThread, codeUnauthorized, codeForbidden, codeTimeout}
	for _, known := range workspaceErrors {
		refusalCodes = append(refusalCodes, known.code)
	}
	refusal := answerSchema(reflect.TypeFor[struct{}]())
	refusal.Properties["code"] = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{refusal.Properties["code"], {Ref: "#/components/schemas/RefusalCode"}}}
	return object{"paths": paths, "components": object{
		"parameters": object{
			"ThreadId":   parameter("header", threadHeader, "The conversation behind the call, percent-encoded. With --per-thread it picks the workspace, and otherwise it only marks the history."),
			"Labels":     parameter("header", labelsHeader, "With --per-thread, the thread's labels, as in user=ann,org=acme, with values percent-encoded."),
			"Fork":       parameter("header", forkHeader, "The fork to work in: NAME, or NAME/NAME for a fork's fork."),
			"PlainPaths": parameter("header", plainPathsHeader, "With 1, a file is reached only by its own workspace path, and a listing that an ask rule would shorten fails with approval_required."),
			"Approved":   parameter("header", approvedHeader, "With 1, the call passes ask rules, since a person has approved it. With 0, a listing that an ask rule would shorten fails with approval_required."),
			"CallId":     parameter("header", callHeader, "The model's tool call, for the history; percent-encoded."),
		},
		"responses": object{"ToolRefusal": object{"description": "The request was refused.", "content": asJSON(refusal)}},
		"schemas":   object{"RefusalCode": object{"description": "Why a request reached no workspace.", "enum": refusalCodes}, "ToolErrorCode": object{"description": "The error for programs.", "enum": errorCodes()}},
	}}
}
