package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/internal/app/api"
)

const (
	// A longer line ends the session, so this lies well above the workspace's
	// own limit, which gives an error to act on.
	maxLine = 4 * api.MaxRequest
	// linger is how long calls may go on once the input has ended.
	linger = 10 * time.Second
)

// stdio is the SDK's transport, except that it outlives a bad line, and answers the
// calls that came before the end of the input, as requests piped in from a shell need.
type stdio struct {
	io.Reader
	io.Writer
}

func (stdio) Close() error { return nil }

func (s stdio) Connect(ctx context.Context) (mcp.Connection, error) {
	lines := bufio.NewScanner(s.Reader)
	lines.Buffer(nil, maxLine)
	s.Writer = &lockedWriter{Writer: s.Writer}
	s.Reader = &messages{lines: lines, out: s.Writer}
	conn, err := (&mcp.IOTransport{Reader: s, Writer: s, MaxLineLength: -1}).Connect(ctx)
	return &connection{Connection: conn, answered: make(chan struct{}, 1)}, err
}

type lockedWriter struct {
	io.Writer
	mu sync.Mutex
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.Writer.Write(p)
}

// messages answers the lines that are not JSON-RPC, at which the SDK would end
// the session, and passes on the others.
type messages struct {
	lines *bufio.Scanner
	out   io.Writer
	rest  []byte
}

func (m *messages) Read(p []byte) (int, error) {
	for len(m.rest) == 0 {
		if !m.lines.Scan() {
			return 0, cmp.Or(m.lines.Err(), io.EOF)
		}
		line := bytes.TrimSpace(m.lines.Bytes())
		if len(line) == 0 {
			continue
		}
		if refusal := checkLine(line); refusal == nil {
			m.rest = slices.Concat(line, []byte{'\n'})
		} else if err := json.NewEncoder(m.out).Encode(map[string]any{"jsonrpc": "2.0", "id": nil, "error": refusal}); err != nil {
			return 0, err
		}
	}
	n := copy(p, m.rest)
	m.rest = m.rest[n:]
	return n, nil
}

func checkLine(line []byte) *jsonrpc.Error {
	if !json.Valid(line) {
		return &jsonrpc.Error{Code: jsonrpc.CodeParseError, Message: "the line is not valid JSON: send each message whole, on one line"}
	}
	if _, err := jsonrpc.DecodeMessage(line); err != nil && line[0] != '[' { // a batch is the SDK's to judge
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: "the line is not a JSON-RPC message: " + err.Error()}
	}
	return nil
}

type connection struct {
	mcp.Connection
	unanswered atomic.Int64
	answered   chan struct{}
}

func (c *connection) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	// A subscription is a call too, but is answered only when it ends.
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && request.Method != "subscriptions/listen" {
		c.unanswered.Add(1)
	}
	if errors.Is(err, io.EOF) {
		for timeUp := time.After(linger); c.unanswered.Load() > 0; {
			select {
			case <-c.answered:
			case <-timeUp:
				return nil, err
			}
		}
	}
	return message, err
}

func (c *connection) Write(ctx context.Context, message jsonrpc.Message) error {
	err := c.Connection.Write(ctx, message)
	if _, ok := message.(*jsonrpc.Response); ok {
		c.unanswered.Add(-1)
		select {
		case c.answered <- struct{}{}:
		default:
		}
	}
	return err
}
