package api

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"
)

// execPath is the route that streams a command. Request and answer are each a
// series of JSON lines, and flow at the same time.
const execPath = "/v1/exec"

// ExecRequest is the first line of a request. Its strings are escaped as paths are.
type ExecRequest struct {
	// Command is empty for a shell that reads the input.
	Command string   `json:"command,omitzero"`
	Cwd     string   `json:"cwd,omitzero"`
	Env     []string `json:"env,omitzero"`
	// Timeout is in seconds, and zero is no limit. Without one, the workspace's
	// default holds, except on a terminal.
	Timeout *float64 `json:"timeout,omitzero"`
	// Stdin says that input follows. It ends with the request.
	Stdin bool `json:"stdin,omitzero"`
	// Terminal asks for a terminal of this size. All output is then stdout.
	Terminal *TerminalSize `json:"terminal,omitzero"`
	// ReportPID asks for a line with the process that the command descends from.
	ReportPID bool `json:"report_pid,omitzero"`
}

// TerminalSize is the size of a terminal.
type TerminalSize struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// execInput is each further line of a request.
type execInput struct {
	Data   []byte        `json:"data,omitzero"`
	Resize *TerminalSize `json:"resize,omitzero"`
}

// execOutput is a line of the answer. The last one has the exit code.
type execOutput struct {
	Stdout   []byte `json:"stdout,omitzero"`
	Stderr   []byte `json:"stderr,omitzero"`
	PID      int    `json:"pid,omitzero"`
	ExitCode *int   `json:"exit_code,omitzero"`
	Failure
}

const linesType = "application/x-ndjson"

// lines writes JSON lines for any number of goroutines.
type lines struct {
	mu    sync.Mutex
	w     io.Writer
	flush func() error
}

// startLines begins an answer of JSON lines.
func (c *call) startLines() (*lines, error) {
	c.Header().Set("Content-Type", linesType)
	c.answering = true
	return &lines{w: c.ResponseWriter, flush: c.Flush}, c.Flush()
}

func (l *lines) send(line any) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := json.NewEncoder(l.w).Encode(line); err != nil || l.flush == nil {
		return err
	}
	return l.flush()
}

// keepAlive sends empty lines until ctx ends or one fails. An end that is stuck
// waiting for input has no other way to notice that its peer has gone.
func (l *lines) keepAlive(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			if l.send(struct{}{}) != nil {
				return
			}
		}
	}
}

// sender is a writer that sends each write on.
type sender func([]byte) error

func (s sender) Write(p []byte) (int, error) {
	if err := s(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
