package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/deepmount/deepmount/tools"
)

// Streams are the caller's ends of a command.
type Streams struct {
	// Stdin is read if ExecRequest asks for input or a terminal.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Resizes        <-chan TerminalSize
	// Started is called if ExecRequest asks for the process id.
	Started func(pid int)
}

// Exec runs a command, and returns its exit code. That is 124 beside the error
// after a timeout, and else 1 beside one.
func (c *Client) Exec(ctx context.Context, start ExecRequest, streams Streams) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	body, w := io.Pipe()
	defer body.Close()
	go func() {
		if err := writeExecRequest(ctx, w, start, streams); err != nil {
			cancel(err)
			_ = w.CloseWithError(err)
		}
		_ = w.Close()
	}()
	resp, err := c.Do(ctx, http.MethodPost, execPath, body)
	if err != nil {
		return 1, err
	}
	defer resp.Body.Close()
	for decoder := json.NewDecoder(resp.Body); ; {
		var line execOutput
		if err := decoder.Decode(&line); ctx.Err() != nil {
			return 1, context.Cause(ctx)
		} else if err != nil {
			return 1, fmt.Errorf("the workspace stopped before the command did: %w", err)
		}
		switch {
		case line.Error != "" && line.ExitCode == nil:
			return 1, &tools.Error{Code: line.Code, Message: line.Error}
		case line.Error != "":
			return *line.ExitCode, &tools.Error{Code: line.Code, Message: line.Error}
		case line.ExitCode != nil:
			return *line.ExitCode, nil
		case line.PID != 0:
			streams.Started(line.PID)
		case len(line.Stdout) > 0:
			_, err = streams.Stdout.Write(line.Stdout)
		case len(line.Stderr) > 0:
			_, err = streams.Stderr.Write(line.Stderr)
		}
		if err != nil {
			return 1, err
		}
	}
}

// writeExecRequest fails only if the input does: that the
// workspace has stopped reading shows in the answer.
func writeExecRequest(ctx context.Context, w io.Writer, start ExecRequest, streams Streams) error {
	out := &lines{w: w}
	err := out.send(start)
	if err != nil || !start.Stdin && start.Terminal == nil {
		return nil
	}
	go out.keepAlive(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case size := <-streams.Resizes:
				_ = out.send(execInput{Resize: &size})
			}
		}
	}()
	for buf := make([]byte, 32<<10); ; {
		n, err := streams.Stdin.Read(buf)
		var unsent error
		if n > 0 {
			unsent = out.send(execInput{Data: buf[:n]})
		}
		switch {
		case unsent != nil, err == io.EOF:
			return nil
		case err != nil:
			return fmt.Errorf("reading the input: %w", err)
		}
	}
}
