//go:build bench && linux

package bench_test

import (
	"bufio"
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/test/internal/harness"
)

// The targets of a direct route.
const (
	directLimit = 1.3
	treeLimit   = 30 * time.Millisecond
)

// realCommand is one of a row that run back to back, each on what those before it have left.
type realCommand struct {
	name, script string
	hasTarget    bool
}

var realCommands = []realCommand{
	{"pip install", `/usr/bin/python3 "$(echo $CORPUS/pip-*.whl)/pip" install -q --no-index --no-compile --no-cache-dir --disable-pip-version-check --target site $CORPUS/*.whl`, true},
	{"first import", "PYTHONPATH=site /usr/bin/python3 -c 'import setuptools, pip._internal.commands.install'", false},
	{"git clone", "git clone -q file://$CORPUS/repo.git clone", true},
	{"sed -i", "find clone/src -name '*_test.go' -exec sed -i s/func/FUNC/ {} +", false},
	{"untar", "tar xf $CORPUS/src.tar --no-same-owner", true},
	{"cp -a", "cp -a src copy", true},
	{"rm -rf", "rm -rf copy", true},
}

// place is where commands run.
type place struct {
	name string
	run  func(script string) string
	// settle returns once all that a command has left to do in the background is done. It may be nil.
	settle func()
}

func onHost(t *testing.T, name, dir string, launcher ...string) place {
	return place{name: name, run: func(script string) string {
		argv := append(launcher, "bash", "--norc", "-c", "cd "+dir+"; "+script)
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8", "HOME=/dev/shm", "TMPDIR=/dev/shm"} // as in the sandbox
		return harness.Exec(t, cmd).OK(t)
	}}
}

// inKernel has a filesystem that the kernel serves, in a namespace of its own, where any user can mount it.
func inKernel(t *testing.T, name, mountArgs string) place {
	dir := harness.TempDir(t)
	holder := exec.Command("unshare", "-Urm", "sh", "-ec", "mkdir lower upper work top; mount "+mountArgs+" top; echo; exec sleep infinity")
	holder.Dir = dir
	ready, err := holder.StdoutPipe()
	check(t, err)
	check(t, holder.Start())
	t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
	if _, err := bufio.NewReader(ready).ReadByte(); err != nil {
		t.Fatalf("%s cannot be mounted in a user namespace: %v", name, err)
	}
	return onHost(t, name, dir+"/top", "nsenter", "-U", "-m", "--preserve-credentials", "-t", strconv.Itoa(holder.Process.Pid))
}

func inSandbox(t *testing.T, name, spec, corpus string) place {
	w := harness.Mount(t, "-r", "/work/="+spec, "--exec", "sandbox", "--exec-path", corpus)
	p := place{name: name, run: func(script string) string { return w.Run("exec", "--timeout", "0", "--cwd", "/work", script).OK(t) }}
	if name == "direct" {
		p.settle = func() { p.run("true") } // no command starts before the history has its copy
	}
	return p
}

// timings holds how long each command took in one place.
type timings map[string][]time.Duration

const settledSuffix = ", settled"

// runRow returns a description of what the commands have made.
func (times timings) runRow(p place, corpus string) string {
	for _, c := range realCommands {
		syscall.Sync() // so that nobody pays for the writes before
		took := timed(func() { p.run("CORPUS=" + corpus + "; " + c.script) })
		times[c.name] = append(times[c.name], took)
		if p.settle != nil {
			took += timed(p.settle)
			took -= timed(p.settle) // what it takes with nothing left to do
			times[c.name+settledSuffix] = append(times[c.name+settledSuffix], took)
		}
	}
	return p.run("find site clone/src src -type f ! -name '*.pyc' -printf '%p %s\\n' | grep -v dist-info | sort | sha256sum; rm -rf site clone src")
}

