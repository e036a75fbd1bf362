// Package standin has a loopback stand-in for each sandbox provider, for tests. A
// stand-in speaks the part of its provider's protocol that deepmount uses, with
// that provider's traps, and runs real processes under bubblewrap, each sandbox in
// a root of its own. It proves wire shapes, not how the hosted service behaves.
package standin

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Secret is the credential of every stand-in.
const Secret = "ddo_standin0credential" //nolint:gosec // It opens nothing else.

// Kinds names the providers.
var Kinds = []string{"modal", "daytona", "deno", "e2b", "langsmith", "agentcore"}

// Options vary a stand-in.
type Options struct {
	// BusyBox gives the sandboxes BusyBox's shell and utilities and no others.
	BusyBox bool
	// Unprivileged has commands obey file modes, and not write to /, except under
	// sudo if Sudo is set.
	Unprivileged, Sudo bool
	// Alternate is the provider's other known behaviour: Modal's V1 sandboxes, Daytona
	// with a JWT, zsh and a separate call for the toolbox's address, Deno with a personal
	// token, no extensions and output before the reply, E2B without the /v2 routes to
	// create and connect and with an envd that has no default user, LangSmith without a
	// WebSocket, AgentCore without a terminal.
	Alternate bool
	// LongestCall takes the place of the 15 minutes after which AgentCore ends a call.
	LongestCall time.Duration
	// Latency is added to every round trip.
	Latency time.Duration
}

// Fault is something that goes wrong with one call.
type Fault int

// The faults.
const (
	none     Fault = iota
	Throttle       // it is turned away by a rate limit
	Drop           // it fails without running, and nothing says that it did not
	Cut            // it runs, and the connection breaks during the answer
	Shorten        // it runs, and a well-formed answer holds half of the output
)

// RetryAfter is the wait that comes with a Throttle, where the protocol has one.
const RetryAfter = 300 * time.Millisecond

// Service is a running stand-in.
type Service struct {
	Kind string

	t       testing.TB
	options Options
	env     map[string]string
	url     string
	trips   atomic.Int64
	tasks   sync.Map // of AgentCore's results, by id; nil while one runs
	hang    sync.RWMutex

	mu        sync.Mutex
	boxes     map[string]*Box
	faults    []Fault
	lifecycle []Fault
}

// Start runs the stand-in of a provider until the test ends.
func Start(t testing.TB, kind string, o Options) *Service {
	t.Helper()
	s := &Service{Kind: kind, t: t, options: o, boxes: map[string]*Box{}}
	map[string]func(){
		"modal": s.serveModal, "daytona": s.serveDaytona, "deno": s.serveDeno,
		"e2b": s.serveE2B, "langsmith": s.serveLangSmith, "agentcore": s.serveAgentCore,
	}[kind]()
	t.Cleanup(func() {
		s.mu.Lock()
		boxes := slices.Collect(maps.Values(s.boxes))
		s.mu.Unlock()
		for _, b := range boxes {
			b.remove()
		}
	})
	return s
}

// Trips counts the round trips that clients have made.
func (s *Service) Trips() int { return int(s.trips.Load()) }

// Inject has the next calls that run a command go wrong, in this order.
func (s *Service) Inject(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, faults...)
}

// InjectLifecycle is Inject for the next calls of any kind, and so for those that
// create, find, renew or destroy a sandbox. It takes Throttle, Drop and Cut.
func (s *Service) InjectLifecycle(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lifecycle = append(s.lifecycle, faults...)
}

// Hang has no call answered until resume is called.
func (s *Service) Hang() (resume func()) {
	s.hang.Lock()
	return sync.OnceFunc(s.hang.Unlock)
}

// Injected counts the faults that are still to come.
func (s *Service) Injected() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.faults) + len(s.lifecycle)
}

func (s *Service) nextFault() Fault { return s.next(&s.faults) }

// takeFault takes the next fault if it is that one.
func (s *Service) takeFault(fault Fault) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.faults) == 0 || s.faults[0] != fault {
		return false
	}
	s.faults = s.faults[1:]
	return true
}

func (s *Service) next(queue *[]Fault) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(*queue) == 0 {
		return none
	}
	fault := (*queue)[0]
	*queue = (*queue)[1:]
	return fault
}

// Box returns a sandbox that is alive, or nil.
func (s *Service) Box(id string) *Box {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.boxes[id]; b != nil && b.life.Err() == nil {
		return b
	}
	return nil
}

// Boxes returns the sandboxes that are alive.
func (s *Service) Boxes() []*Box {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.boxes)), func(b *Box) bool { return b.life.Err() != nil })
}

