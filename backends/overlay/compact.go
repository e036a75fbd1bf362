package overlay

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// Compact has the upper store give back the space of deleted files, and returns
// its size before and after. One that keeps no such space has nothing to do.
func (b *Backend) Compact(ctx context.Context) (before, after int64, err error) {
	if upper, ok := backends.As[tree.Compactor](b.upperIfMade()); ok {
		return upper.Compact(ctx)
	}
	return 0, 0, nil
}