func compareCommands(t *testing.T, title string) {
	corpus := makeCorpus(t)
	harness.Sh(t, corpus, `cp /usr/share/python-wheels/{pip,setuptools}-*.whl .; git init -q repo; tar xf src.tar -C repo --no-same-owner
		git -C repo add -A; git -C repo -c gc.auto=0 commit -qm all; git clone -q --bare file://$PWD/repo repo.git; rm -rf repo`).OK(t)
	times, answers := map[string]timings{}, map[string]bool{}
	var names []string
	for range rounds() {
		// Each round has new workspaces, so that no history has the content already.
		t.Run("round", func(t *testing.T) {
			names = nil
			for _, p := range commandPlaces(t, corpus) {
				if times[p.name] == nil {
					times[p.name] = timings{}
				}
				names, answers[times[p.name].runRow(p, corpus)] = append(names, p.name), true
			}
		})
	}
	if len(answers) != 1 {
		t.Fatal("the commands did not leave the same files everywhere")
	}
	printTable(title+", through exec: multiples of the plain directory's time; ✗ misses its target", commandRows(names, times))
}

func commandPlaces(t *testing.T, corpus string) []place {
	places := []place{
		onHost(t, "plain", harness.TempDir(t)),
		inKernel(t, "tmpfs", "-t tmpfs none"),
		inKernel(t, "overlayfs", "-t overlay none -o lowerdir=lower,upperdir=upper,workdir=work,userxattr"),
	}
	for _, route := range [][2]string{{"bolt", routes["bolt"]}, {"disk", routes["disk"]}, {"direct", "disk:disk?direct"}} {
		if wanted("BENCH_SUBJECTS", route[0]) {
			places = append(places, inSandbox(t, route[0], route[1], corpus))
		}
	}
	return places
}

// commandRows gives a direct route two columns: until the command returns, and with all of its cost.
func commandRows(names []string, times map[string]timings) [][]string {
	rows := [][]string{append([]string{"", "plain, ms"}, names[1:]...)}
	if times["direct"] != nil {
		rows[0] = append(rows[0], "direct"+settledSuffix)
	}
	for _, c := range realCommands {
		plain := ms(median(times["plain"][c.name]))
		row := []string{c.name, fmt.Sprintf("%.0f", plain)}
		for _, name := range names[1:] {
			row = append(row, fmt.Sprintf("%.2f", ms(median(times[name][c.name]))/plain))
		}
		if settled := times["direct"][c.name+settledSuffix]; settled != nil {
			ratio := ms(median(settled)) / plain
			row = append(row, fmt.Sprintf("%.2f", ratio)+missed(c.hasTarget && ratio > directLimit))
		}
		rows = append(rows, row)
	}
	return rows
}

func missed(is bool) string {
	if is {
		return " ✗"
	}
	return ""
}

// compareTrees times small commands on a direct route that is empty, and on a large one.
func compareTrees(t *testing.T, title string) {
	files, large := 20*corpusFiles(), harness.TempDir(t)
	harness.Sh(t, large, fmt.Sprintf("for d in $(seq %d); do mkdir -p $((d/40))/$d; for f in {1..50}; do echo $d $f >$((d/40))/$d/$f; done; done", files/50)).OK(t)
	var places [2]place
	var firstCopy time.Duration
	for i, dir := range []string{harness.TempDir(t), large} {
		firstCopy = timed(func() {
			places[i] = inSandbox(t, "direct", "disk:"+dir+"?direct", harness.TempDir(t))
			places[i].settle()
		})
	}
	rows := [][]string{{"", "empty, ms", fmt.Sprint(files, " files, ms")}}
	for _, script := range []string{"true", "echo more >>file", "mkdir dir$RANDOM$RANDOM"} {
		var times [2][]time.Duration
		for range 15 {
			for i, p := range places {
				times[i] = append(times[i], timed(func() { p.run(script) }))
			}
		}
		inEmpty, inLarge := median(times[0]), median(times[1])
		rows = append(rows, []string{"`" + script + "`", fmt.Sprintf("%.0f", ms(inEmpty)), fmt.Sprintf("%.0f", ms(inLarge)) + missed(script == "true" && inLarge-inEmpty > treeLimit)})
	}
	printTable(title+", on a direct route", append(rows, []string{"the first mount, with its copy", "", fmt.Sprintf("%.0f", ms(firstCopy))}))
}

func TestBenchCommandsAsRoot(t *testing.T) {
	compareCommands(t, "As root")
	compareTrees(t, "As root")
}

func TestBenchCommandsAsUser(t *testing.T) {
	if harness.AsUser(t) {
		compareCommands(t, "As an ordinary user")
		compareTrees(t, "As an ordinary user")
	}
}
