// Package proxy is the HTTP and SOCKS proxy through which a sandbox reaches the hosts
// that its user has listed.
//
// A name is looked up only if it is listed, so that no data leaves in a DNS query. It
// is looked up once, and the addresses that passed the check are the ones dialled.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

const (
	// maxConnections keeps one command from using up the daemon's descriptors. More wait.
	maxConnections = 128
	// A dial has attemptTime while there is another address to try.
	dialTime, attemptTime = 30 * time.Second, 3 * time.Second
	// requestTime is how long a client may take to say where it wants to go.
	requestTime = 30 * time.Second
)

// Proxy passes the connections that its rules allow.
type Proxy struct {
	rules   Rules
	refused func(*Refusal)
	lookUp  func(ctx context.Context, network, name string) ([]netip.Addr, error)
	connect func(ctx context.Context, network, address string) (net.Conn, error)
}

// New returns a proxy that tells refused of each refusal, from any goroutine.
func New(rules Rules, refused func(*Refusal)) *Proxy {
	return &Proxy{rules, refused, net.DefaultResolver.LookupNetIP, new(net.Dialer).DialContext}
}

// Refusal is a connection that the rules do not allow.
type Refusal struct {
	// Target is the HOST:PORT that was asked for.
	Target string
	// Allow is the entry that is missing: Target, or the address that it leads to.
	Allow string
}

func (r *Refusal) Error() string {
	why := ""
	if r.Allow != r.Target {
		why = ", as its address is not a public one"
	}
	return fmt.Sprintf("the sandbox may not connect to %s%s; the user can allow it with --exec-allow-host %s", r.Target, why, r.Allow)
}

// Serve answers on both listeners until ctx ends, and then closes them and every connection.
func (p *Proxy) Serve(ctx context.Context, http, socks net.Listener) {
	var servers sync.WaitGroup
	servers.Go(func() { p.serveHTTP(ctx, netutil.LimitListener(http, maxConnections)) })
	servers.Go(func() { accept(ctx, socks, p.serveSOCKSClient) })
	servers.Wait()
}

// Forward joins each connection to one that dial makes, or closes it if that fails. When
// ctx ends, it closes the listener and every connection.
func Forward(ctx context.Context, l net.Listener, dial func() (net.Conn, error)) {
	accept(ctx, l, func(ctx context.Context, client net.Conn) {
		defer client.Close()
		server, err := dial()
		if err != nil {
			return
		}
		defer server.Close()
		tunnel(ctx, client, client, server)
	})
}

// accept serves each connection in a goroutine until ctx ends, and closes the listener.
func accept(ctx context.Context, l net.Listener, serve func(context.Context, net.Conn)) {
	l = netutil.LimitListener(l, maxConnections)
	defer l.Close()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	for ctx.Err() == nil {
		client, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(5 * time.Millisecond) // Descriptors may come free.
			continue
		}
		go serve(ctx, client)
	}
}

// dial connects to a HOST:PORT, or fails with a [*Refusal].
func (p *Proxy) dial(ctx context.Context, target string) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	allowed, err := p.resolve(ctx, target)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		p.refused(refusal)
	}
	for i, to := range allowed {
		limit := attemptTime
		if i == len(allowed)-1 {
			limit = dialTime
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		conn, err = p.connect(attempt, "tcp", to.String())
		cancel()
		if err == nil {
			break
		}
	}
	return conn, err
}

// resolve returns the addresses of a target that may be dialled, or else an error.
func (p *Proxy) resolve(ctx context.Context, target string) ([]netip.AddrPort, error) {
	host, portText, err := net.SplitHostPort(target)
	if err != nil {
		return nil, err
	}
	port, err := parsePort(portText)
	if err != nil {
		return nil, err
	}
	if address, ok := parseAddress(host); ok {
		to := netip.AddrPortFrom(address, port)
		if !p.rules.allowAddress(to, false) {
			return nil, &Refusal{to.String(), to.String()}
		}
		return []netip.AddrPort{to}, nil
	}
	if !isName(strings.TrimSuffix(host, ".")) {
		return nil, fmt.Errorf("%+.100q is not a host name", host)
	}
	target = fmt.Sprintf("%s:%d", canonical(host), port)
	if !p.rules.allowName(canonical(host), port) {
		return nil, &Refusal{target, target}
	}
	addresses, err := p.lookUp(ctx, "ip", host)
	if len(addresses) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has no address", host))
	}
	var allowed []netip.AddrPort
	for _, address := range addresses {
		if to := netip.AddrPortFrom(address.Unmap(), port); p.rules.allowAddress(to, true) {
			allowed = append(allowed, to)
		}
	}
	if len(allowed) == 0 {
		// IPv4 sorts first, and is where a local server most likely listens.
		first := slices.MinFunc(addresses, func(a, b netip.Addr) int { return a.Unmap().Compare(b.Unmap()) })
		return nil, &Refusal{target, netip.AddrPortFrom(first.Unmap(), port).String()}
	}
	return allowed, nil
}

// tunnel copies both ways until the server has finished or ctx ends. What the client
// sends is read through sent. The caller closes both connections.
func tunnel(ctx context.Context, client net.Conn, sent io.Reader, server net.Conn) {
	defer context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })()
	go func() {
		_, err := io.Copy(server, sent)
		if tcp, ok := server.(*net.TCPConn); ok && err == nil {
			_ = tcp.CloseWrite() // The answer may still come.
		} else {
			_ = server.Close()
		}
	}()
	_, _ = io.Copy(client, server) // Either side sees a failure as the connection's end.
}
