// Package deno reaches a Deno Sandbox over JSON-RPC on a WebSocket.
package deno

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/web"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
	"github.com/deepmount/deepmount/internal/host/remote"
)

const (
	// defaultLifetime is the most that can be asked for at once, so renewing it
	// never shortens the life of a sandbox that someone else made.
	defaultLifetime = 30 * time.Minute
	defaultRegion   = "ord"
	memoryMB        = 1280
)

type provider struct {
	client                    *rest.Client
	endpoint, domain, console string
	session                   atomic.Pointer[session]
}

var _ remote.Namer = (*provider)(nil)

// New returns a provider for the account in DENO_DEPLOY_TOKEN and, for a personal
// token, DENO_DEPLOY_ORG. An image is a volume or snapshot to boot from.
func New() (sandbox.Provider, error) {
	client, err := rest.New("Authorization", "Bearer ", "DENO_DEPLOY_TOKEN")
	if err != nil {
		return nil, err
	}
	if organization := os.Getenv("DENO_DEPLOY_ORG"); organization != "" {
		client.Header.Set("X-Deno-Org", organization)
	} else if !strings.HasPrefix(client.Header.Get("Authorization"), "Bearer ddo_") {
		return nil, errors.New("DENO_DEPLOY_TOKEN is not an organization's token: set DENO_DEPLOY_ORG as well")
	}
	endpoint, err := rest.Endpoint("DENO_SANDBOX_ENDPOINT", "")
	if err != nil {
		return nil, err
	}
	console, err := rest.Endpoint("DENO_DEPLOY_ENDPOINT", cmp.Or(endpoint, "https://console.deno.com"))
	if err != nil {
		return nil, err
	}
	domain := cmp.Or(os.Getenv("DENO_SANDBOX_BASE_DOMAIN"), "sandbox-api.deno.net")
	return &provider{client: client, endpoint: endpoint, domain: domain, console: console}, nil
}

func (*provider) Kind() string { return "deno" }

func (p *provider) api(region string) string {
	return cmp.Or(p.endpoint, "https://"+region+"."+p.domain) + "/api/v3"
}

// url returns a sandbox's address, which is in the region that its id names.
func (p *provider) url(id string) (string, error) {
	match := regexp.MustCompile(`^sbx_([a-z]{3})_[0-9a-z]+$`).FindStringSubmatch(id)
	if match == nil {
		return "", backends.Errorf(syscall.EINVAL, "%q is not a sandbox's id, which starts like sbx_ord_", id)
	}
	return p.api(match[1]) + "/sandbox/" + id, nil
}

type settings struct {
	// StopAt is always set: without it the sandbox would end with the socket.
	StopAt   int64             `json:"stop_at_ms"`
	MemoryMB int               `json:"memory_mb,omitempty"`
	Root     map[string]string `json:"root,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
}

func (p *provider) Create(ctx context.Context, image string, lifetime time.Duration) (string, time.Time, error) {
	return p.CreateNamed(ctx, remote.NewName(), image, lifetime)
}

func (p *provider) CreateNamed(ctx context.Context, name, image string, lifetime time.Duration) (string, time.Time, error) {
	deadline := time.Now().Add(cmp.Or(lifetime, defaultLifetime))
	config := settings{StopAt: deadline.UnixMilli(), MemoryMB: memoryMB, Labels: map[string]string{"name": name}}
	if image != "" {
		config.Root = map[string]string{"volume": image}
	}
	encoded, err := json.Marshal(config)
	if err != nil {
		return "", time.Time{}, err
	}
	header := p.client.Header.Clone()
	header.Set("X-Deno-Sandbox-Config", base64.StdEncoding.EncodeToString(encoded))
	conn, reply, err := p.client.Dial(ctx, p.api(defaultRegion)+"/sandboxes/create", header)
	if err != nil {
		return "", time.Time{}, err
	}
	p.session.Store(newSession(conn))
	return reply.Get("X-Deno-Sandbox-Id"), deadline, nil
}

func (p *provider) Connect(ctx context.Context, id string, lifetime time.Duration) (time.Time, error) {
	url, err := p.url(id)
	if err != nil {
		return time.Time{}, err
	}
	if old := p.session.Load(); old == nil || old.ended() {
		conn, _, err := p.client.Dial(ctx, url+"/connect", p.client.Header)
		if err != nil {
			return time.Time{}, rest.Gone(err)
		}
		if s := newSession(conn); !p.session.CompareAndSwap(old, s) {
			s.close()
		}
	}
	var granted settings
	err = p.client.JSON(ctx, http.MethodPatch, url, settings{StopAt: time.Now().Add(cmp.Or(lifetime, defaultLifetime)).UnixMilli()}, &granted)
	switch {
	case web.Status(err) == http.StatusBadRequest:
		return time.Time{}, nil // It may live no longer, and its deadline stands.
	case err != nil:
		return time.Time{}, rest.Gone(err)
	}
	return time.UnixMilli(granted.StopAt), nil
}

func (p *provider) Run(ctx context.Context, line string) ([]byte, error) {
	s := p.session.Load()
	var process struct{ StdoutStreamID int }
	request := map[string]any{"command": "/bin/sh", "args": []string{"-c", "exec 2>&1; " + line}, "stdout": "piped", "stderr": "null"}
	if err := s.call(ctx, "spawn", request, &process); err != nil {
		return nil, err
	}
	return s.read(ctx, process.StdoutStreamID)
}

func (p *provider) Upload(ctx context.Context, name string, data []byte) (string, error) {
	s, path := p.session.Load(), "/tmp/"+name
	stream, err := s.write(data)
	if err != nil {
		return "", fmt.Errorf("upload: %w", err)
	}
	return path, s.call(ctx, "writeFile", map[string]any{"path": path, "contentStreamId": stream}, new(any))
}

func (p *provider) Named(ctx context.Context, name, _ string) (string, error) {
	var boxes []struct {
		ID     string
		Labels map[string]string
	}
	err := p.client.JSON(ctx, http.MethodGet, p.console+"/api/v2/sandboxes?labels%5Bname%5D="+name, nil, &boxes)
	for _, b := range boxes {
		if b.Labels["name"] == name { // A server may ignore the filter.
			return b.ID, err
		}
	}
	return "", err
}

func (p *provider) Destroy(ctx context.Context, id string) error {
	url, err := p.url(id)
	if err != nil {
		return err
	}
	return rest.Gone(p.client.JSON(ctx, http.MethodDelete, url, nil, nil))
}

func (p *provider) Close() error {
	if s := p.session.Load(); s != nil {
		s.close()
	}
	return p.client.Close()
}
