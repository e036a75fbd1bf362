package standin

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
)

// serveLangSmith has these traps: a new sandbox has no data plane yet, idle times
// are whole minutes, an idle sandbox stops and loses /tmp, output is text, a command is
// killed after 60 s unless it asks for more, and only the WebSocket carries much of it.
func (s *Service) serveLangSmith() {
	const boxes = "/api/v2/sandboxes/boxes"
	describe := s.withBox(func(w http.ResponseWriter, _ *http.Request, b *Box) {
		lifetime, _ := b.Life()
		reply(w, object{
			"name": b.ID, "status": map[bool]string{false: "ready", true: "stopped"}[b.asleep.Load()],
			"dataplane_url": s.url + "/data/" + b.ID, "idle_ttl_seconds": lifetime.Seconds(),
		})
	})
	s.listen(map[string]http.HandlerFunc{
		"POST " + boxes: func(w http.ResponseWriter, r *http.Request) {
			request := struct {
				Name     string
				Snapshot string        `json:"snapshot_name"`
				Idle     time.Duration `json:"idle_ttl_seconds"`
			}{Idle: 600}
			switch {
			case !decode(w, r, &request):
			case request.Idle%60 != 0:
				refuse(w, http.StatusUnprocessableEntity, "idle_ttl_seconds must be a multiple of 60")
			default:
				reply(w, object{"name": s.create(cmp.Or(request.Name, newID("box-")), request.Name, request.Snapshot, request.Idle*time.Second).ID, "status": "provisioning"})
			}
		},
		"GET " + boxes + "/{id}":    describe,
		"DELETE " + boxes + "/{id}": s.withBox(destroy),
		"POST /data/{id}/execute":   s.withBox(s.langSmithExecute),
		"GET /data/{id}/execute/ws": s.withBox(s.langSmithStream),
		"POST /data/{id}/upload": s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			b.wakeWithoutTmp()
			if receive(w, r, b, "file", r.URL.Query().Get("path")) {
				reply(w, object{"path": r.URL.Query().Get("path")})
			}
		}),
	}, func(r *http.Request) bool { return r.Header.Get("X-Api-Key") == Secret })
	s.env = map[string]string{"LANGSMITH_ENDPOINT": s.url + "/api/v1"}
}

func (s *Service) langSmithExecute(w http.ResponseWriter, r *http.Request, b *Box) {
	request := struct {
		Command, Shell string
		Timeout        time.Duration
	}{Timeout: 60}
	if !decode(w, r, &request) {
		return
	}
	b.wakeWithoutTmp()
	if fault, run := s.fault(w, request.Command); run {
		result, late := b.runFor(request.Timeout*time.Second, nil, request.Shell, "-c", request.Command)
		if late {
			refuse(w, http.StatusRequestTimeout, "CommandTimeout")
			return
		}
		if len(result.stdout) > 1<<20 && !s.options.Alternate {
			refuse(w, http.StatusGatewayTimeout, "the answer is too large")
			return
		}
		fault.send(w, "application/json", encode(object{
			"stdout": string(fault.shorten(result.stdout)), "stderr": string(result.stderr), "exit_code": result.status,
		}))
	}
}

func (b *Box) wakeWithoutTmp() {
	b.waking.Lock()
	defer b.waking.Unlock()
	wasAsleep := b.asleep.Swap(false)
	if wasAsleep {
		b.run(nil, "find", "/tmp", "-mindepth", "1", "-delete")
	}
	b.renew()
}

func (s *Service) langSmithStream(w http.ResponseWriter, r *http.Request, b *Box) {
	if s.options.Alternate {
		refuse(w, http.StatusNotFound, "no such route")
		return
	}
	// A rate limit meets the handshake.
	if s.takeFault(Throttle) {
		Throttle.refuses(w)
		return
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(1 << 20)
	request := struct {
		Type, Command, Shell string
		Timeout              time.Duration `json:"timeout_seconds"`
	}{Timeout: 60}
	if err := wsjson.Read(b.life, conn, &request); err != nil || request.Type != "execute" {
		return
	}
	s.trip()
	b.wakeWithoutTmp()
	fault := none
	if request.Command != "true" {
		fault = s.nextFault()
	}
	if fault == Drop || fault == Throttle {
		return
	}
	send := func(message object) { _ = wsjson.Write(b.life, conn, message) } // The client may have left.
	send(object{"type": "started", "command_id": newID("command-"), "pid": 1})
	result, late := b.runFor(request.Timeout*time.Second, nil, request.Shell, "-c", request.Command)
	for stream, output := range map[string][]byte{"stdout": fault.shorten(result.stdout), "stderr": result.stderr} {
		offset := 0
		for chunk := range slices.Chunk(output, 32<<10) {
			send(object{"type": stream, "data": string(chunk), "offset": offset})
			offset += len(chunk)
		}
	}
	switch {
	case fault == Cut:
	case late:
		send(object{"type": "error", "error_type": "CommandTimeout", "error": "the command timed out"})
	default:
		send(object{"type": "exit", "exit_code": result.status})
		_ = conn.Close(websocket.StatusNormalClosure, "")
	}
}
