package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/backends/history"
	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/format/text"
)

const (
	defaultSteps = 20
	maxItems     = 100
)

// addHistoryTools offers the tools that work on the history. The daemon applies the
// policy to each. None can force an undo, forget, or delete a checkpoint.
func addHistoryTools(ctx context.Context, o offer) error {
	if err := o.client.Call(ctx, http.MethodGet, "/v1/history/checkpoints", nil, nil); err != nil {
		return err
	}
	addTool(o, "log", api.Reads, listSteps,
		"List the latest steps that changed the workspace, newest first: yours, and those of people and other programs.")
	addTool(o, "diff", api.Reads, showDiff,
		"Show what changed as a patch: in one step, between two points, or by default since the latest checkpoint.")
	addTool(o, "checkpoint", api.Adds, makeCheckpoint,
		"Name the present state of the workspace, to compare with later.")
	addTool(o, "undo", api.Destroys, undoStep,
		"Take back one step. If its files have changed since, nothing is changed, and the conflicts are named.")
	return nil
}

func addTool[A any](o offer, name string, effect api.Effect, run func(context.Context, *api.Client, A) (string, error), description string) {
	schema, err := jsonschema.For[A](nil)
	if err != nil {
		panic(err) // the types are fixed, and a test takes each through here
	}
	o.add(name, description, effect, schema, func(ctx context.Context, client *api.Client, req *mcp.CallToolRequest) *mcp.CallToolResult {
		var args A
		prepared, _ := json.Marshal(prepare(schema, req.Params.Arguments)) // it came as JSON
		decoder := json.NewDecoder(bytes.NewReader(prepared))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&args); err != nil {
			return answer("", "", fmt.Errorf("%w; %s takes %s", err, name, strings.Join(schema.PropertyOrder, ", ")))
		}
		body, err := run(ctx, client, args)
		return answer(body, "", err)
	})
}

// target returns a route with those of the names and values in turn that are set.
func target(route string, pairs ...any) string {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if value := pairs[i+1]; value != "" && value != 0 {
			query.Set(pairs[i].(string), fmt.Sprint(value))
		}
	}
	return "/v1/history/" + route + "?" + query.Encode()
}

func asJSON(value any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came as JSON
	return out.String()
}

type logArgs struct {
	Path   string `json:"path,omitzero" jsonschema:"Only the steps that changed this file, or something in this directory."`
	Limit  int    `json:"limit,omitzero" jsonschema:"The most steps to return; 20 by default, and at most 100."`
	Before int    `json:"before,omitzero" jsonschema:"Only the steps before the one with this id."`
}

func listSteps(ctx context.Context, client *api.Client, args logArgs) (string, error) {
	var page api.StepPage
	limit := min(cmp.Or(args.Limit, defaultSteps), maxItems)
	err := client.Call(ctx, http.MethodGet, target("steps", "changed", true, "path", args.Path, "limit", limit, "before", args.Before), nil, &page)
	if err != nil {
		return "", err
	}
	steps := fitting(page.Steps)
	var out strings.Builder
	for _, step := range steps {
		// These are for the person who audits, and may name what the rules hide.
		step.Paths, step.Denied = nil, nil
		out.WriteString(asJSON(step))
	}
	if len(steps) > 0 && (page.More || len(steps) < len(page.Steps)) {
		fmt.Fprintf(&out, "[for earlier steps, set before to %d]", steps[len(steps)-1].ID)
	}
	return cmp.Or(out.String(), "No step has changed anything."), nil
}

type diffArgs struct {
	Step int    `json:"step,omitzero" jsonschema:"The id of one step from log, instead of from and to."`
	From string `json:"from,omitzero" jsonschema:"A checkpoint's name or a step's id; by default the latest checkpoint."`
	To   string `json:"to,omitzero" jsonschema:"Likewise; by default now."`
	Path string `json:"path,omitzero" jsonschema:"Only this file or directory."`
}

func showDiff(ctx context.Context, client *api.Client, args diffArgs) (string, error) {
	route := target("diff", "binary", "brief", "step", args.Step, "from", args.From, "to", args.To, "path", args.Path)
	response, err := client.Do(ctx, http.MethodGet, route, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	patch, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if len(patch) > maxAnswer {
		patch = append(text.TrimPartial(patch[:maxAnswer]), "\n[cut at the size limit; ask for one path or one step]"...)
	}
	if err != nil {
		return "", err
	}
	return cmp.Or(strings.ToValidUTF8(string(patch), "\uFFFD"), "Nothing has changed."), nil
}

type checkpointArgs struct {
	Name string `json:"name" jsonschema:"A new name, such as before-refactoring."`
}

func makeCheckpoint(ctx context.Context, client *api.Client, args checkpointArgs) (string, error) {
	var made history.Pinned
	if err := client.Call(ctx, http.MethodPost, "/v1/history/checkpoints", args, &made); err != nil {
		return "", err
	}
	return asJSON(made), nil
}

type undoArgs struct {
	Step   int    `json:"step,omitzero" jsonschema:"The id of the step, from log. By default the latest change, which may be someone else's."`
	Path   string `json:"path,omitzero" jsonschema:"Take back only what the step did to this file or directory."`
	DryRun bool   `json:"dry_run,omitzero" jsonschema:"Only tell what would change."`
}

func undoStep(ctx context.Context, client *api.Client, args undoArgs) (string, error) {
	var out history.Outcome
	err := client.Call(ctx, http.MethodPost, "/v1/history/undo", args, &out)
	switch {
	case err != nil:
		return "", err
	case len(out.Conflicts) > 0:
		err = fmt.Errorf("step %d was not undone and nothing changed, because of conflicts at %d paths", out.Undoes, len(out.Conflicts))
	case len(out.Skipped) > 0:
		err = fmt.Errorf("step %d was undone only in part: %d paths were skipped", out.Undoes, len(out.Skipped))
	}
	note := abridge(&out)
	return asJSON(out) + note, err
}

// abridge cuts an outcome's lists to maxItems, and returns a note if it has left changes out.
func abridge(out *history.Outcome) (note string) {
	if len(out.Changes) > maxItems {
		note = fmt.Sprintf("[the first %d of %d changes]", maxItems, len(out.Changes))
	}
	out.Changes = out.Changes[:min(len(out.Changes), maxItems)]
	out.Conflicts = out.Conflicts[:min(len(out.Conflicts), maxItems)]
	out.Skipped = out.Skipped[:min(len(out.Skipped), maxItems)]
	return note
}
