// Package daytona reaches a Daytona sandbox over its REST API.
package daytona

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/backends/internal/pace"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
	"github.com/deepmount/deepmount/internal/host/remote"
)

const defaultLifetime = 15 * time.Minute

type provider struct {
	client      *rest.Client
	api, target string
	toolbox     atomic.Pointer[string]
}

var _ remote.Namer = (*provider)(nil)

// New returns a provider for the account in DAYTONA_API_KEY, or in
// DAYTONA_JWT_TOKEN and DAYTONA_ORGANIZATION_ID. An image is a snapshot's name.
func New() (sandbox.Provider, error) {
	client, err := rest.New("Authorization", "Bearer ", "DAYTONA_API_KEY", "DAYTONA_JWT_TOKEN")
	if err != nil {
		return nil, err
	}
	if os.Getenv("DAYTONA_API_KEY") == "" {
		organization := os.Getenv("DAYTONA_ORGANIZATION_ID")
		if organization == "" {
			return nil, errors.New("DAYTONA_JWT_TOKEN needs an organization: set DAYTONA_ORGANIZATION_ID")
		}
		client.Header.Set("X-Daytona-Organization-ID", organization)
	}
	api, err := rest.Endpoint("DAYTONA_API_URL", "https://app.daytona.io/api")
	if err != nil {
		return nil, err
	}
	return &provider{client: client, api: api, target: os.Getenv("DAYTONA_TARGET")}, nil
}

type box struct {
	ID, State, ErrorReason, ToolboxProxyURL string
	AutoStopInterval                        float64 // minutes
	AutoDestroyAt                           time.Time
}

// deadline is when the sandbox stops if nothing more happens in it.
func (b box) deadline() time.Time {
	idle := time.Now().Add(time.Duration(b.AutoStopInterval * float64(time.Minute)))
	if b.AutoStopInterval == 0 || !b.AutoDestroyAt.IsZero() && b.AutoDestroyAt.Before(idle) {
		return b.AutoDestroyAt
	}
	return idle
}

func (*provider) Kind() string { return "daytona" }

func (p *provider) url(id string) string { return p.api + "/sandbox/" + url.PathEscape(id) }

func (p *provider) Create(ctx context.Context, image string, lifetime time.Duration) (string, time.Time, error) {
	return p.CreateNamed(ctx, remote.NewName(), image, lifetime)
}

func (p *provider) CreateNamed(ctx context.Context, name, image string, lifetime time.Duration) (string, time.Time, error) {
	request := struct {
		Name             string `json:"name"`
		Snapshot         string `json:"snapshot,omitempty"`
		Target           string `json:"target,omitempty"`
		AutoStopInterval int64  `json:"autoStopInterval"`
	}{name, image, p.target, rest.Units(cmp.Or(lifetime, defaultLifetime), time.Minute)}
	var b box
	err := p.client.JSON(ctx, http.MethodPost, p.api+"/sandbox", request, &b)
	return b.ID, time.Time{}, err
}

func (p *provider) Connect(ctx context.Context, id string, _ time.Duration) (time.Time, error) {
	b, err := p.awaitStart(ctx, id)
	if err != nil {
		return time.Time{}, err
	}
	if b.ToolboxProxyURL == "" {
		var proxy struct{ URL string }
		if err := p.client.JSON(ctx, http.MethodGet, p.url(b.ID)+"/toolbox-proxy-url", nil, &proxy); err != nil {
			return time.Time{}, err
		}
		b.ToolboxProxyURL = proxy.URL
	}
	p.toolbox.Store(new(strings.TrimRight(b.ToolboxProxyURL, "/") + "/" + url.PathEscape(b.ID)))
	// Any call to the toolbox restarts the idle timer.
	_, err = p.Run(ctx, "true")
	return b.deadline(), err
}

func (p *provider) awaitStart(ctx context.Context, id string) (b box, err error) {
	asked := false
	err = pace.Until(ctx, func() (bool, error) {
		if err := p.client.JSON(ctx, http.MethodGet, p.url(id), nil, &b); err != nil {
			return false, rest.Gone(err)
		}
		switch b.State {
		case "destroyed", "destroying":
			return false, sandbox.ErrGone
		case "error", "build_failed":
			return false, backends.Errorf(syscall.EINVAL, "the sandbox is in state %s: %s", b.State, b.ErrorReason)
		case "stopped", "archived", "paused":
			if !asked {
				asked = true
				return false, p.client.JSON(ctx, http.MethodPost, p.url(id)+"/start", nil, nil)
			}
		}
		return b.State == "started", nil
	})
	return b, err
}

func (p *provider) Run(ctx context.Context, line string) ([]byte, error) {
	var reply struct{ Result string }
	request := map[string]any{"command": line, "timeout": rest.Seconds(ctx)}
	err := p.client.JSON(ctx, http.MethodPost, *p.toolbox.Load()+"/process/execute", request, &reply)
	return []byte(reply.Result), err
}

// Upload uses the bulk route, which old and new toolboxes both have.
func (p *provider) Upload(ctx context.Context, name string, data []byte) (string, error) {
	path := "/tmp/" + name
	return path, p.client.Upload(ctx, *p.toolbox.Load()+"/files/bulk-upload", "files[0].file", name, data,
		map[string]string{"files[0].path": path})
}

// Named returns the name, which Daytona takes for an id.
func (*provider) Named(_ context.Context, name, _ string) (string, error) { return name, nil }

func (p *provider) Destroy(ctx context.Context, id string) error {
	return rest.Gone(p.client.JSON(ctx, http.MethodDelete, p.url(id), nil, nil))
}

func (p *provider) Close() error { return p.client.Close() }
