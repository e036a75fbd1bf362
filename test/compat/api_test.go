package compat

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// The API's own tests hold its description to what it serves.
func TestAPIRoutes(t *testing.T) {
	w := harness.New(t)
	w.Command = "serve"
	w.Start()
	response, err := w.HTTP().Get("http://deepmount/v1/openapi.json")
	harness.Check(t, err)
	defer response.Body.Close()
	var d description
	harness.Check(t, json.NewDecoder(response.Body).Decode(&d.root))
	for path, methods := range d.root.child("paths") {
		for method, operation := range methods.(map[string]any) {
			d.operation(strings.ToUpper(method)+" "+path, operation.(map[string]any))
		}
	}
	checkFacts(t, "api.txt", d.facts)
}

// object is a JSON object.
type object map[string]any

func (o object) child(key string) object {
	child, _ := o[key].(map[string]any)
	return child
}

func (o object) list(key string) []any {
	list, _ := o[key].([]any)
	return list
}

// description turns an OpenAPI document into facts.
type description struct {
	root  object
	facts []string
}

// resolve follows a reference.
func (d *description) resolve(value any) object {
	o, _ := value.(map[string]any)
	ref, isRef := o["$ref"].(string)
	if !isRef {
		return o
	}
	target := d.root
	for key := range strings.SplitSeq(strings.TrimPrefix(ref, "#/"), "/") {
		target = target.child(key)
	}
	return target
}

func (d *description) operation(route string, operation object) {
	var required []string
	for _, value := range operation.list("parameters") {
		parameter := d.resolve(value)
		name := fmt.Sprint(parameter["in"], " ", parameter["name"])
		d.schema(route+" "+name, parameter["schema"], true)
		if parameter["required"] == true {
			required = append(required, name)
		}
	}
	slices.Sort(required)
	d.facts = append(d.facts, fmt.Sprint(route, " requires ", required))
	d.content(route+" takes", operation["requestBody"], true)
	for status, response := range operation.child("responses") {
		if strings.HasPrefix(status, "2") {
			d.content(route+" gives "+status, response, false)
		}
	}
}

func (d *description) content(at string, body any, sent bool) {
	for mediaType, media := range d.resolve(body).child("content") {
		d.schema(at+" "+mediaType+" ", d.resolve(media)["schema"], sent)
	}
}

// schema notes the types of a value and of all in it. For a value that callers
// send, it also notes what is required, which may not grow.
func (d *description) schema(at string, value any, sent bool) {
	schema := d.resolve(value)
	for _, typ := range append(schema.list("type"), schema["type"]) {
		if name, named := typ.(string); named {
			d.facts = append(d.facts, at+": "+name)
		}
	}
	if sent && schema["properties"] != nil {
		d.facts = append(d.facts, fmt.Sprint(at, " requires ", schema.list("required")))
	}
	for name, property := range schema.child("properties") {
		d.schema(at+"."+name, property, sent)
	}
	if schema["items"] != nil {
		d.schema(at+"[]", schema["items"], sent)
	}
	for _, choice := range slices.Concat(schema.list("anyOf"), schema.list("oneOf"), schema.list("allOf")) {
		d.schema(at, choice, sent)
	}
}
