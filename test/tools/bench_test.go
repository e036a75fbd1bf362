//go:build bench

package tools

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

const (
	benchFiles  = 5000
	benchRounds = 9
	benchNeedle = "ErrUnexpectedEOF"
)

// copySources fills each directory with the same files of Go's own source.
func copySources(t *testing.T, dirs ...string) {
	goroot := strings.TrimSpace(harness.Exec(t, exec.Command("go", "env", "GOROOT")).OK(t))
	sources, count := os.DirFS(filepath.Join(goroot, "src")), 0
	harness.Check(t, fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || count == benchFiles || entry.IsDir() || !strings.HasSuffix(path, ".go") {
			return err
		}
		count++
		content, err := fs.ReadFile(sources, path)
		for _, dir := range dirs {
			harness.Check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o755))
			harness.Check(t, os.WriteFile(filepath.Join(dir, path), content, 0o644))
		}
		return err
	}))
	equal(t, count, benchFiles)
}

// caller returns a function that calls tools on one connection, as the clients do.
func caller(t *testing.T, socket string) func(tool, body string) []byte {
	conn, err := net.Dial("unix", socket)
	harness.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	answers := bufio.NewReader(conn)
	return func(tool, body string) []byte {
		fmt.Fprintf(conn, "POST /v1/tools/%s HTTP/1.1\r\nHost: deepmount\r\nContent-Length: %d\r\n\r\n%s", tool, len(body), body)
		response, err := http.ReadResponse(answers, nil)
		harness.Check(t, err)
		answer, err := io.ReadAll(response.Body)
		if err != nil || !bytes.Contains(answer, []byte(`"error":null`)) {
			t.Fatalf("%s: %.300s %v", tool, answer, err)
		}
		return answer
	}
}

// trial is one thing to time, repeated within each round.
type trial struct {
	name    string
	repeats int
	run     func()
	// The target is limit or, if that is zero, the time of the trial against.
	limit   time.Duration
	against *trial
	times   []time.Duration
}

func (tr *trial) median() time.Duration {
	slices.Sort(tr.times)
	return tr.times[len(tr.times)/2]
}

func TestBenchTools(t *testing.T) {
	w := harness.Mount(t, harness.LocalRoutes...)
	plain := filepath.Join(w.Base, "plain")
	copySources(t, plain, w.Path("memory", "src"), w.Path("bolt", "src"), filepath.Join(w.Base, "disk", "src"))
	w.Sh("sync . bolt")
	call, lines := caller(t, w.Socket), 0
	rg := &trial{name: "`rg -F` on a plain directory", repeats: 1, run: func() {
		lines = strings.Count(harness.Exec(t, exec.Command("rg", "-Fn", "--no-ignore", "--hidden", benchNeedle, plain)).OK(t), "\n")
	}}
	trials, writes := []*trial{rg}, 0
	for _, route := range harness.LocalNames {
		grep := &trial{name: "grep, " + route, repeats: 1, against: rg, run: func() {
			answer := call("grep", fmt.Sprintf(`{"pattern": %q, "path": "/%s/src"}`, benchNeedle, route))
			equal(t, bytes.Count(answer, []byte(`"line":`)), lines)
		}}
		if route == "disk" {
			grep.against = nil
		}
		small := strings.Repeat(`a line of a small file\n`, 50)
		write := func(name string) {
			call("write_file", fmt.Sprintf(`{"file_path": "/%s/%s", "content": "%s%d"}`, route, name, small, writes))
			writes++
		}
		write("small")
		trials = append(trials, grep,
			&trial{name: "glob, " + route, repeats: 1, run: func() { call("glob", `{"pattern": "*_test.go", "path": "/`+route+`/src"}`) }},
			&trial{name: "small read_file, " + route, repeats: 200, limit: 200 * time.Microsecond, run: func() { call("read_file", `{"file_path": "/`+route+`/small"}`) }},
			&trial{name: "small write_file, new, " + route, repeats: 20, limit: 2 * time.Millisecond, run: func() { write(fmt.Sprint("new", writes)) }},
			&trial{name: "small write_file, overwriting, " + route, repeats: 20, limit: 2 * time.Millisecond, run: func() { write("small") }},
		)
	}
	for range benchRounds {
		for _, tr := range trials {
			for range tr.repeats {
				start := time.Now()
				tr.run()
				tr.times = append(tr.times, time.Since(start))
			}
		}
	}
	fmt.Printf("\n| Tools over the socket, %d files | Median, ms | Target | Ratio to target |\n|---|--:|---|--:|\n", benchFiles)
	for _, tr := range trials {
		target, ratio := "", ""
		if tr.against != nil {
			target, tr.limit = "`rg -F`", tr.against.median()
		} else if tr.limit > 0 {
			target = tr.limit.String()
		}
		if tr.limit > 0 {
			ratio = fmt.Sprintf("%.2f", float64(tr.median())/float64(tr.limit))
		}
		fmt.Printf("| %s | %.3f | %s | %s |\n", tr.name, tr.median().Seconds()*1000, target, ratio)
	}
}
