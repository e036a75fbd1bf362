package standin

import (
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// serveE2B has these traps: a sandbox lives only as long as was last asked and an
// hour at most, one that is paused or gone gives 502, a stream without pings would be
// closed, zero values are left out of events, and a self-hosted server lacks some of /v2.
func (s *Service) serveE2B() {
	envdVersion := "0.5.2"
	if s.options.Alternate {
		envdVersion = "0.3.9"
	}
	description := func(b *Box) object {
		_, deadline := b.Life()
		return object{
			"sandboxID": b.ID, "templateID": b.Image, "envdVersion": envdVersion, "envdAccessToken": "token-" + b.ID,
			"state": "running", "startedAt": b.created, "endAt": deadline, "metadata": object{"name": b.name},
		}
	}
	describe := func(w http.ResponseWriter, _ *http.Request, b *Box) { reply(w, description(b)) }
	type lifeRequest struct {
		TemplateID string
		Timeout    time.Duration
		Metadata   struct{ Name string }
	}
	notFound := func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound, "not found") }
	version := "/v2"
	if s.options.Alternate {
		version = ""
	}
	s.listen(map[string]http.HandlerFunc{
		"POST /v2/": notFound, "POST /sandboxes/": notFound,
		"POST " + version + "/sandboxes": func(w http.ResponseWriter, r *http.Request) {
			switch request := (lifeRequest{Timeout: 15}); {
			case !decode(w, r, &request):
			case request.Timeout*time.Second > time.Hour:
				refuse(w, http.StatusBadRequest, "Timeout cannot be greater than 1 hours")
			default:
				describe(w, r, s.create(newID("i"), request.Metadata.Name, request.TemplateID, request.Timeout*time.Second))
			}
		},
		"GET /v2/sandboxes": func(w http.ResponseWriter, r *http.Request) {
			found := []object{}
			if b := s.named(strings.TrimPrefix(r.URL.Query().Get("metadata"), "name=")); b != nil {
				found = append(found, description(b))
			}
			reply(w, found)
		},
		"POST " + version + "/sandboxes/{id}/connect": s.withBox(func(w http.ResponseWriter, r *http.Request, b *Box) {
			if request := (lifeRequest{}); decode(w, r, &request) {
				if _, deadline := b.Life(); time.Until(deadline) < request.Timeout*time.Second {
					b.setLifetime(request.Timeout * time.Second)
				}
				b.asleep.Store(false)
				describe(w, r, b)
			}
		}),
		"GET /sandboxes/{id}":              s.withBox(describe),
		"DELETE /sandboxes/{id}":           s.withBox(destroy),
		"POST /envd/process.Process/Start": s.envd(s.envdStart),
		"POST /envd/files": s.envd(func(w http.ResponseWriter, r *http.Request, b *Box) {
			if path := r.URL.Query().Get("path"); receive(w, r, b, "file", path) {
				reply(w, []object{{"path": path, "name": path, "type": "file"}})
			}
		}),
	}, func(r *http.Request) bool {
		// What envd is sent arrives inside the sandbox, where the key must never be.
		return (r.Header.Get("X-Api-Key") == Secret) != strings.HasPrefix(r.URL.Path, "/envd/")
	})
	s.env = map[string]string{"E2B_API_URL": s.url, "E2B_SANDBOX_URL": s.url + "/envd"}
}

func (s *Service) envd(serve func(http.ResponseWriter, *http.Request, *Box)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch b := s.Box(r.Header.Get("E2b-Sandbox-Id")); {
		case b == nil || b.asleep.Load() || r.Header.Get("E2b-Sandbox-Port") != "49983":
			refuse(w, http.StatusBadGateway, "The sandbox was not found")
		case r.Header.Get("X-Access-Token") != "token-"+b.ID:
			refuse(w, http.StatusUnauthorized, "wrong access token")
		case s.options.Alternate && userOf(r) != "user":
			refuse(w, http.StatusUnauthorized, "no user specified")
		case !s.options.Alternate && userOf(r) != "":
			s.t.Error("a user was named, in place of the template's own")
		default:
			serve(w, r, b)
		}
	}
}

func userOf(r *http.Request) string {
	if r.URL.Path == "/envd/files" {
		return r.URL.Query().Get("username")
	}
	user, _, _ := r.BasicAuth()
	return user
}

func (s *Service) envdStart(w http.ResponseWriter, r *http.Request, b *Box) {
	var request struct {
		Process struct {
			Cmd  string
			Args []string
		}
	}
	var header [5]byte
	if _, err := io.ReadFull(r.Body, header[:]); err != nil || int64(binary.BigEndian.Uint32(header[1:]))+5 != r.ContentLength && r.ContentLength >= 0 ||
		r.Header.Get("Content-Type") != "application/connect+json" {
		refuse(w, http.StatusUnsupportedMediaType, "not a Connect stream")
		return
	}
	if r.Header.Get("Keepalive-Ping-Interval") == "" {
		s.t.Error("envd would close this stream after 640 s of silence")
	}
	if !decode(w, r, &request) {
		return
	}
	fault, run := s.fault(w, request.Process.Cmd)
	if !run {
		return
	}
	result := b.run(nil, append([]string{request.Process.Cmd}, request.Process.Args...)...)

	var stream []byte
	add := func(flags byte, message object) {
		data := encode(message)
		stream = append(binary.BigEndian.AppendUint32(append(stream, flags), uint32(len(data))), data...)
	}
	event := func(kind string, fields object) { add(0, object{"event": object{kind: fields}}) }
	event("start", object{"pid": 1})
	event("keepalive", object{})
	for name, output := range map[string][]byte{"stdout": fault.shorten(result.stdout), "stderr": result.stderr} {
		for chunk := range slices.Chunk(output, 32<<10) {
			event("data", object{name: chunk})
		}
	}
	end := object{"exited": true}
	if result.status != 0 {
		end["exitCode"] = result.status
	}
	event("end", end)
	add(2, object{})
	fault.send(w, "application/connect+json", stream)
}
