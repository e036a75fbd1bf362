package shell

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/process"
	"github.com/deepmount/deepmount/internal/host/project"
	"github.com/deepmount/deepmount/internal/host/proxy"
)

// initScript is process 1 of a sandbox, with which all others end. Its stderr
// is the control socket, as is bubblewrap's, and the command's is descriptor 3.
// If the command leaves no process, it sends the status as a marked line, so
// that the call need not wait while the kernel takes the namespaces apart.
const initScript = `printf '\001' >&2; read -r line <&2 || exit; trap : INT QUIT
(exec 2>&3 3>&-; exec "$@"); status=$?
kill -0 -1 2>&- || printf '\n\001%d\n' $status >&2; exit $status`

// The descriptors that bubblewrap gets after the command's stderr.
const (
	argsFD    = "4"
	seccompFD = "5"
)

type sandbox struct {
	*placeholders
	*runner
	opts    SandboxOptions
	program process.Bubblewrap
	view    *view
	etc     *etc
	devices devices
	user    identity
	hosts   proxy.Rules
	binds   []Bind // of the direct routes
	// borrowed is true if the scratch directory is another sandbox's.
	borrowed bool
	// hasRun is true once a command has started.
	hasRun *atomic.Bool
}

// NewSandbox returns inner with an executor that runs each command under
// bubblewrap, with the mount as "/". A command's processes all end with it.
//
// The result has to be the backend that is mounted, since it supplies the
// directories on which the host's are mounted. inner must be or wrap a
// [backends.Locator]. If a sandbox cannot start here, the error says why.
func NewSandbox(inner backends.Backend, opts SandboxOptions) (Backend, error) {
	opts.Network = opts.Network && len(opts.AllowHosts) == 0
	s := &sandbox{runner: newRunner(), opts: opts, user: sandboxUser(), hasRun: new(atomic.Bool)}
	if err := s.prepare(inner); err != nil {
		return nil, fmt.Errorf("the sandbox cannot start: %w", errors.Join(err, s.clean()))
	}
	return s, nil
}

func (s *sandbox) prepare(inner backends.Backend) (err error) {
	switch {
	case s.opts.MaxMemory < 0 || s.opts.MaxProcesses < 0:
		return errors.New("a limit is negative: use 0 for none")
	case s.opts.Scratch == "":
		return errors.New("it needs a scratch directory")
	}
	if err := checkEnv(s.opts.Env); err != nil {
		return err
	}
	s.hosts, err = proxy.ParseRules(s.opts.AllowHosts)
	if err != nil {
		return err
	}
	s.program, err = process.FindBubblewrap()
	if err != nil {
		return err
	}
	if s.opts.Project == nil { // whose command follows at once, and fails in the same words
		if err := s.program.Try(s.opts.Network); err != nil {
			return withFix(err)
		}
	}
	s.view, err = newView(s.opts)
	if err != nil {
		return err
	}
	points := s.view.points()
	if s.opts.Project != nil { // whose root is not the workspace
		points = nil
	}
	s.placeholders, err = newPlaceholders(inner, points)
	if err != nil {
		return err
	}
	if err := s.collision(context.Background()); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(s.opts.Scratch), os.MkdirAll(s.opts.Scratch, 0o700)); err != nil {
		return err
	}
	s.etc = &etc{scratch: s.opts.Scratch, user: s.user, network: s.opts.Network, points: s.view.inEtc()}
	if p := s.opts.Project; p != nil {
		s.etc.user.home, s.etc.patterns, s.etc.files = p.Home, project.BuildEtc, map[string]string{"gitconfig": p.GitConfig}
		s.etc.kept = path.Join(p.State(), "etc")
		if _, err := os.Stat("/bin/bash"); err == nil { // an agent runs its commands in the user's shell
			s.etc.user.shell = "/bin/bash"
		}
	}
	if _, err := s.etc.current(); err != nil {
		return err
	}
	s.devices, err = newDevices(s.opts.Scratch)
	return err
}

