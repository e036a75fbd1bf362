package history

import (
	"path"
	"slices"
	"sync"
	"time"

	"github.com/deepmount/deepmount/backends"
	"github.com/deepmount/deepmount/internal/tree"
)

// patience bounds the wait for a claim. Beyond it, a record in the wrong order
// is better than a call that hangs on a dead route or on a lock below us.
const patience = 5 * time.Second

// claims keeps records in the order of the calls that they describe. A call
// waits only for those on the same node or path, on its directory or its entries,
// or that move a directory above it, so routes do not hold each other up.
type claims struct {
	mu    sync.Mutex
	held  []*claim
	moves uint64 // counts finished renames
}

type claim struct {
	id    backends.ID // may be zero
	paths [2]string   // a rename has both
	freed chan struct{}
}

func (c *claim) isMove() bool { return c.paths[1] != "" }

func (c *claim) covers(other *claim) bool {
	for _, mine := range c.paths {
		for _, theirs := range other.paths {
			if mine != "" && (mine == theirs || mine == path.Dir(theirs) || c.isMove() && tree.Within(theirs, mine)) {
				return true
			}
		}
	}
	return c.id != 0 && c.id == other.id
}

// take claims the paths that locate gives, which stay true until release.
func (cs *claims) take(id backends.ID, locate func() [2]string) *claim {
	c := &claim{id: id}
	var timeout <-chan time.Time
	cs.mu.Lock()
	for patient := true; ; {
		moves := cs.moves
		cs.mu.Unlock()
		c.paths = locate()
		cs.mu.Lock()
		i := slices.IndexFunc(cs.held, func(other *claim) bool { return c.covers(other) || other.covers(c) })
		if !patient || i < 0 && moves == cs.moves {
			cs.held = append(cs.held, c)
			cs.mu.Unlock()
			return c
		}
		if i < 0 {
			continue
		}
		if cs.held[i].freed == nil {
			cs.held[i].freed = make(chan struct{})
		}
		freed := cs.held[i].freed
		cs.mu.Unlock()
		if timeout == nil {
			timeout = time.After(patience)
		}
		select {
		case <-freed:
		case <-timeout:
			patient = false
		}
		cs.mu.Lock()
	}
}

// release takes nil too.
func (cs *claims) release(c *claim) {
	if c == nil {
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.held = slices.DeleteFunc(cs.held, func(other *claim) bool { return other == c })
	if c.isMove() {
		cs.moves++
	}
	if c.freed != nil {
		close(c.freed)
	}
}
