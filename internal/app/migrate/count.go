package migrate

import (
	"context"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/app/check"
)

// Count returns what [Result.Copied] and [Result.Present] will add up to if all goes
// well. It leaves out what it cannot list, which [Run] reports.
func Count(ctx context.Context, from backends.Backend) int64 {
	return count(ctx, from, backends.Root)
}

func count(ctx context.Context, from backends.Backend, dir backends.ID) (files int64) {
	entries, _ := check.Entries(ctx, from, dir)
	for _, e := range entries {
		if ctx.Err() != nil {
			break
		}
		if !e.Type.IsDir() {
			files++
		} else if child, err := from.Lookup(ctx, dir, e.Name); err == nil {
			files += count(ctx, from, child.ID)
			from.Forget(child.ID, 1)
		}
	}
	return files
}
