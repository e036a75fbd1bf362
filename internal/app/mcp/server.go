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

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/tools"
)

// Limits that suit a model's context, where the API's own suit a program.
const (
	defaultMaxCount = 1000
	maxBinaryBytes  = 10 << 20
)

// Serve offers the tools that the workspace grants, until the input ends.
func Serve(ctx context.Context, client *api.Client, in io.Reader, out io.Writer) error {
	granted, err := client.OfferedTools(ctx)
	if err != nil {
		return err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "deepmount", Version: process.Version}, &mcp.ServerOptions{
		Instructions: "These tools work on a workspace that people may be editing too. Paths start at /, its top. " +
			"Pass the version from read_file when you change a file, so as not to overwrite what someone has just saved.",
	})
	for _, tool := range granted {
		schema := tool.InputSchema("dialect", "max_binary_bytes")
		if count := schema.Properties["max_count"]; count != nil {
			count.Description = fmt.Sprintf("The most matches to return; %d by default.", defaultMaxCount)
		}
		server.AddTool(&mcp.Tool{
			Name: tool.Name, Description: tool.Description, InputSchema: schema,
			Annotations: &mcp.ToolAnnotations{
				ReadOnlyHint:    tool.Effect == api.Reads,
				DestructiveHint: new(tool.Effect == api.Destroys),
				IdempotentHint:  tool.Effect == api.Reads || tool.Name == "write_file" || tool.Name == "delete",
				OpenWorldHint:   new(tool.Name == "execute"),
			},
		}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := tool.NewResult()
			err := client.CallTool(ctx, tool.Name, withDefaults(tool.Name, req.Params.Arguments), result)
			return present(result, err), nil
		})
	}
	return server.Run(ctx, stdio{in, out})
}

// withDefaults adds this server's limits. The workspace checks the arguments.
func withDefaults(tool string, raw json.RawMessage) any {
	var args map[string]json.RawMessage
	if json.Unmarshal(raw, &args) != nil || args == nil {
		return raw
	}
	set := func(name string, value int) {
		if args[name] == nil || string(args[name]) == "null" {
			args[name] = fmt.Append(nil, value)
		}
	}
	switch tool {
	case "glob", "grep":
		set("max_count", defaultMaxCount)
	case "read_file":
		set("max_binary_bytes", maxBinaryBytes)
	}
	return args
}

// present gives a result as text for the model, and as data for programs.
func present(result any, err error) *mcp.CallToolResult {
	if read, ok := result.(*tools.ReadResult); ok && read.FileData.Encoding == "base64" {
		return &mcp.CallToolResult{Content: []mcp.Content{media(read), &mcp.TextContent{Text: "[version " + read.Version + "]"}}}
	}
	out := &mcp.CallToolResult{IsError: err != nil, StructuredContent: json.RawMessage(api.EncodeResult(result, err))}
	body, note := describe(result, err == nil)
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
		return done(r.Output), ""
	}
	return "", ""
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

func media(r *tools.ReadResult) mcp.Content {
	data, _ := base64.StdEncoding.DecodeString(r.FileData.Content) // the workspace encoded it
	switch kind, _, _ := strings.Cut(r.MimeType, "/"); kind {
	case "image":
		return &mcp.ImageContent{Data: data, MIMEType: r.MimeType}
	case "audio":
		return &mcp.AudioContent{Data: data, MIMEType: r.MimeType}
	}
	return &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "deepmount:" + r.Version, MIMEType: r.MimeType, Blob: data}}
}
