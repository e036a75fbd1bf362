package mcpserver

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/deepmount/deepmount/internal/toolapi"
)

const (
	// A longer line ends the session, so this lies well above the workspace's
	// own limit, which gives an error to act on.
	maxLine = 4 * toolapi.MaxRequest
	// linger is how long calls may go on once the input has ended.
	linger = 10 * time.Second
)

// stdio is the SDK's transport, except that it answers the calls that came before
// the end of the input, as requests piped in from a shell need.
type stdio struct {
	io.Reader
	io.Writer
}

func (stdio) Close() error { return nil }

func (s stdio) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := (&mcp.IOTransport{Reader: s, Writer: s, MaxLineLength: maxLine}).Connect(ctx)
	return &connection{Connection: conn, answered: make(chan struct{}, 1)}, err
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
