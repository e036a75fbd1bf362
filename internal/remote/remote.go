// Package remote is what a workspace knows of a sandbox backend beyond the
// contract, and the record by which a created sandbox is found again.
package remote

import (
	"context"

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
