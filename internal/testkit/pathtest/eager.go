package pathtest

import (
	"context"
	"math/rand/v2"
	"sync"

	"github.com/deepmount/deepmount/backends"
)

// Eager returns b with a Sync before some of its lookups. A quick test would
// otherwise end before anything is committed, and try only the cache.
func Eager(b backends.Backend, seed uint64) backends.Backend {
	return &eager{Backend: b, dice: rand.New(rand.NewPCG(seed, 0))}
}

type eager struct {
	backends.Backend
	mu   sync.Mutex
	dice *rand.Rand
}

func (e *eager) Unwrap() backends.Backend { return e.Backend }

func (e *eager) Lookup(ctx context.Context, dir backends.ID, name string) (backends.Attr, error) {
	e.mu.Lock()
	due := e.dice.IntN(4) == 0
	e.mu.Unlock()
	if due {
		if err := e.Sync(ctx, backends.All); err != nil {
			return backends.Attr{}, err
		}
	}
	return e.Backend.Lookup(ctx, dir, name)
}
