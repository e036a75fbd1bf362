package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/internal/format"
)

const (
	// maxOutput limits each stream of a command, which is kept on the sandbox's disk.
	maxOutput = 64 << 20
	// maxRun stands for no limit, which not every provider can be asked for.
	maxRun = 24 * time.Hour
	// tick is the unit in which job.sh counts time.
	tick = 200 * time.Millisecond
	// stopGrace is how long a caller who leaves waits to hear that the command was stopped.
	stopGrace           = 5 * time.Second
	firstPoll, lastPoll = 250 * time.Millisecond, 2 * time.Second
)

// errNotStarted marks a command that has provably not run, and never will.
var errNotStarted = errors.New("the command was not started")

// Execute runs a command in the sandbox, after storing what is pending. It has no
// input, so a Stdin fails with ENOTSUP.
func (b *backend) Execute(ctx context.Context, c backends.Command) (int, error) {
	if c.Stdin != nil || c.Script == "" {
		return 0, backends.Errorf(syscall.ENOTSUP, "a remote sandbox takes no standard input; put it in a file on the route")
	}
	c.Dir = cmp.Or(c.Dir, b.path)
	for _, text := range append([]string{c.Script, c.Dir, c.Shell}, c.Env...) {
		if strings.ContainsRune(text, 0) {
			return 0, backends.Errorf(syscall.EINVAL, "a command, its directory and its environment cannot hold a NUL byte")
		}
	}
	for _, pair := range c.Env {
		if strings.Index(pair, "=") < 1 || pair[0] == '-' {
			return 0, backends.Errorf(syscall.EINVAL, "an environment variable must be given as NAME=VALUE")
		}
	}
	if err := b.alignPaths(ctx); err != nil {
		return 0, err
	}
	if err := b.Sync(ctx, backends.All); err != nil {
		return 0, fmt.Errorf("the command was not run, as pending writes could not be stored and must first succeed or be deleted: %w", err)
	}
	// Stopping a command goes on after its caller has left, but passes on no more output.
	var output outlet
	defer output.close()
	c.Stdout, c.Stderr = output.to(c.Stdout), output.to(c.Stderr)
	return pace.Detach(ctx, stopGrace, func(awaited context.Context) (status int, err error) {
		defer b.RefreshAll(awaited)
		err = persist(ctx, func(err error) bool { return errors.Is(err, errNotStarted) }, func() (err error) {
			j := &job{box: b.box, Command: c, dir: b.box.scratch + "/" + rand.Text()}
			status, err = j.run(ctx)
			return err
		})
		return status, err
	})
}

// outlet passes writes on until it is closed.
type outlet struct {
	mu     sync.Mutex
	closed bool
}

type outletWriter struct {
	*outlet
	w io.Writer
}

func (o *outlet) to(w io.Writer) io.Writer {
	if w == nil {
		w = io.Discard
	}
	return outletWriter{o, w}
}

func (o *outlet) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}

func (o outletWriter) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return len(p), nil
	}
	return o.w.Write(p)
}

// alignPaths makes the route's path in the workspace lead to its directory in the sandbox.
func (b *backend) alignPaths(ctx context.Context) error {
	if b.aligned.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ops := newOperations()
	ops.act("alias_dir", b.root, b.path)
	outcomes, err := ops.run(ctx, b.box.change)
	if err != nil {
		return err
	}
	if err := outcomes[0].err(); err != nil {
		return fmt.Errorf("commands would not find the route's files at %s, which cannot be linked to %s (%w); mount the route at %[2]s", b.path, b.root, err)
	}
	b.aligned.Store(true)
	return nil
}

// job is one attempt to run a command. One call runs it from start to end, since
// some providers kill what outlives a call. Others fetch its output meanwhile.
type job struct {
	backends.Command
	box     *box
	dir     string   // where its state is, in the sandbox
	written [2]int64 // of standard output and error
}

// progress is an answer of "report" in job.sh.
type progress struct {
	flags  []string
	status string
	from   [2]int64
	output [2][]byte
	err    error
}

func (p progress) is(flag string) bool { return slices.Contains(p.flags, flag) }

// behind reports whether there is more output than one answer holds.
func (p progress) behind() bool { return max(len(p.output[0]), len(p.output[1])) == chunkSize }

// report runs a function of job.sh, and then asks for the output from the offsets on.
func (j *job) report(ctx context.Context, deliver func(context.Context, func() error) error, from [2]int64, function string, args ...string) progress {
	s := &script{library: jobScript, body: fmt.Appendf(nil, "job=%s blocks=%d\n", format.ShellWord(j.dir), maxOutput/512)}
	s.add(function, args...)
	s.add("report", itoa(from[0]+1), itoa(from[1]+1), itoa(chunkSize))
	sections, err := j.box.send(ctx, s, deliver)
	if err == nil && len(sections) != 4 {
		err = errors.New("the sandbox did not report on the command")
	}
	if err != nil {
		return progress{err: err}
	}
	return progress{flags: strings.Fields(string(sections[0])), status: string(sections[1]), from: from, output: [2][]byte(sections[2:])}
}

