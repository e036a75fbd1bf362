package standin

import (
	"cmp"
	"net/http"
	"time"
)

// serveLangSmith has these traps: a new sandbox has no data plane yet, idle times
// are whole minutes, an idle sandbox stops, output is text, and a command is killed
// after 60 s unless it asks for more.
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
		"POST /data/{id}/upload": s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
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
	b.asleep.Store(false)
	b.renew()
	if fault, run := s.fault(w, request.Command); run {
		result, late := b.runFor(request.Timeout*time.Second, nil, request.Shell, "-c", request.Command)
		if late {
			refuse(w, http.StatusRequestTimeout, "CommandTimeout")
			return
		}
		fault.send(w, "application/json", encode(object{
			"stdout": string(fault.shorten(result.stdout)), "stderr": string(result.stderr), "exit_code": result.status,
		}))
	}
}
