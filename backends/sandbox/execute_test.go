package sandbox_test

import (
	"context"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/memory"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/internal/host/remote"
	"github.com/deepmount/deepmount/internal/testkit/standin"
	"github.com/deepmount/deepmount/internal/tree"
)

func checkExecute(t *testing.T, b remote.Sandbox, dir string) {
	content := "\r\n\n\x00\x1b[0m\xff" + noise(5000)
	write(t, b, "/in", content) // pending
	r, err := execute(t.Context(), b, backends.Command{
		Script: `cat ` + dir + `/in; cat; printf '%s\n\377' "$PWD $WORD" >&2; echo made >out; rm in; exit 7`,
		Env:    []string{"WORD=it's $HOME"},
	})
	check(t, err)
	equal(t, "the run", r, run{content, dir + " it's $HOME\n\xff", 7})
	equal(t, "what it made", read(t, b, "/out"), "made\n")
	_, err = tryRead(t, b, "/in")
	fails(t, err, syscall.ENOENT, "")

	r, err = execute(t.Context(), b, backends.Command{Script: "echo so far; sleep 600", Timeout: 3 * time.Second})
	fails(t, err, context.DeadlineExceeded, "")
	equal(t, "output before the timeout", r.stdout, "so far\n")
}

func TestExecute(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		checkExecute(t, f.Sandbox, "/box")
		if leak := f.box.Shell("grep -rls " + standin.Secret[:10] + "[" + standin.Secret[10:11] + "] /tmp /home /proc/[0-9]*/environ || :"); leak != "" {
			t.Error("the credential is in the sandbox:", leak)
		}
	})
}

func TestExecuteEdges(t *testing.T) {
	eachImage(t, func(f *fixture) {
		r, err := execute(f.Context(), f, backends.Command{Script: "kill -9 $$"})
		check(f.T, err)
		equal(f.T, "a signal", r, run{status: 137})
		r, err = execute(f.Context(), f, backends.Command{Script: "pwd; echo $LC_ALL$TZ; kill 0", Dir: "/tmp"})
		check(f.T, err)
		equal(f.T, "killing its own group", r, run{stdout: "/tmp\n\n", status: 143})
		equal(f.T, "a child that holds the output", sh(f.T, f, "sleep 600 & echo started"), "started\n")
		equal(f.T, "a long script", sh(f.T, f, ": "+strings.Repeat("x", 100_000)+"; echo ok"), "ok\n")

		_, err = execute(f.Context(), f, backends.Command{Script: "touch /box/ran", Dir: "/box/none"})
		fails(f.T, err, syscall.ENOENT, "/box/none")
		_, err = execute(f.Context(), f, backends.Command{Script: "touch /box/ran", Stdin: strings.NewReader("")})
		fails(f.T, err, syscall.ENOTSUP, "standard input")
		_, err = execute(f.Context(), f, backends.Command{Script: "touch /box/ran\x00"})
		fails(f.T, err, syscall.EINVAL, "NUL")
		_, err = execute(f.Context(), f, backends.Command{Script: "true", Env: []string{"touch", "/box/ran"}})
		fails(f.T, err, syscall.EINVAL, "NAME=VALUE")
		equal(f.T, "files made by refused commands", f.box.Shell("ls /box"), "")
	})
}

type writerFunc func([]byte)

func (w writerFunc) Write(p []byte) (int, error) {
	w(p)
	return len(p), nil
}

func TestOutputStreamsAndCancelEndsTheTree(t *testing.T) {
	eachImage(t, func(f *fixture) {
		const sleepers = "grep -als 'slee[p].600' /proc/[0-9]*/cmdline | wc -l"
		ctx, cancel := context.WithCancel(f.Context())
		_, err := f.Execute(ctx, backends.Command{
			Script: `n=600; (setsid sleep $n &); env -i /bin/sleep $n & trap '' TERM; echo ready; sleep $n`,
			Stdout: writerFunc(func([]byte) { cancel() }),
		})
		fails(f.T, err, context.Canceled, "")
		eventually(f.T, "the processes to end", func() bool { return f.box.Shell(sleepers) == "0\n" })
	})
}

func TestOutputIsBounded(t *testing.T) {
	t.Parallel()
	f := newFixture(t, standin.Start(t, "daytona", standin.Options{}), sandbox.Options{})
	var size int
	var stderr strings.Builder
	status, err := f.Execute(t.Context(), backends.Command{
		Script: "head -c 100000000 /dev/zero && exit 3", Stdout: writerFunc(func(p []byte) { size += len(p) }), Stderr: &stderr,
	})
	check(t, err)
	equal(t, "status", status, 3)
	equal(t, "bytes", size, 64<<20)
	equal(t, "it says so", strings.Contains(stderr.String(), "output was dropped"), true)
}

