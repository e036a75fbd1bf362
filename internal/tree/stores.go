package tree

import (
	"context"

	"github.com/deepmount/deepmount/backends"
)

// These optional interfaces tell the history about the stores below it.

// Routed is the router.
type Routed interface {
	// Routes returns each route's MATCH and store, the rules in their order.
	Routes() (matches []string, stores []backends.Backend)
}

// AttrLister is a backend that lists a directory along with its entries'
// attributes, faster than a Lookup of each would.
type AttrLister interface {
	// ListAttrs gives each entry's name as its Path, with no ID, Version or
	// reference. ENOTSUP tells the caller to look them up.
	ListAttrs(ctx context.Context, dir backends.ID) ([]backends.Found, error)
}

// Transactional is a store that makes its changes durable in batches, each whole
// and in order. A log of its changes can be kept ahead of it.
type Transactional interface {
	// Generation returns a number that is drawn when the store is made, and one
	// that is drawn at each commit. Both are zero in a store that 0.1.0 wrote last.
	Generation() (identity, generation uint64)
	// OnCommit sets a function that runs before each commit. It must call take,
	// which ends the batch, and returns the generations before and after it. The
	// batch is written when the function returns.
	OnCommit(func(take func() (from, to uint64)))
}
