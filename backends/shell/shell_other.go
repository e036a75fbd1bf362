//go:build !linux

package shell

import (
	"syscall"

	"github.com/deepmount/deepmount/backends"
)

var errUnsupported = backends.Errorf(syscall.ENOTSUP, "local commands need Linux: use a remote sandbox route with --exec PREFIX")

// NewHost fails on this system.
func NewHost(backends.Backend, Options) (Backend, error) { return nil, errUnsupported }

// NewSandbox fails on this system.
func NewSandbox(backends.Backend, SandboxOptions) (Backend, error) { return nil, errUnsupported }
