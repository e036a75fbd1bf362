package shell

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// kept is a sandbox whose commands all run in one instance, where what they leave lives on.
type kept struct {
	*sandbox
	jobs jobTable

	starting chan struct{} // a lock for which a command can stop waiting
	latest   atomic.Pointer[instance]

	unpublish  context.CancelFunc
	publishing sync.WaitGroup
}

// instance is one life of a kept sandbox. Its leader's control socket leads to the keeper.
type instance struct {
	*leader
	gateway *gateway
	// shown is the view of the host with which it started.
	shown  []string
	direct *directView
	// life is over from the moment that it is to end.
	life context.Context
	end  func()
}

// Keep returns the sandbox as one that lasts from its first command until Stop. The
// ports on the host's loopback lead to the same on its own, until Close.
func (s *sandbox) Keep(ports []int) (Backend, error) {
	k := &kept{sandbox: s, starting: make(chan struct{}, 1)}
	if err := k.publish(ports); err != nil {
		return nil, errors.Join(err, s.clean())
	}
	return k, nil
}

func (k *kept) Close() error {
	k.unpublish()
	k.publishing.Wait()
	return k.sandbox.Close()
}

// instance returns the one that runs, which it starts if need be.
func (k *kept) instance(ctx context.Context, b *batch, stderr io.Writer) (*instance, error) {
	select {
	case k.starting <- struct{}{}:
		defer func() { <-k.starting }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	shown, err := k.view.options()
	if err != nil {
		return nil, err
	}
	if in := k.latest.Load(); in != nil {
		in.endIfOutdated(stderr)
	}
	if in := k.latest.Load(); in != nil && in.life.Err() == nil {
		if !slices.ContainsFunc(shown, func(option string) bool { return !slices.Contains(in.shown, option) }) {
			return in, nil
		}
		in.end()
		awaitKilled(in.exited)
		note(stderr, "the sandbox was started again, which ended its jobs, to hide a new workspace under a path that it shows")
	}
	in, err := k.startInstance(ctx, b)
	if err != nil {
		return nil, err
	}
	in.shown = shown
	k.latest.Store(in)
	return in, nil
}

// endIfOutdated ends an instance whose direct routes are no longer as it shows them.
func (in *instance) endIfOutdated(stderr io.Writer) {
	if err := in.direct.check(); err != nil {
		in.end()
		awaitKilled(in.exited)
		note(stderr, err.Error())
	}
}

func (k *kept) startInstance(ctx context.Context, b *batch) (*instance, error) {
	g, err := k.openGateway(context.Background())
	if err != nil {
		return nil, err
	}
	var l *leader
	var first *os.Process
	direct, err := k.openDirect()
	if err == nil {
		l, first, err = k.launchKeeper(ctx, b, g, direct)
	}
	if err != nil {
		direct.close()
		g.close(nil)
		return nil, err
	}
	in := &instance{leader: l, gateway: g, direct: direct}
	in.life, in.end = context.WithCancel(b.stopping)
	direct.guard(in.life, func(error) { in.end() })
	go func() {
		select {
		case <-l.exited:
		case <-in.life.Done():
		}
		in.end()
		_ = first.Kill() // fails if it has ended
		_, _ = first.Release(), l.control.Close()
		direct.close()
		g.close(nil)
	}()
	return in, nil
}

// launchKeeper returns once the sandbox takes requests, with its process 1.
func (k *kept) launchKeeper(ctx context.Context, b *batch, g *gateway, direct *directView) (*leader, *os.Process, error) {
	program, err := sealedProgram()
	if err != nil {
		return nil, nil, fmt.Errorf("the sandbox cannot start: %w", err)
	}
	var none backends.Command
	st, err := openStreams(none, io.Discard)
	if err != nil {
		return nil, nil, err
	}
	defer st.close()
	files := []*os.File{nil, nil, program}
	copy(files, g.files)
	l, err := k.launch(ctx, b, none, st, direct, g.script+keeperScript, files)
	if err != nil {
		return nil, nil, err
	}
	var first *os.Process
	pid, err := l.awaitReady(ctx)
	if err == nil {
		first, err = os.FindProcess(pid)
	}
	if err != nil {
		l.abandon()
		return nil, nil, explain(ctx, none, err)
	}
	return l, first, nil
}

// request sends one to the keeper. The files stay the caller's.
func (in *instance) request(port int, files ...*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	_, _, err := in.control.WriteMsgUnix(binary.BigEndian.AppendUint16(nil, uint16(port)), unix.UnixRights(fds...), nil)
	return err
}

// connect returns a connection to a port on the sandbox's loopback.
func (in *instance) connect(ctx context.Context, port int) (net.Conn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	err = in.request(port, theirs)
	if err := errors.Join(err, theirs.Close()); err != nil {
		return nil, err
	}
	files, err := receiveFiles(ours, make([]byte, 1))
	if err != nil {
		return nil, err
	}
	defer closeFiles(files)
	return net.FileConn(files[0])
}

var sealed struct {
	sync.Mutex
	program *os.File
}

// sealedProgram returns this program, copied once, to run beside commands. The original
// could be changed through /proc/PID/exe. The copy may be run but not read, which makes
// the kernel keep others from tracing its processes and taking their descriptors.
func sealedProgram() (*os.File, error) {
	sealed.Lock()
	defer sealed.Unlock()
	if sealed.program != nil {
		return sealed.program, nil
	}
	original, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer original.Close()
	fd, err := unix.MemfdCreate("deepmount", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	program := os.NewFile(uintptr(fd), "memfd")
	_, err = io.Copy(program, original)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err := errors.Join(err, program.Chmod(0o111)); err != nil {
		return nil, errors.Join(err, program.Close())
	}
	sealed.program = program
	return program, nil
}
