package shell

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/deepmount/deepmount/internal/host/process"
)

// This file runs inside a kept sandbox. Its process 1 is this program, the keeper, which
// does for the daemon what can be done only from within: it starts each command below
// a supervisor of its own, and connects to the sandbox's ports.
//
// A request is a port in two bytes, with descriptors. For [noPort] they are a supervisor's
// first five. For any other there is one, a socket on which the connection is sent back.

const (
	keeperProgram = "/proc/self/fd/8" // after the gateway's descriptors
	keeperName    = "deepmount-keeper"
	keeperScript  = "exec " + keeperProgram + " " + keeperName
	// jobName is all of a supervisor's arguments, so that pkill -f finds only the command.
	jobName = "deepmount-job"

	noPort = 0
	// orderFD follows the standard three and the control socket.
	orderFD = 4
)

// order is what a supervisor is to run. It holds bytes, as JSON would spoil text that is not UTF-8.
type order struct {
	Dir []byte
	// Args and Env have a NUL between their items.
	Args, Env []byte
	NoInput   bool
}

func init() {
	switch {
	case slices.Equal(os.Args, []string{keeperProgram, keeperName}):
		fmt.Fprintln(os.Stderr, keep())
		unix.Exit(1)
	case slices.Equal(os.Args, []string{jobName}):
		supervise(spawnOrder)
		unix.Exit(0)
	}
}

// supervisors are the keeper's rightful children.
type supervisors struct {
	mu   sync.Mutex
	pids map[int]bool
}

// keep serves the daemon on stderr until it hangs up.
func keep() error {
	signal.Notify(make(chan os.Signal, 1)) // so that no command's signal ends the sandbox
	if err := process.WithholdDescriptors(); err != nil {
		return err
	}
	conn, err := net.FileConn(os.Stderr)
	if err != nil {
		return err
	}
	control := conn.(*net.UnixConn)
	children, exits := &supervisors{pids: map[int]bool{}}, make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			children.reap()
		}
	}()
	if _, err := control.Write([]byte{ready}); err != nil {
		return err
	}
	for {
		var request [2]byte
		files, err := receiveFiles(control, request[:])
		if err != nil {
			return err
		}
		if port := binary.BigEndian.Uint16(request[:]); port != noPort {
			go sendConnection(port, files[0])
			continue
		}
		// The daemon learns of a failure as the supervisor's socket closes.
		if err := children.start(files); errors.Is(err, syscall.ENOENT) {
			return errors.New("the sandbox has lost its mounts")
		}
	}
}

func (s *supervisors) start(files []*os.File) error {
	defer closeFiles(files)
	s.mu.Lock()
	defer s.mu.Unlock()
	fds := make([]uintptr, len(files))
	for i, file := range files {
		fds[i] = file.Fd()
	}
	// The supervisor leads the session, or the shell's exit would hang up on what it leaves.
	pid, err := syscall.ForkExec("/proc/self/exe", []string{jobName}, &syscall.ProcAttr{
		Files: fds, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: term.IsTerminal(int(fds[0]))},
	})
	if err == nil {
		s.pids[pid] = true
	}
	return err
}

// reap also kills what has lost its supervisor, as no limit and no job would cover it.
func (s *supervisors) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		pid, _ := syscall.Wait4(-1, nil, syscall.WALL|syscall.WNOHANG, nil)
		if pid <= 0 {
			break
		}
		delete(s.pids, pid)
	}
	self := os.Getpid()
	all, _ := process.Descendants(self)
	for _, pid := range all {
		if s.pids[pid] || process.Read(uint32(pid)).Parent != uint32(self) {
			continue
		}
		below, _ := process.Descendants(pid)
		for _, stray := range append(below, pid) {
			_ = syscall.Kill(stray, syscall.SIGKILL) // fails if it has ended
		}
	}
}

// sendConnection only closes the socket if nothing listens on the port.
func sendConnection(port uint16, to *os.File) {
	defer to.Close()
	for _, loopback := range []string{"127.0.0.1", "::1"} {
		conn, err := net.Dial("tcp", net.JoinHostPort(loopback, strconv.Itoa(int(port))))
		if err != nil {
			continue
		}
		if raw, err := conn.(*net.TCPConn).SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = sendDescriptors(int(to.Fd()), int(fd)) }) // the daemon may have left
		}
		_ = conn.Close()
		return
	}
}

// spawnOrder starts the shell. The supervisor keeps the streams open, as a terminal
// that nobody has open would be closed, and hang up.
func spawnOrder() (int, error) {
	var o order
	file := os.NewFile(orderFD, "order")
	err := json.NewDecoder(file).Decode(&o)
	if err := errors.Join(err, file.Close()); err != nil {
		return 0, err
	}
	files := []uintptr{0, 1, 2}
	if o.NoInput {
		null, err := os.Open(os.DevNull)
		if err != nil {
			return 0, err
		}
		defer null.Close()
		files[0] = null.Fd()
	}
	for pair := range strings.SplitSeq(string(o.Env), "\x00") {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return 0, err
		}
	}
	args := strings.Split(string(o.Args), "\x00")
	return syscall.ForkExec(args[0], args, &syscall.ProcAttr{
		Dir: string(o.Dir), Env: os.Environ(), Files: files,
		Sys: &syscall.SysProcAttr{Setpgid: true, Foreground: term.IsTerminal(0)},
	})
}
