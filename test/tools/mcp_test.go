package tools

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/test/internal/harness"
)

type object = map[string]any

func connectMCP(t *testing.T, w *harness.Workspace) *mcp.ClientSession {
	transport := &mcp.CommandTransport{Command: exec.Command(harness.Binary(), "mcp", "-C", w.Dir)}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil)
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, session.Close()) })
	return session
}

// callMCP checks that a call's text holds the words, and that only an error says so.
func callMCP(t *testing.T, session *mcp.ClientSession, tool string, args object, words string) *mcp.CallToolResult {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	harness.Check(t, err)
	var text string
	for _, content := range result.Content {
		if c, ok := content.(*mcp.TextContent); ok {
			text += c.Text + "|"
		}
	}
	if !strings.Contains(text, words) || result.IsError != strings.HasPrefix(words, "Error") {
		t.Errorf("%s: got %.300q (error: %v), want %q", tool, text, result.IsError, words)
	}
	return result
}

func hints(t *testing.T, session *mcp.ClientSession) string {
	var all []string
	for tool, err := range session.Tools(t.Context(), nil) {
		harness.Check(t, err)
		all = append(all, tool.Name+map[bool]string{true: "?"}[tool.Annotations.ReadOnlyHint]+map[bool]string{true: "!"}[*tool.Annotations.DestructiveHint])
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestMCP(t *testing.T) {
	onEachRoute(t, func(t *testing.T, w *harness.Workspace, _ agent, dir string) {
		session, file := connectMCP(t, w), dir+"/a.md"
		equal(t, hints(t, session), "append copy! delete! edit_file! glob? grep? ls? move! read_file? write_file!")
		callMCP(t, session, "write_file", object{"file_path": file, "content": "one\ntwo\n"}, "Wrote "+file)
		read := callMCP(t, session, "read_file", object{"file_path": file, "limit": 1}, "one\n|[lines 1-1 of 2; the next page is at offset 1; version ")
		version := read.StructuredContent.(object)["version"]
		callMCP(t, session, "edit_file", object{"file_path": file, "old_string": "two", "new_string": "2", "version": version}, "Replaced 1")
		equal(t, w.Read(file), "one\n2\n")
		callMCP(t, session, "write_file", object{"file_path": file, "content": "", "version": version}, "Error: "+file+": the file has changed")
		callMCP(t, session, "write_file", object{"file_path": file, "text": ""}, `Error: unknown argument "text"`)
		callMCP(t, session, "ls", nil, dir+"/")
		callMCP(t, session, "glob", object{"pattern": dir + "/*.md"}, file+" (6 bytes)")
		w.Write(dir+"/many", strings.Repeat("x\n", 1001))
		callMCP(t, session, "grep", object{"pattern": "x", "path": dir}, "many:1000:x|[there may be more")
		w.Write(dir+"/a.png", "\x89PNG")
		image := callMCP(t, session, "read_file", object{"file_path": dir + "/a.png"}, "version").Content[0].(*mcp.ImageContent)
		equal(t, fmt.Sprintf("%s %s", image.MIMEType, image.Data), "image/png \x89PNG")
		callMCP(t, session, "delete", object{"file_path": file}, "Done")
		callMCP(t, session, "read_file", object{"file_path": file}, "Error: "+file+": not found")
	})
}

func TestMCPOutlivesTheDaemon(t *testing.T) {
	w := harness.Mount(t)
	session := connectMCP(t, w)
	w.Unmount()
	callMCP(t, session, "ls", nil, "Error: the workspace at "+w.Dir+" does not answer")
	w.Start()
	callMCP(t, session, "ls", nil, "/results/")
}

func TestMCPAnswersAPipeThatHasEnded(t *testing.T) {
	w := harness.Mount(t)
	w.Sh(`"$DEEPMOUNT" mcp >answers <<END
{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"ls"}}
END`)
	equal(t, strings.Contains(w.Read("answers"), "/results/"), true)
}

func TestMCPOutlivesABadLine(t *testing.T) {
	w := harness.Mount(t)
	answers := w.Sh(`printf '%s\n' '{bad' '{}' '' '{"jsonrpc":"2.0","id":1,"method":"ping"} ' | "$DEEPMOUNT" mcp`)
	for _, words := range []string{`"code":-32700`, `"code":-32600`, `"id":1,"result"`} {
		if !strings.Contains(answers, words) {
			t.Errorf("the answers lack %s:\n%s", words, answers)
		}
	}
}