func TestCommandRunsOnce(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		for i, fault := range []standin.Fault{standin.Cut, standin.Shorten, standin.Drop, standin.Throttle} {
			s.Inject(fault)
			equal(t, "runs so far", sh(t, f, "printf x >>runs; cat runs"), strings.Repeat("x", i+1))
		}
		equal(t, "faults left over", s.Injected(), 0)

		// With its record gone, nothing shows that a command has not started.
		f.box.Shell("rm -r /tmp/.deepmount-tmp-*")
		s.Inject(standin.Drop)
		_, err := execute(t.Context(), f, backends.Command{Script: "printf x >>runs"})
		fails(t, err, syscall.EIO, "was not repeated")
		equal(t, "runs in the end", sh(t, f, "cat runs"), "xxxx")
	})
}

func TestParallelCommands(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *standin.Service) {
		f := newFixture(t, s, sandbox.Options{})
		var group sync.WaitGroup
		for _, word := range strings.Fields("a b c d e f") {
			group.Go(func() {
				r, err := execute(t.Context(), f, backends.Command{Script: "echo " + word + " | tee " + word})
				content, readErr := tryRead(t, f, "/"+word)
				if err != nil || readErr != nil || r.stdout != word+"\n" || content != r.stdout {
					t.Errorf("%s: %+v, %v; file %q, %v", word, r, err, content, readErr)
				}
			})
		}
		group.Wait()
	})
}

func TestAnotherDirectoryHasTheRoutesPath(t *testing.T) {
	t.Parallel()
	s := standin.Start(t, "deno", standin.Options{})
	f := newFixture(t, s, sandbox.Options{Path: "/cloud/box/", Dir: "/home/user/project"})
	write(t, f, "/f", "here")
	equal(t, "by the route's path", sh(t, f, "pwd; cat /cloud/box/f ~/project/f"), "/cloud/box\nherehere")

	f = newFixture(t, s, sandbox.Options{Path: "/home", Dir: "/tmp/project"})
	_, err := execute(t.Context(), f, backends.Command{Script: "true"})
	fails(t, err, syscall.EEXIST, "mount the route at /tmp/project")
}

// secretive refuses to read one node, as a policy does.
type secretive struct {
	backends.Backend
	secret backends.ID
}

func (s secretive) ReadAt(ctx context.Context, id backends.ID, p []byte, off int64) (int, error) {
	if id == s.secret {
		return 0, syscall.EACCES
	}
	return s.Backend.ReadAt(ctx, id, p, off)
}

func TestOtherRoutesAreCopiedIn(t *testing.T) {
	eachImage(t, func(f *fixture) {
		t, ctx := f.T, f.Context()
		workspace := memory.New(memory.Options{})
		for _, dir := range []string{"/memories", "/memories/skill", "/private"} {
			create(t, workspace, dir, backends.Node{Mode: backends.TypeDir | 0o755})
		}
		create(t, workspace, "/memories/skill/run", backends.Node{Mode: backends.TypeFile | 0o755, Content: strings.NewReader("#!/bin/sh\necho skilled")})
		create(t, workspace, "/memories/link", backends.Node{Mode: backends.TypeSymlink | 0o777, Target: "/private/key"})
		for _, file := range []string{"/memories/notes", "/memories/secret", "/private/key"} {
			write(t, workspace, file, "one")
		}
		find := func(p string) backends.ID {
			a, err := tree.Resolve(ctx, workspace, p)
			check(t, err)
			return a.ID
		}
		e, err := f.Executor(ctx, secretive{workspace, find("/memories/secret")}, "/memories/")
		check(t, err)
		equal(t, "the skill", sh(t, e, "/memories/skill/run; ls /memories; test ! -e /private"), "skilled\nlink\nnotes\nskill\n")

		inode := sh(t, e, "stat -c %i /memories/skill/run; ln /memories/skill/run /tmp/pin")
		_, err = workspace.WriteAt(ctx, find("/memories/notes"), []byte("two"), 0)
		check(t, err)
		check(t, workspace.Unlink(ctx, find("/memories"), "link"))
		create(t, workspace, "/memories/link", backends.Node{Mode: backends.TypeDir | 0o755})
		equal(t, "only what changed", sh(t, e, "stat -c %i /memories/skill/run; cat /memories/notes; test -d /memories/link"), inode+"two")

		check(t, workspace.Unlink(ctx, find("/memories/skill"), "run"))
		check(t, workspace.Rmdir(ctx, find("/memories"), "skill"))
		equal(t, "after deletions", sh(t, e, "ls /memories"), "link\nnotes\n")

		for _, dir := range []string{"/", "/box/", "relative"} {
			_, err := f.Executor(ctx, workspace, dir)
			fails(t, err, nil, "cannot copy")
		}
	})
}
