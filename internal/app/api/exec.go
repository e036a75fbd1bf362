package api

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/format"
	"github.com/deepmount/deepmount/tools"
)

const (
	maxLine    = 8 << 20
	maxTimeout = 365 * 24 * 60 * 60 // seconds
	// linger is how long a request may go on after its answer. Hanging up at
	// once would fail the caller's next write, and it would drop the answer.
	linger = time.Minute
)

var execRoutes = []route{{pattern: "POST " + execPath, serve: streamCommand}}

func streamCommand(c *call) (any, error) {
	_ = c.EnableFullDuplex() // HTTP/2 always is
	c.Header().Set("Connection", "close")
	c.Header().Set("Content-Type", linesType)
	s := &execSession{box: c.workspace.Tools(), control: c.ResponseController, in: bufio.NewScanner(c), out: lines{w: c, flush: c.Flush}}
	s.in.Buffer(nil, maxLine)

	var start ExecRequest
	err := s.next(&start)
	if err == nil {
		s.timeout, err = start.timeout(s.box.ExecuteTimeout())
	}
	if err != nil {
		c.WriteHeader(http.StatusBadRequest)
		s.finish(1, badArgument("the first line must say what to run: %v", err))
	} else if c.Flush() == nil {
		code, err := s.serve(c.ctx, start)
		if over := c.overLimit(); err != nil && over != nil {
			err = &tools.Error{Code: tools.Code(over.Code), Message: over.Message}
		}
		s.finish(code, err)
	}
	// The request may still be open, and nothing may read it after the return.
	_ = c.SetReadDeadline(time.Now().Add(linger))
	s.reading.Wait()
	_, _ = io.Copy(io.Discard, c)
	return nil, nil
}

func (s ExecRequest) timeout(standard time.Duration) (time.Duration, error) {
	switch {
	case s.Timeout == nil && s.Terminal != nil:
		return 0, nil
	case s.Timeout == nil:
		return standard, nil
	case *s.Timeout < 0:
		return 0, fmt.Errorf("timeout is %v: give a number of seconds, or 0 for no limit", *s.Timeout)
	}
	return time.Duration(math.Ceil(min(*s.Timeout, maxTimeout) * float64(time.Second))), nil
}

// execSession is one request.
type execSession struct {
	box     *tools.Toolbox
	control *http.ResponseController
	timeout time.Duration
	in      *bufio.Scanner
	out     lines
	reading sync.WaitGroup
	fail    context.CancelCauseFunc
}

func (s *execSession) next(line any) error {
	if !s.in.Scan() {
		return cmp.Or(s.in.Err(), io.EOF)
	}
	decoder := json.NewDecoder(bytes.NewReader(s.in.Bytes()))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(line); err != nil {
		return errors.New("a line is not valid: " + err.Error()) // not wrapped, as an empty one gives io.EOF
	}
	return nil
}

func (s *execSession) finish(code int, err error) {
	if err != nil {
		code = cmp.Or(code, 1)
	}
	_ = s.out.send(execOutput{ExitCode: &code, Failure: failureOf(err)}) // a caller that has left needs no answer
}

// outlet is a writer whose deadline the toolbox sets when it closes, so that a
// caller that has stopped reading cannot hold up an unmount.
type outlet struct {
	sender
	control *http.ResponseController
}

func (o outlet) SetWriteDeadline(t time.Time) error { return o.control.SetWriteDeadline(t) }

func (s *execSession) serve(ctx context.Context, start ExecRequest) (int, error) {
	ctx, s.fail = context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer s.fail(nil)
	beating.Go(func() {
		s.out.keepAlive(ctx)
		s.fail(nil)
	})

	c := backends.Command{
		Script: format.UnescapePath(start.Command), Dir: start.Cwd,
		Timeout: s.timeout,
		Stdout:  outlet{func(p []byte) error { return s.out.send(execOutput{Stdout: p}) }, s.control},
		Stderr:  sender(func(p []byte) error { return s.out.send(execOutput{Stderr: p}) }),
	}
	if start.ReportPID {
		c.Started = func(pid int) { _ = s.out.send(execOutput{PID: pid}) } // a caller that has left needs none
	}
	for _, pair := range start.Env {
		c.Env = append(c.Env, format.UnescapePath(pair))
	}
	run := s.withPipes
	if start.Terminal != nil {
		run = s.withTerminal
	}
	code, err := run(ctx, c, start)
	if bad, ok := errors.AsType[*tools.Error](context.Cause(ctx)); ok {
		return 1, bad
	}
	return code, err
}

func (s *execSession) withPipes(ctx context.Context, c backends.Command, start ExecRequest) (int, error) {
	r, w := io.Pipe()
	defer r.Close()
	to := io.Discard
	if start.Stdin {
		c.Stdin, to = r, w
	}
	s.reading.Go(func() {
		if s.readInput(to, func(TerminalSize) {}) {
			_ = w.Close()
		}
	})
	return s.box.Run(ctx, c)
}

// readInput passes the rest of the request on, and reports whether it was whole.
// What the command no longer takes is dropped.
func (s *execSession) readInput(to io.Writer, resize func(TerminalSize)) bool {
	for {
		var line execInput
		switch err := s.next(&line); {
		case errors.Is(err, io.EOF):
			return true
		case err != nil:
			// The command must not take half of its input for all of it.
			s.fail(badArgument("the input broke off: %v", err))
			return false
		case line.Resize != nil:
			resize(*line.Resize)
		}
		if len(line.Data) > 0 {
			_, _ = to.Write(line.Data)
		}
	}
}
