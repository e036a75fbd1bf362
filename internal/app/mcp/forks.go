package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/mount"
)

// forkArgument has any other tool work in a fork, at the same paths.
const forkArgument = "fork"

// addForkTools offers fork and merge. No tool deletes a fork, which may be someone else's.
func addForkTools(o offer) {
	addTool(o, "fork", api.Adds, makeFork,
		"Make a separate copy of the workspace at once, to try something in. Give its name to the other tools as fork. With no name, list the forks.")
	addTool(o, "merge", api.Destroys, mergeFork,
		"Bring a fork's changes into the workspace, as one step that undo takes back. If there are conflicts, nothing is changed, and they are named.")
}

func addForkArgument(schema *jsonschema.Schema) {
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{}
	}
	schema.Properties[forkArgument] = &jsonschema.Schema{Type: "string", Description: "Work in the fork of this name, instead of the workspace itself."}
	schema.PropertyOrder = append(schema.PropertyOrder, forkArgument)
}

// takeForkArgument removes that argument from a call, and returns the client for the call.
func takeForkArgument(client *api.Client, call *mcp.CallToolParamsRaw) (*api.Client, error) {
	var args map[string]json.RawMessage
	_ = json.Unmarshal(call.Arguments, &args) // the tool names what is no object
	given := args[forkArgument]
	if given == nil {
		return client, nil
	}
	var name string
	if err := json.Unmarshal(given, &name); err != nil {
		return nil, errors.New(`the argument "fork" has to be a fork's name, as a string`)
	}
	delete(args, forkArgument)
	call.Arguments = json.RawMessage(asJSON(args))
	if name == "" { // some models fill in every argument
		return client, nil
	}
	return client.InFork(name), nil
}

type forkArgs struct {
	Name string `json:"name,omitzero" jsonschema:"A new name, such as try-caching."`
	At   string `json:"at,omitzero" jsonschema:"A checkpoint's name or a step's id to start from; by default now."`
}

func makeFork(ctx context.Context, client *api.Client, args forkArgs) (string, error) {
	if args == (forkArgs{}) {
		return listForks(ctx, client)
	}
	var made mount.Fork
	if err := client.Call(ctx, http.MethodPost, "/v1/forks", args, &made); err != nil {
		return "", err
	}
	text := fmt.Sprintf("Made the fork. To work in it, add fork=%q to a tool's arguments; the paths are the same.", made.Name)
	if len(made.Uncovered) > 0 {
		text += " It lacks: " + asJSON(made.Uncovered)
	}
	return text, nil
}

func listForks(ctx context.Context, client *api.Client) (string, error) {
	var list api.ForkList
	if err := client.Call(ctx, http.MethodGet, "/v1/forks", nil, &list); err != nil {
		return "", err
	}
	var out strings.Builder
	for _, f := range fitting(list.Forks) {
		out.WriteString(asJSON(f))
	}
	return cmp.Or(out.String(), "There are no forks."), nil
}

type mergeArgs struct {
	Name     string   `json:"name" jsonschema:"The fork's name."`
	Paths    []string `json:"paths,omitzero" jsonschema:"Only these files and directories."`
	Strategy string   `json:"strategy,omitzero" jsonschema:"Settles conflicts: ours keeps the workspace's side, theirs takes the fork's, and markers writes both into a text for you to edit."`
	DryRun   bool     `json:"dry_run,omitzero" jsonschema:"Only tell what would change."`
}

func mergeFork(ctx context.Context, client *api.Client, args mergeArgs) (string, error) {
	if args.Name == "" {
		return "", errors.New(`the argument "name" is missing: the fork tool lists the forks`)
	}
	var merged mount.Merged
	request := mount.MergeOptions{Paths: args.Paths, Strategy: args.Strategy, DryRun: args.DryRun}
	err := client.Call(ctx, http.MethodPost, api.ForkPath(args.Name)+"/merge", request, &merged)
	switch {
	case err != nil:
		return "", err
	case len(merged.Conflicts) > 0:
		err = fmt.Errorf("nothing was merged, because of conflicts at %d paths: merge again with a strategy, or with only some paths", len(merged.Conflicts))
	case len(merged.Skipped) > 0:
		err = fmt.Errorf("it was merged only in part: %d paths were skipped, and merging again tries those", len(merged.Skipped))
	}
	merged.Changes = api.WithoutGitObjects(merged.Changes)
	merged.Settled = merged.Settled[:min(len(merged.Settled), maxItems)]
	note := abridge(&merged.Outcome)
	return asJSON(merged) + note, err
}
