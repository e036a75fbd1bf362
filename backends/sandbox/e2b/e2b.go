// Package e2b reaches an E2B sandbox over its REST API, and over the Connect
// protocol of envd, the daemon inside it.
package e2b

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/backends/internal/web"
	"github.com/deepmount/deepmount/backends/sandbox"
	"github.com/deepmount/deepmount/backends/sandbox/internal/rest"
	"github.com/deepmount/deepmount/internal/host/remote"
)

const (
	defaultLifetime = 15 * time.Minute
	defaultTemplate = "base"
	envdPort        = "49983"
)

// withoutDefaultUser matches the versions of envd before 0.4, which must be told a user.
var withoutDefaultUser = regexp.MustCompile(`^0\.[0-3]\.`)

type provider struct {
	client               *rest.Client
	api, domain, envdURL string
	envd                 atomic.Pointer[envd]
}

var _ remote.Namer = (*provider)(nil)

// New returns a provider for the account in E2B_API_KEY. An image is a template.
func New() (sandbox.Provider, error) {
	client, err := rest.New("X-API-Key", "", "E2B_API_KEY")
	if err != nil {
		return nil, err
	}
	p := &provider{client: client, domain: cmp.Or(os.Getenv("E2B_DOMAIN"), "e2b.app")}
	p.api, err = rest.Endpoint("E2B_API_URL", "https://api."+p.domain)
	if err != nil {
		return nil, err
	}
	p.envdURL, err = rest.Endpoint("E2B_SANDBOX_URL", "")
	if err != nil {
		return nil, err
	}
	return p, nil
}

type box struct {
	SandboxID, Domain, EnvdVersion, EnvdAccessToken, TrafficAccessToken string
	Metadata                                                            map[string]string
	EndAt                                                               time.Time
}

func (*provider) Kind() string { return "e2b" }

func boxPath(id string) string { return "/sandboxes/" + url.PathEscape(id) }

// post tries a route under /v2, and then without, as self-hosted servers have it.
func (p *provider) post(ctx context.Context, path string, in, out any) error {
	err := p.client.JSON(ctx, http.MethodPost, p.api+"/v2"+path, in, out)
	if code := web.Status(err); code == http.StatusNotFound || code == http.StatusMethodNotAllowed {
		return p.client.JSON(ctx, http.MethodPost, p.api+path, in, out)
	}
	return err
}

func seconds(lifetime time.Duration) int64 {
	return rest.Units(cmp.Or(lifetime, defaultLifetime), time.Second)
}

func (p *provider) Create(ctx context.Context, image string, lifetime time.Duration) (string, time.Time, error) {
	return p.CreateNamed(ctx, remote.NewName(), image, lifetime)
}

func (p *provider) CreateNamed(ctx context.Context, name, image string, lifetime time.Duration) (string, time.Time, error) {
	var b box
	request := map[string]any{
		"templateID": cmp.Or(image, defaultTemplate), "timeout": seconds(lifetime), "secure": true,
		"metadata": map[string]string{"name": name},
	}
	err := p.post(ctx, "/sandboxes", request, &b)
	return b.SandboxID, time.Time{}, err
}

// Connect extends the life by connecting, which unlike setting a timeout never
// shortens it.
func (p *provider) Connect(ctx context.Context, id string, lifetime time.Duration) (time.Time, error) {
	var b box
	if err := p.post(ctx, boxPath(id)+"/connect", map[string]any{"timeout": seconds(lifetime)}, &b); err != nil {
		return time.Time{}, rest.Gone(err)
	}
	p.envd.Store(p.envdOf(b))
	err := p.client.JSON(ctx, http.MethodGet, p.api+boxPath(id), nil, &b)
	return b.EndAt, rest.Gone(err)
}

// envdOf returns a client that has the sandbox's own tokens and not the API key,
// since what it sends arrives inside the sandbox.
func (p *provider) envdOf(b box) *envd {
	header := http.Header{}
	header.Set("E2b-Sandbox-Id", b.SandboxID)
	header.Set("E2b-Sandbox-Port", envdPort)
	header.Set("Connect-Protocol-Version", "1")
	header.Set("Keepalive-Ping-Interval", "50")
	if b.EnvdAccessToken != "" {
		header.Set("X-Access-Token", b.EnvdAccessToken)
	}
	if b.TrafficAccessToken != "" {
		header.Set("E2b-Traffic-Access-Token", b.TrafficAccessToken)
	}
	var user string
	if withoutDefaultUser.MatchString(b.EnvdVersion) {
		user = "user"
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
	}
	domain := cmp.Or(b.Domain, p.domain)
	host := envdPort + "-" + b.SandboxID
	if slices.Contains([]string{"e2b.app", "e2b.dev", "e2b.pro"}, domain) {
		host = "sandbox"
	}
	return &envd{p.client.With(header), cmp.Or(p.envdURL, "https://"+host+"."+domain), user}
}

func (p *provider) Run(ctx context.Context, line string) ([]byte, error) {
	return p.envd.Load().run(ctx, line)
}

func (p *provider) Upload(ctx context.Context, name string, data []byte) (string, error) {
	e, path := p.envd.Load(), "/tmp/"+name
	query := url.Values{"path": {path}}
	if e.user != "" {
		query.Set("username", e.user)
	}
	return path, e.client.Upload(ctx, e.url+"/files?"+query.Encode(), "file", name, data, nil)
}

func (p *provider) Named(ctx context.Context, name, _ string) (string, error) {
	var boxes []box
	err := p.client.JSON(ctx, http.MethodGet, p.api+"/v2/sandboxes?metadata="+url.QueryEscape("name="+name), nil, &boxes)
	for _, b := range boxes {
		if b.Metadata["name"] == name { // A server may ignore the filter.
			return b.SandboxID, err
		}
	}
	return "", err
}

func (p *provider) Destroy(ctx context.Context, id string) error {
	return rest.Gone(p.client.JSON(ctx, http.MethodDelete, p.api+boxPath(id), nil, nil))
}

func (p *provider) Close() error { return p.client.Close() }
