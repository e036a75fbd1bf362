package shell

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

type host struct {
	backends.Backend
	*runner
	mountpoint string
	env        []string
}

// NewHost returns inner with an executor that runs a shell on the host, in the
// mount. It isolates nothing. A process that a command leaves in the background
// lives until Stop, or until this process ends.
//
// Each command runs below a copy of this program, which this package turns into
// a supervisor before main starts.
func NewHost(inner backends.Backend, opts Options) (Backend, error) {
	if err := checkEnv(opts.Env); err != nil {
		return nil, err
	}
	env := []string{"PATH=" + cmp.Or(os.Getenv("PATH"), systemPath)}
	for _, name := range []string{"HOME", "USER"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return &host{Backend: inner, runner: newRunner(), mountpoint: opts.Mountpoint, env: append(env, opts.Env...)}, nil
}

func (h *host) Unwrap() backends.Backend { return h.Backend }

func (h *host) Close() error {
	h.Stop()
	return h.Backend.Close()
}

func (h *host) Execute(ctx context.Context, c backends.Command) (int, error) {
	if err := checkCommand(c); err != nil {
		return 0, err
	}
	b := h.current.Load()
	ctx, done := b.limit(ctx, c.Timeout)
	defer done()
	s, err := openStreams(c, io.Discard)
	if err != nil {
		return 0, err
	}
	defer s.close()
	l, err := b.start(func(control *os.File) *exec.Cmd {
		args := append([]string{supervisorName, path.Join(h.mountpoint, path.Join("/", c.Dir))}, shellArgs(c)...)
		cmd := &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: environ(c, h.env), Stdout: s.stdout, Stderr: s.stderr}
		cmd.ExtraFiles = []*os.File{control}
		if c.Stdin != nil {
			cmd.Stdin = s.stdin
		}
		return cmd
	})
	if err != nil {
		return 0, err
	}
	s.handOver()
	_, err = l.awaitReady(ctx)
	if err == nil {
		err = l.release(c)
	}
	if err != nil {
		l.abandon()
		return 0, err
	}
	// The supervisor stays for as long as any process does, and ends them all
	// when the socket closes.
	go func() {
		select {
		case <-l.exited:
		case <-b.stopping.Done():
		}
		_ = l.control.CloseWrite()
	}()
	return follow(ctx, l, c)
}

// follow waits for the shell to end.
func follow(ctx context.Context, l *leader, c backends.Command) (int, error) {
	var result outcome
	read := make(chan error, 1)
	go func() {
		read <- json.NewDecoder(l.control).Decode(&result)
		<-l.exited
		_ = l.control.Close()
	}()
	var err error
	select {
	case err = <-read:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		_ = l.control.CloseWrite()
		awaitKilled(l.exited)
		return 0, context.Cause(ctx)
	case err != nil:
		return 0, errors.New("the process that supervised the command was killed")
	case result.Stopped:
		return 0, errStopped
	}
	return result.Code, result.startError(c)
}

// startError says why the shell did not start, if it did not.
func (o outcome) startError(c backends.Command) error {
	switch o.Errno {
	case 0:
		return nil
	case syscall.ENOENT, syscall.ENOTDIR, syscall.EACCES:
		return errBadDir(c, o.Errno)
	}
	return fmt.Errorf("cannot start the shell: %w", o.Errno)
}

func errBadDir(c backends.Command, errno syscall.Errno) error {
	return fmt.Errorf("cannot start in %s: %w; give a directory of the workspace", path.Join("/", c.Dir), errno)
}
