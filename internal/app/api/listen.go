package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/deepmount/deepmount/mount"
)

// ListenConfig describes the API's TCP port. The tags are the keys of the config file.
type ListenConfig struct {
	// Address is HOST:PORT, or a port of 127.0.0.1. If it is empty, there is none.
	Address   string `toml:"address"`
	TokenFile string `toml:"token-file"`
	TLSCert   string `toml:"tls-cert"`
	TLSKey    string `toml:"tls-key"`
	// TLSProxy allows plain HTTP off loopback, because a proxy in front ends TLS.
	TLSProxy bool `toml:"tls-proxy"`
	// MaxUpload bounds a request's body, and Timeout all of its time.
	MaxUpload mount.Size     `toml:"max-upload"`
	Timeout   mount.Duration `toml:"timeout"`
}

const (
	defaultMaxUpload = 1 << 30
	defaultTimeout   = time.Hour
	// minToken is the length of a token that others than this machine's users may guess at.
	minToken = 16
)

// Check refuses settings that do not go together.
func (c ListenConfig) Check() error {
	switch {
	case c == ListenConfig{}:
		return nil
	case c.Address == "":
		return errors.New("the token file, TLS and the limits of requests are for a TCP port: add --listen ADDR, or drop them")
	case c.TokenFile == "":
		return errors.New("--listen needs a token: make one with `openssl rand -hex 32 > tokens`, and add --token-file tokens")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together: give both")
	}
	return nil
}

// Port is a TCP port that is bound, and that a [Server] may then answer on.
type Port struct {
	ListenConfig
	listener net.Listener
	url      string
	// exposed is true if callers may come from other machines.
	exposed, perThread bool
	grants             fromFiles[grants]
	certificate        fromFiles[tls.Certificate]
}

// Bind reads the tokens and the certificate, and takes the port. It comes before
// the workspace's start, so that a mistake here changes nothing.
func Bind(c ListenConfig, perThread bool) (*Port, error) {
	if !strings.Contains(c.Address, ":") {
		c.Address = net.JoinHostPort("127.0.0.1", c.Address)
	}
	address, err := net.ResolveTCPAddr("tcp", c.Address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w; write it like 127.0.0.1:7070 or :7070", err)
	}
	local := address.IP.IsLoopback()
	if !local && c.TLSCert == "" && !c.TLSProxy {
		return nil, fmt.Errorf("--listen %s is not loopback, so tokens and files would cross the network in the clear: "+
			"add --tls-cert and --tls-key, or --tls-proxy if a proxy in front ends TLS", c.Address)
	}
	c.MaxUpload, c.Timeout.Duration = cmp.Or(c.MaxUpload, defaultMaxUpload), cmp.Or(c.Timeout.Duration, defaultTimeout)
	p := &Port{ListenConfig: c, url: "http://", exposed: !local || c.TLSProxy, perThread: perThread}
	p.grants = fromFiles[grants]{paths: []string{c.TokenFile}, load: p.loadGrants}
	if _, err := p.grants.get(); err != nil {
		return nil, err
	}
	if c.TLSCert != "" {
		p.url, p.certificate = "https://", fromFiles[tls.Certificate]{paths: []string{c.TLSCert, c.TLSKey}, load: p.loadCertificate}
		if _, err := p.certificate.get(); err != nil {
			return nil, err
		}
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w; choose another address", err)
	}
	p.url += listener.Addr().String()
	p.listener = netutil.LimitListener(listener, maxConnections())
	return p, nil
}

// maxConnections leaves most descriptors to the stores, however many callers come.
func maxConnections() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur/4, 1<<14))
}

// Close gives the port back.
func (p *Port) Close() { _ = p.listener.Close() }

func (p *Port) loadGrants() (grants, error) {
	if info, err := os.Stat(p.TokenFile); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the token file %s is read again and again, so it must be an ordinary file", p.TokenFile)
	}
	lines, err := readTokenFile(p.TokenFile)
	if err != nil {
		return nil, err
	}
	all := grants{}
	for _, line := range lines {
		var problem string
		switch _, twice := all.find(line.token); {
		case twice:
			problem = "this token is on an earlier line too: give each line its own"
		case p.exposed && len(line.token) < minToken:
			problem = fmt.Sprintf("a token for the network needs %d characters or more: make one with `openssl rand -hex 32`", minToken)
		case line.grant.limited() && !p.perThread:
			problem = "only --per-thread can hold a token to a thread or to labels: add it, or drop the limits"
		}
		if problem != "" {
			return nil, fmt.Errorf("%s, line %d: %s", p.TokenFile, line.number, problem)
		}
		all[sha256.Sum256([]byte(line.token))] = line.grant
	}
	return all, nil
}