// follow is report for a function that may run twice. It outlasts the caller's ctx.
func (j *job) follow(ctx context.Context, function string) progress {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return j.report(ctx, j.box.request, j.written, function)
}

// start sends the command, again only if it was turned away.
func (j *job) start(ctx context.Context) progress {
	limit := cmp.Or(j.Timeout, maxRun)
	ctx, cancel := context.WithTimeout(ctx, limit+2*callTimeout)
	defer cancel()
	once := func(ctx context.Context, send func() error) error { return persist(ctx, never, send) }
	ticks := itoa(int64((limit+time.Second)/tick) + 1)
	return j.report(ctx, once, [2]int64{}, "run", append([]string{ticks, j.Dir, j.Shell, j.Script}, j.Env...)...)
}

func (j *job) run(ctx context.Context) (int, error) {
	if _, gone := j.box.state(); gone != nil || ctx.Err() != nil {
		return 0, cmp.Or(gone, ctx.Err())
	}
	// Giving the call up must wait until the command has been stopped.
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	ended := make(chan progress, 1)
	go func() { ended <- j.start(call) }()

	limit := time.NewTimer(cmp.Or(j.Timeout, maxRun))
	defer limit.Stop()
	var lost, stopped error // why the call gave no answer, and why the command must stop
	calling, cancelled := true, ctx.Done()
	for pause := firstPoll; ; {
		var p progress
		select {
		case p = <-ended:
			calling = false
			lost = p.err
			if lost != nil {
				p = j.follow(ctx, "forbid")
			}
		case <-limit.C:
			stopped, p = context.DeadlineExceeded, j.follow(ctx, "stop")
		case <-cancelled:
			cancelled, stopped, p = nil, ctx.Err(), j.follow(ctx, "stop")
		case <-time.After(pause):
			p = j.follow(ctx, ":")
		}
		if p.err != nil {
			return 0, fmt.Errorf("lost track of the command, which may still be running: %w", p.err)
		}
		fresh, err := j.write(p)
		switch {
		case err != nil:
			j.follow(ctx, "stop")
			return 0, err
		case p.is("void"):
			return 0, cmp.Or(stopped, fmt.Errorf("%w: %w", errNotStarted, j.box.failure(lost)))
		case p.behind() && (cancelled != nil || ctx.Err() == nil):
			pause = 0
		case p.is("done"), p.is("nodir"), p.is("orphaned"), p.is("absent") && (!calling || stopped != nil):
			return j.finish(ctx, p, stopped, lost)
		case stopped != nil && pause >= lastPoll:
			return 0, stopped // Something in the sandbox does not die.
		case fresh && stopped == nil:
			pause = firstPoll
		default:
			pause = min(max(2*pause, firstPoll), lastPoll)
		}
	}
}

// write passes on the output that is new, and reports whether there was any.
func (j *job) write(p progress) (fresh bool, err error) {
	for i, w := range []io.Writer{j.Stdout, j.Stderr} {
		data := p.output[i][min(j.written[i]-p.from[i], int64(len(p.output[i]))):]
		j.written[i] += int64(len(data))
		fresh = fresh || len(data) > 0
		if len(data) > 0 {
			if _, err := w.Write(data); err != nil {
				return fresh, err
			}
		}
	}
	return fresh, nil
}

// finish returns the result of a command that is over.
func (j *job) finish(ctx context.Context, p progress, stopped, lost error) (int, error) {
	defer j.box.discard(j.dir)
	status, err := strconv.Atoi(p.status)
	switch {
	case p.is("nodir"):
		return 0, backends.Errorf(syscall.ENOENT, "the sandbox has no directory %s to start in", j.Dir)
	case p.is("stopped"), stopped != nil && (err != nil || p.behind()):
		return 0, cmp.Or(stopped, context.DeadlineExceeded)
	case err != nil:
		j.follow(ctx, "stop")
		return 0, j.box.failure(fmt.Errorf("the command may have run in part, and was not repeated: %v",
			cmp.Or(lost, errors.New("its record in the sandbox's /tmp is missing or could not be written"))))
	case p.is("cut"):
		_, err = fmt.Fprintf(j.Stderr, "\ndeepmount: output was dropped, beyond %d MiB or for want of space in the sandbox\n", maxOutput>>20)
	}
	return status, err
}
