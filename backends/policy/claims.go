package policy

import (
	"slices"
	"strings"
	"sync"
)

// claims keeps a path's meaning fixed from a check to the change it permits.
// Without it, a file could be created in a directory that has just been found
// fit to move. Claims on paths of which neither holds the other do not wait for
// each other, so a slow route holds up no other.
type claims struct {
	mu   sync.Mutex // not held during a call to a store
	held []*claim
}

type claim struct {
	paths    []string
	released chan struct{} // made by the first to wait
}

// acquire claims the paths that locate returns. It asks again after waiting, as
// the wait may have been for a rename.
func (cs *claims) acquire(locate func() ([]string, error)) (*claim, error) {
	for {
		c, wait, err := cs.try(locate)
		if wait == nil {
			return c, err
		}
		<-wait
	}
}

func (cs *claims) try(locate func() ([]string, error)) (*claim, <-chan struct{}, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	paths, err := locate()
	if err != nil {
		return nil, nil, err
	}
	for _, other := range cs.held {
		if overlap(paths, other.paths) {
			if other.released == nil {
				other.released = make(chan struct{})
			}
			return nil, other.released, nil
		}
	}
	c := &claim{paths: paths}
	cs.held = append(cs.held, c)
	return c, nil, nil
}

func (cs *claims) release(c *claim) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.held = slices.DeleteFunc(cs.held, func(other *claim) bool { return other == c })
	if c.released != nil {
		close(c.released)
	}
}

func overlap(these, those []string) bool {
	for _, a := range these {
		for _, b := range those {
			if holds(a, b) || holds(b, a) {
				return true
			}
		}
	}
	return false
}

// holds reports whether path is dir or lies below it.
func holds(dir, path string) bool {
	return strings.HasPrefix(path, dir) && (len(path) == len(dir) || path[len(dir)] == '/')
}
