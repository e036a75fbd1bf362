package standin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/deepmount/deepmount/internal/format"
)

// home is where commands start.
const home = "/home/user"

// agent is the first process in a sandbox. For each number that it reads, it runs
// the script of that name in a new session, and prints the number and exit status.
const agent = `echo ready; while read -r n; do
	(setsid sh /run/$n </run/$n.0 >/run/$n.1 2>/run/$n.2; echo $n $?) </dev/null &
done`

// sudo lends the one privilege that tests need, to write to /.
const sudo = "#!/bin/sh\nshift; chmod u+w /; \"$@\"; status=$?; chmod u-w /; exit $status\n"

// Box is one sandbox.
type Box struct {
	ID, Image string
	// Root is its root directory on the host.
	Root string

	t       testing.TB
	name    string
	idles   bool // the end of its life only stops it
	created time.Time
	life    context.Context
	end     func()
	exited  chan struct{}
	control io.Writer
	asleep  atomic.Bool
	waking  sync.Mutex
	running atomic.Int32

	mu       sync.Mutex
	lifetime time.Duration
	deadline time.Time
	expiry   *time.Timer
	last     int
	waiting  map[int]chan int
}

func newBox(t testing.TB, id, image string, o Options) *Box {
	b := &Box{ID: id, Image: image, t: t, created: time.Now(), exited: make(chan struct{}), waiting: map[int]chan int{}}
	b.life, b.end = context.WithCancel(context.Background())
	if err := b.start(o); err != nil {
		t.Errorf("cannot start a sandbox under bubblewrap: %v", err)
		b.end()
		close(b.exited)
	}
	return b
}

func (b *Box) start(o Options) (err error) {
	b.Root, err = os.MkdirTemp("", "standin-")
	if err != nil {
		return err
	}
	args, err := b.furnish(o)
	if err != nil {
		return err
	}
	cmd := exec.Command("bwrap", append(args, "sh", "-c", agent)...)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	control, inErr := cmd.StdinPipe()
	statuses, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	lines := bufio.NewScanner(statuses)
	if !lines.Scan() {
		return errors.Join(cmd.Wait(), errors.New(complaints.String()))
	}
	if o.Unprivileged {
		if err := os.Chmod(b.Root, 0o555); err != nil {
			return err
		}
	}
	b.control = control
	// The end of its input ends the agent, and that every process in the sandbox.
	context.AfterFunc(b.life, func() { _ = control.Close() })
	go func() {
		defer close(b.exited)
		for lines.Scan() {
			var n, status int
			if _, err := fmt.Sscan(lines.Text(), &n, &status); err == nil {
				b.mu.Lock()
				b.waiting[n] <- status
				delete(b.waiting, n)
				b.mu.Unlock()
			}
		}
		_ = cmd.Wait()
	}()
	return nil
}

// furnish fills the root, and returns the arguments of bwrap.
func (b *Box) furnish(o Options) ([]string, error) {
	for _, dir := range []string{"tmp", "run", home, "sbin"} {
		if err := os.MkdirAll(filepath.Join(b.Root, dir), 0o755); err != nil {
			return nil, err
		}
	}
	args := []string{
		"--unshare-all", "--unshare-user", "--as-pid-1", "--uid", "0", "--gid", "0", "--cap-drop", "ALL",
		"--bind", b.Root, "/", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev",
		"--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64", "--chdir", home,
		"--clearenv", "--setenv", "PATH", "/bin:/sbin", "--setenv", "HOME", home,
	}
	if !o.Unprivileged {
		args = append(args, "--cap-add", "CAP_DAC_OVERRIDE")
	}
	if o.Sudo {
		if err := os.WriteFile(filepath.Join(b.Root, "sbin/sudo"), []byte(sudo), 0o755); err != nil { //nolint:gosec // It is a program.
			return nil, err
		}
		args = append(args, "--setenv", "PATH", "/sbin:/bin")
	}
	if !o.BusyBox {
		return append(args, "--symlink", "usr/bin", "/bin"), nil
	}
	applets, err := exec.Command("/usr/bin/busybox", "--list").Output()
	for applet := range strings.FieldsSeq(string(applets)) {
		args = append(args, "--symlink", "/usr/bin/busybox", "/bin/"+applet)
	}
	return args, err
}

// Expire ends the sandbox, as the end of its life does.
func (b *Box) Expire() {
	b.end()
	<-b.exited
}