// named returns the sandbox of that name that is alive, or nil.
func (s *Service) named(name string) *Box {
	for _, b := range s.Boxes() {
		if b.name == name {
			return b
		}
	}
	return nil
}

func newID(prefix string) string {
	return prefix + strings.NewReplacer("i", "0", "l", "1", "o", "8").Replace(strings.ToLower(rand.Text()))[:20]
}

func (s *Service) create(id, name, image string, lifetime time.Duration) *Box {
	b := newBox(s.t, id, image, s.options)
	b.name, b.idles = name, s.Kind == "daytona" || s.Kind == "langsmith"
	b.setLifetime(lifetime)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.boxes[id] = b
	return b
}

func (s *Service) trip() {
	s.trips.Add(1)
	time.Sleep(s.options.Latency)
	s.hang.RLock()
	defer s.hang.RUnlock()
}

// listen serves routes over HTTP, to requests that admit lets in. A request for
// another route fails the test, which is how a recursive delete would show.
func (s *Service) listen(routes map[string]http.HandlerFunc, admit func(*http.Request) bool) {
	mux := http.NewServeMux()
	for pattern, handler := range routes {
		mux.Handle(pattern, handler)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.t.Errorf("the %s stand-in has no route for %s %s", s.Kind, r.Method, r.URL)
		refuse(w, http.StatusNotImplemented, "no such route")
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.trip()
		if !admit(r) {
			w.Header().Set("X-Amzn-Errortype", "UnrecognizedClientException")
			// A careless server repeats what it was sent.
			refuse(w, http.StatusUnauthorized, "unknown key "+r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"))
			return
		}
		if fault := s.next(&s.lifecycle); fault == Cut {
			mux.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		} else if !fault.refuses(w) {
			mux.ServeHTTP(w, r)
		}
	}))
	s.url = server.URL
	s.t.Cleanup(server.Close)
}

// withBox serves a request about the sandbox that the path's {id} names.
func (s *Service) withBox(serve func(http.ResponseWriter, *http.Request, *Box)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		b := s.Box(r.PathValue("id"))
		if b == nil && s.Kind == "daytona" {
			b = s.named(r.PathValue("id"))
		}
		if b != nil {
			serve(w, r, b)
			return
		}
		refuse(w, http.StatusNotFound, "sandbox not found")
	}
}

func destroy(w http.ResponseWriter, _ *http.Request, b *Box) {
	b.Expire()
	w.WriteHeader(http.StatusNoContent)
}

// fault takes the next fault, and deals with one by which the command does not run.
// The command that only keeps a sandbox awake is spared.
func (s *Service) fault(w http.ResponseWriter, command string) (fault Fault, run bool) {
	if command == "true" {
		return none, true
	}
	fault = s.nextFault()
	return fault, !fault.refuses(w)
}

// refuses answers a call, if the fault is one by which it has no effect.
func (f Fault) refuses(w http.ResponseWriter) bool {
	switch f {
	case Throttle:
		w.Header().Set("Retry-After", strconv.FormatFloat(RetryAfter.Seconds(), 'f', -1, 64))
		w.Header().Set("X-Amzn-Errortype", "ThrottlingException")
		refuse(w, http.StatusTooManyRequests, "slow down")
	case Drop:
		refuse(w, http.StatusBadGateway, "upstream failed")
	default:
		return false
	}
	return true
}

// shorten returns what is left of output under the fault.
func (f Fault) shorten(output []byte) []byte {
	if f == Shorten {
		return output[:len(output)/2]
	}
	return output
}

// send writes a body, or under a Cut half of it.
func (f Fault) send(w http.ResponseWriter, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	if f != Cut {
		_, _ = w.Write(body)
		return
	}
	_, _ = w.Write(body[:len(body)/2])
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

type object = map[string]any

// encode replaces what is not UTF-8, as any transport of JSON text does.
func encode(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

func reply(w http.ResponseWriter, v any) { none.send(w, "application/json", encode(v)) }

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(encode(object{"code": status, "message": message}))
}

func decode(w http.ResponseWriter, r *http.Request, v any) bool {
	err := json.NewDecoder(r.Body).Decode(v)
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
	}
	return err == nil
}

// receive stores a file of a multipart form.
func receive(w http.ResponseWriter, r *http.Request, b *Box, field, path string) bool {
	var data []byte
	file, _, err := r.FormFile(field)
	if err == nil {
		data, err = io.ReadAll(file)
	}
	if err == nil {
		err = b.write(path, data)
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
	}
	return err == nil
}
