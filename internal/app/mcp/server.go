// Package mcp offers a running workspace's tools to an MCP client.
package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/tools"
)

const (
	// maxAnswer bounds a listing, a search's results or a patch.
	maxAnswer = 128 << 10
	// firstWithAudio is the first version of the protocol that has such content.
	firstWithAudio = "2025-03-26"
)

// Serve offers the tools that the workspace grants, until the input ends.
func Serve(ctx context.Context, client *api.Client, withHistory bool, in io.Reader, out io.Writer) error {
	granted, err := client.OfferedTools(ctx)
	if err != nil {
		return err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "deepmount", Version: process.Version}, &mcp.ServerOptions{
		Instructions: "These tools work on a workspace that people may be editing too. Paths start at /, its top. " +
			"Pass the version from read_file when you change a file, so as not to overwrite what someone has just saved.",
	})
	offered := offer{server: server, client: client, inForks: withHistory}
	for _, tool := range granted {
		schema, whole := tool.InputSchema("dialect", "max_binary_bytes"), tool.InputSchema()
		for name, most := range map[string]string{"max_count": "matches", "max_bytes": "bytes of text"} {
			if property := schema.Properties[name]; property != nil {
				property.Description = fmt.Sprintf("The most %s to return; %d by default.", most, defaults[name])
			}
		}
		offered.add(tool.Name, tool.Description, tool.Effect, schema, func(ctx context.Context, client *api.Client, req *mcp.CallToolRequest) *mcp.CallToolResult {
			result := tool.NewResult()
			err := client.CallTool(ctx, tool.Name, prepare(whole, req.Params.Arguments), result)
			hello := req.Session.InitializeParams()
			return present(result, err, hello == nil || hello.ProtocolVersion >= firstWithAudio)
		})
	}
	if withHistory {
		if err := addHistoryTools(ctx, offered); err != nil {
			return err
		}
		addForkTools(offer{server: server, client: client})
	}
	return server.Run(ctx, newTransport(in, out))
}

// offer adds tools to a server.
type offer struct {
	server *mcp.Server
	client *api.Client
	// inForks gives each tool the argument that has it work in a fork.
	inForks bool
}

type handler func(context.Context, *api.Client, *mcp.CallToolRequest) *mcp.CallToolResult

func (o offer) add(name, description string, effect api.Effect, schema *jsonschema.Schema, handle handler) {
	if o.inForks {
		addForkArgument(schema)
	}
	tool := &mcp.Tool{Name: name, Description: description, InputSchema: schema, Annotations: annotations(name, effect)}
	o.server.AddTool(tool, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if !o.inForks {
			return handle(ctx, o.client, req), nil
		}
		client, err := takeForkArgument(o.client, req.Params)
		if err != nil {
			return answer("", "", err), nil
		}
		return handle(ctx, client, req), nil
	})
}

func annotations(tool string, effect api.Effect) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{
		ReadOnlyHint:    effect == api.Reads,
		DestructiveHint: new(effect == api.Destroys),
		IdempotentHint:  effect == api.Reads || tool == "write_file" || tool == "delete",
		OpenWorldHint:   new(tool == "execute"),
	}
}

// present gives a result as text for the model, and as data for programs.
func present(result any, err error, takesAudio bool) *mcp.CallToolResult {
	if read, ok := result.(*tools.ReadResult); ok && read.FileData.Encoding == "base64" {
		return &mcp.CallToolResult{Content: []mcp.Content{media(read, takesAudio), &mcp.TextContent{Text: "[version " + read.Version + "]"}}}
	}
	cut := shorten(result)
	body, note := describe(result, err == nil && cut == "")
	out := answer(body, cmp.Or(cut, note), err)
	out.StructuredContent = json.RawMessage(api.EncodeResult(result, err))
	return out
}

func answer(body, note string, err error) *mcp.CallToolResult {
	out := &mcp.CallToolResult{IsError: err != nil}
	if err != nil {
		note = "Error: " + err.Error()
	} else if note != "" {
		note = "[" + note + "]"
	}
	for _, text := range []string{body, note} {
		if text != "" {
			out.Content = append(out.Content, &mcp.TextContent{Text: text})
		}
	}
	return out
}

