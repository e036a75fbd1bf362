// Package remote is what a workspace knows of a sandbox backend beyond the
// contract, and the record by which a created sandbox is found again.
package remote

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/deepmount/deepmount/backends"
)

// Sandbox is the backend that sandbox.Open returns.
type Sandbox interface {
	backends.Backend
	backends.Executor
	backends.Finder
	backends.Reporter

	// Abandon has Close undo Open and no more: it destroys the sandbox only if that
	// same Open created it. It is for a workspace that failed to start.
	Abandon()

	// Executor checks that commands will find the backend's files at their workspace
	// paths. Before each command, the executor that it returns copies what has changed
	// in the workspace's dirs to the same paths in the sandbox. What the workspace
	// refuses to read is left out. Nothing is copied back.
	Executor(ctx context.Context, workspace backends.Backend, dirs ...string) (backends.Executor, error)
}

// Namer is a provider whose Create gives a sandbox the [Name] in its context, by which
// it can be found although its id never arrived.
type Namer interface {
	// Named returns what Destroy takes for the sandbox of that name and image. If there
	// is none, either that is empty or Destroy says so.
	Named(ctx context.Context, name, image string) (id string, err error)
}

type nameKey struct{}

// WithName returns a context for creating the sandbox of that name.
func WithName(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, nameKey{}, name)
}

// Name returns the name for a new sandbox: its context's, or else a random one.
func Name(ctx context.Context) string {
	if name, ok := ctx.Value(nameKey{}).(string); ok {
		return name
	}
	return "deepmount-" + strings.ToLower(rand.Text()[:16])
}
