//go:build linux

package run

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// codexSettings leave Codex with the scripted model, and nothing else to call.
const codexSettings = `model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = {exporter = "none", trace_exporter = "none", metrics_exporter = "none"}
features = {plugins = false, apps = false}
model_providers.scripted = {name = "scripted", base_url = "%s/v1", wire_api = "responses", request_max_retries = 0, stream_max_retries = 0}
`

// scriptedModel answers each request to OpenAI's Responses API with the next item.
func scriptedModel(t *testing.T, items ...map[string]any) *httptest.Server {
	var asked atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		turn := int(asked.Add(1))
		if turn > len(items) {
			http.Error(w, "the script has ended", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		response := map[string]any{"id": fmt.Sprint("response-", turn)}
		for _, event := range []map[string]any{
			{"type": "response.created", "response": response},
			{"type": "response.output_item.done", "item": items[turn-1]},
			{"type": "response.completed", "response": response},
		} {
			data, _ := json.Marshal(event)
			_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], data)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server
}

func TestCodex(t *testing.T) {
	script := ""
	if os.Geteuid() == 0 {
		script = lendNode(t) + bind(filepath.Join(harness.Root(t), ".cache/run/node_modules"), ".local/lib/node_modules")
	}
	if !harness.AsUserAfter(t, script) {
		return
	}
	const command = "cp a copy && rm b && echo done"
	model := scriptedModel(t,
		map[string]any{"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": "*** Begin Patch\n*** Update File: a\n@@\n-a\n+edited\n*** End Patch\n"},
		map[string]any{"type": "function_call", "call_id": "2", "name": "exec_command", "arguments": `{"cmd": "` + command + `", "yield_time_ms": 30000}`},
		map[string]any{"type": "message", "role": "assistant", "content": []any{map[string]any{"type": "output_text", "text": "All done."}}},
	)
	p := newPerson(t)
	p.useToolchains()
	p.sh("mkdir ~/.codex; ln -s ../lib/node_modules/@openai/codex/bin/codex.js ~/.local/bin/codex")
	harness.Check(t, os.WriteFile(p.home+"/.codex/config.toml", fmt.Appendf(nil, codexSettings, model.URL), 0o600))

	result := p.run("--exec-allow-host", model.Listener.Addr().String(), "--", "codex", "exec", "--sandbox", "danger-full-access", "Do the task.")
	t.Log(result.Stderr)
	same(t, "Codex's answer", result.OK(t), "All done.")
	p.prints("cat *; test -d ~/.codex/sessions", "a b")
	same(t, "the steps", p.summary(), "[codex]: /a; "+command+": /copy /b")
	steps := p.steps()
	if len(steps) != 2 {
		t.FailNow()
	}
	p.sh(fmt.Sprint("dm undo ", steps[0].ID))
	p.sees("grep . *", "a:a copy:edited")
	p.sh(fmt.Sprint("dm undo ", steps[1].ID))
	p.sees("grep . *", "a:a b:b")
}
