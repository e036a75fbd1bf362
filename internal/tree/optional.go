package tree

import (
	"context"

	"github.com/deepmount/deepmount/backends"
)

// These optional interfaces are found with [backends.As], like the contract's
// own. They are here because only deepmount's layers need them.

// SubtreeGuard is a [backends.Guard] that can vouch for the entries it hides.
type SubtreeGuard interface {
	// AccessBelow fails with EACCES unless dir and all below may be removed.
	AccessBelow(ctx context.Context, dir backends.ID) error
}

// AccessBelow asks a backend's [SubtreeGuard], if it has one.
func AccessBelow(ctx context.Context, b backends.Backend, dir backends.ID) error {
	if guard, ok := backends.As[SubtreeGuard](b); ok {
		return guard.AccessBelow(ctx, dir)
	}
	return nil
}

// LookupGuard is a [backends.Guard] that may have nothing to add to its Lookup.
type LookupGuard interface {
	// LookupDecides reports whether each file that Lookup finds may be both read
	// and written. Then an open needs no check, which saves a mount two requests.
	LookupDecides() bool
}

// Compactor is a store that keeps the space of deleted files until it is asked.
type Compactor interface {
	// Compact gives that space back, and returns the store's size before and
	// after. Whenever it fails, the store is whole.
	Compact(ctx context.Context) (before, after int64, err error)
}
