package shell

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/process"
)

// Execute returns when the shell has ended. What that leaves goes on as a job.
func (k *kept) Execute(ctx context.Context, c backends.Command) (int, error) {
	if err := checkCommand(c); err != nil {
		return 0, err
	}
	b := k.current.Load()
	ctx, done := b.limit(ctx, c.Timeout)
	defer done()
	if err := k.collision(ctx); err != nil {
		return 0, fmt.Errorf("the sandbox cannot start: %w", err)
	}
	j := newJob(c.Script)
	stderr := c.Stderr
	c.Stdout, c.Stderr = j.output.beside(c.Stdout, terminal(c)), j.output.beside(c.Stderr, terminal(c))
	st, err := openStreams(c, &j.output)
	if err != nil {
		return 0, err
	}
	s, err := k.startSupervisor(ctx, b, c, st, stderr)
	st.handOver()
	if err != nil {
		st.close()
		return 0, err
	}
	code, err := k.runJob(ctx, b, c, j, s)
	st.close()
	s.instance.gateway.tell(stderr)
	if why, ok := errors.AsType[overLimit](err); ok {
		note(stderr, string(why))
		return code, nil
	}
	return code, err
}

// supervisor is the daemon's hold on the process from which all of a job's descend.
type supervisor struct {
	instance *instance
	control  *net.UnixConn
	process  *os.Process
}

// startSupervisor tries twice, since the first try may be what finds the sandbox dead.
func (k *kept) startSupervisor(ctx context.Context, b *batch, c backends.Command, st *streams, stderr io.Writer) (*supervisor, error) {
	dir := path.Join("/", c.Dir)
	text, err := json.Marshal(order{
		Dir: []byte(dir), NoInput: c.Stdin == nil,
		Args: []byte(strings.Join(slices.Concat(k.limitArgs(), shellArgs(c)), "\x00")),
		Env:  []byte(strings.Join(append(k.environ(ctx, c), "PWD="+dir), "\x00")),
	})
	if err != nil {
		return nil, err
	}
	orderFile, err := memoryFile(text)
	if err != nil {
		return nil, err
	}
	defer orderFile.Close()
	for retried := false; ; retried = true {
		in, err := k.instance(ctx, b, stderr)
		if err != nil {
			return nil, err
		}
		s, err := in.supervise(ctx, st, orderFile)
		switch {
		case err == nil:
			return s, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case retried:
			return nil, fmt.Errorf("the sandbox cannot start another process: %w", err)
		}
		awaitKilled(in.life.Done())
	}
}

// limitArgs precede the shell, since a supervisor could not live under the limits itself.
// A ulimit that fails has met a lower one. The kernel counts the processes of all jobs
// together, so its limit only brakes a fork bomb until [sandbox.watch] sees that.
func (k *kept) limitArgs() []string {
	const supervisorThreads = 16
	var script string
	if k.opts.MaxMemory > 0 {
		script += fmt.Sprintf("ulimit -d %d; ", k.opts.MaxMemory>>10)
	}
	if k.opts.MaxProcesses > 0 {
		script += fmt.Sprintf("ulimit -u %d || ulimit -p %[1]d; ", 2*maxJobs*(k.opts.MaxProcesses+supervisorThreads)) // dash has -p
	}
	if script == "" {
		return nil
	}
	return []string{"/bin/sh", "-c", "{ " + script + `} 2>/dev/null; exec "$@"`, "sh"}
}

// supervise returns a supervisor that is ready to run the order.
func (in *instance) supervise(ctx context.Context, st *streams, orderFile *os.File) (*supervisor, error) {
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	err = in.request(noPort, st.stdin, st.stdout, st.stderr, theirs, orderFile)
	_ = theirs.Close()
	s := &supervisor{instance: in, control: control}
	if err == nil {
		err = s.awaitReady(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, control.Close())
	}
	return s, nil
}

func (s *supervisor) awaitReady(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { _ = s.control.SetReadDeadline(time.Now()) })
	oob := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	_, size, _, _, err := s.control.ReadMsgUnix(make([]byte, 1), oob)
	inTime := stop()
	if !inTime {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	pid, err := sender(oob[:size])
	if err != nil {
		return err
	}
	s.process, err = os.FindProcess(pid)
	return err
}

// runJob lets the command start, and waits for its shell. An [overLimit] comes with a status.
func (k *kept) runJob(ctx context.Context, b *batch, c backends.Command, j *job, s *supervisor) (int, error) {
	if c.Started != nil {
		c.Started(s.process.Pid)
	}
	k.jobs.add(j)
	reported := make(chan outcome, 1)
	go k.attend(j, s, reported)
	var result outcome
	select {
	case result = <-reported:
	case <-j.done:
		result = lastReport(reported)
	case <-ctx.Done():
		j.stop(context.Cause(ctx))
		<-j.done
		result = lastReport(reported)
	}
	if result.Left && !result.Stopped && j.life.Err() == nil {
		return result.Code, k.leave(ctx, j)
	}
	<-j.done
	switch {
	case b.stopping.Err() != nil:
		return 0, errStopped
	case j.killed != nil:
		return exitKilled, j.killed
	}
	return result.Code, result.startError(c)
}

// lastReport returns what a supervisor that has gone reported, if it did.
func lastReport(reported <-chan outcome) (result outcome) {
	select {
	case result = <-reported:
	default:
	}
	return result
}

// leave lets a job go on without its command, if there is room.
func (k *kept) leave(ctx context.Context, j *job) error {
	hadRoom := k.jobs.detach(j)
	if !hadRoom {
		j.stop(errTooManyJobs)
		<-j.done
		return errTooManyJobs
	}
	process.LeaveTerminal(ctx, &j.output)
	return nil
}

// attend follows a job to its end, and holds it to its limits.
func (k *kept) attend(j *job, s *supervisor, reported chan<- outcome) {
	exited := make(chan struct{})
	var readErr error
	go func() {
		defer close(exited)
		_, _ = s.control.Write([]byte{'\n'}) // if this fails, so does the read
		var result outcome
		readErr = json.NewDecoder(s.control).Decode(&result)
		if readErr == nil {
			reported <- result
			_, _ = io.Copy(io.Discard, s.control)
		}
	}()
	killed := k.watch(j.life, s.process.Pid, exited)
	if killed != nil {
		j.stop(killed)
		// Told so, the supervisor ends the job's processes. If it does not, the keeper does.
		_, _ = s.control.CloseWrite(), s.process.Signal(syscall.SIGCONT)
		awaitKilled(exited)
		_ = s.process.Kill() // fails if it has ended
	}
	_, _ = s.control.Close(), s.process.Release()
	<-exited
	if killed == nil && readErr != nil {
		killed = overLimit("the command was killed, with its supervisor or the whole sandbox")
	}
	k.jobs.finish(j, killed)
}
