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
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deepmount/deepmount/mount"
	"github.com/deepmount/deepmount/test/internal/harness"
	"github.com/deepmount/deepmount/tools"
)

func TestMain(m *testing.M) { harness.Main(m) }

var check = harness.Check

// page is a running `deepmount ui`.
type page struct {
	url string
	// dir is the workspace, and env is added to the browser's environment.
	dir string
	env []string
}

func inspect(t *testing.T, dir string, env []string, flags ...string) page {
	cmd := exec.Command(harness.Binary(), append([]string{"ui", "-C", dir}, flags...)...)
	cmd.Env = append(os.Environ(), env...)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	address, err := bufio.NewReader(output).ReadString('\n')
	check(t, err)
	return page{strings.TrimSpace(address), dir, append(env, fmt.Sprint("UI_PID=", cmd.Process.Pid))}
}

// play runs a file of scenes/.
func (p page) play(t *testing.T, group string) {
	cmd := exec.Command("node", "browser.js", group, p.url, p.dir)
	cmd.Env = slices.Concat(os.Environ(), p.env, []string{"DEEPMOUNT=" + harness.Binary()})
	t.Log(harness.Exec(t, cmd).OK(t))
}

func browse(t *testing.T, w *harness.Workspace, group string) { inspect(t, w.Dir, nil).play(t, group) }

// onRoutes plays a group with the whole workspace in each kind of route.
func onRoutes(t *testing.T, group string, kinds ...string) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			w := harness.New(t, "--exec", "sandbox", "-r", "/="+kind+":store")
			if kind != "bolt" {
				check(t, os.Mkdir(filepath.Join(w.Base, "store"), 0o755))
			}
			w.Start()
			browse(t, w, group)
		})
	}
}

func TestScenes(t *testing.T) { onRoutes(t, "everywhere", "disk") }

func TestALargeStep(t *testing.T) { onRoutes(t, "large", "disk") }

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
	browse(t, w, "debugging")
}

func TestReviewingARunInAProject(t *testing.T) {
	base := harness.TempDir(t)
	project, env := filepath.Join(base, "shop"), []string{"HOME=" + filepath.Join(base, "home"), "XDG_STATE_HOME=" + filepath.Join(base, "state")}
	samples, err := filepath.Abs("testdata")
	check(t, err)
	harness.Sh(t, base, "export "+strings.Join(env, " ")+"; samples="+samples+`
		mkdir home; cp -r "$samples/before" shop; cd shop; echo __pycache__/ > .gitignore; touch mine.txt theirs.txt
		git init -q; git add .; git -c user.name=Test -c user.email=test@example.com commit -qm start
		tar -C "$samples/after" -c . | "$DEEPMOUNT" run -- sh -c 'tar -x --no-same-owner; python3 -m compileall -q shop/cart.py shop/discount.py'`).OK(t)
	t.Cleanup(func() { // the daemons end with the last command that uses them
		harness.Sh(t, project, "export "+strings.Join(env, " ")+`; "$DEEPMOUNT" log; "$DEEPMOUNT" log --fork other || true`).OK(t)
	})
	inspect(t, project, env).play(t, "project")
}

func TestThreadsOverTCP(t *testing.T) {
	const token = "a-token-for-the-user-ann"
	w := harness.New(t, "--per-thread", "--listen", "0", "--token-file", "tokens")
	check(t, os.WriteFile(filepath.Join(w.Base, "tokens"), []byte(token+" user=ann\n"), 0o600))
	w.Start()
	for thread, user := range map[string]string{"first": "ann", "second": "ann", "third": "bob"} {
		w.Run("threads", "--add", thread, "--label", "user="+user).OK(t)
	}
	var status struct{ URL string }
	check(t, json.Unmarshal([]byte(w.Run("status", "--json").OK(t)), &status))
	all := inspect(t, status.URL, []string{"DEEPMOUNT_TOKEN=" + token})
	all.dir = w.Dir
	all.play(t, "threads")

	one := inspect(t, w.Path("first"), nil)
	for target, want := range map[string]int{
		"v1/history/steps?in_thread=first": 200, "v1/history/steps?in_thread=second": 403, "v1/status?in_thread=": 403, "v1/threads": 403,
	} {
		if got := statusOf(t, one.url+target); got != want {
			t.Errorf("a page for one thread answers %s with %d", target, got)
		}
	}
}

func TestOriginalsShowNoMoreThanTheDiff(t *testing.T) {
	w := harness.New(t, "-r", "/=overlay:store")
	harness.Sh(t, w.Base, "mkdir store; cd store; echo old | tee changed secret untouched").OK(t)
	w.Start()
	w.Sh("$DEEPMOUNT fork a; echo new | tee changed secret")
	w.Args = append(w.Args, "--deny", "read:/secret")
	w.Remount()
	address := inspect(t, w.Dir, nil).url
	for target, want := range map[string]int{
		"v1/overlay/original?path=/changed": 200, "v1/overlay/original?path=/secret": 403, "v1/overlay/original?path=/x/../secret": 403,
		"v1/overlay/original?path=/untouched": 404, "v1/overlay/original?path=/": 404, "v1/overlay/original": 400,
		"v1/forks/a/original?path=/changed": 200, "v1/forks/a/original?path=/secret": 403, "v1/forks/a/original?path=/none": 404,
	} {
		if got := statusOf(t, address+target); got != want {
			t.Errorf("%s: got %d, want %d", target, got, want)
		}
	}
}

func statusOf(t *testing.T, address string) int {
	response, err := http.Get(address)
	check(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestStopping(t *testing.T) {
	w := harness.Mount(t)
	again, err := json.Marshal([]string{"mount", w.Dir, "--state", w.State})
	check(t, err)
	t.Cleanup(func() { // the harness knows only the first daemon
		if !w.Alive() {
			w.Run("unmount")
		}
	})
	inspect(t, w.Dir, []string{"MOUNT_ARGUMENTS=" + string(again)}).play(t, "stopping")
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
	address := inspect(t, harness.Mount(t, "--exec", "shell").Dir, nil).url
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
		{"GET", address + "image/v1/files?path=/a.png", "", "", 404},
		{"POST", address + "v1/unmount", "", "", 405},
		{"GET", address + "follow", "", "http://127.0.0.1:1", 403},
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
