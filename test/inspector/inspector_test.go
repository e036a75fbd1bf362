//go:build linux

// Package inspector_test uses `deepmount ui` in a real browser.
package inspector_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestMain(m *testing.M) { harness.Main(m) }

var check = harness.Check

func inspect(t *testing.T, w *harness.Workspace) string {
	cmd := exec.Command(harness.Binary(), "ui", "-C", w.Dir)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	address, err := bufio.NewReader(output).ReadString('\n')
	check(t, err)
	return strings.TrimSpace(address)
}

func browse(t *testing.T, w *harness.Workspace, scene string) {
	harness.Exec(t, exec.Command("node", "browser.js", scene, inspect(t, w), w.Dir)).OK(t)
}

const script = `import csv, collections

totals = collections.Counter()
for row in csv.DictReader(open("/results/sales.csv")):
    totals[row["region"]] += int(row["cents"])

with open("/results/report.md", "w") as out:
    print("# Sales by region\n\n| Region | Dollars |\n|---|---|", file=out)
    for region, cents in sorted(totals.items()):
        print(f"| {region} | {cents / 100} |", file=out)
print("wrote", len(totals), "regions")
`

func TestDebuggingARun(t *testing.T) {
	w := harness.Mount(t, "--exec", "sandbox", "--deny", "read,write:/secrets/**")
	w.Sh(`printf 'region,cents\nnorth,1520\nsouth,2275\nwest,990\n' > results/sales.csv`)
	w.Run("checkpoint", "inputs-ready").OK(t)
	type args map[string]string
	run := args{"command": "python3 /results/summarise.py"}
	for i, call := range []struct {
		tool string
		args args
	}{
		{"ls", args{"path": "/results"}},
		{"read_file", args{"file_path": "/results/sales.csv"}},
		{"write_file", args{"file_path": "/secrets/token", "content": "x"}},
		{"write_file", args{"file_path": "/results/summarise.py", "content": script}},
		{"execute", run},
		{"grep", args{"pattern": "cents", "path": "/results"}},
		{"edit_file", args{"file_path": "/results/summarise.py", "old_string": "{cents / 100}", "new_string": "{cents}"}},
		{"execute", run},
		{"execute", args{"command": "grep -c '[.]' /results/report.md"}},
	} {
		body, err := json.Marshal(call.args)
		check(t, err)
		request, err := http.NewRequest(http.MethodPost, "http://deepmount/v1/tools/"+call.tool, bytes.NewReader(body))
		check(t, err)
		request.Header = http.Header{"Deepmount-Thread-Id": {"sales-report"}, "Deepmount-Call-Id": {fmt.Sprint("call_", i+1)}}
		response, err := w.HTTP().Do(request)
		check(t, err)
		response.Body.Close()
	}
	browse(t, w, "run")
}

func TestWhatAnAgentWroteStaysText(t *testing.T) {
	w := harness.Mount(t)
	w.Write("page.html", "<script>alert(1)</script>")
	w.Write("notes.md", "<script>alert(1)</script>\n\n[link](javascript:alert(1)) ![image](http://127.0.0.1:1/pixel)\n")
	w.Write("picture.svg", `<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40"><script>document.documentElement.setAttribute("data-ran", 1)</script></svg>`)
	w.Run("write", "/<img src=x onerror=alert(1)>\x1b[2J", "<b onmouseover=alert(1)>").OK(t)
	browse(t, w, "hostile")
}

func TestAHundredThousandSteps(t *testing.T) {
	w := harness.New(t)
	filler, err := mount.Serve(t.Context(), mount.Config{Dir: w.Dir, State: w.State})
	check(t, err)
	for range 100_000 {
		_, err := filler.Tools().Ls(t.Context(), tools.LsArgs{Path: "/results"})
		check(t, err)
	}
	check(t, filler.Close())
	w.Start()
	browse(t, w, "long")
}

func TestOnlyItsOwnPageGetsIn(t *testing.T) {
	address := inspect(t, harness.Mount(t, "--exec", "shell"))
	base, err := url.Parse(address)
	check(t, err)
	if base.Hostname() != "127.0.0.1" {
		t.Errorf("it listens on %s", base.Host)
	}
	for _, c := range []struct {
		method, url, host, origin string
		want                      int
	}{
		{"GET", address + "v1/history/steps", "", "", 200},
		{"GET", address, "localhost:1234", "http://localhost:1234", 200},
		{"GET", "http://" + base.Host + "/", "", "", 401},
		{"GET", "http://" + base.Host + "/wrong/v1/history/steps", "", "", 401},
		{"GET", address + "v1/history/steps", "rebound.example:" + base.Port(), "", 403},
		{"POST", address + "v1/history/undo", "", "http://127.0.0.1:1", 403},
		{"POST", address + "v1/history/undo", "", "null", 403},
		{"POST", address + "v1/tools/execute", "", "", 405},
		{"GET", address + "v1/files?path=/a", "", "", 404},
	} {
		request, err := http.NewRequest(c.method, c.url, nil)
		check(t, err)
		request.Host = c.host
		if c.origin != "" {
			request.Header.Set("Origin", c.origin)
		}
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		response.Body.Close()
		if response.StatusCode != c.want {
			t.Errorf("%+v: got %s", c, response.Status)
		}
	}
}
