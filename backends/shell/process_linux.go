package shell

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/process"
)

// ready is what a leader sends when the command can start. It then waits for a
// line, and gives up if the socket closes instead.
const ready = '\x01'

// killWait bounds the wait for killed processes, one of which may be stuck in a
// call to a dead route, or belong to another user.
const killWait = 5 * time.Second

var errStopped = backends.Errorf(syscall.ESHUTDOWN, "the workspace is being unmounted, which ends its commands")

// runner keeps track of commands, so that they can all be ended.
type runner struct{ current atomic.Pointer[batch] }

// batch is the commands between one Stop and the next.
type batch struct {
	stopping context.Context
	stop     context.CancelFunc

	mu      sync.RWMutex // orders additions to leaders before the wait for them
	leaders sync.WaitGroup
}

func newRunner() *runner {
	r := &runner{}
	r.current.Store(newBatch())
	return r
}

func newBatch() *batch {
	b := &batch{}
	b.stopping, b.stop = context.WithCancel(context.Background())
	return b
}

func (r *runner) Stop() {
	b := r.current.Swap(newBatch())
	b.mu.Lock()
	b.stop()
	b.mu.Unlock()
	done := make(chan struct{})
	go func() {
		b.leaders.Wait()
		close(done)
	}()
	awaitKilled(done)
}

func awaitKilled(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(killWait):
	}
}

// limit returns a context whose cause says why a command has to end.
func (b *batch) limit(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(b.stopping, func() { cancel(errStopped) })
	expire := func() {}
	if timeout > 0 {
		ctx, expire = context.WithTimeout(ctx, timeout)
	}
	return ctx, func() {
		detach()
		expire()
		cancel(nil)
	}
}

// leader is the process from which all of a command's descend.
type leader struct {
	cmd     *exec.Cmd
	control *net.UnixConn
	exited  chan struct{} // closed once cmd.ProcessState is set
}

// start runs the leader that build makes around its end of the control socket.
func (b *batch) start(build func(control *os.File) *exec.Cmd) (*leader, error) {
	// One that is open on a host directory would be a way out of a sandbox.
	if err := process.WithholdDescriptors(); err != nil {
		return nil, err
	}
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	l := &leader{cmd: build(theirs), control: control, exited: make(chan struct{})}
	l.cmd.Dir, l.cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}

	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.stopping.Err() != nil {
		return nil, errors.Join(errStopped, control.Close())
	}
	started := make(chan error)
	b.leaders.Go(func() {
		// A child that dies with its parent does so when the forking thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := l.cmd.Start()
		started <- err
		if err == nil {
			_ = l.cmd.Wait() // the state says it all
			close(l.exited)
		}
	})
	if err := <-started; err != nil {
		return nil, errors.Join(err, control.Close())
	}
	return l, nil
}

func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "control"), os.NewFile(uintptr(fds[1]), "control")
	defer ours.Close()
	var conn net.Conn
	err = unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
	if err == nil {
		conn, err = net.FileConn(ours)
	}
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// awaitReady returns the host pid of the process that is ready. If the leader
// ends first, the error is what it wrote to the socket.
func (l *leader) awaitReady(ctx context.Context) (int, error) {
	defer context.AfterFunc(ctx, func() { _ = l.control.SetReadDeadline(time.Now()) })()
	var said []byte
	buf, oob := make([]byte, 1024), make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		n, oobn, _, _, err := l.control.ReadMsgUnix(buf, oob)
		switch {
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case err != nil && len(said) > 0:
			return 0, errors.New(strings.TrimSpace(string(said)))
		case err != nil:
			<-l.exited
			return 0, errors.New(l.cmd.Path + " ended early: " + l.cmd.ProcessState.String())
		case bytes.HasSuffix(buf[:n], []byte{ready}):
			return sender(oob[:oobn])
		}
		said = append(said, buf[:n]...)
	}
}

func sender(oob []byte) (int, error) {
	header, data, _, err := unix.ParseOneSocketControlMessage(oob)
	if err != nil {
		return 0, err
	}
	cred, err := unix.ParseUnixCredentials(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil {
		return 0, err
	}
	return int(cred.Pid), nil
}

// release lets the command start.
func (l *leader) release(c backends.Command) error {
	if c.Started != nil {
		c.Started(l.cmd.Process.Pid)
	}
	_, err := l.control.Write([]byte{'\n'})
	return err
}

// abandon ends a leader whose command has not started.
func (l *leader) abandon() {
	_ = l.control.Close()
	_ = l.cmd.Process.Kill() // fails if it has ended
	awaitKilled(l.exited)
}
