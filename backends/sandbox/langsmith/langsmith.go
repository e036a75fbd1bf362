// Package langsmith reaches a LangSmith sandbox over its REST API.
package langsmith

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"os"
	"regexp"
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
	client    *rest.Client
	boxes     string
	dataPlane atomic.Pointer[string]
}

var (
	_ remote.Namer   = (*provider)(nil)
	_ remote.Stopper = (*provider)(nil)
)

// variable returns the name under which a setting is given. The SDKs take either prefix.
func variable(setting string) string {
	if os.Getenv("LANGSMITH_"+setting) == "" {
		return "LANGCHAIN_" + setting
	}
	return "LANGSMITH_" + setting
}

// New returns a provider for the account in LANGSMITH_API_KEY. An id is a
// sandbox's name, and an image a snapshot's.
func New() (sandbox.Provider, error) {
	client, err := rest.New("X-Api-Key", "", "LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
	if err != nil {
		return nil, err
	}
	if workspace := os.Getenv(variable("WORKSPACE_ID")); workspace != "" {
		client.Header.Set("X-Tenant-Id", workspace)
	}
	api, err := rest.Endpoint(variable("ENDPOINT"), "https://api.smith.langchain.com")
	if err != nil {
		return nil, err
	}
	// A self-hosted endpoint is usually given with the tracing API's own path.
	api = regexp.MustCompile(`/api(/v1)?$`).ReplaceAllString(api, "")
	return &provider{client: client, boxes: api + "/api/v2/sandboxes/boxes"}, nil
}

type box struct {
	Name          string `json:"name"`
	Status        string `json:"status"`
	StatusMessage string `json:"status_message"`
	DataPlaneURL  string `json:"dataplane_url"`
	IdleSeconds   int64  `json:"idle_ttl_seconds"`
}

func (*provider) Kind() string { return "langsmith" }

func (p *provider) url(name string) string { return p.boxes + "/" + url.PathEscape(name) }

func (p *provider) Create(ctx context.Context, image string, lifetime time.Duration) (string, time.Time, error) {
	return p.CreateNamed(ctx, remote.NewName(), image, lifetime)
}

func (p *provider) CreateNamed(ctx context.Context, name, image string, lifetime time.Duration) (string, time.Time, error) {
	request := struct {
		Name        string `json:"name"`
		Snapshot    string `json:"snapshot_name,omitempty"`
		Wait        bool   `json:"wait_for_ready"`
		IdleSeconds int64  `json:"idle_ttl_seconds"`
	}{name, image, false, 60 * rest.Units(cmp.Or(lifetime, defaultLifetime), time.Minute)}
	var b box
	err := p.client.JSON(ctx, http.MethodPost, p.boxes, request, &b)
	return b.Name, time.Time{}, err
}

func (p *provider) Connect(ctx context.Context, name string, _ time.Duration) (time.Time, error) {
	b, err := p.awaitProvisioning(ctx, name)
	if err != nil {
		return time.Time{}, err
	}
	p.dataPlane.Store(new(strings.TrimRight(b.DataPlaneURL, "/")))
	// Any call to the data plane wakes the sandbox and restarts its idle timer.
	if _, err := p.Run(ctx, "true"); err != nil || b.IdleSeconds == 0 {
		return time.Time{}, err
	}
	return time.Now().Add(time.Duration(b.IdleSeconds) * time.Second), nil
}

func (p *provider) awaitProvisioning(ctx context.Context, name string) (b box, err error) {
	err = pace.Until(ctx, func() (bool, error) {
		if err := p.client.JSON(ctx, http.MethodGet, p.url(name), nil, &b); err != nil {
			return false, rest.Gone(err)
		}
		if b.Status == "failed" {
			return false, backends.Errorf(syscall.EINVAL, "the sandbox has failed: %s", b.StatusMessage)
		}
		return b.Status != "provisioning" && b.DataPlaneURL != "", nil
	})
	return b, err
}

// VolatileDir implements [remote.Stopper].
func (*provider) VolatileDir() string { return "/tmp" }

func (p *provider) Upload(ctx context.Context, name string, data []byte) (string, error) {
	path := "/tmp/" + name
	return path, p.client.Upload(ctx, *p.dataPlane.Load()+"/upload?path="+url.QueryEscape(path), "file", name, data, nil)
}

func (*provider) Named(_ context.Context, name, _ string) (string, error) { return name, nil }

func (p *provider) Destroy(ctx context.Context, name string) error {
	return rest.Gone(p.client.JSON(ctx, http.MethodDelete, p.url(name), nil, nil))
}

func (p *provider) Close() error { return p.client.Close() }
