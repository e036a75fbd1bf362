package standin

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
)

// serveAgentCore has these traps: commands run under a terminal, which merges the
// streams, turns LF into CRLF and loses the exit status; what they leave running
// is killed; commands are limited in size and number, and in time unless they are tasks;
// uploads take relative paths;
// and throttling may come inside a stream that began with status 200.
func (s *Service) serveAgentCore() {
	const base = " /code-interpreters/{interpreter}/"
	session := func(serve func(http.ResponseWriter, *http.Request, *Box)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			b := s.Box(r.URL.Query().Get("sessionId") + r.Header.Get("X-Amzn-Code-Interpreter-Session-Id"))
			if b == nil || b.Image != r.PathValue("interpreter") {
				awsRefuse(w, http.StatusNotFound, "ResourceNotFoundException")
				return
			}
			serve(w, r, b)
		}
	}
	describe := func(w http.ResponseWriter, _ *http.Request, b *Box) {
		lifetime, _ := b.Life()
		reply(w, object{
			"codeInterpreterIdentifier": b.Image, "sessionId": b.ID, "status": "READY",
			"createdAt": b.created.UTC(), "sessionTimeoutSeconds": lifetime.Seconds(),
		})
	}
	s.listen(map[string]http.HandlerFunc{
		"PUT" + base + "sessions/start": func(w http.ResponseWriter, r *http.Request) {
			request := struct {
				Name                  string
				SessionTimeoutSeconds int
			}{SessionTimeoutSeconds: 900}
			switch {
			case !decode(w, r, &request):
			case request.SessionTimeoutSeconds > 8*60*60:
				awsRefuse(w, http.StatusBadRequest, "ValidationException")
			default:
				describe(w, r, s.create(newID(""), request.Name, r.PathValue("interpreter"), time.Duration(request.SessionTimeoutSeconds)*time.Second))
			}
		},
		"POST" + base + "sessions/list": s.agentCoreList,
		"GET" + base + "sessions/get":   session(describe),
		"PUT" + base + "sessions/stop": session(func(w http.ResponseWriter, r *http.Request, b *Box) {
			b.Expire()
			describe(w, r, b)
		}),
		"POST" + base + "tools/invoke": session(s.agentCoreInvoke),
	}, func(r *http.Request) bool {
		return strings.Contains(r.Header.Get("Authorization"), "Credential="+Secret+"/")
	})
	s.env = map[string]string{"AWS_ENDPOINT_URL": s.url, "AWS_REGION": "us-east-1", "AWS_SECRET_ACCESS_KEY": Secret}
}

// agentCoreList has one session to a page.
func (s *Service) agentCoreList(w http.ResponseWriter, r *http.Request) {
	var request struct{ NextToken string }
	if !decode(w, r, &request) {
		return
	}
	page := object{"items": []object{}}
	if rest := slices.DeleteFunc(s.Boxes(), func(b *Box) bool { return b.ID <= request.NextToken }); len(rest) > 0 {
		b := slices.MinFunc(rest, func(a, b *Box) int { return strings.Compare(a.ID, b.ID) })
		page = object{"items": []object{{"sessionId": b.ID, "name": b.name, "status": "READY"}}, "nextToken": b.ID}
	}
	reply(w, page)
}

func awsRefuse(w http.ResponseWriter, status int, exception string) {
	w.Header().Set("X-Amzn-Errortype", exception)
	refuse(w, status, exception)
}

// sendEvent answers with a stream of one "event" or "exception".
func (s *Service) sendEvent(w http.ResponseWriter, fault Fault, kind, name string, payload object) {
	var stream bytes.Buffer
	message := eventstream.Message{Payload: encode(payload)}
	message.Headers.Set(":message-type", eventstream.StringValue(kind))
	message.Headers.Set(":"+kind+"-type", eventstream.StringValue(name))
	message.Headers.Set(":content-type", eventstream.StringValue("application/json"))
	if err := eventstream.NewEncoder().Encode(&stream, message); err != nil {
		s.t.Error(err)
	}
	fault.send(w, "application/vnd.amazon.eventstream", stream.Bytes())
}

