package tools

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/test/internal/harness"
)

type object = map[string]any

func connectMCP(t *testing.T, w *harness.Workspace, flags ...string) *mcp.ClientSession {
	transport := &mcp.CommandTransport{Command: exec.Command(harness.Binary(), append([]string{"mcp", "-C", w.Dir}, flags...)...)}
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
		w.Write(dir+"/a.png", "\x89PNG\r\n\x1a\n")
		image := callMCP(t, session, "read_file", object{"file_path": dir + "/a.png"}, "version").Content[0].(*mcp.ImageContent)
		equal(t, fmt.Sprintf("%s %s", image.MIMEType, image.Data), "image/png \x89PNG\r\n\x1a\n")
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
	answers := w.Sh(`printf '%s\n' '{bad' '{}' '[]' '[1]' '[{"jsonrpc":"2.0","id":2,"method":"ping"}]' '' '{"jsonrpc":"2.0","id":1,"method":"ping"} ' | "$DEEPMOUNT" mcp`)
	for _, words := range []string{`"code":-32700`, `"code":-32600`, `"id":1,"result"`} {
		if !strings.Contains(answers, words) {
			t.Errorf("the answers lack %s:\n%s", words, answers)
		}
	}
}

func TestMCPSendsWhatAModelCanTake(t *testing.T) {
	w := harness.Mount(t)
	session := connectMCP(t, w)
	w.Write("n", "1\n2\n3\n")
	callMCP(t, session, "read_file", object{"file_path": "/n", "offset": "1", "limit": " 1.0"}, "2\n|[lines 2-2")
	callMCP(t, session, "grep", object{"pattern": "2|3", "regex": "True", "max_count": "1"}, "/n:2:2|[there may be more")
	callMCP(t, session, "read_file", object{"file_path": "/n", "offset": "one"}, `Error: the argument "offset" has to be a whole number`)

	w.Write("denied.png", `{"status": 403}`)
	callMCP(t, session, "read_file", object{"file_path": "/denied.png"}, `{"status": 403}`)

	w.Write("bundle.js", strings.Repeat("f(1);", 20_000)+"end")
	callMCP(t, session, "read_file", object{"file_path": "/bundle.js"}, "the line goes on at offset 0 with byte_offset 65536")
	callMCP(t, session, "read_file", object{"file_path": "/bundle.js", "byte_offset": 65536}, "f(1);end|")
	w.Write("wide", strings.Repeat(strings.Repeat("w", 10_000)+"\n", 200))
	sent, err := json.Marshal(callMCP(t, session, "grep", object{"pattern": "w"}, "of 200 fit the size limit"))
	harness.Check(t, err)
	equal(t, len(sent) < 300_000, true)
}