func (p *Port) loadCertificate() (tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(p.TLSCert, p.TLSKey)
	if err != nil {
		return pair, fmt.Errorf("cannot use the certificate %s with the key %s: %w", p.TLSCert, p.TLSKey, err)
	}
	return pair, nil
}

// problems says what is wrong with the files as they are now.
func (p *Port) problems() (all []string) {
	if _, err := p.grants.get(); err != nil {
		all = append(all, "every call over TCP is refused: "+err.Error())
	}
	if _, err := p.certificate.get(); err != nil {
		all = append(all, "the earlier certificate is still in use: "+err.Error())
	}
	return all
}

// serve answers the callers that have a token, until the server is closed.
func (p *Port) serve(routes http.Handler) *http.Server {
	// The deadlines come after the context's, so that a caller still hears why.
	server := &http.Server{
		Handler: p.guard(routes), DisableGeneralOptionsHandler: true, MaxHeaderBytes: 64 << 10,
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		ReadTimeout: p.Timeout.Duration + time.Second, WriteTimeout: p.Timeout.Duration + 10*time.Second,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0), // strangers must not fill the log
	}
	listener := p.listener
	if p.TLSCert != "" {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, _ := p.certificate.get() // a renewal writes one file before the other
			return &pair, nil
		}})
	}
	go func() { _ = server.Serve(listener) }() // ends at Close
	return server
}

// remoteCaller is a caller over TCP. A request's context carries it.
type remoteCaller struct {
	grant
	maxUpload int64
}

type remoteCallerKey struct{}

func (p *Port) guard(routes http.Handler) http.HandlerFunc {
	tooSlow := refusef(http.StatusRequestTimeout, codeTimeout, "the request took over %s: do less in one, or raise --listen-timeout", p.Timeout)
	return func(w http.ResponseWriter, r *http.Request) {
		g, refusal := p.authenticate(r)
		if refusal != nil {
			// A stranger's body is not waited for.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
			w.Header().Set("Connection", "close")
			w.Header().Set("WWW-Authenticate", "Bearer")
			WriteJSON(w, refusal.Status, refusal)
			return
		}
		ctx, cancel := context.WithTimeoutCause(r.Context(), p.Timeout.Duration, tooSlow)
		defer cancel()
		routes.ServeHTTP(w, r.WithContext(context.WithValue(ctx, remoteCallerKey{}, &remoteCaller{g, int64(p.MaxUpload)})))
	}
}

func (p *Port) authenticate(r *http.Request) (grant, *Error) {
	all, err := p.grants.get()
	if err != nil {
		// The earlier tokens may be just those that the edit was to revoke.
		return grant{}, refusef(http.StatusUnauthorized, codeUnauthorized, "the daemon cannot use its token file: `deepmount status` on its machine says why")
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	g, found := all.find(strings.TrimSpace(token))
	if !found || !strings.EqualFold(scheme, "Bearer") {
		return grant{}, refusef(http.StatusUnauthorized, codeUnauthorized, "the token is missing or wrong: send one from the daemon's token file, as Authorization: Bearer TOKEN")
	}
	return g, nil
}

// fromFiles is a value that is loaded again whenever its files have changed.
type fromFiles[T any] struct {
	paths []string
	load  func() (T, error)

	mu    sync.Mutex
	seen  []os.FileInfo
	value T
	err   error
}

// get returns the last good value, also beside an error.
func (f *fromFiles[T]) get() (T, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := make([]os.FileInfo, len(f.paths))
	for i, path := range f.paths {
		now[i], _ = os.Stat(path) // load names what is wrong
	}
	if f.err == nil && slices.EqualFunc(f.seen, now, unchanged) {
		return f.value, nil
	}
	value, err := f.load()
	if err == nil {
		f.value = value
	}
	f.seen, f.err = now, err
	return f.value, err
}

// unchanged does not trust a time so recent that a second write could share it.
func unchanged(seen, now os.FileInfo) bool {
	return os.SameFile(seen, now) && seen.Size() == now.Size() && seen.ModTime().Equal(now.ModTime()) && time.Since(now.ModTime()).Abs() > time.Second
}
