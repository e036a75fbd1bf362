package standin

import (
	"net/http"
	"time"
)

// serveDaytona has these traps: a new sandbox is not started yet, a stopped one
// refuses commands, the shell reads the command from its input, and both streams
// come back as one text.
func (s *Service) serveDaytona() {
	describe := func(w http.ResponseWriter, b *Box, state string) {
		lifetime, _ := b.Life()
		reply(w, object{
			"id": b.ID, "name": b.ID, "state": state, "snapshot": b.Image, "labels": object{}, "env": object{},
			"autoStopInterval": lifetime.Minutes(), "toolboxProxyUrl": s.url + "/toolbox/",
		})
	}
	toolbox := func(serve func(http.ResponseWriter, *http.Request, *Box)) http.HandlerFunc {
		return s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			if b.asleep.Load() {
				refuse(w, http.StatusBadRequest, "Is the Sandbox started?")
				return
			}
			lifetime, _ := b.Life()
			b.setLifetime(lifetime)
			serve(w, r, b)
		})
	}
	s.listen(map[string]http.HandlerFunc{
		"POST /api/sandbox": func(w http.ResponseWriter, r *http.Request) {
			request := struct {
				Snapshot         string
				AutoStopInterval time.Duration
			}{AutoStopInterval: 15}
			if decode(w, r, &request) {
				describe(w, s.create("", request.Snapshot, request.AutoStopInterval*time.Minute), "creating")
			}
		},
		"GET /api/sandbox/{id}": s.withBox(func(w http.ResponseWriter, _ *http.Request, b *Box) {
			describe(w, b, map[bool]string{false: "started", true: "stopped"}[b.asleep.Load()])
		}),
		"POST /api/sandbox/{id}/start": s.withBox(func(w http.ResponseWriter, _ *http.Request, b *Box) {
			b.asleep.Store(false)
			describe(w, b, "starting")
		}),
		"DELETE /api/sandbox/{id}": s.withBox(func(w http.ResponseWriter, _ *http.Request, b *Box) {
			b.Expire()
			describe(w, b, "destroying")
		}),
		"POST /toolbox/{id}/process/execute": toolbox(s.daytonaExecute),
		"POST /toolbox/{id}/files/bulk-upload": toolbox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			receive(w, r, b, "files[0].file", r.FormValue("files[0].path"))
		}),
	}, func(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer "+Secret })
	s.env = map[string]string{"DAYTONA_API_URL": s.url + "/api"}
}

func (s *Service) daytonaExecute(w http.ResponseWriter, r *http.Request, b *Box) {
	var request struct {
		Command string
		Timeout int
	}
	if !decode(w, r, &request) {
		return
	}
	if request.Timeout <= 0 {
		refuse(w, http.StatusRequestTimeout, "without a timeout, a command gets 10 seconds at best")
		return
	}
	if fault, run := s.fault(w, request.Command); run {
		result := b.run([]byte(request.Command), "sh", "-c", "exec sh 2>&1")
		fault.send(w, "application/json", encode(object{"exitCode": result.status, "result": string(fault.shorten(result.stdout))}))
	}
}