// Another returns a sandbox with the same settings for another backend, which is
// mounted elsewhere. It costs no more than a few allocations, as it borrows this
// one's view of the host, and so must be closed first.
func (s *sandbox) Another(inner backends.Backend, mountpoint string) (Backend, error) {
	other := *s
	other.runner, other.opts.Mountpoint, other.borrowed, other.binds = newRunner(), mountpoint, true, nil
	var err error
	other.placeholders, err = newPlaceholders(inner, s.view.points())
	if err != nil {
		return nil, err
	}
	return &other, nil
}

func withFix(err error) error { return fmt.Errorf("%w; %s", err, process.BubblewrapFix(err.Error())) }

func (s *sandbox) clean() error {
	if s.borrowed {
		return nil
	}
	return errors.Join(os.RemoveAll(string(s.devices)), os.RemoveAll(s.opts.Scratch))
}

func (s *sandbox) Close() error {
	s.Stop()
	return errors.Join(s.Graft.Close(), s.clean())
}

func (s *sandbox) Execute(ctx context.Context, c backends.Command) (int, error) {
	if err := checkCommand(c); err != nil {
		return 0, err
	}
	b := s.current.Load()
	ctx, done := b.limit(ctx, c.Timeout)
	defer done()
	if err := s.collision(ctx); err != nil {
		return 0, fmt.Errorf("the sandbox cannot start: %w", err)
	}
	g, err := s.openGateway(ctx)
	if err != nil {
		return 0, err
	}
	defer g.close(c.Stderr)
	st, err := openStreams(c, io.Discard)
	if err != nil {
		return 0, err
	}
	code, err := s.run(ctx, b, c, st, g)
	st.close()
	if over, ok := errors.AsType[overLimit](err); ok {
		note(c.Stderr, string(over))
		return exitKilled, nil
	}
	return code, err
}

func (s *sandbox) run(ctx context.Context, b *batch, c backends.Command, st *streams, g *gateway) (int, error) {
	direct, err := s.openDirect()
	defer direct.close()
	if err != nil {
		return 0, err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	direct.guard(ctx, end)
	script, files := s.firstProcess(c, g)
	l, err := s.launch(ctx, b, c, st, direct, script, files)
	if err != nil {
		return 0, err
	}
	defer l.control.Close()
	st.handOver()
	first, err := s.enter(ctx, c, l)
	if err != nil {
		l.abandon()
		return 0, err
	}
	defer func() { _ = first.Release() }()
	var code int
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		code = awaitStatus(l)
	}()
	err = s.watch(ctx, first.Pid, ended)
	_ = first.Kill() // fails if it has ended
	if err != nil {
		awaitKilled(l.exited)
		return 0, err
	}
	return code, nil
}

// awaitStatus returns once no process of the command is left.
func awaitStatus(l *leader) int {
	for lines := bufio.NewScanner(l.control); lines.Scan(); {
		if text, marked := strings.CutPrefix(lines.Text(), string(ready)); marked {
			if code, err := strconv.Atoi(text); err == nil {
				return code
			}
		}
	}
	<-l.exited
	return exitCode(l.cmd.ProcessState.Sys().(syscall.WaitStatus))
}

// launch starts a sandbox whose process 1 runs script, with files as its descriptors from 6 on.
func (s *sandbox) launch(ctx context.Context, b *batch, c backends.Command, st *streams, direct *directView, script string, files []*os.File) (*leader, error) {
	options, err := s.options(ctx, c)
	if err != nil {
		return nil, err
	}
	options = append(options, direct.options()...)
	// The options hold the environment, which is to show neither in ps nor to
	// the dynamic loader that starts bubblewrap on the host.
	args, err := memoryFile([]byte(strings.Join(options, "\x00") + "\x00"))
	if err != nil {
		return nil, err
	}
	defer args.Close()
	filter, err := memoryFile(seccompFilter())
	if err != nil {
		return nil, err
	}
	defer filter.Close()

	switch {
	case c.Stdin == nil:
		script = "exec </dev/null; " + script
	case terminal(c) != nil:
		// A session's leader gets its controlling terminal by opening one.
		script = "true <>/proc/self/fd/0; " + script
	}
	return b.start(func(control *os.File) *exec.Cmd {
		return &exec.Cmd{
			Path: s.program.Path, Env: []string{},
			Args:  slices.Concat([]string{"bwrap", "--args", argsFD, "/bin/sh", "-c", script, "init"}, shellArgs(c)),
			Stdin: st.stdin, Stdout: st.stdout, Stderr: control, ExtraFiles: append([]*os.File{st.stderr, args, filter}, files...),
		}
	})
}