// Sleep stops the sandbox as idleness does, on a provider that can wake it again.
func (b *Box) Sleep() { b.asleep.Store(true) }

func (b *Box) remove() {
	b.Expire()
	_ = filepath.WalkDir(b.Root, func(p string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(p, 0o700) //nolint:gosec // A directory has to be searchable.
		}
		return nil
	})
	if err := os.RemoveAll(b.Root); err != nil {
		b.t.Error(err)
	}
}

// setLifetime has the sandbox expire after d, or with 0, never.
func (b *Box) setLifetime(d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.expiry != nil {
		b.expiry.Stop()
	}
	b.lifetime, b.deadline = d, time.Now().Add(d)
	if d != 0 && b.idles {
		b.expiry = time.AfterFunc(d, b.Sleep)
	} else if d != 0 {
		b.expiry = time.AfterFunc(d, b.end)
	}
}

// renew starts the sandbox's lifetime again.
func (b *Box) renew() {
	lifetime, _ := b.Life()
	b.setLifetime(lifetime)
}

// Life returns the lifetime that was last asked for, and when it ends.
func (b *Box) Life() (time.Duration, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lifetime, b.deadline
}

// write stores an uploaded file in place.
func (b *Box) write(name string, data []byte) error {
	root, err := os.OpenRoot(b.Root)
	if err != nil {
		return err
	}
	if !path.IsAbs(name) {
		name = home + "/" + name
	}
	return errors.Join(root.WriteFile("."+name, data, 0o644), root.Close())
}

// Shell runs a script as another user of the sandbox would, and returns its output.
func (b *Box) Shell(script string) string {
	b.t.Helper()
	r := b.run(nil, "sh", "-c", script)
	if r.status != 0 {
		b.t.Errorf("%s: exit status %d: %s", script, r.status, r.stderr)
	}
	return string(r.stdout)
}

type result struct {
	stdout, stderr []byte
	status         int // -1 if the sandbox ended
}

// runFor is run with a limit, at which the program's process group is killed.
func (b *Box) runFor(limit time.Duration, stdin []byte, argv ...string) (r result, late bool) {
	file := "/run/" + newID("group-")
	defer func() { _ = os.Remove(b.Root + file) }()
	timer := time.AfterFunc(limit, func() { b.run(nil, "sh", "-c", `read -r group <"$0" && kill -9 "-$group"`, file) })
	r = b.run(stdin, append([]string{"sh", "-c", `echo $$ >"$0"; exec "$@"`, file}, argv...)...)
	return r, !timer.Stop()
}

// run waits for a program, and as the real services do, for the end of its output.
func (b *Box) run(stdin []byte, argv ...string) result {
	b.running.Add(1)
	defer b.running.Add(-1)
	exit := make(chan int, 1)
	b.mu.Lock()
	b.last++
	n := b.last
	b.waiting[n] = exit
	b.mu.Unlock()

	script := "exec"
	for _, arg := range argv {
		script += " " + format.ShellWord(arg)
	}
	file := filepath.Join(b.Root, "run", strconv.Itoa(n))
	defer func() {
		for _, suffix := range []string{"", ".0", ".1", ".2"} {
			_ = os.Remove(file + suffix)
		}
	}()
	stdout, outErr := collect(file + ".1")
	stderr, errErr := collect(file + ".2")
	err := errors.Join(outErr, errErr, os.WriteFile(file, []byte(script), 0o600), os.WriteFile(file+".0", stdin, 0o600))
	if err == nil {
		_, err = fmt.Fprintln(b.control, n)
	}
	status := -1
	if err == nil {
		select {
		case status = <-exit:
		case <-b.exited:
		}
	} else if b.life.Err() == nil {
		b.t.Error(err)
	}
	return result{stdout(), stderr(), status}
}

// collect makes a FIFO and reads it. The function that it returns waits until the
// writers that have opened it by then are done.
func collect(fifo string) (func() []byte, error) {
	nothing := func() []byte { return nil }
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		return nothing, err
	}
	hold, err := os.OpenFile(fifo, os.O_RDWR, 0)
	if err != nil {
		return nothing, err
	}
	reader, err := os.Open(fifo)
	if err != nil {
		return nothing, errors.Join(err, hold.Close())
	}
	all := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(reader)
		_ = reader.Close()
		all <- data
	}()
	return func() []byte {
		_ = hold.Close()
		return <-all
	}, nil
}
