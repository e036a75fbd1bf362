// Package api is both ends of the daemon's HTTP API: the [Server] with its routes,
// and the [Client] that the commands use.
package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/mount"
)

// Daemon is what a process runs: a [*mount.Workspace], or a [*mount.Host] with one
// for each thread.
type Daemon interface {
	Status() mount.Status
	Done() <-chan struct{}
	Unmount() ([]mount.Discarded, error)
	Close() error
}

// Server is the API of one daemon.
type Server struct {
	daemon Daemon
	// One of these two is the daemon, and the other is nil.
	workspace *mount.Workspace
	host      *mount.Host
	// canExecute is the same for every workspace.
	canExecute bool

	socket string
	port   *Port // nil without --listen
	mux    *http.ServeMux

	listening []*http.Server
	// withdraw takes the socket away, so that no new caller finds the workspace.
	withdraw func()
}

// newServer returns a server with all its routes, not yet listening.
func newServer(d Daemon) *Server {
	s := &Server{daemon: d, canExecute: d.Status().Exec != "", mux: http.NewServeMux(), withdraw: func() {}}
	s.workspace, _ = d.(*mount.Workspace)
	s.host, _ = d.(*mount.Host)
	for _, rt := range s.routes() {
		s.mux.Handle(rt.pattern, s.handler(rt))
	}
	s.mux.Handle("/", s.handler(route{serve: noRoute, ofDaemon: true}))
	return s
}

func noRoute(c *call) (any, error) {
	return nil, refusef(http.StatusNotFound, "", "there is no route %s %s: GET /v1/openapi.json lists them", c.request.Method, c.request.URL.Path)
}

// Listen serves a daemon on the socket in its state directory, and on the port
// unless that is nil, and lists it as running.
func Listen(d Daemon, port *Port) (*Server, error) {
	s, status := newServer(d), d.Status()
	s.port = port
	var err error
	s.socket, err = state.Socket(status.State)
	if err != nil {
		return nil, err
	}
	// The workspace holds the state's lock, so a socket there is a dead daemon's.
	_ = os.Remove(s.socket)
	state.Forget(s.socket) // or a command meant for its mountpoint would reach us
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.socket, Net: "unix"})
	if err != nil {
		return nil, fmt.Errorf("listening for API calls: %w", err)
	}
	ours, err := os.Stat(s.socket)
	if err == nil {
		err = os.Chmod(s.socket, 0o600)
	}
	var unregister func()
	if err == nil {
		unregister, err = state.Register(state.Running{Mountpoint: status.Mountpoint, Socket: s.socket})
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	listener.SetUnlinkOnClose(false)
	s.withdraw = sync.OnceFunc(func() {
		unregister()
		if port != nil {
			port.Close() // the next daemon may want it at once
		}
		// By now the lock is free, and the path may be the next daemon's.
		if now, err := os.Stat(s.socket); err == nil && os.SameFile(ours, now) {
			_ = os.Remove(s.socket)
		}
	})
	local := &http.Server{Handler: s.mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = local.Serve(ownerOnly{listener}) }() // ends at Close
	s.listening = append(s.listening, local)
	if port != nil {
		s.listening = append(s.listening, port.serve(s.mux))
	}
	return s, nil
}

// Close stops listening, and gives answers under way a moment to go out.
func (s *Server) Close() {
	s.withdraw()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, server := range s.listening {
		if err := server.Shutdown(ctx); err != nil {
			_ = server.Close()
		}
	}
}

// ownerOnly hangs up on other users, whatever the socket's mode has become.
type ownerOnly struct{ *net.UnixListener }

func (l ownerOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		allowed := false
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				uid, err := peerUID(int(fd))
				allowed = err == nil && (uid == 0 || int(uid) == os.Geteuid())
			})
		}
		if allowed {
			return conn, nil
		}
		_ = conn.Close()
	}
}
