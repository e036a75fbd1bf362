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
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends/internal/web"
)

const (
	// pageSize is how many items a search asks for. A server may give fewer.
	pageSize = 1000
	// longestCall limits one request with its retries, however slowly it flows.
	longestCall = 2 * time.Minute
)

// api is the store part of the LangGraph Server API. Every call can be repeated.
type api struct {
	client *http.Client
	base   *url.URL
	key    string
}

func newAPI(rawURL, key string, timeout time.Duration) (*api, error) {
	base, err := url.Parse(rawURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("a LangGraph Server needs an http or https URL, as in langgraph:http://localhost:2024")
	}
	if base.RawQuery != "" {
		return nil, errors.New("a LangGraph Server's URL takes no query; write one ? and then & between options")
	}
	return &api{base: base, key: key, client: web.NewClient(timeout, timeout)}, nil
}

// wireItem is an item as the API has it.
type wireItem struct {
	Namespace []string        `json:"namespace"`
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value,omitempty"`
	Updated   string          `json:"updated_at,omitempty"`
}

func toWire(a address, value []byte) wireItem {
	return wireItem{Namespace: strings.Split(a.namespace, "."), Key: a.key, Value: value}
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
		if a.key != "" {
			req.Header.Set("X-Api-Key", a.key)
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
	switch {
	case resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s answered %s %s with %w; check the key, which comes from the option api-key or LANGGRAPH_API_KEY",
			server, method, path, web.Failure(resp, answer, a.key))
	case resp.StatusCode/100 != 2:
		return fmt.Errorf("%s answered %s %s with %w", server, method, path, web.Failure(resp, answer, a.key))
	case out != nil && json.Unmarshal(answer, out) != nil:
		return fmt.Errorf("%s did not answer %s %s as a store does; check the URL", server, method, path)
	}
	return nil
}

// get returns nil for an item that is not there.
func (a *api) get(ctx context.Context, at address) (found *wireItem, err error) {
	query := url.Values{"namespace": {at.namespace}, "key": {at.key}, "refresh_ttl": {"false"}}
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
	return a.call(ctx, http.MethodPut, "/store/items", nil, toWire(at, value), nil)
}

func (a *api) delete(ctx context.Context, at address) error {
	return ignoreNotFound(a.call(ctx, http.MethodDelete, "/store/items", nil, toWire(at, nil), nil))
}

// search calls each with the items in and below a namespace, or with all.
func (a *api) search(ctx context.Context, namespace string, each func(wireItem) error) error {
	prefix := []string{}
	if namespace != "" {
		prefix = strings.Split(namespace, ".")
	}
	for offset := 0; ; {
		var page struct {
			Items *[]wireItem `json:"items"`
		}
		query := map[string]any{"namespace_prefix": prefix, "limit": pageSize, "offset": offset, "refresh_ttl": false}
		if err := a.call(ctx, http.MethodPost, "/store/items/search", nil, query, &page); err != nil {
			return err
		}
		if page.Items == nil {
			return fmt.Errorf("the server at %s answered a search without items; check the URL", a.base.Host)
		}
		if len(*page.Items) == 0 {
			return nil
		}
		for _, w := range *page.Items {
			if err := each(w); err != nil {
				return err
			}
		}
		offset += len(*page.Items)
	}
}