// shorten cuts a list down to maxAnswer, and returns a note if it has done so.
func shorten(result any) string {
	var before, after int
	switch r := result.(type) {
	case *tools.LsResult:
		before, r.Entries = len(r.Entries), fitting(r.Entries)
		after = len(r.Entries)
	case *tools.GlobResult:
		before, r.Matches = len(r.Matches), fitting(r.Matches)
		after = len(r.Matches)
		if after < before {
			r.Truncated, r.TruncationReason = true, tools.TruncatedByBudget
		}
	case *tools.GrepResult:
		before, r.Matches = len(r.Matches), fitting(r.Matches)
		after = len(r.Matches)
		if after < before {
			r.Truncated, r.TruncationReason = true, tools.TruncatedByBudget
		}
	}
	if after == before {
		return ""
	}
	return fmt.Sprintf("there may be more: only the first %d of %d fit the size limit, so ask for less with glob or grep", after, before)
}

// fitting returns as many items as maxAnswer has room for.
func fitting[T any](items []T) []T {
	size := 0
	for i, item := range items {
		size += len(asJSON(item))
		if size > maxAnswer {
			return items[:i]
		}
	}
	return items
}

// describe words a result. After a failure, only what a search found is of use.
func describe(result any, succeeded bool) (body, note string) {
	done := func(text string) string {
		if succeeded {
			return text
		}
		return ""
	}
	switch r := result.(type) {
	case *tools.LsResult:
		return cmp.Or(listFiles(r.Entries), done("The directory is empty.")), ""
	case *tools.GlobResult:
		return cmp.Or(listFiles(r.Matches), done("No files found.")), api.TruncationNote(r.TruncationReason)
	case *tools.GrepResult:
		lines := strings.Join(slices.Collect(api.GrepLines(r.Matches)), "\n")
		return cmp.Or(lines, done("No matches found.")), api.TruncationNote(r.TruncationReason)
	case *tools.ReadResult:
		note = api.PageNote(r)
		if r.NoLinesRequested {
			note = "no lines were requested"
		} else if r.FileData.Content == "" {
			note = "the file is empty"
		}
		return r.FileData.Content, strings.TrimPrefix(note+"; version "+r.Version, "; ")
	case *tools.WriteResult:
		return done("Wrote " + r.Path), "version " + r.Version
	case *tools.EditResult:
		return done(fmt.Sprintf("Replaced %d in %s", r.Occurrences, r.Path)), "version " + r.Version
	case *tools.PathResult:
		return done("Done: " + r.Path), ""
	case *tools.ExecuteResult:
		return done(r.Output), changedNote(r.Changed)
	}
	return "", ""
}

func changedNote(changed *tools.ChangedFiles) string {
	if changed == nil {
		return ""
	}
	var parts []string
	for _, file := range changed.Files {
		part := file.Change + " " + file.Path
		if file.To != "" {
			part += " to " + file.To
		}
		parts = append(parts, part)
	}
	if more := changed.Total - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more changes", more))
	}
	return strings.Join(parts, ", ")
}

func listFiles(files []tools.FileInfo) string {
	lines := make([]string, len(files))
	for i, f := range files {
		lines[i] = f.Path
		if !f.IsDir {
			lines[i] += fmt.Sprintf(" (%d bytes)", f.Size)
		}
	}
	return strings.Join(lines, "\n")
}

// modelImages are the types that all providers take. Another would fail the request.
var modelImages = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

func media(r *tools.ReadResult, takesAudio bool) mcp.Content {
	data, _ := base64.StdEncoding.DecodeString(r.FileData.Content) // the workspace encoded it
	switch {
	case slices.Contains(modelImages, r.MimeType):
		return &mcp.ImageContent{Data: data, MIMEType: r.MimeType}
	case takesAudio && strings.HasPrefix(r.MimeType, "audio/"):
		return &mcp.AudioContent{Data: data, MIMEType: r.MimeType}
	}
	return &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "deepmount:" + r.Version, MIMEType: r.MimeType, Blob: data}}
}
