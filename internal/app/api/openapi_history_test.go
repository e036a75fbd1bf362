package api

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/mount"
)

const pointText = `a checkpoint's name, a step's number for after that step, a number and "^" for before it, or "now"`

// historyParameters gives each parameter's type and meaning.
var historyParameters = map[string][2]string{
	"limit":   {"integer", "The most items to return; 100 by default, and at most 10,000."},
	"offset":  {"integer", "How many of the step's changes to skip."},
	"before":  {"integer", "Only steps with a smaller ID."},
	"after":   {"integer", "Only steps with a greater ID, oldest first. Without it, steps come newest first, and follow starts at the present."},
	"path":    {"string", "A workspace path."},
	"thread":  {"string", "Only the tool calls of this thread."},
	"tool":    {"string", "Only the calls of this tool."},
	"kind":    {"string", "Only steps of this kind: " + strings.Join(StepKinds, ", ") + "."},
	"since":   {"string", "Only steps that ended at or after this RFC 3339 time."},
	"until":   {"string", "Only steps that began at or before this RFC 3339 time."},
	"changed": {"boolean", "Only steps that changed something."},
	"from":    {"string", "The point to compare from, by default the latest checkpoint or else the oldest point kept: " + pointText + "."},
	"to":      {"string", "The point to compare to; now by default."},
	"step":    {"integer", "Instead of two points, what this step changed."},
	"binary":  {"string", "With brief, only say that binary files differ."},
	"at":      {"string", "The point, now by default: " + pointText + "."},
	"{id}":    {"integer", "The step."},
	"{name}":  {"string", "The checkpoint."},
}

func historyFragment(t *testing.T) map[string]any {
	ref := func(name string) *jsonschema.Schema {
		return &jsonschema.Schema{Ref: "#/components/schemas/History" + name}
	}
	named := []reflect.Type{reflect.TypeFor[history.Step](), reflect.TypeFor[history.Change](), reflect.TypeFor[history.Outcome](), reflect.TypeFor[history.Checkpoint]()}
	schemaOf := func(of reflect.Type, inline bool) *jsonschema.Schema {
		known := map[reflect.Type]*jsonschema.Schema{
			reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
			reflect.TypeFor[json.RawMessage](): {Description: "As the tool takes or returns it, with only the start of what is long."},
		}
		for _, other := range named {
			if !inline || other != of {
				known[other] = ref(other.Name())
			}
		}
		schema, err := jsonschema.ForType(of, &jsonschema.ForOptions{TypeSchemas: known})
		if err != nil {
			t.Fatal(err)
		}
		return schema
	}
	content := func(like any) object {
		if mediaType, ok := like.(string); ok {
			return object{mediaType: object{"schema": object{"type": "string"}}}
		}
		return object{"application/json": object{"schema": schemaOf(reflect.TypeOf(like), false)}}
	}
	paths := map[string]object{}
	add := func(method, path, id, summary string, body, answer any, names ...string) {
		op := object{"operationId": id, "summary": summary, "tags": []string{"history"}, "responses": object{
			"200":     object{"description": "Done.", "content": content(answer)},
			"default": object{"$ref": "#/components/responses/HistoryRefusal"},
		}}
		if body != nil {
			op["requestBody"] = object{"content": content(body)}
		}
		list := []object{{"$ref": "#/components/parameters/ThreadId"}, {"$ref": "#/components/parameters/Labels"}, {"$ref": "#/components/parameters/Fork"}}
		for _, name := range names {
			in, about := "query", historyParameters[name]
			if name[0] == '{' {
				in = "path"
			}
			list = append(list, object{"name": strings.Trim(name, "{}"), "in": in, "required": in == "path", "description": about[1], "schema": object{"type": about[0]}})
		}
		op["parameters"] = list
		path = "/v1/history/" + path
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][method] = op
	}
	add("get", "steps", "listSteps", "A page of steps, each with its first changes.", nil, StepPage{}, stepParameters...)
	add("get", "steps/{id}", "getStep", "One step with its arguments, result and output, and a page of its changes.", nil, history.Step{}, "{id}", "offset", "limit")
	add("get", "follow", "followSteps", "New steps as they happen, one a line. A running step is sent again when it changes.", nil, "application/x-ndjson", stepParameters...)
	add("get", "versions", "listVersions", "The steps that changed a path, also under its earlier names.", nil, VersionPage{}, stepParameters...)
	add("get", "diff", "diffHistory", "A patch that git apply takes. Lines that start with # name what it cannot show.", nil, "text/x-diff", "from", "to", "step", "path", "binary")
	diff := paths["/v1/history/diff"]["get"].(object)
	for _, shared := range []string{"DiffAll", "DiffSumIgnored", "DiffStat"} {
		diff["parameters"] = append(diff["parameters"].([]object), object{"$ref": "#/components/parameters/" + shared})
	}
	diff["responses"].(object)["200"].(object)["content"].(object)["application/json"] = object{"schema": object{"$ref": "#/components/schemas/DiffStat"}}
	add("get", "content", "readPast", "A file's bytes, or a symlink's target, at a point. It honours Range.", nil, "application/octet-stream", "path", "at")
	add("get", "tree", "listPast", "A directory's entries at a point.", nil, PastTree{}, "path", "at")
	add("get", "checkpoints", "listCheckpoints", "The checkpoints, oldest first.", nil, CheckpointList{})
	add("post", "checkpoints", "checkpoint", "Name the present. With Accept: "+linesType+", lines of progress come first.", mount.CheckpointOptions{}, history.Pinned{})
	made := paths["/v1/history/checkpoints"]["post"].(object)["responses"].(object)["200"].(object)["content"].(object)
	made[linesType] = content(CheckpointLine{})["application/json"]
	add("delete", "checkpoints/{name}", "deleteCheckpoint", "Forget a checkpoint.", nil, struct{}{}, "{name}")
	add("post", "undo", "undo", "Take back a step, by default the latest, or its part at a path. With conflicts in the answer, nothing was changed.", mount.UndoOptions{}, history.Outcome{})
	add("post", "restore", "restore", "Make a path, or the workspace, what it was at a point. With conflicts in the answer, nothing was changed.", mount.RestoreOptions{}, history.Outcome{})
	add("post", "forget", "forget", "Remove a path's past, or all of the history, for good.", mount.ForgetOptions{}, history.Forgotten{})

	schemas := object{}
	for _, of := range named {
		schemas["History"+of.Name()] = schemaOf(of, true)
	}
	refusal := object{
		"description": "400 for bad input, 403 from the policy, 404 for an unknown step, checkpoint or path or with history off, 409 for a taken name or a running step, 410 for content that is not kept, 507 for a checkpoint that does not fit.",
		"content": content(struct {
			Error string `json:"error"`
			Code  string `json:"code,omitempty"`
		}{}),
	}
	return object{"paths": paths, "components": object{"schemas": schemas, "responses": object{"HistoryRefusal": refusal}}}
}
