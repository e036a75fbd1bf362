package tools

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestEncodingsFromTheCommandLine(t *testing.T) {
	w := harness.Mount(t, "-r", "/=memory", "-r", "/old/=bolt:old.db?encoding=latin-1")
	w.Run("write", "/old/a.c", "café\n").OK(t)
	w.Run("checkpoint", "one").OK(t)
	w.Run("append", "/old/a.c", "thé\n").OK(t)
	w.Run("edit", "/old/a.c", "café", "crème").OK(t)
	equal(t, w.Read("old/a.c"), "cr\xe8me\nth\xe9\n")
	equal(t, w.Run("grep", "thé").OK(t), "/old/a.c:2:thé\n")
	w.Run("undo").OK(t)
	equal(t, w.Run("read", "/old/a.c").OK(t), "café\nthé\n")

	w.Sh(`printf é | "$DEEPMOUNT" write /old/raw; printf 設定 | "$DEEPMOUNT" write /b.c --encoding shift_jis`)
	equal(t, w.Read("old/raw")+w.Read("b.c"), "é\x90\xdd\x92\xe8")
	w.Run("read", "/b.c").Fails(t, 1, "not valid UTF-8", "encoding")
	equal(t, w.Run("read", "/b.c", "--encoding", "shift_jis", "--byte-offset", "3").OK(t), "定")
	harness.New(t, "-r", "/=memory?encoding=latin").TryStart().Fails(t, 2, `no encoding "latin"`)
}

// post calls a tool with headers that are each set to 1.
func post(t *testing.T, w *harness.Workspace, tool, args string, headers ...string) (failure api.Failure) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://deepmount/v1/tools/"+tool, strings.NewReader(args))
	harness.Check(t, err)
	for _, name := range headers {
		request.Header.Set(name, "1")
	}
	response, err := w.HTTP().Do(request)
	harness.Check(t, err)
	defer response.Body.Close()
	harness.Check(t, json.NewDecoder(response.Body).Decode(&failure))
	return failure
}

func TestAgentsCallsHaveNoAliases(t *testing.T) {
	w := harness.Mount(t)
	w.Write("secrets/key", "canary")
	w.Run("checkpoint", "one").OK(t)
	for _, alias := range []string{w.Path("secrets/key"), "/.deepmount/at/one/secrets/key"} {
		equal(t, post(t, w, "read_file", `{"file_path": "`+alias+`"}`, "Deepmount-Plain-Paths").Code, tools.CodeInvalidPath)
		equal(t, connect(t, w).read(alias).FileData.Content, "canary")
	}
	// A search that names no path must not come upon the copy either.
	for _, pattern := range []string{"**/key", ".deepmount/at/one/secrets/*", w.Path(".deepmount/**")} {
		for _, match := range call[tools.GlobResult](connect(t, w), "glob", tools.GlobArgs{Pattern: pattern, Hidden: true}).Matches {
			equal(t, match.Path, "/secrets/key")
		}
	}
}

func TestAskRuleDeniesCommandsAndPassesApprovedTools(t *testing.T) {
	w := harness.Mount(t, "--ask", "rw:/results/key", "--exec", "sandbox")
	const write = `{"file_path": "/results/key", "content": "canary"}`
	equal(t, post(t, w, "write_file", write).Code, tools.CodeApprovalRequired)
	equal(t, post(t, w, "write_file", write, "Deepmount-Approved"), api.Failure{})
	equal(t, post(t, w, "edit_file", `{"file_path": "/results/key", "old_string": "canary", "new_string": "canary!"}`, "Deepmount-Approved"), api.Failure{})
	w.Run("exec", "--", "cat /results/key").Fails(t, 1, "Permission denied")
	equal(t, post(t, w, "execute", `{"command": "echo changed >/results/key"}`, "Deepmount-Approved"), api.Failure{})
	w.Args = nil
	w.Remount()
	equal(t, w.Read("results/key"), "canary!")
}

func TestCommandsRunInBashUnlessToldOtherwise(t *testing.T) {
	for _, mode := range []string{"shell", "sandbox"} {
		equal(t, harness.Mount(t, "--exec", mode).Run("exec", "--", "source /dev/null && echo {a,b}").OK(t), "a b\n")
		equal(t, harness.Mount(t, "--exec", mode, "--exec-shell", "/bin/sh").Run("exec", "--", "echo $0").OK(t), "/bin/sh\n")
	}
	harness.New(t, "--exec", "shell", "--exec-shell", "/bin/no-such").TryStart().Fails(t, 1, "--exec-shell", "/bin/no-such")
}
