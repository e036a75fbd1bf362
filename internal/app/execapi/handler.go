package execapi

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
	"github.com/deepmount/deepmount/internal/app/toolapi"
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

// Handler returns the route's handler. timeout is the default one.
func Handler(box *tools.Toolbox, timeout time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex() // HTTP/2 always is
		w.Header().Set("Connection", "close")
		w.Header().Set("Content-Type", "application/x-ndjson")
		s := &session{box: box, control: control, in: bufio.NewScanner(r.Body), out: lines{w: w, flush: control.Flush}}
		s.in.Buffer(nil, maxLine)

		var start Start
		err := s.next(&start)
		if err == nil {
			s.timeout, err = start.timeout(timeout)
		}
		if err != nil {
			w.WriteHeader(http.StatusBadRequest)
			s.finish(1, &tools.Error{Code: tools.CodeInvalidArgument, Message: "the first line must say what to run: " + err.Error()})
		} else if control.Flush() == nil {
			s.finish(s.serve(toolapi.Context(r), start))
		}
		// The request may still be open, and nothing may read it after the return.
		_ = control.SetReadDeadline(time.Now().Add(linger))
		s.reading.Wait()
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func (s Start) timeout(standard time.Duration) (time.Duration, error) {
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

// session is one request.
type session struct {
	box     *tools.Toolbox
	control *http.ResponseController
	timeout time.Duration
	in      *bufio.Scanner
	out     lines
	reading sync.WaitGroup
	fail    context.CancelCauseFunc
}

func (s *session) next(line any) error {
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

func (s *session) finish(code int, err error) {
	last := output{ExitCode: &code}
	if err != nil {
		last.Failure = toolapi.Failure{Error: err.Error(), Code: tools.CodeIO}
		if e, ok := errors.AsType[*tools.Error](err); ok {
			last.Code = e.Code
		}
		code = cmp.Or(code, 1)
	}
	_ = s.out.send(last) // a caller that has left needs no answer
}

// outlet is a writer whose deadline the toolbox sets when it closes, so that a
// caller that has stopped reading cannot hold up an unmount.
type outlet struct {
	sender
	control *http.ResponseController
}

func (o outlet) SetWriteDeadline(t time.Time) error { return o.control.SetWriteDeadline(t) }

func (s *session) serve(ctx context.Context, start Start) (int, error) {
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
		Stdout:  outlet{func(p []byte) error { return s.out.send(output{Stdout: p}) }, s.control},
		Stderr:  sender(func(p []byte) error { return s.out.send(output{Stderr: p}) }),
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

func (s *session) withPipes(ctx context.Context, c backends.Command, start Start) (int, error) {
	r, w := io.Pipe()
	defer r.Close()
	to := io.Discard
	if start.Stdin {
		c.Stdin, to = r, w
	}
	s.reading.Go(func() {
		if s.readInput(to, func(Size) {}) {
			_ = w.Close()
		}
	})
	return s.box.Run(ctx, c)
}

// readInput passes the rest of the request on, and reports whether it was whole.
// What the command no longer takes is dropped.
func (s *session) readInput(to io.Writer, resize func(Size)) bool {
	for {
		var line input
		switch err := s.next(&line); {
		case errors.Is(err, io.EOF):
			return true
		case err != nil:
			// The command must not take half of its input for all of it.
			s.fail(&tools.Error{Code: tools.CodeInvalidArgument, Message: "the input broke off: " + err.Error()})
			return false
		case line.Resize != nil:
			resize(*line.Resize)
		}
		if len(line.Data) > 0 {
			_, _ = to.Write(line.Data)
		}
	}
}
