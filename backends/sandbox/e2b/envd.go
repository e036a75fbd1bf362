package e2b

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
)

// A message of a Connect stream follows a byte of flags and its length.
const (
	headerSize  = 5
	endOfStream = 2
)

// envd is the daemon inside one sandbox.
type envd struct {
	client *rest.Client
	url    string
	user   string // empty for the template's own
}

type message struct {
	Event struct {
		Data struct{ Stdout, Stderr []byte }
	}
	Error *struct{ Code, Message string }
}

func (e *envd) run(ctx context.Context, line string) ([]byte, error) {
	request, err := json.Marshal(map[string]any{
		"process": map[string]any{"cmd": "/bin/sh", "args": []string{"-c", line}},
		"stdin":   false,
	})
	if err != nil {
		return nil, err
	}
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...)
	stream, err := e.client.Do(ctx, http.MethodPost, e.url+"/process.Process/Start", "application/connect+json", body)
	if err != nil {
		return nil, err
	}
	return output(stream)
}

// output returns what the events of a whole stream say that a process printed.
func output(stream []byte) ([]byte, error) {
	var stdout, stderr []byte
	for len(stream) >= headerSize {
		flags, size, body := stream[0], int(binary.BigEndian.Uint32(stream[1:])), stream[headerSize:]
		if size > len(body) {
			break
		}
		var m message
		if err := json.Unmarshal(body[:size], &m); err != nil {
			return nil, fmt.Errorf("unreadable event: %w", err)
		}
		if m.Error != nil {
			return nil, fmt.Errorf("envd: %s: %s", m.Error.Code, m.Error.Message)
		}
		if flags&endOfStream != 0 {
			return append(stdout, stderr...), nil
		}
		stdout, stderr = append(stdout, m.Event.Data.Stdout...), append(stderr, m.Event.Data.Stderr...)
		stream = body[size:]
	}
	return nil, errors.New("the stream of events was cut")
}
