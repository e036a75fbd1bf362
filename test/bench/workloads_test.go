//go:build bench && linux

package bench_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

var workloads = []string{"untar", "warm find", "warm rg", "first rg", "git add", "warm git status", "rm -rf", "fsync saves", "256 MiB write", "re-read", "npm install"}

// target is what a route's time may be at most, as a multiple of another's.
type target struct {
	of          string
	limit, disk float64
}

var targets = map[string]target{
	"untar": {"mergerfs", 0.5, 0.75}, "git add": {"mergerfs", 0.5, 0.75}, "rm -rf": {"mergerfs", 0.5, 0.75},
	"warm find": {"plain", 1.5, 1.5}, "warm rg": {"plain", 1.5, 1.5}, "warm git status": {"plain", 1.5, 1.5},
	"fsync saves": {"plain", 2, 2}, "256 MiB write": {"plain", 2, 2},
	"re-read": {"mergerfs", 1, 1}, "first rg": {"mergerfs", 1, 1},
}

// makeCorpus packs the first Go files of Go's own source, and a fifth of
// them as an npm package.
func makeCorpus(t *testing.T) string {
	dir := harness.TempDir(t)
	harness.Sh(t, dir, `
		mkdir src package
		(cd "$(go env GOROOT)/src"; find . -name '*.go' -size -256k | sort | sed -n 1,`+strconv.Itoa(corpusFiles())+`p | tar c -T -) | tar x -C src
		(cd src; find . -type f | sort | sed -n 1,1000p | tar c -T -) | tar x -C package
		echo '{"name": "corpus", "version": "1.0.0"}' > package/package.json
		chmod -R u+w .; tar cf src.tar src; tar czf corpus.tgz package; rm -r src package`).OK(t)
	return dir
}

// round runs every workload once on one subject.
type round struct {
	t      *testing.T
	s      subject
	corpus string
	times  map[string][]time.Duration
	// answers holds what the plain directory printed, for the others to match.
	answers map[string]string
}

func (r *round) measure(name string, work func()) {
	if wanted("BENCH_WORKLOADS", name) {
		syscall.Sync() // so that nobody pays for the writes before
		r.times[name] = append(r.times[name], timed(work))
	}
}

func (r *round) sh(script string) string { return harness.Sh(r.t, r.s.dir, script).OK(r.t) }

// command times a program, the median of several runs if it is a warm one, and
// checks that it prints the same lines as in the plain directory.
func (r *round) command(name string, argv ...string) {
	if !wanted("BENCH_WORKLOADS", name) {
		return
	}
	var output []byte
	run := func() {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = r.s.dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
		var err error
		output, err = cmd.Output()
		if err != nil {
			r.t.Fatalf("%s on %s: %v", name, r.s.name, err)
		}
	}
	if strings.HasPrefix(name, "warm") {
		run()
		r.times[name] = append(r.times[name], median([]time.Duration{timed(run), timed(run), timed(run), timed(run), timed(run)}))
	} else {
		r.measure(name, run)
	}
	r.agree(name, string(output))
}

func (r *round) agree(name, output string) {
	answer := strings.Join(slices.Sorted(strings.Lines(output)), "")
	if r.s.name == "plain" {
		r.answers[name] = answer
	} else if answer != r.answers[name] {
		if _, ours := routes[r.s.name]; ours {
			r.t.Fatalf("%s on %s gave another result than on a plain directory", name, r.s.name)
		}
		fmt.Printf("%s on %s gave another result than on a plain directory\n", name, r.s.name)
	}
}

func (r *round) sourceTree() {
	search := []string{"rg", "-c", "-F", "errors.New(", "src"}
	r.command("untar", "tar", "xf", filepath.Join(r.corpus, "src.tar"))
	r.sh("[ -d src ] || tar xf " + filepath.Join(r.corpus, "src.tar"))
	r.command("warm find", "find", "src", "-type", "f", "-size", "+20k")
	r.command("warm rg", search...)
	if r.s.remount != nil {
		r.s.remount()
	}
	if r.s.remount != nil || r.s.name == "plain" {
		r.command("first rg", search...)
	}
	r.sh("git init -q src")
	r.command("git add", "git", "-C", "src", "add", "-A")
	if wanted("BENCH_WORKLOADS", "git add") {
		r.agree("the tree", r.sh("cd src; git -c gc.auto=0 commit -qm all; git rev-parse HEAD^{tree}"))
		r.command("warm git status", "git", "-C", "src", "status", "--porcelain")
	}
	r.command("rm -rf", "rm", "-rf", "src")
}

