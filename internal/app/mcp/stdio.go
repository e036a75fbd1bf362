package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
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

// batching holds the versions of the protocol that have batches.
var batching = []string{"2024-11-05", "2025-03-26"}

// stdio carries the SDK's lines. It answers the bad ones itself, at which the SDK
// would end the session. And it holds the end of the input back until the calls
// before it are answered, as requests piped in from a shell need.
//
// It wraps the streams and not the connection, whose unexported methods tell the
// SDK's transport the protocol's version.
type stdio struct {
	lines   *bufio.Scanner
	rest    []byte // of the line being read
	version string // that the client has asked for

	writing sync.Mutex
	out     io.Writer

	mu         sync.Mutex
	unanswered map[jsonrpc.ID]bool
	answered   chan struct{}
}

func newTransport(in io.Reader, out io.Writer) mcp.Transport {
	s := &stdio{lines: bufio.NewScanner(in), out: out, unanswered: map[jsonrpc.ID]bool{}, answered: make(chan struct{}, 1)}
	s.lines.Buffer(nil, maxLine)
	return &mcp.IOTransport{Reader: s, Writer: s, MaxLineLength: -1}
}

func (*stdio) Close() error { return nil }

func (s *stdio) Read(p []byte) (int, error) {
	for len(s.rest) == 0 {
		more := s.lines.Scan()
		if !more {
			s.awaitAnswers()
			return 0, cmp.Or(s.lines.Err(), io.EOF)
		}
		line := bytes.TrimSpace(s.lines.Bytes())
		if len(line) == 0 {
			continue
		}
		if refusal := s.admit(line); refusal == nil {
			s.rest = slices.Concat(line, []byte{'\n'})
		} else if err := json.NewEncoder(s).Encode(map[string]any{"jsonrpc": "2.0", "id": nil, "error": refusal}); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

// decode returns the message on a line, or those of a batch.
func decode(line []byte) ([]jsonrpc.Message, error) {
	parts := []json.RawMessage{line}
	if line[0] == '[' {
		parts = nil
		if err := json.Unmarshal(line, &parts); err != nil || len(parts) == 0 {
			return nil, cmp.Or(err, errors.New("the batch is empty"))
		}
	}
	var messages []jsonrpc.Message
	for _, part := range parts {
		message, err := jsonrpc.DecodeMessage(part)
		if err != nil {
			return nil, err
		}
		messages = append(messages, message)
	}
	return messages, nil
}

// admit takes note of a line's requests, or refuses it.
func (s *stdio) admit(line []byte) *jsonrpc.Error {
	invalid := func(message string) *jsonrpc.Error {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: message}
	}
	if !json.Valid(line) {
		return &jsonrpc.Error{Code: jsonrpc.CodeParseError, Message: "the line is not valid JSON: send each message whole, on one line"}
	}
	messages, err := decode(line)
	if err != nil {
		return invalid("the line is not a JSON-RPC message: " + err.Error())
	}
	if line[0] == '[' && !slices.Contains(batching, s.version) {
		return invalid("this session's version of the protocol has no batches: send each message on a line of its own")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var requests []*jsonrpc.Request
	ids := map[jsonrpc.ID]bool{}
	for _, message := range messages {
		request, ok := message.(*jsonrpc.Request)
		if !ok {
			continue
		}
		if line[0] == '[' && request.IsCall() && (ids[request.ID] || s.unanswered[request.ID]) {
			return invalid("a request in the batch has an id that is in use")
		}
		requests, ids[request.ID] = append(requests, request), true
	}
	for _, request := range requests {
		s.note(request)
	}
	return nil
}

// note is called with s.mu held. Parameters that are wrong are the SDK's to refuse.
func (s *stdio) note(request *jsonrpc.Request) {
	switch request.Method {
	case "initialize":
		var params mcp.InitializeParams
		_ = json.Unmarshal(request.Params, &params)
		s.version = cmp.Or(s.version, params.ProtocolVersion)
	case "notifications/cancelled": // from 2026-07-28 on, such a call gets no answer
		var params mcp.CancelledParams
		_ = json.Unmarshal(request.Params, &params)
		id, _ := jsonrpc.MakeID(params.RequestID)
		delete(s.unanswered, id)
	case "subscriptions/listen": // it is answered only when it ends
		return
	}
	if request.IsCall() {
		s.unanswered[request.ID] = true
	}
}

// Write is given one whole line.
func (s *stdio) Write(line []byte) (int, error) {
	s.writing.Lock()
	n, err := s.out.Write(line)
	s.writing.Unlock()
	messages, _ := decode(line) // a refusal from Read answers no call
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, message := range messages {
		if response, ok := message.(*jsonrpc.Response); ok {
			delete(s.unanswered, response.ID)
		}
	}
	select {
	case s.answered <- struct{}{}:
	default:
	}
	return n, err
}

func (s *stdio) awaitAnswers() {
	waiting := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.unanswered) > 0
	}
	for timeUp := time.After(linger); waiting(); {
		select {
		case <-s.answered:
		case <-timeUp:
			return
		}
	}
}
