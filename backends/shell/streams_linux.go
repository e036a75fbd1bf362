package shell

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/deepmount/deepmount/backends"
)

// streams connects a command's three descriptors to its reader and writers.
type streams struct {
	stdin, stdout, stderr *os.File // what the command gets

	childEnds []*os.File // those of them that are ours to close
	input     *os.File
	output    []*os.File
	copies    sync.WaitGroup
	later     io.Writer
}

// openStreams gives later what is written after [streams.close].
func openStreams(c backends.Command, later io.Writer) (s *streams, err error) {
	s = &streams{stdin: terminal(c), later: later}
	if s.stdin == nil {
		s.stdin, s.input, err = os.Pipe()
		if err != nil {
			return nil, err
		}
		s.childEnds = append(s.childEnds, s.stdin)
		go feed(s.input, c.Stdin)
	}
	s.stdout, err = s.connect(c.Stdout)
	if err == nil {
		s.stderr, err = s.connect(c.Stderr)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// feed ends without an error, as a command need not read all of its input.
func feed(pipe *os.File, from io.Reader) {
	if from != nil {
		_, _ = io.Copy(pipe, from)
	}
	_ = pipe.Close()
}

func (s *streams) connect(to io.Writer) (*os.File, error) {
	if f, ok := to.(*os.File); ok && f == s.stdin {
		return f, nil
	}
	if to == nil {
		to = io.Discard
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.childEnds, s.output = append(s.childEnds, w), append(s.output, r)
	s.copies.Add(1)
	go func() {
		defer r.Close()
		held := relay(to, r)
		s.copies.Done()
		if held {
			// A background process must neither block nor die of SIGPIPE.
			_, _ = io.Copy(s.later, r)
		}
	}()
	return w, nil
}

// relay copies until the pipe's end or, once its deadline has been set, until
// what was in it then is out. It reports whether the pipe may still be written to.
func relay(to io.Writer, pipe *os.File) (held bool) {
	// The wrappers keep io.Copy from splicing, which would ignore the deadline.
	_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{pipe})
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	conn, err := pipe.SyscallConn()
	if err != nil {
		return false
	}
	if err := pipe.SetReadDeadline(time.Time{}); err != nil {
		return false
	}
	var pending int
	controlErr := conn.Control(func(fd uintptr) { pending, err = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	if controlErr != nil || err != nil {
		return false
	}
	_, err = io.CopyN(to, pipe, int64(pending))
	return err == nil
}

// handOver closes our copies of what a started command now has.
func (s *streams) handOver() {
	for _, f := range s.childEnds {
		_ = f.Close()
	}
	s.childEnds = nil
}

// close returns once all output so far has been written, whoever holds the pipes.
func (s *streams) close() {
	s.handOver()
	if s.input != nil {
		_ = s.input.Close() // feed may have been first
	}
	for _, r := range s.output {
		_ = r.SetReadDeadline(time.Now()) // fails if the pipe has ended
	}
	s.copies.Wait()
}