// writeSynced writes a block so many times, and syncs.
func writeSynced(t *testing.T, path string, block []byte, count int) {
	f, err := os.Create(path)
	check(t, err)
	for i := range count {
		block[0] = byte(i)
		_, err = f.Write(block)
		check(t, err)
	}
	check(t, f.Sync())
	check(t, f.Close())
}

func (r *round) files() {
	t, block := r.t, make([]byte, 1<<20)
	_, _ = rand.Read(block)
	file, big := filepath.Join(r.s.dir, "saved"), filepath.Join(r.s.dir, "big")
	r.measure("fsync saves", func() {
		for i := range 200 {
			writeSynced(t, file+".new", block[i:i+4096], 1)
			check(t, os.Rename(file+".new", file))
		}
	})
	r.measure("256 MiB write", func() { writeSynced(t, big, block, 256) })
	if wanted("BENCH_WORKLOADS", "256 MiB write") {
		read := func() {
			f, err := os.Open(big)
			check(t, err)
			defer f.Close()
			if n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{f}, block); n != 256<<20 {
				t.Fatalf("read %d bytes from %s: %v", n, r.s.name, err)
			}
		}
		read()
		r.times["re-read"] = append(r.times["re-read"], median([]time.Duration{timed(read), timed(read), timed(read)}))
	}
}

func (r *round) run() {
	r.sourceTree()
	r.files()
	r.sh("mkdir app; echo {} > app/package.json")
	r.command("npm install", "npm", "install", "--prefix", "app", "--offline", "--silent", "--no-audit", "--no-fund", "--no-update-notifier",
		"--cache", filepath.Join(r.corpus, "cache"), filepath.Join(r.corpus, "corpus.tgz"))
	r.sh("rm -rf -- *")
}

func compare(t *testing.T, title string, all []subject) [][]string {
	corpus, answers := makeCorpus(t), map[string]string{}
	times := map[string]map[string][]time.Duration{}
	for range rounds() {
		for _, s := range all {
			if times[s.name] == nil {
				times[s.name] = map[string][]time.Duration{}
			}
			(&round{t, s, corpus, times[s.name], answers}).run()
		}
	}
	rows := [][]string{{"", "plain, ms"}}
	for _, s := range all[1:] {
		rows[0] = append(rows[0], s.name)
	}
	for _, name := range workloads {
		if len(times["plain"][name]) == 0 {
			continue
		}
		plain := median(times["plain"][name])
		row := []string{name, fmt.Sprintf("%.0f", ms(plain))}
		for _, s := range all[1:] {
			if len(times[s.name][name]) == 0 {
				row = append(row, "")
				continue
			}
			took := median(times[s.name][name])
			cell := fmt.Sprintf("%.2f", ms(took)/ms(plain))
			if goal, ok := targets[name]; ok && routes[s.name] != "" {
				if routes[s.name] == routes["disk"] {
					goal.limit = goal.disk
				}
				if ms(took) > goal.limit*ms(median(times[goal.of][name])) {
					cell += " ✗"
				}
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	printTable(title+": multiples of the plain directory's time; ✗ misses its target", rows)
	return rows
}

func TestBenchAsRoot(t *testing.T) {
	loopback := filepath.Join(t.TempDir(), "loopback")
	harness.Exec(t, exec.Command("go", "build", "-o", loopback, "github.com/hanwen/go-fuse/v2/example/loopback")).OK(t)
	rows := compare(t, "As root", subjects(t, loopback))
	if path := os.Getenv("BENCH_CHART"); path != "" {
		drawChart(t, path, rows)
	}
}

func TestBenchAsUser(t *testing.T) {
	// Debian does not make mergerfs's own copy of fusermount setuid.
	if harness.AsUserAfter(t, "mount --bind /usr/bin/fusermount3 /usr/bin/mergerfs-fusermount") {
		compare(t, "As an ordinary user", subjects(t, ""))
	}
}
