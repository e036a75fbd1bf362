package proxy

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
)

func (p *Proxy) serveHTTP(ctx context.Context, l net.Listener) {
	// The daemon's own proxy settings are not used, as only a direct dial can be checked.
	transport := &http.Transport{
		DialContext:        func(_ context.Context, _, target string) (net.Conn, error) { return p.dial(ctx, target) },
		DisableCompression: true, MaxIdleConns: 8,
	}
	defer transport.CloseIdleConnections()
	quiet := log.New(io.Discard, "", 0) // The client hears of each failure.
	forward := &httputil.ReverseProxy{
		// The request goes out as it came, with the part of its query that Go cannot parse.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport: transport, FlushInterval: -1, ErrorLog: quiet,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { fail(w, err) },
	}
	server := &http.Server{
		ReadHeaderTimeout: requestTime, IdleTimeout: requestTime, ErrorLog: quiet,
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodConnect:
				p.serveConnect(ctx, w, r)
			case r.URL.IsAbs():
				forward.ServeHTTP(w, r)
			default:
				http.Error(w, "deepmount: this is the sandbox's proxy, which takes whole URLs", http.StatusBadRequest)
			}
		}),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(l) // It ends with ctx.
}

func (p *Proxy) serveConnect(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	server, err := p.dial(ctx, r.URL.Host)
	if err != nil {
		fail(w, err)
		return
	}
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		fail(w, err)
		return
	}
	defer client.Close()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		tunnel(ctx, client, buffered.Reader, server)
	}
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if _, ok := errors.AsType[*Refusal](err); ok {
		status = http.StatusForbidden
	}
	http.Error(w, "deepmount: "+err.Error(), status)
}
