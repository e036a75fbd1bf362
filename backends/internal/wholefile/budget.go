package wholefile

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deepmount/deepmount/backends/internal/pace"
)

// keepTime spares a file that was just fetched, so that its reader gets to it.
const keepTime = time.Second

// A budget limits the cached content of many backends together. Each keeps within
// the limit by itself; what they exceed it by in sum is evicted in the background,
// as no backend may take another's lock while it holds its own.
type budget struct {
	limit int64
	used  atomic.Int64
	trim  *pace.Job

	mu      sync.Mutex
	members map[*FS]struct{}
}

// processBudget is that of every backend that has no [Options.CacheSize].
var processBudget = newBudget(128 << 20)

func newBudget(limit int64) *budget {
	b := &budget{limit: limit, members: map[*FS]struct{}{}}
	b.trim = pace.NewJob(b.evict)
	return b
}

func (b *budget) join(f *FS) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members[f] = struct{}{}
}

func (b *budget) leave(f *FS) {
	b.mu.Lock()
	delete(b.members, f)
	b.mu.Unlock()
	f.evictUsedBefore(time.Now().Add(time.Hour))
}

func (b *budget) charge(bytes int64) {
	used := b.used.Add(bytes)
	if bytes > 0 && used > b.limit {
		b.trim.Wake()
	}
}

// evict drops ever younger content until the sum fits.
func (b *budget) evict(ctx context.Context) {
	for b.used.Load() > b.limit {
		b.mu.Lock()
		members := slices.Collect(maps.Keys(b.members))
		b.mu.Unlock()
		for age := 256 * keepTime; age >= keepTime; age /= 4 {
			for _, f := range members {
				if b.used.Load() <= b.limit {
					return
				}
				f.evictUsedBefore(time.Now().Add(-age))
			}
		}
		// One backend alone has already evicted all that it can.
		if len(members) < 2 || pace.Sleep(ctx, keepTime) != nil {
			return
		}
	}
}

func (f *FS) evictUsedBefore(limit time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.cache.Len() > 0 && f.leastUsed().usedAt.Before(limit) {
		f.dropContent(f.leastUsed())
	}
}

// leastUsed needs mu held, and a cache that is not empty.
func (f *FS) leastUsed() *node {
	n, _ := f.cache.Back().Value.(*node)
	return n
}