// enter waits for the sandbox, starts the command in it, and returns its process 1.
func (s *sandbox) enter(ctx context.Context, c backends.Command, l *leader) (*os.Process, error) {
	pid, err := l.awaitReady(ctx)
	if err != nil {
		return nil, explain(ctx, c, err)
	}
	if err := s.setLimits(pid); err != nil {
		return nil, fmt.Errorf("cannot limit the sandbox: %w", err)
	}
	first, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	if err := l.release(c); err != nil {
		return nil, errors.Join(err, first.Release())
	}
	return first, nil
}

func explain(ctx context.Context, c backends.Command, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if said := strings.ToLower(err.Error()); strings.Contains(said, "can't chdir") {
		for _, errno := range []syscall.Errno{syscall.ENOENT, syscall.ENOTDIR, syscall.EACCES} {
			if strings.HasSuffix(said, errno.Error()) {
				return errBadDir(c, errno)
			}
		}
	}
	return fmt.Errorf("the sandbox cannot start: %w", withFix(err))
}

// options returns what bubblewrap is told for one command.
func (s *sandbox) options(ctx context.Context, c backends.Command) ([]string, error) {
	etc, err := s.etc.current()
	if err != nil {
		return nil, err
	}
	shown, err := s.view.options()
	if err != nil {
		return nil, err
	}
	root, top := []string{"--bind", s.opts.Mountpoint, "/"}, "/"
	if p := s.opts.Project; p != nil {
		if err := s.view.clearWay(p); err != nil {
			return nil, err
		}
		root, top, shown = nil, p.Dir, append(shown, s.view.projectOptions(p)...)
	}
	args := slices.Concat(
		s.program.Isolation(s.opts.Network),
		[]string{"--uid", strconv.Itoa(s.user.uid), "--gid", strconv.Itoa(s.user.gid), "--hostname", hostname, "--seccomp", seccompFD},
		root, []string{"--ro-bind", etc, "/etc"}, shown,
		[]string{"--proc", "/proc", "--dev", "/dev", "--chdir", path.Join(top, c.Dir)}, s.devices.options(s.program),
	)
	if os.Geteuid() == 0 {
		// Root owns the entries of /proc, and a chmod of one would reach the host.
		args = append(args, "--remount-ro", "/proc")
	}
	if s.opts.MaxMemory > 0 && s.program.Has("--size") {
		args = append(args, "--size", strconv.FormatInt(s.opts.MaxMemory, 10), "--tmpfs", "/dev/shm", "--remount-ro", "/dev")
	}
	for _, pair := range s.environ(ctx, c) {
		name, value, _ := strings.Cut(pair, "=")
		args = append(args, "--setenv", name, value)
	}
	return args, nil
}

// environ returns a command's environment, in which a later entry wins.
func (s *sandbox) environ(ctx context.Context, c backends.Command) []string {
	home, temp := s.ownDirs(ctx)
	base := []string{"PATH=" + s.view.path, "HOME=" + home, "TMPDIR=" + temp, "USER=" + s.user.name}
	return environ(c, slices.Concat(base, s.opts.Env, proxyEnv(s.hosts)))
}

// ownDirs returns a command's HOME and TMPDIR.
func (s *sandbox) ownDirs(ctx context.Context) (home, temp string) {
	if s.opts.Project != nil {
		return s.opts.Project.Home, "/tmp"
	}
	if attr, err := s.stored(ctx, "/tmp"); err == nil && attr.Mode.IsDir() && !s.opts.NoTmp && !s.Info().ReadOnly {
		return "/tmp", "/tmp"
	}
	return "/dev/shm", "/dev/shm"
}

func memoryFile(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("deepmount", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "memfd")
	if _, err := f.WriteAt(content, 0); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
