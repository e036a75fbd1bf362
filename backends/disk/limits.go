package disk

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// limits are what one backend may take of the process's and the user's share.
type limits struct {
	open    int // descriptors cached for files, and as many for directories
	orphans int // descriptors that keep unlinked files alive
	watches int
}

// minOpen is the cache that a backend has however many others there are.
const minOpen = 4

// share is how many descriptors all backends together may cache, and how many
// more they may keep for orphans.
var share = sync.OnceValue(func() int {
	rlimit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit) // else the usual limit stands
	return int(min(rlimit.Cur, 1<<20)) / 8
})

// inUse counts the descriptors of all backends in the process.
var inUse struct{ cached, orphans atomic.Int64 }

func defaultLimits() limits {
	return limits{open: max(minOpen, min(share()/2, 256)), orphans: share(), watches: watchLimit()}
}

// account brings inUse up to date.
func (s *store) account() {
	if cached := s.files.Len() + s.dirs.Len(); cached != s.counted.cached || s.orphans != s.counted.orphans {
		inUse.cached.Add(int64(cached - s.counted.cached))
		inUse.orphans.Add(int64(s.orphans - s.counted.orphans))
		s.counted.cached, s.counted.orphans = cached, s.orphans
	}
}

// cacheLimit is the length for each of the two caches, with what others have left.
func (s *store) cacheLimit() int {
	left := share() - int(inUse.cached.Load()) + s.counted.cached
	return min(s.limits.open, max(minOpen, left/2))
}

func (s *store) lacksOrphanRoom() bool {
	return s.orphans >= s.limits.orphans || int(inUse.orphans.Load()) >= share()
}