func TestMCPKeepsToTheProtocolsVersion(t *testing.T) {
	w := harness.Mount(t, "--exec", "shell")
	w.Write("a.wav", "RIFF\x24\x00\x00\x00WAVEfmt \x10\x00\x00\x00")
	for version, kind := range map[string]string{"2024-11-05": "resource", "2025-03-26": "audio"} {
		answers := w.Sh(`"$DEEPMOUNT" mcp <<END
{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"` + version + `","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}
[{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"read_file","arguments":{"file_path":"/a.wav"}}}]
END`)
		equal(t, strings.Contains(answers, `[{"jsonrpc":"2.0","id":2,"result":{"content":[{"type":"`+kind+`"`), true)
	}
	const meta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},"io.modelcontextprotocol/clientInfo":{"name":"sh","version":"1"}}`
	answers := w.Sh(`{
echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{` + meta + `,"name":"execute","arguments":{"command":"echo $$ >pid; exec sleep 600"}}}'
until test -s pid; do sleep 0.05; done
echo '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}'
while kill -0 "$(cat pid)" 2>/dev/null; do sleep 0.05; done
echo '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{` + meta + `,"name":"ls"}}'
} | "$DEEPMOUNT" mcp`)
	equal(t, [2]bool{strings.Contains(answers, `"id":1`), strings.Contains(answers, `"id":2,"result"`)}, [2]bool{false, true})
}

func TestMCPWorksInForks(t *testing.T) {
	w := harness.Mount(t, "--exec", "sandbox")
	w.Write("plan", "start\n")
	session := connectMCP(t, w, "--history")
	callMCP(t, session, "fork", nil, "no forks")
	callMCP(t, session, "fork", object{"name": "try"}, `fork="try"`)
	callMCP(t, session, "write_file", object{"fork": "try", "file_path": "/plan", "content": "tried\n"}, "Wrote /plan")
	callMCP(t, session, "execute", object{"fork": "try", "command": "cat /plan"}, "tried")
	callMCP(t, session, "diff", object{"fork": "try"}, "-start\n+tried")
	callMCP(t, session, "fork", nil, `"changes":1`)
	callMCP(t, session, "read_file", object{"fork": "", "file_path": "/plan"}, "start")
	callMCP(t, session, "delete", object{"fork": "tyr", "file_path": "/plan"}, "Error: no such fork")
	callMCP(t, session, "delete", object{"fork": true, "file_path": "/plan"}, `Error: the argument "fork"`)
	callMCP(t, connectMCP(t, w), "delete", object{"fork": "try", "file_path": "/plan"}, `Error: unknown argument "fork"`)

	w.Write("plan", "by a person\n")
	refused := callMCP(t, session, "merge", object{"name": "try"}, "Error: nothing was merged")
	equal(t, strings.Contains(refused.Content[0].(*mcp.TextContent).Text, "both changed the same lines"), true)
	equal(t, w.Read("plan"), "by a person\n")
	callMCP(t, session, "merge", object{"name": "try", "paths": []string{"/plan"}, "strategy": "theirs"}, "/plan")
	equal(t, w.Read("plan"), "tried\n")
}

func TestMCPHistoryObeysThePolicy(t *testing.T) {
	w := harness.Mount(t)
	w.Run("checkpoint", "start").OK(t)
	w.Run("write", "/results/secret", "canary").OK(t)
	w.Run("write", "/results/kept", "kept").OK(t)
	w.Args = []string{"--deny", "rw:/results/secret", "--deny", "write:/results/kept"}
	w.Remount()
	session := connectMCP(t, w, "--history")
	equal(t, hints(t, session), "append checkpoint copy! delete! diff? edit_file! fork glob? grep? log? ls? merge! move! read_file? undo! write_file!")
	callMCP(t, session, "write_file", object{"file_path": "/results/a", "content": "good\n"}, "Wrote")
	for _, result := range []*mcp.CallToolResult{callMCP(t, session, "log", nil, "/results/kept"), callMCP(t, session, "diff", nil, "+good")} {
		if text := result.Content[0].(*mcp.TextContent).Text; strings.Contains(text, "canary") || strings.Contains(text, "secret") {
			t.Errorf("what the rules deny was shown:\n%s", text)
		}
	}
	callMCP(t, session, "checkpoint", object{"name": "good"}, `"good"`)
	callMCP(t, session, "edit_file", object{"file_path": "/results/a", "old_string": "good", "new_string": "bad"}, "Replaced")
	callMCP(t, session, "diff", nil, "-good\n+bad")
	callMCP(t, session, "undo", object{"dry_run": "true"}, "/results/a")
	equal(t, w.Read("results/a"), "bad\n")
	callMCP(t, session, "undo", nil, "/results/a")
	equal(t, w.Read("results/a"), "good\n")

	var step struct{ ID int }
	line := callMCP(t, session, "log", object{"path": "/results/kept", "limit": "1"}, "write_file").Content[0].(*mcp.TextContent).Text
	harness.Check(t, json.NewDecoder(strings.NewReader(line)).Decode(&step))
	callMCP(t, session, "undo", object{"step": step.ID}, "Error")
	callMCP(t, session, "undo", object{"force": true}, "Error: json: unknown field")
	equal(t, w.Read("results/kept"), "kept")

	harness.Mount(t, "--no-history").Run("mcp", "--history").Fails(t, 1, "history is off")
}
