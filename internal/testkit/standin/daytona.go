package standin

import (
	"maps"
	"net/http"
	"time"
)

// serveDaytona has these traps: a new sandbox is not started yet, an idle one stops
// and then refuses commands, the shell reads the command from its input, both streams
// come back as one text, and a time-out kills the command and withholds its output.
func (s *Service) serveDaytona() {
	describe := func(w http.ResponseWriter, b *Box, state string) {
		lifetime, _ := b.Life()
		reply(w, object{
			"id": b.ID, "name": b.name, "state": state, "snapshot": b.Image, "labels": object{}, "env": object{},
			"autoStopInterval": lifetime.Minutes(), "toolboxProxyUrl": map[bool]string{false: s.url + "/toolbox/"}[s.options.Alternate],
		})
	}
	toolbox := func(serve func(http.ResponseWriter, *http.Request, *Box)) http.HandlerFunc {
		return s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			if b.asleep.Load() {
				refuse(w, http.StatusBadRequest, "Is the Sandbox started?")
				return
			}
			b.renew()
			serve(w, r, b)
		})
	}
	s.listen(map[string]http.HandlerFunc{
		"POST /api/sandbox": func(w http.ResponseWriter, r *http.Request) {
			request := struct {
				Name, Snapshot   string
				AutoStopInterval time.Duration
			}{AutoStopInterval: 15}
			if decode(w, r, &request) {
				describe(w, s.create(newID(""), request.Name, request.Snapshot, request.AutoStopInterval*time.Minute), "creating")
			}
		},
		"GET /api/sandbox/{id}": s.withBox(func(w http.ResponseWriter, _ *http.Request, b *Box) {
			describe(w, b, map[bool]string{false: "started", true: "stopped"}[b.asleep.Load()])
		}),
		"GET /api/sandbox/{id}/toolbox-proxy-url": func(w http.ResponseWriter, _ *http.Request) {
			reply(w, object{"url": s.url + "/toolbox"})
		},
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
	}, func(r *http.Request) bool {
		return r.Header.Get("Authorization") == "Bearer "+Secret && s.options.Alternate == (r.Header.Get("X-Daytona-Organization-ID") == "org")
	})
	s.env = map[string]string{"DAYTONA_API_URL": s.url + "/api"}
	if s.options.Alternate {
		maps.Copy(s.env, map[string]string{"DAYTONA_API_KEY": "", "DAYTONA_JWT_TOKEN": Secret, "DAYTONA_ORGANIZATION_ID": "org"})
	}
}

func (s *Service) daytonaExecute(w http.ResponseWriter, r *http.Request, b *Box) {
	var request struct {
		Command string
		Timeout time.Duration
	}
	if !decode(w, r, &request) {
		return
	}
	if request.Timeout <= 0 {
		refuse(w, http.StatusRequestTimeout, "without a timeout, a command gets 10 seconds at best")
		return
	}
	if fault, run := s.fault(w, request.Command); run {
		shell := map[bool]string{false: "sh", true: "$(command -v zsh || echo sh)"}[s.options.Alternate]
		result, late := b.runFor(request.Timeout*time.Second, []byte(request.Command), "sh", "-c", "exec "+shell+" 2>&1")
		if late {
			refuse(w, http.StatusRequestTimeout, "command execution timeout")
			return
		}
		fault.send(w, "application/json", encode(object{"exitCode": result.status, "result": string(fault.shorten(result.stdout))}))
	}
}
