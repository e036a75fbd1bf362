package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/internal/web"
)

const (
	// longestCall limits one request with its retries, however slowly it flows.
	longestCall = 2 * time.Minute
	// maxConnections and pollGap limit what all routes together ask of one server.
	maxConnections = 32
	pollGap        = 20 * time.Millisecond
)

// A server is what the routes to one LangGraph Server share.
type server struct {
	client *http.Client
	// polling is held for pollGap by each route that begins a poll.
	polling pace.Lock
}

type serverKey struct {
	origin  string
	timeout time.Duration
}

var servers registry[serverKey, *server]

func newServer(timeout time.Duration) *server {
	client := web.NewClient(timeout, timeout)
	transport, _ := client.Transport.(*http.Transport)
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = maxConnections, maxConnections
	return &server{client, pace.NewLock()}
}

func (s *server) close() { s.client.CloseIdleConnections() }

// api is the store part of the LangGraph Server API, for one route. Every call can be repeated.
type api struct {
	*server
	release func()
	base    *url.URL
	opts    LangGraphOptions

	// stored has the server's names for namespaces, as far as they are known.
	stored sync.Map
	// metaInside keeps metadata below a namespace's first label, for a server that
	// refuses any other. It is settled before the route opens.
	metaInside bool
}

func newAPI(rawURL string, opts LangGraphOptions) (*api, error) {
	base, err := url.Parse(rawURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("a LangGraph Server needs an http or https URL, as in langgraph:http://localhost:2024")
	}
	if base.RawQuery != "" {
		return nil, errors.New("a LangGraph Server's URL takes no query; write one ? and then & between options")
	}
	if strings.ContainsFunc(opts.Authorization+opts.APIKey, unicode.IsControl) {
		return nil, errors.New("the authorization or the API key holds a line break or another control character; remove it")
	}
	key := serverKey{base.Scheme + "://" + base.Host, opts.timeout()}
	shared, release, err := servers.acquire(key, func() (*server, error) { return newServer(key.timeout), nil })
	return &api{server: shared, release: release, base: base, opts: opts}, err
}

// spell returns the namespace to ask the server for.
func (a *api) spell(namespace string) string {
	described, isMeta := strings.CutPrefix(namespace, metaPrefix)
	if !isMeta || !a.metaInside {
		return namespace
	}
	first, rest, _ := strings.Cut(described, ".")
	return first + "." + metaPrefix + rest
}

// wireItem is an item as the API has it.
type wireItem struct {
	Namespace []string        `json:"namespace"`
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value,omitempty"`
	Updated   string          `json:"updated_at,omitempty"`
	Minutes   int             `json:"ttl,omitempty"`
}

func (a *api) toWire(at address) wireItem {
	return wireItem{Namespace: strings.Split(a.spell(at.namespace), "."), Key: at.key}
}

// address keeps a label with a dot in it from passing for two: with a slash
// instead, it names no directory.
func (w wireItem) address() address {
	labels := make([]string, len(w.Namespace))
	for i, label := range w.Namespace {
		labels[i] = strings.ReplaceAll(label, ".", "/")
	}
	return address{strings.Join(labels, "."), w.Key}
}

func (w wireItem) updated() time.Time {
	var h head
	h.setTimes("", w.Updated, time.Unix(0, 0))
	return h.mtime
}

// refusal is what the failure of a put says of the item, or 0 if it is not about that.
func refusal(err error) syscall.Errno {
	switch web.Status(err) {
	case http.StatusRequestEntityTooLarge:
		return syscall.EFBIG
	case http.StatusForbidden:
		return syscall.EACCES
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return syscall.EINVAL
	}
	return 0
}

// call sends a request, and decodes the answer into out unless that is nil.
func (a *api) call(ctx context.Context, method, path string, query url.Values, in, out any) error {
	var body, answer []byte
	if in != nil {
		var err error
		body, err = json.Marshal(in)
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, longestCall)
	defer cancel()
	target := a.base.JoinPath(path)
	target.RawQuery = query.Encode()
	resp, err := web.Retry(ctx, func() (*http.Response, error) {
		req, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		if a.opts.APIKey != "" {
			req.Header.Set("X-Api-Key", a.opts.APIKey)
		}
		if a.opts.Authorization != "" {
			req.Header.Set("Authorization", a.opts.Authorization)
		}
		resp, err := a.client.Do(req)
		if errors.Is(err, context.DeadlineExceeded) {
			cancel() // a server that hangs has had its time
		}
		if err != nil {
			return nil, errors.Unwrap(err) // without the URL
		}
		answer, err = io.ReadAll(resp.Body)
		return resp, errors.Join(err, resp.Body.Close())
	})
	server := "the LangGraph Server at " + a.base.Host
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s does not answer: %w", server, context.DeadlineExceeded)
	case err != nil:
		return errors.New(server + " cannot be reached: " + err.Error()) // its errno is not about a file
	}
	_ = resp.Body.Close()
	_, token, _ := strings.Cut(a.opts.Authorization, " ")
	secrets := []string{a.opts.Authorization, token, a.opts.APIKey}
	switch {
	case resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s answered %s %s with %w; check the key, which comes from the option api-key or LANGGRAPH_API_KEY, "+
			"or the option authorization",
			server, method, path, web.Failure(resp, answer, secrets...))
	case resp.StatusCode/100 != 2:
		return fmt.Errorf("%s answered %s %s with %w", server, method, path, web.Failure(resp, answer, secrets...))
	case out != nil && json.Unmarshal(answer, out) != nil:
		return fmt.Errorf("%s did not answer %s %s as a store does; check the URL", server, method, path)
	}
	return nil
}

// get returns nil for an item that is not there.
func (a *api) get(ctx context.Context, at address) (found *wireItem, err error) {
	query := url.Values{"namespace": {a.spell(at.namespace)}, "key": {at.key}, "refresh_ttl": {"false"}}
	err = a.call(ctx, http.MethodGet, "/store/items", query, nil, &found)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return found, nil
}

func ignoreNotFound(err error) error {
	if web.Status(err) == http.StatusNotFound {
		return nil
	}
	return err
}

func (a *api) put(ctx context.Context, at address, value []byte) error {
	w := a.toWire(at)
	w.Value, w.Minutes = value, a.opts.minutesToLive(at)
	return a.call(ctx, http.MethodPut, "/store/items", nil, w, nil)
}

func (a *api) delete(ctx context.Context, at address) error {
	return ignoreNotFound(a.call(ctx, http.MethodDelete, "/store/items", nil, a.toWire(at), nil))
}
