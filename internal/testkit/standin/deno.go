package standin

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// serveDeno has these traps: a sandbox without a deadline ends with its socket, a
// stream starts before the reply that names it, frames are limited, and a rate
// limit or a failure closes the socket with every call on it.
func (s *Service) serveDeno() {
	type settings struct {
		StopAt int64 `json:"stop_at_ms"`
		Root   struct{ Volume string }
		Labels struct{ Name string }
	}
	token, org := Secret, ""
	if s.options.Alternate {
		token, org = "ddp_"+Secret, "org"
	}
	s.listen(map[string]http.HandlerFunc{
		"GET /api/v3/sandboxes/create": func(w http.ResponseWriter, r *http.Request) {
			var config settings
			text, err := base64.StdEncoding.DecodeString(r.Header.Get("X-Deno-Sandbox-Config"))
			if err != nil || json.Unmarshal(text, &config) != nil {
				refuse(w, http.StatusBadRequest, "unreadable configuration")
				return
			}
			b := s.create(newID("sbx_ord_"), config.Labels.Name, config.Root.Volume, 0)
			if config.StopAt == 0 {
				defer b.Expire()
			} else {
				b.setLifetime(time.Until(time.UnixMilli(config.StopAt)))
			}
			s.denoSession(w, r, b)
		},
		"GET /api/v3/sandbox/{id}/connect": s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			if b.asleep.Swap(false) {
				w.Header().Set("Retry-After", "0.3")
				refuse(w, http.StatusTooManyRequests, "slow down")
				return
			}
			s.denoSession(w, r, b)
		}),
		"PATCH /api/v3/sandbox/{id}": s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			if request := (settings{}); s.options.Alternate {
				refuse(w, http.StatusBadRequest, "the sandbox can live no longer")
			} else if decode(w, r, &request) {
				b.setLifetime(min(time.Until(time.UnixMilli(request.StopAt)), 30*time.Minute))
				_, deadline := b.Life()
				reply(w, object{"stop_at_ms": deadline.UnixMilli()})
			}
		}),
		"GET /api/v2/sandboxes": func(w http.ResponseWriter, r *http.Request) {
			found := []object{}
			if b := s.named(r.URL.Query().Get("labels[name]")); b != nil {
				found = append(found, object{"id": b.ID, "createdAt": b.created, "status": "running", "labels": object{"name": b.name}})
			}
			reply(w, found)
		},
		"DELETE /api/v3/sandbox/{id}": s.withBox(func(_ http.ResponseWriter, _ *http.Request, b *Box) { b.Expire() }),
	}, func(r *http.Request) bool {
		return r.Header.Get("Authorization") == "Bearer "+token && r.Header.Get("X-Deno-Org") == org
	})
	s.env = map[string]string{"DENO_SANDBOX_ENDPOINT": s.url, "DENO_DEPLOY_ENDPOINT": s.url, "DENO_DEPLOY_TOKEN": token, "DENO_DEPLOY_ORG": org}
}

type denoRequest struct {
	ID     int
	Method string
	Params struct {
		Command, Path, Stderr          string
		Args                           []string
		PID, StreamID, ContentStreamID int
		Data                           []byte
	}
}

// denoSocket is one connection to a sandbox.
type denoSocket struct {
	*Service
	box   *Box
	conn  *websocket.Conn
	state sync.Map // of the keys below
}

type (
	exitOf    int // by pid: a channel of its exit status
	contentOf int // by stream id: a channel of its bytes
)

func (s *Service) denoSession(w http.ResponseWriter, r *http.Request, b *Box) {
	w.Header().Set("X-Deno-Sandbox-Id", b.ID)
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(1 << 20)
	d := &denoSocket{Service: s, box: b, conn: conn}
	streams := map[int][]byte{}
	for {
		_, text, err := conn.Read(b.life)
		if err != nil {
			return
		}
		if string(text) == "ping" {
			_ = conn.Write(b.life, websocket.MessageText, []byte("pong"))
			continue
		}
		var request denoRequest
		if json.Unmarshal(text, &request) != nil {
			return
		}
		switch id := request.Params.StreamID; request.Method {
		case "$sandbox.stream.start":
		case "$sandbox.stream.enqueue":
			streams[id] = append(streams[id], request.Params.Data...)
		case "$sandbox.stream.end":
			slot[[]byte](d, contentOf(id)) <- streams[id]
			delete(streams, id)
		default:
			go d.serve(request)
		}
	}
}

// slot returns the channel by which one value passes under a key.
func slot[T any](d *denoSocket, key any) chan T {
	value, _ := d.state.LoadOrStore(key, make(chan T, 1))
	channel, _ := value.(chan T)
	return channel
}

func (d *denoSocket) send(message object) {
	message["jsonrpc"] = "2.0"
	_ = d.conn.Write(context.Background(), websocket.MessageText, encode(message))
}

func (d *denoSocket) notify(event string, params object) {
	d.send(object{"method": "$sandbox.stream." + event, "params": params})
}

func (d *denoSocket) serve(request denoRequest) {
	d.trip()
	result := object{"ok": nil}
	switch params := request.Params; request.Method {
	case "spawn":
		d.spawn(request)
		return
	case "processWait":
		status := <-slot[int](d, exitOf(params.PID))
		result["ok"] = object{"success": status == 0, "code": status, "signal": nil, "oom": nil}
	case "writeFile":
		if err := d.box.write(params.Path, <-slot[[]byte](d, contentOf(params.ContentStreamID))); err != nil {
			result = object{"error": object{"constructorName": "Error", "message": err.Error()}}
		}
	default:
		d.t.Errorf("the deno stand-in has no method %s", request.Method)
	}
	d.send(object{"id": request.ID, "result": result})
}

func (d *denoSocket) spawn(request denoRequest) {
	fault := d.nextFault()
	if fault == Throttle || fault == Drop {
		// Only the handshake has a way to tell of a rate limit.
		d.box.asleep.Store(fault == Throttle)
		_ = d.conn.CloseNow()
		return
	}
	pid := request.ID + 1
	streams := []int{2 * pid}
	process := object{"pid": pid, "stdoutStreamId": 2 * pid, "stderrStreamId": nil}
	if request.Params.Stderr == "piped" {
		streams, process["stderrStreamId"] = append(streams, 2*pid+1), 2*pid+1
	}
	for _, id := range streams {
		d.notify("start", object{"streamId": id})
	}
	if answer := (object{"id": request.ID, "result": object{"ok": process}}); d.options.Alternate {
		defer d.send(answer)
	} else {
		d.send(answer)
	}

	result := d.box.run(nil, append([]string{request.Params.Command}, request.Params.Args...)...)
	outputs := [][]byte{fault.shorten(result.stdout), result.stderr}
	for i, id := range streams {
		for chunk := range slices.Chunk(outputs[i], 64<<10) {
			d.notify("enqueue", object{"streamId": id, "data": chunk})
		}
		if fault == Cut {
			_ = d.conn.CloseNow()
		}
		d.notify("end", object{"streamId": id})
	}
	slot[int](d, exitOf(pid)) <- result.status
}