func (s *Service) agentCoreInvoke(w http.ResponseWriter, r *http.Request, b *Box) {
	var request struct {
		Name      string
		Arguments struct {
			Command, TaskID string
			Content         []struct {
				Path string
				Blob []byte
			}
		}
	}
	switch {
	case !decode(w, r, &request):
	case b.running.Load() >= 10:
		s.sendEvent(w, none, "exception", "throttlingException", object{"message": "too many calls"})
	case request.Name == "writeFiles":
		failed := false
		for _, file := range request.Arguments.Content {
			failed = failed || strings.HasPrefix(file.Path, "/") || b.write(file.Path, file.Blob) != nil
		}
		s.sendEvent(w, none, "event", "result", object{"content": []object{{"type": "text", "text": "writeFiles"}}, "isError": failed})
	case request.Name == "getTask":
		s.agentCoreTask(w, request.Arguments.TaskID)
	case (request.Name == "executeCommand" || request.Name == "startCommandExecution") && len(request.Arguments.Command) <= 60_000:
		s.agentCoreExecute(w, b, request.Arguments.Command, request.Name != "executeCommand")
	default:
		awsRefuse(w, http.StatusBadRequest, "ValidationException")
	}
}

func (s *Service) agentCoreExecute(w http.ResponseWriter, b *Box, command string, asTask bool) {
	fault := s.nextFault()
	switch fault { //nolint:exhaustive // The others run.
	case Throttle:
		fault.refuses(w)
		return
	case Drop:
		s.sendEvent(w, none, "exception", "throttlingException", object{"message": "slow down"})
		return
	}
	if asTask {
		id := newID("task-")
		s.tasks.Store(id, nil)
		go func() {
			r, _ := s.agentCoreRun(b, command, 8*time.Hour)
			s.tasks.Store(id, agentCoreResult(r, fault))
		}()
		s.sendEvent(w, fault, "event", "result", object{"content": []object{}, "structuredContent": object{"taskId": id, "taskStatus": "submitted"}})
		return
	}
	r, late := s.agentCoreRun(b, command, cmp.Or(s.options.LongestCall, 15*time.Minute))
	if late {
		s.sendEvent(w, none, "exception", "internalServerException", object{"message": "request timed out"})
		return
	}
	s.sendEvent(w, fault, "event", "result", agentCoreResult(r, fault))
}

func (s *Service) agentCoreTask(w http.ResponseWriter, id string) {
	switch result, known := s.tasks.Load(id); {
	case !known:
		awsRefuse(w, http.StatusBadRequest, "ValidationException")
	case result == nil:
		s.sendEvent(w, none, "event", "result", object{"content": []object{}, "structuredContent": object{"taskStatus": "working"}})
	default:
		s.sendEvent(w, none, "event", "result", result.(object))
	}
}

func (s *Service) agentCoreRun(b *Box, command string, limit time.Duration) (r result, late bool) {
	if s.options.Alternate {
		return b.runFor(limit, nil, "sh", "-c", command)
	}
	r, late = b.runFor(limit, nil, "sh", "-c", `sh -c "$0" 2>&1; trap '' HUP; kill -HUP 0`, command)
	r.stdout = bytes.ReplaceAll(append([]byte("\x1b[?2004l\n"), r.stdout...), []byte("\n"), []byte("\r\n"))
	return r, late
}

func agentCoreResult(r result, fault Fault) object {
	stdout := string(fault.shorten(r.stdout))
	return object{
		"content": []object{{"type": "text", "text": stdout}}, "isError": r.status != 0,
		"structuredContent": object{"stdout": stdout, "stderr": string(r.stderr), "exitCode": r.status, "taskStatus": "completed"},
	}
}
