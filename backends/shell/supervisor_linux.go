package shell

import (
	"encoding/json"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/internal/host/process"
	"golang.org/x/term"

	"github.com/deepmount/deepmount/backends"
)

// supervisorName is the argv[0] that makes this program a supervisor. Its
// arguments are a directory and a command; descriptor 3 is the control socket.
const supervisorName = "deepmount-supervisor"

// outcome is what a supervisor reports when the shell has ended.
type outcome struct {
	Code    int
	Errno   syscall.Errno // the shell did not start
	Stopped bool          // the supervisor ended it
	Left    bool          // other processes live on
}

// Any program that holds this package can be its own supervisor, with no call
// to remember in main.
func init() {
	if len(os.Args) > 2 && os.Args[0] == supervisorName {
		supervise(func() (int, error) { return spawn(os.Args[1], os.Args[2:]) })
		os.Exit(0)
	}
}

// supervise runs a command as a subreaper, so that no process can leave its
// tree, whether by setsid or by a double fork. It returns when none is left.
func supervise(spawnShell func() (pid int, err error)) {
	const controlFD = 3
	syscall.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")
	report := func(o outcome) { _ = json.NewEncoder(control).Encode(o) } // fails if nobody is left to tell
	if _, err := control.Write([]byte{ready}); err != nil {
		return
	}
	if _, err := control.Read(make([]byte, 1)); err != nil {
		return
	}
	end := make(chan os.Signal, 1)
	signal.Notify(end, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		report(outcome{Errno: backends.Errno(err)})
		return
	}
	shell, err := spawnShell()
	if err != nil {
		report(outcome{Errno: backends.Errno(err)})
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, control)
		end <- syscall.SIGHUP
	}()
	var stopped atomic.Bool
	go func() {
		<-end
		stopped.Store(true)
		killAll()
	}()
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil); {
		case err == syscall.ECHILD:
			return
		case pid == shell:
			left := reapEnded()
			report(outcome{Code: exitCode(status), Stopped: stopped.Load(), Left: left})
		}
	}
}

// reapEnded collects the children that have ended, and reports whether any is left.
func reapEnded() (left bool) {
	for {
		pid, err := syscall.Wait4(-1, nil, syscall.WALL|syscall.WNOHANG, nil)
		if pid <= 0 {
			return err == nil
		}
	}
}

func spawn(dir string, args []string) (int, error) {
	pid, err := syscall.ForkExec(args[0], args, &syscall.ProcAttr{
		Dir: dir, Env: append(os.Environ(), "PWD="+dir), Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: term.IsTerminal(0)},
	})
	// The pipes are to end when the command's processes let go of them.
	_, _, _ = os.Stdin.Close(), os.Stdout.Close(), os.Stderr.Close()
	return pid, err
}

// killAll goes on until the program ends, as a process may fork while it is found.
func killAll() {
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		pids, _ := process.Descendants(os.Getpid())
		for _, pid := range pids {
			// All sessions here are the command's own, and a whole group dies at once.
			if group, err := syscall.Getpgid(pid); err == nil && group != os.Getpid() {
				_ = syscall.Kill(-group, syscall.SIGKILL)
			}
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		time.Sleep(pause)
	}
}
