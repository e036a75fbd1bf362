package langsmith

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/web"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
)

// pingInterval keeps proxies from closing the socket of a silent command.
const pingInterval = 30 * time.Second

// Run streams over a WebSocket, as the vendor's SDKs do: the plain call can hang on a
// large answer. That is left for a data plane that has nothing else.
func (p *provider) Run(ctx context.Context, line string) ([]byte, error) {
	execute := *p.dataPlane.Load() + "/execute"
	conn, _, err := p.client.Dial(ctx, execute+"/ws", p.client.Header)
	if web.Status(err) == http.StatusNotFound {
		var reply struct{ Stdout, Stderr string }
		request := map[string]any{"command": line, "timeout": rest.Seconds(ctx), "shell": "/bin/sh"}
		err := p.client.JSON(ctx, http.MethodPost, execute, request, &reply)
		return []byte(reply.Stdout + reply.Stderr), err
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(rest.MaxReply)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go keepAlive(ctx, conn)

	// A command outlives a broken socket, for as long as it may run.
	seconds := rest.Seconds(ctx)
	err = wsjson.Write(ctx, conn, map[string]any{
		"type": "execute", "command": line, "shell": "/bin/sh", "close_stdin": true,
		"timeout_seconds": seconds, "idle_timeout_seconds": seconds, "kill_on_disconnect": false, "ttl_seconds": 60,
	})
	if err != nil {
		return nil, err
	}
	return output(ctx, conn)
}

func keepAlive(ctx context.Context, conn *websocket.Conn) {
	for pace.Sleep(ctx, pingInterval) == nil {
		_ = conn.Ping(ctx) // The reader meets a failure too.
	}
}

// output returns what a command printed, once it has ended.
func output(ctx context.Context, conn *websocket.Conn) ([]byte, error) {
	var stdout, stderr []byte
	for len(stdout)+len(stderr) <= rest.MaxReply {
		var m struct{ Type, Data, Error string }
		if err := wsjson.Read(ctx, conn, &m); err != nil {
			return nil, fmt.Errorf("the answer was cut: %w", err)
		}
		switch m.Type {
		case "stdout":
			stdout = append(stdout, m.Data...)
		case "stderr":
			stderr = append(stderr, m.Data...)
		case "exit":
			return append(stdout, stderr...), nil
		case "error":
			return nil, fmt.Errorf("the command failed: %.300s", m.Error)
		}
	}
	return nil, errors.New("the answer is too large")
}
