package remote

import (
	"context"

	"github.com/deepmount/deepmount/backends"
)

// Refresher is a backend whose store other clients change, and which hears of that
// only after a while.
type Refresher interface {
	// CatchUp commits what is pending. When it returns, the backend shows all that any
	// client had committed before the call.
	CatchUp(ctx context.Context) error

	// StoredVersion returns the store's own version of a node, after committing what
	// is pending. Unlike Attr.Version, it is the same after a remount.
	StoredVersion(ctx context.Context, id backends.ID) (string, error)
}

// Dropper is a backend on one namespace of a store.
type Dropper interface {
	// Drop deletes the namespace's items and their metadata, but no namespace below
	// it, and discards what is pending. Only Close may follow, unless it fails.
	Drop(ctx context.Context) error
}
