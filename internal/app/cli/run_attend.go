package cli

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/deepmount/deepmount/internal/app/api"
	"github.com/deepmount/deepmount/internal/host/process"
)

// attend runs the agent with this process's terminal or streams, and its signals.
func attend(ctx context.Context, e *env, c *api.Client, start api.ExecRequest) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tty, typed := asTerminal(e.stdin)
	// In a pipeline, what is typed belongs to the pager, and an agent would wait for the end of it.
	start.ReportPID, start.Stdin = true, !typed && !isNull(e.stdin)
	streams := api.Streams{Stdin: e.stdin, Stdout: e.stdout, Stderr: e.stderr}
	var restore func()
	if _, shown := asTerminal(e.stdout); typed && shown {
		var err error
		restore, err = attachTerminal(ctx, tty, &start, &streams)
		if err != nil {
			return exitFailed, err
		}
		defer restore()
	}
	streams.Started = func(sandbox int) {
		go passSignals(ctx, signals, sandbox)
		if restore != nil {
			go followStops(ctx, sandbox, tty, restore)
		}
	}
	return c.Exec(ctx, start, streams)
}

// awaitAgent returns a sandbox's processes once the agent is among them, or else none. It is
// the second, as the child of the sandbox's first process, and its commands follow.
func awaitAgent(ctx context.Context, sandbox int) []int {
	for ctx.Err() == nil {
		if pids, _ := process.Descendants(sandbox); len(pids) >= 2 {
			return pids
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

// passSignals sends each signal to the agent. Those that a terminal sends go to its commands too.
func passSignals(ctx context.Context, signals <-chan os.Signal, sandbox int) {
	for {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			for i, pid := range awaitAgent(ctx, sandbox) {
				if i == 1 || i > 1 && slices.Contains([]os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT}, received) {
					_ = syscall.Kill(pid, received.(syscall.Signal)) // it may have ended
				}
			}
		}
	}
}

// followStops stops this process whenever the agent has stopped, as after Ctrl-Z, so that
// the person's shell has the terminal. After fg, it continues the agent.
func followStops(ctx context.Context, sandbox, tty int, restore func()) {
	const interval = 100 * time.Millisecond
	var agent int
	for ; ctx.Err() == nil; time.Sleep(interval) {
		// At first, the second process may be one that prepares the sandbox.
		if agent == 0 || process.HasExited(uint32(agent)) {
			if pids := awaitAgent(ctx, sandbox); pids != nil {
				agent = pids[1]
			}
		}
		if process.Read(uint32(agent)).State != process.Stopped {
			continue
		}
		time.Sleep(interval) // for its last output
		restore()
		suspend()
		if ctx.Err() == nil {
			_, _ = term.MakeRaw(tty) // it has worked before
		}
		_ = syscall.Kill(os.Getpid(), syscall.SIGWINCH) // a stopped job is not told of a new size
		if group, err := syscall.Getpgid(agent); err == nil {
			_ = syscall.Kill(-group, syscall.SIGCONT) // it may have ended
		}
	}
}

// suspend stops this process's job until it is continued. Without a shell to do that, it does not stop.
func suspend() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(0, syscall.SIGTSTP) // its own group is always there
	select {
	case <-continued:
	case <-time.After(time.Second):
	}
}
