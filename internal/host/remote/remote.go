// Package remote is what a workspace knows of a remote store or sandbox beyond the
// contract, and the record by which a created sandbox is found again.
package remote

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/deepmount/deepmount/backends"
)

// Sandbox is the backend that sandbox.Open returns.
type Sandbox interface {
	backends.Backend
	backends.Executor
	backends.Finder
	backends.Reporter
	Refresher

	// Abandon has Close undo Open and no more: it destroys the sandbox only if that
	// same Open created it. It is for a workspace that failed to start.
	Abandon()

	// Executor checks that commands will find the backend's files at their workspace
	// paths. Before each command, the executor that it returns copies what has changed
	// in the workspace's dirs to the same paths in the sandbox. What the workspace
	// refuses to read is left out. Nothing is copied back.
	Executor(ctx context.Context, workspace backends.Backend, dirs ...string) (backends.Executor, error)
}

// Namer is a provider that can give a new sandbox a name, by which it can be found
// although its id never arrived.
type Namer interface {
	// CreateNamed is the provider's Create, for a sandbox of that name.
	CreateNamed(ctx context.Context, name, image string, lifetime time.Duration) (id string, deadline time.Time, err error)

	// Named returns what Destroy takes for the sandbox of that name and image. If there
	// is none, either that is empty or Destroy says so.
	Named(ctx context.Context, name, image string) (id string, err error)
}

// Stopper is a provider whose sandboxes stop when idle, and then lose one directory.
type Stopper interface {
	VolatileDir() string
}

// NewName returns a random name for a sandbox.
func NewName() string { return "deepmount-" + strings.ToLower(rand.Text()[:16]) }
