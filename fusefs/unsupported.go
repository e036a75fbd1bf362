//go:build !linux

package fusefs

import (
	"context"
	"fmt"

	"github.com/deepmount/deepmount/backends"
)

var errNotLinux = fmt.Errorf("%w: mounting needs Linux", ErrUnavailable)

// Server is a mounted backend. Only Linux has any.
type Server struct{}

// Mount fails with [ErrUnavailable].
func Mount(string, backends.Backend, Options) (*Server, error) { return nil, errNotLinux }

// Available fails with [ErrUnavailable].
//
// Deprecated: exported only for wiring. [Mount] returns the same error.
func Available() error { return errNotLinux }

// ClearStale finds nothing to clear.
//
// Deprecated: exported only for wiring. mount.Mount clears a dead mount by itself.
func ClearStale(string) (bool, error) { return false, nil }

// Backend returns nil.
func (*Server) Backend() backends.Backend { return nil }

// Settle has nothing to wait for.
func (*Server) Settle(context.Context) {}

// Requests returns nil.
func (*Server) Requests() map[string]uint64 { return nil }

// Done returns nil.
func (*Server) Done() <-chan struct{} { return nil }

// Unmount fails with [ErrUnavailable].
func (*Server) Unmount(bool) error { return errNotLinux }
