package mount

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/tools"
)

// History bounds the record of changes.
type History struct{}

type historyState struct{}

// checkHistory refuses bad settings before anything is opened.
func (w *Workspace) checkHistory() error { return nil }

// wrapHistory puts the history around the router.
func (w *Workspace) wrapHistory(_ context.Context, b backends.Backend) (backends.Backend, error) {
	return b, nil
}

// observer returns what records tool calls, if anything does.
func (w *Workspace) observer() tools.Observer { return nil }

// recordDenied notes an attempt that the policy refused.
func (w *Workspace) recordDenied(_ context.Context, _, _ string) {}
