// Package shell grants execute on a mounted workspace: with a shell on the
// host, or in a bubblewrap sandbox that has the workspace as its root.
//
// The process that serves the mount never touches it here. Only children do,
// after they have become another program.
package shell

import (
	"context"
	"log/slog"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/host/project"
)

// Backend is a backend that runs commands on its own mount.
type Backend interface {
	backends.Backend
	backends.Executor
	// Stop ends every process of every command so far. Call it before
	// unmounting, as they keep the mount busy. Close calls it.
	Stop()
}

// Options configure the host shell.
type Options struct {
	// Mountpoint is the absolute path at which the backend is mounted by the
	// time of the first command.
	Mountpoint string
	// Env holds NAME=VALUE pairs to add to the minimal environment.
	Env []string
}

// SandboxOptions configure the sandbox.
type SandboxOptions struct {
	Options
	// Scratch is a directory for the sandbox's own files, outside the mount.
	// It is emptied at the start and removed by Close.
	Scratch string
	// Network shares the host's network. Without it there is only a private loopback.
	Network bool
	// AllowHosts, unless it is empty, takes the place of Network: commands reach those
	// hosts and no others, through a proxy. Each is HOST[:PORT], where HOST is a name,
	// *.DOMAIN, *, an address or a range of them. An address that is not public must be
	// listed itself, also if a listed name leads to it.
	AllowHosts []string
	// Log, if set, is told of the connections that are refused.
	Log *slog.Logger
	// Denied, if set, is told of them in place of the command's stderr, with the
	// command's context, the op "connect" and HOST:PORT.
	//
	// Deprecated: exported only for wiring. It is set by `deepmount run`.
	Denied func(ctx context.Context, op, target string)
	// Paths are host paths to show read-only, beside the system directories.
	Paths []string
	// Hide, if set, is asked before each command for host paths, without
	// symlinks, to cover up if they lie in one that is shown. The mounts of
	// workspaces always are.
	//
	// Deprecated: exported only for wiring. mount.Mount hides its own files.
	Hide func() []string
	// NoTmp says that the workspace's /tmp cannot be used. HOME and TMPDIR are
	// then private to each command, as they are where there is no /tmp.
	//
	// Deprecated: exported only for wiring. mount.Mount takes it from the policy.
	NoTmp bool
	// Project, if set, has the workspace show at a project's own path, not at "/".
	//
	// Deprecated: exported only for wiring. It is set by `deepmount run`.
	Project *project.View
	// MaxMemory, in bytes, and MaxProcesses, which counts threads too, limit
	// each command. Zero is no limit.
	MaxMemory    int64
	MaxProcesses int
}
