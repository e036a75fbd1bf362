package inspector

import (
	"bufio"
	"context"
	"encoding/json"
	"net/http"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/deepmount/deepmount/internal/app/api"
)

const maxBatch = 1000

// follow passes on the daemon's stream of steps over a WebSocket, in batches. As an
// ordinary answer it would take up one of the six connections that a browser allows.
func follow(workspace *api.Client, w http.ResponseWriter, r *http.Request) {
	stream, err := workspace.Do(r.Context(), http.MethodGet, "/v1/history/follow?"+r.URL.RawQuery, nil)
	if err != nil {
		fail(w, err)
		return
	}
	defer stream.Body.Close()
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // it has answered
	}
	defer func() { _ = socket.CloseNow() }() // the page connects again, however this ends
	ctx := socket.CloseRead(r.Context())
	stop := context.AfterFunc(ctx, func() { _ = stream.Body.Close() })
	defer stop()

	lines := bufio.NewReaderSize(stream.Body, 256<<10)
	var batch []json.RawMessage
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		batch = append(batch, line)
		if lines.Buffered() > 0 && len(batch) < maxBatch {
			continue
		}
		if err := wsjson.Write(ctx, socket, batch); err != nil {
			return
		}
		batch = nil
	}
}
