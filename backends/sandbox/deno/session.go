package deno

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
)

const (
	pingInterval = 2 * time.Second
	// silenceLimit ends a socket on which not even a ping is answered.
	silenceLimit = 30 * time.Second
	chunkSize    = 256 << 10
)

// session is one WebSocket. Calls on it overlap, and all fail when it ends.
type session struct {
	conn   *websocket.Conn
	life   context.Context
	end    context.CancelCauseFunc
	lastID atomic.Int64

	mu      sync.Mutex
	calls   map[int64]chan message
	streams map[int]*stream
}

// stream is output on its way from the sandbox. Until done is closed, only the
// receiving goroutine uses the other fields.
type stream struct {
	data []byte
	err  error
	done chan struct{}
}

type message struct {
	ID     int64
	Method string
	Params struct {
		StreamID int
		Data     []byte
	}
	Result struct {
		OK    json.RawMessage
		Error *struct{ Message string }
	}
	Error *struct{ Message string }
}

func newSession(conn *websocket.Conn) *session {
	conn.SetReadLimit(rest.MaxReply)
	s := &session{conn: conn, calls: map[int64]chan message{}, streams: map[int]*stream{}}
	s.life, s.end = context.WithCancelCause(context.Background())
	go func() {
		s.end(fmt.Errorf("the connection was cut: %w", s.receive()))
		_ = conn.CloseNow()
	}()
	go func() {
		for pace.Sleep(s.life, pingInterval) == nil && s.sendText([]byte("ping")) == nil {
		}
	}()
	return s
}

func (s *session) ended() bool { return s.life.Err() != nil }

func (s *session) close() { s.end(errors.New("the connection is closed")) }

func (s *session) receive() error {
	for {
		ctx, cancel := context.WithTimeout(s.life, silenceLimit)
		_, text, err := s.conn.Read(ctx)
		cancel()
		if err != nil {
			return err
		}
		if string(text) == "pong" {
			continue
		}
		var m message
		if err := json.Unmarshal(text, &m); err != nil {
			return err
		}
		if err := s.dispatch(m); err != nil {
			return err
		}
	}
}

func (s *session) dispatch(m message) error {
	switch m.Method {
	case "":
		s.mu.Lock()
		defer s.mu.Unlock()
		if reply, ok := s.calls[m.ID]; ok {
			delete(s.calls, m.ID)
			reply <- m
		}
	case "$sandbox.stream.enqueue", "$sandbox.stream.end", "$sandbox.stream.error":
		return s.stream(m.Params.StreamID).add(m)
	}
	return nil
}

func (st *stream) add(m message) error {
	select {
	case <-st.done:
		return errors.New("a stream went on after its end")
	default:
	}
	switch m.Method {
	case "$sandbox.stream.enqueue":
		st.data = append(st.data, m.Params.Data...)
		if len(st.data) > rest.MaxReply {
			return errors.New("a stream is too long")
		}
		return nil
	case "$sandbox.stream.error":
		st.err = errors.New("the output was cut")
	}
	close(st.done)
	return nil
}

// stream finds a stream or adds it, since it may start before the reply that names it.
func (s *session) stream(id int) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[id] == nil {
		s.streams[id] = &stream{done: make(chan struct{})}
	}
	return s.streams[id]
}

// sendText has a limit of its own: a write that is given up ends the socket, which
// one caller's deadline must not do to the others.
func (s *session) sendText(text []byte) error {
	ctx, cancel := context.WithTimeout(s.life, silenceLimit)
	defer cancel()
	err := s.conn.Write(ctx, websocket.MessageText, text)
	if err != nil {
		s.end(err)
	}
	return err
}

// send sends a request, or with id 0 a notification.
func (s *session) send(id int64, method string, params any) error {
	text, err := json.Marshal(struct {
		Version string `json:"jsonrpc"`
		ID      int64  `json:"id,omitempty"`
		Method  string `json:"method"`
		Params  any    `json:"params"`
	}{"2.0", id, method, params})
	if err != nil {
		return err
	}
	return s.sendText(text)
}

func (s *session) call(ctx context.Context, method string, params, result any) error {
	id, reply := s.lastID.Add(1), make(chan message, 1)
	s.mu.Lock()
	s.calls[id] = reply
	s.mu.Unlock()
	if err := s.send(id, method, params); err != nil {
		return err
	}
	select {
	case m := <-reply:
		for _, failure := range []*struct{ Message string }{m.Error, m.Result.Error} {
			if failure != nil {
				return fmt.Errorf("%s: %s", method, failure.Message)
			}
		}
		return json.Unmarshal(m.Result.OK, result)
	case <-s.life.Done():
		return context.Cause(s.life)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// read returns all that a stream from the sandbox carries.
func (s *session) read(ctx context.Context, id int) ([]byte, error) {
	st := s.stream(id)
	select {
	case <-st.done:
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, id)
		return st.data, st.err
	case <-s.life.Done():
		return nil, context.Cause(s.life)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// write sends data as a stream, which keeps each frame small, and returns its id.
func (s *session) write(data []byte) (int64, error) {
	id := s.lastID.Add(1)
	if err := s.send(0, "$sandbox.stream.start", map[string]any{"streamId": id}); err != nil {
		return 0, err
	}
	for chunk := range slices.Chunk(data, chunkSize) {
		if err := s.send(0, "$sandbox.stream.enqueue", map[string]any{"streamId": id, "data": chunk}); err != nil {
			return 0, err
		}
	}
	return id, s.send(0, "$sandbox.stream.end", map[string]any{"streamId": id})
}
